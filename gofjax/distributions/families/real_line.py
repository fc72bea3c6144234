"""Location-scale families on the whole line, and the uniform."""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from gofjax.distributions.base.family import (
    ANY,
    AT_INFINITY,
    POSITIVE,
    Easier,
    Family,
    Limits,
    Moments,
    Params,
    Settle,
)
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random, samplers, special, weighted
from gofjax.numerics.counting import LOG_2PI
from gofjax.numerics.elementary import both_tails, complement, far_exp, log1p, log1p_of_share
from gofjax.numerics.special import Tails

_STANDARD: dict[str, Any] = {"loc": 0.0, "scale": 1.0}
# Below this, exp(t) is lost beside 1 in float64.
_LOG_OF_NOTHING = -40


def minus_log(p: Array, other: Array) -> Array:
    """-log p, where `other` is 1 - p."""
    return -jnp.where(p < 0.5, log(p), log1p(-jnp.minimum(other, 0.5)))


def normal_quantile(below: Array, above: Array) -> Array:
    return jnp.where(below < above, 1, -1) * ndtri(jnp.where(below < above, below, above))


class LocationScale(Family):
    """X = loc + scale Z. A subclass describes Z."""

    limits: Limits = {"loc": ANY, "scale": POSITIVE}

    @abc.abstractmethod
    def standard_density(self, z: Array, p: Params) -> Array: ...

    @abc.abstractmethod
    def standard_tails(self, z: Array, p: Params) -> Tails: ...

    @abc.abstractmethod
    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array: ...

    @abc.abstractmethod
    def standard_moments(self, p: Params) -> Moments: ...

    def density(self, x: Array, p: Params) -> Array:
        return self.standard_density((x - p["loc"]) / p["scale"], p) - jnp.log(p["scale"])

    def tails(self, x: Array, p: Params) -> Tails:
        return self.standard_tails((x - p["loc"]) / p["scale"], p)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["loc"] + p["scale"] * self.standard_inverse(below, above, p)

    def shape_moments(self, p: Params) -> Moments:
        mean, variance, skewness, kurtosis = self.standard_moments(p)
        return p["loc"] + p["scale"] * mean, p["scale"] ** 2 * variance, skewness, kurtosis

    def moment_orders(self, free: tuple[str, ...]) -> tuple[int, ...]:
        return tuple({"loc": 1, "scale": 2, "df": 4 if "scale" in free else 2}[k] for k in free)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        mean, variance, _, _ = self.standard_moments({})
        scale = settle("scale", jnp.sqrt(weighted.variance(x, w) / variance))
        return {"loc": settle("loc", weighted.mean(x, w) - mean * scale), "scale": scale}


@record
class Normal(LocationScale):
    name = "normal"
    exact = pools = True

    def standard_density(self, z: Array, p: Params) -> Array:
        return -(z**2 + LOG_2PI) / 2

    def standard_tails(self, z: Array, p: Params) -> Tails:
        return special.normal_tails(z)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return normal_quantile(below, above)

    def standard_moments(self, p: Params) -> Moments:
        return 0.0, 1.0, 0.0, 0.0

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return p["loc"] + p["scale"] * random.normal(key, shape)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        means = {"mean": weighted.mean(x, w), "variance": weighted.variance(x, w)}
        return self.from_sufficient(means, settle)

    def sufficient(self) -> tuple[str, ...]:
        return "mean", "variance"

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        loc = settle("loc", means["mean"])
        squares = means["variance"] + (means["mean"] - loc) ** 2
        return {"loc": loc, "scale": settle("scale", jnp.sqrt(squares))}

    def mean_density(self, means: Params, p: Params) -> Array:
        return self.density(means["mean"], p) - means["variance"] / (2 * p["scale"] ** 2)

    def pooled_density(self, x: Array, w: Array, p: Params) -> Array:
        return self.mean_density(
            {"mean": weighted.mean(x, w), "variance": weighted.variance(x, w)}, p
        )


@record
class Logistic(LocationScale):
    name = "logistic"

    def standard_density(self, z: Array, p: Params) -> Array:
        return jnp.add(*self.standard_tails(z, p))

    def standard_tails(self, z: Array, p: Params) -> Tails:
        distance = jnp.where(z < 0, -z, z)
        large = -log1p_of_share(jnp.exp(-distance))
        return large + jnp.where(z < 0, z, 0), large - jnp.where(z < 0, 0, z)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return log(below / above)

    def standard_moments(self, p: Params) -> Moments:
        return 0.0, math.pi**2 / 3, 0.0, 1.2


@record
class Laplace(LocationScale):
    """`blur` is the width, in scales, over which the kink is rounded off."""

    blur: float = static(default=0.0)
    name = "laplace"
    exact = True

    def standard_density(self, z: Array, p: Params) -> Array:
        return -(jnp.hypot(z, self.blur) if self.blur else jnp.abs(z)) - math.log(2)

    def standard_tails(self, z: Array, p: Params) -> Tails:
        return both_tails(jnp.where(z < 0, z, -z) - math.log(2), z < 0)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return jnp.where(below < above, 1, -1) * log(2 * jnp.where(below < above, below, above))

    def standard_moments(self, p: Params) -> Moments:
        return 0.0, 2.0, 0.0, 3.0

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        loc = settle("loc", weighted.quantile(x, w, 0.5))
        return {"loc": loc, "scale": settle("scale", weighted.mean(jnp.abs(x - loc), w))}

    def smoothed(self) -> Family:
        return Laplace(1e-4)


