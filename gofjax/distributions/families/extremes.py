"""The laws of block maxima and of excesses over a threshold. A positive shape is a heavy tail.

Each is a Gumbel or an exponential variable t, stretched to (exp(shape t) - 1) / shape, so both are
smooth through shape 0.
"""

import math

import jax.numpy as jnp
from jax.scipy.special import gammaln

from gofjax.distributions.base import numerical
from gofjax.distributions.base.family import ANY, POSITIVE, Family, Limits, Moments, Params, Settle
from gofjax.distributions.families.real_line import Gumbel, minus_log
from gofjax.engine.base.records import Array, Number, record
from gofjax.numerics import weighted
from gofjax.numerics.elementary import complement, expm1_ratio, log1p_ratio
from gofjax.numerics.special import Tails

# Nearer to 0 than this, the gamma functions in the moments cancel, and a sum takes their place.
_SLIGHT = 0.05


class Stretched(Family):
    """One end of the support moves with the parameters, so the hooks see values beyond it."""

    def moment_limit(self, p: Params) -> Number:
        return jnp.where(p["shape"] > 0, 1 / p["shape"], jnp.inf)

    def masked_inverse(self, below: Array, above: Array, p: Params) -> Array:
        shape = p["shape"]
        end = p.get("loc", 0) - p["scale"] / jnp.where(shape == 0, 1, shape)
        x = super().masked_inverse(below, above, p)
        return jnp.where((x == jnp.inf) & (shape < 0) | (x == -jnp.inf) & (shape > 0), end, x)

    def _reduced(self, x: Array, p: Params) -> tuple[Array, Array]:
        """t, and where x is inside the support."""
        z = (x - p.get("loc", 0)) / p["scale"]
        inside = p["shape"] * z > -1
        z = jnp.where(inside, z, 0)
        return z * log1p_ratio(p["shape"] * z), inside

    def _stretched(self, t: Array, p: Params) -> Array:
        return p.get("loc", 0) + p["scale"] * t * expm1_ratio(p["shape"] * t)


@record
class GeneralisedExtremeValue(Stretched):
    name = "gev"
    limits = {"loc": ANY, "scale": POSITIVE, "shape": ANY}

    def density(self, x: Array, p: Params) -> Array:
        t, inside = self._reduced(x, p)
        value = Gumbel().standard_density(t, p) - p["shape"] * t - jnp.log(p["scale"])
        return jnp.where(inside, value, -jnp.inf)

    def tails(self, x: Array, p: Params) -> Tails:
        t, inside = self._reduced(x, p)
        return _within(Gumbel().standard_tails(t, p), inside, p["shape"] < 0)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return self._stretched(Gumbel().standard_inverse(below, above, p), p)

    def shape_moments(self, p: Params) -> Moments:
        shape = jnp.asarray(p["shape"])
        slight = jnp.abs(shape) < _SLIGHT
        one = jnp.ones((), shape.dtype)
        t, chance = numerical.nodes(Gumbel(), {"loc": 0 * one, "scale": one})
        z = t * expm1_ratio(jnp.where(slight, shape, 0)[..., None] * t)
        gaps = z - (z @ chance)[..., None]
        summed = [z @ chance, *(gaps**k @ chance for k in (2, 3, 4))]

        far = jnp.where(slight, -1, shape)
        logs = [gammaln(jnp.where(k * far < 1, 1 - k * far, 1)) for k in (1, 2, 3, 4)]
        m2, m3, m4 = (jnp.expm1(logs[k - 1] - k * logs[0]) for k in (2, 3, 4))
        unit = jnp.exp(logs[0]) / far
        exact = [unit - 1 / far, unit**2 * m2, unit**3 * (m3 - 3 * m2)]
        exact.append(unit**4 * (m4 - 4 * m3 + 6 * m2))
        mean, second, third, fourth = map(jnp.where, [slight] * 4, summed, exact)
        variance = p["scale"] ** 2 * second
        return p["loc"] + p["scale"] * mean, variance, third / second**1.5, fourth / second**2 - 3

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        """From three quantiles that are evenly spaced in t."""
        low, middle, high = (weighted.quantile(x, w, share) for share in (0.125, 0.5, 0.7937))
        ratio = jnp.nan_to_num((high - middle) / (middle - low), nan=1.0)
        shape = settle("shape", jnp.clip(jnp.log(ratio) / math.log(3), -0.2, 2))
        t = jnp.array([-math.log(math.log(2) * k) for k in (3, 1, 1 / 3)], x.dtype)
        z = t * expm1_ratio(shape * t)
        spread = jnp.where(high > low, (high - low) / (z[2] - z[0]), weighted.variance(x, w) ** 0.5)
        loc = settle("loc", middle - spread * z[1])
        return {"loc": loc} | _holding_all(x - loc, w, spread, shape, settle)


@record
class GeneralisedPareto(Stretched):
    name = "gpd"

    @property
    def limits(self) -> Limits:
        return {"scale": POSITIVE, "shape": ANY}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, math.inf

    def density(self, x: Array, p: Params) -> Array:
        t, inside = self._reduced(x, p)
        return jnp.where(inside, -(1 + p["shape"]) * t - jnp.log(p["scale"]), -jnp.inf)

    def tails(self, x: Array, p: Params) -> Tails:
        t, inside = self._reduced(x, p)
        return _within((complement(-t), -t), inside, True)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return self._stretched(minus_log(above, below), p)

    def shape_moments(self, p: Params) -> Moments:
        s = p["shape"]
        mean = p["scale"] / (1 - p["shape"])
        skewness = 2 * (1 + s) * jnp.sqrt(1 - 2 * s) / (1 - 3 * s)
        kurtosis = 3 * (1 - 2 * s) * (2 * s**2 + s + 3) / ((1 - 3 * s) * (1 - 4 * s)) - 3
        return mean, mean**2 / (1 - 2 * s), skewness, kurtosis

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        median, upper = (weighted.quantile(x, w, share) for share in (0.5, 0.75))
        ratio = jnp.nan_to_num(upper / median - 1, nan=1.0)
        shape = settle("shape", jnp.clip(jnp.log2(ratio), -0.2, 2))
        median = jnp.where(median > 0, median, weighted.mean(x, w))
        spread = median / (math.log(2) * expm1_ratio(shape * math.log(2)))
        return _holding_all(x, w, spread, shape, settle)


def _within(tails: Tails, inside: Array, past_the_top: Array | bool) -> Tails:
    lower = jnp.where(past_the_top, 0, -jnp.inf)
    upper = jnp.where(past_the_top, -jnp.inf, 0)
    return jnp.where(inside, tails[0], lower), jnp.where(inside, tails[1], upper)


def _holding_all(gaps: Array, w: Array, scale: Array, shape: Array, settle: Settle) -> Params:
    """A start whose support holds every value: the shape gives way, or if it is held, the scale."""
    scale = settle("scale", scale)
    reach = 1.2 * weighted.extremes(-shape * gaps, w)[1] / scale
    shape = settle("shape", shape / jnp.maximum(reach, 1))
    scale = jnp.maximum(scale, 1.1 * weighted.extremes(-shape * gaps, w)[1])
    return {"scale": settle("scale", scale), "shape": shape}