@record
class Cauchy(LocationScale):
    name = "cauchy"

    def standard_density(self, z: Array, p: Params) -> Array:
        return -log1p(z**2) - math.log(math.pi)

    def standard_tails(self, z: Array, p: Params) -> Tails:
        return both_tails(log(jnp.arctan2(1.0, jnp.where(z < 0, -z, z)) / math.pi), z < 0)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        angle = math.pi * jnp.where(below < above, below, above)
        return jnp.where(below < above, -1, 1) / jnp.tan(angle)

    def standard_moments(self, p: Params) -> Moments:
        return math.nan, math.nan, math.nan, math.nan

    def moment_limit(self, p: Params) -> Number:
        return 1.0

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        loc, spread = _robust(x, w, settle)
        return {"loc": loc, "scale": settle("scale", spread)}


@record
class Gumbel(LocationScale):
    """For maxima."""

    name = "gumbel"

    def standard_density(self, z: Array, p: Params) -> Array:
        return -z - far_exp(-z)

    def standard_tails(self, z: Array, p: Params) -> Tails:
        return -far_exp(-z), log_one_minus_exp_minus_exp(-z)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return -log(minus_log(below, above))

    def standard_moments(self, p: Params) -> Moments:
        return np.euler_gamma, math.pi**2 / 6, 1.1395470994046486, 2.4


@record
class StudentT(LocationScale):
    """With `inverted`, the parameter called df holds 1 / df."""

    inverted: bool = static(default=False)
    name = "student_t"
    tail_parameter = "df"
    limit = "normal"
    searches_for_quantiles = True

    @property
    def limits(self) -> Limits:  # type: ignore[override]
        df = (1 / AT_INFINITY, None) if self.inverted else (0.0, AT_INFINITY)
        return {"df": df, "loc": ANY, "scale": POSITIVE}

    def standard_density(self, z: Array, p: Params) -> Array:
        return special.student_log_pdf(self._inverse_df(p), z)

    def standard_tails(self, z: Array, p: Params) -> Tails:
        return special.student_tails(self._inverse_df(p), z)

    def standard_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return Family.invert(self, below, above, p | _STANDARD)

    def standard_moments(self, p: Params) -> Moments:
        u = self._inverse_df(p)
        return 0.0, 1 / (1 - 2 * u), 0.0, 6 * u / (1 - 4 * u)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        first, second = jax.random.split(key)
        half = 0.5 / self._inverse_df(p)
        shrink = jnp.exp((jnp.log(half) - samplers.log_gamma(second, half, shape)) / 2)
        return p["loc"] + p["scale"] * random.normal(first, shape) * shrink

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        loc, spread = _robust(x, w, settle)
        return {"df": settle("df", 4.0), "loc": loc, "scale": settle("scale", 1.35 * spread)}

    def easier(self) -> Easier:
        def back(p: Params) -> Params:
            return p | {"df": jnp.where(p["df"] <= 1 / AT_INFINITY, AT_INFINITY, 1 / p["df"])}

        def there(p: Params) -> Params:
            return p | {"df": 1 / p["df"]}

        return Easier(StudentT(True), ("df",), there, back, reciprocal=True)

    def _inverse_df(self, p: Params) -> Array:
        return p["df"] if self.inverted else 1 / p["df"]


@record
class Uniform(Family):
    name = "uniform"
    limits = {"low": ANY, "high": ANY}
    edges = ("low", "high")
    exact = True

    def support(self, p: Params) -> tuple[Number, Number]:
        return p["low"], p["high"]

    def density(self, x: Array, p: Params) -> Array:
        return jnp.zeros_like(x) - jnp.log(p["high"] - p["low"])

    def tails(self, x: Array, p: Params) -> Tails:
        left = x - p["low"]
        right = p["high"] - x
        return -log1p(right / left), -log1p(left / right)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["low"] + (p["high"] - p["low"]) * below

    def shape_moments(self, p: Params) -> Moments:
        return (p["low"] + p["high"]) / 2, (p["high"] - p["low"]) ** 2 / 12, 0.0, -1.2

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        low, high = weighted.extremes(x, w)
        return {"low": settle("low", low), "high": settle("high", high)}


def log_one_minus_exp_minus_exp(t: Array) -> Array:
    """log(1 - exp(-exp(t))), which is t where exp(t) would underflow."""
    return jnp.where(t < _LOG_OF_NOTHING, t, complement(-jnp.exp(jnp.clip(t, -50, 50))))


def _robust(x: Array, w: Array, settle: Settle) -> tuple[Array, Array]:
    """The median, and the median distance from it, or the mean distance if most values tie."""
    loc = settle("loc", weighted.quantile(x, w, 0.5))
    spread = weighted.quantile(jnp.abs(x - loc), w, 0.5)
    return loc, jnp.where(spread > 0, spread, weighted.mean(jnp.abs(x - loc), w))
