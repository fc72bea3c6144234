"""Families on the positive numbers, and the beta."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln

from gofjax.distributions.base.family import (
    ANY,
    AT_INFINITY,
    POSITIVE,
    Easier,
    Family,
    Moments,
    Params,
    Settle,
)
from gofjax.distributions.families.extremes import GeneralisedPareto
from gofjax.distributions.families.real_line import (
    Normal,
    log_one_minus_exp_minus_exp,
    minus_log,
    normal_quantile,
)
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random, samplers, special, weighted
from gofjax.numerics.counting import log_beta_kernel, log_poisson
from gofjax.numerics.elementary import complement, far_exp, log1p
from gofjax.numerics.special import Tails

# The least shape of a profiled scale, times the log of the smallest float.
_LEAST_SHAPE = 14


class Positive(Family):
    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, math.inf


@record
class LogNormal(Positive):
    name = "lognormal"
    limits = {"mu": ANY, "sigma": POSITIVE}
    exact = pools = True

    def density(self, x: Array, p: Params) -> Array:
        logs = log(jnp.where(x > 0, x, 1))
        return jnp.where(x > 0, Normal().density(logs, _of_logs(p)) - logs, -jnp.inf)

    def tails(self, x: Array, p: Params) -> Tails:
        return Normal().tails(log(x), _of_logs(p))

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return jnp.exp(p["mu"] + p["sigma"] * normal_quantile(below, above))

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return jnp.exp(Normal().draw(key, _of_logs(p), shape))

    def shape_moments(self, p: Params) -> Moments:
        mean = jnp.exp(p["mu"] + p["sigma"] ** 2 / 2)
        e = jnp.expm1(p["sigma"] ** 2)
        return mean, mean**2 * e, (e + 3) * jnp.sqrt(e), e * (16 + e * (15 + e * (6 + e)))

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        means = {"mean_log": weighted.mean(log(x), w), "variance_log": weighted.variance(log(x), w)}
        return self.from_sufficient(means, settle)

    def sufficient(self) -> tuple[str, ...]:
        return "mean_log", "variance_log"

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        mu = settle("mu", means["mean_log"])
        squares = means["variance_log"] + (means["mean_log"] - mu) ** 2
        return {"mu": mu, "sigma": settle("sigma", jnp.sqrt(squares))}

    def mean_density(self, means: Params, p: Params) -> Array:
        of_logs = {"mean": means["mean_log"], "variance": means["variance_log"]}
        return Normal().mean_density(of_logs, _of_logs(p)) - means["mean_log"]

    def pooled_density(self, x: Array, w: Array, p: Params) -> Array:
        return Normal().pooled_density(log(x), w, _of_logs(p)) - weighted.mean(log(x), w)


class OfMean(Family):
    """A one-parameter exponential family whose sufficient statistic is the sample mean."""

    exact = True

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return self.from_sufficient({"mean": weighted.mean(x, w)}, settle)

    def sufficient(self) -> tuple[str, ...]:
        return ("mean",)


@record
class Exponential(Positive, OfMean):
    name = "exponential"
    limits = {"rate": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        return jnp.log(p["rate"]) - p["rate"] * x

    def tails(self, x: Array, p: Params) -> Tails:
        return complement(-p["rate"] * x), -p["rate"] * x

    def log_within(self, low: float, high: float, p: Params) -> Array:
        first = max(low, 0.0)
        share = 0.0 if high == math.inf else jnp.log(-jnp.expm1(p["rate"] * (first - high)))
        return share - p["rate"] * first

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return minus_log(above, below) / p["rate"]

    def shape_moments(self, p: Params) -> Moments:
        return 1 / p["rate"], 1 / p["rate"] ** 2, 2.0, 6.0

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        return {"rate": settle("rate", 1 / means["mean"])}

    def mean_density(self, means: Params, p: Params) -> Array:
        return self.density(means["mean"], p)


@record
class Gamma(Positive):
    name = "gamma"
    pools = True
    limits = {"shape": POSITIVE, "scale": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        inside = jnp.where(x > 0, x, p["scale"])
        value = log_poisson(p["shape"], inside / p["scale"]) + jnp.log(p["shape"]) - log(inside)
        return jnp.where(x > 0, value, at_zero(p["shape"], -jnp.log(p["scale"])))

    def tails(self, x: Array, p: Params) -> Tails:
        return special.gamma_tails(p["shape"], x / p["scale"])

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        x = p["scale"] * jnp.exp(samplers.log_gamma(key, p["shape"], shape))
        return jnp.maximum(x, np.finfo(x.dtype).tiny ** 0.9)

    def shape_moments(self, p: Params) -> Moments:
        shape = p["shape"]
        scale = p["scale"]
        return shape * scale, shape * scale**2, 2 / jnp.sqrt(shape), 6 / shape

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        means = {"mean": weighted.mean(x, w), "mean_log": weighted.mean(log(x), w)}
        return self.from_sufficient(means, settle)

    def sufficient(self) -> tuple[str, ...]:
        return "mean", "mean_log"

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        gap = log(means["mean"]) - means["mean_log"]
        # Within 1.5% of the root of log(shape) - digamma(shape) = gap.
        close = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        shape = settle("shape", jnp.where(gap > 0, close, 1.0))
        return {"shape": shape, "scale": settle("scale", means["mean"] / shape)}

    def mean_density(self, means: Params, p: Params) -> Array:
        gap = jnp.log(means["mean"]) - means["mean_log"]
        return self.density(means["mean"], p) - (p["shape"] - 1) * gap

    def pooled_density(self, x: Array, w: Array, p: Params) -> Array:
        mean = weighted.mean(x, w)
        gap = jnp.sum(jnp.where(w != 0, w * (x / mean - 1 - log(x / mean)), 0))
        gap = jnp.where((gap == jnp.inf) & (p["shape"] == 1), 0, gap)  # an exponential allows a 0
        return self.density(mean, p) - (p["shape"] - 1) * gap


@record
class Weibull(Positive):
    name = "weibull"
    limits = {"shape": POSITIVE, "scale": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        logs = log(jnp.where(x > 0, x, 1))
        t = p["shape"] * (logs - jnp.log(p["scale"]))
        value = jnp.log(p["shape"]) + t - logs - far_exp(jnp.where(x > 0, t, 0))
        return jnp.where(x > 0, value, at_zero(p["shape"], -jnp.log(p["scale"])))

    def tails(self, x: Array, p: Params) -> Tails:
        t = p["shape"] * log(x / p["scale"])
        return log_one_minus_exp_minus_exp(t), -far_exp(t)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["scale"] * jnp.exp(log(minus_log(above, below)) / p["shape"])

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return p["scale"] * jnp.exp(log(random.exponential(key, shape)) / p["shape"])

    def shape_moments(self, p: Params) -> Moments:
        first = gammaln(1 + 1 / p["shape"])
        # The raw moments over the mean's powers, less 1.
        m2, m3, m4 = (jnp.expm1(gammaln(1 + k / p["shape"]) - k * first) for k in (2, 3, 4))
        mean = p["scale"] * jnp.exp(first)
        return mean, mean**2 * m2, (m3 - 3 * m2) / m2**1.5, (m4 - 4 * m3 + 6 * m2) / m2**2 - 3

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        logs = log(x)
        spread = jnp.sqrt(6 * weighted.variance(logs, w))
        shape = settle("shape", jnp.where(spread > 0, math.pi / spread, 1.0))
        power = jax.nn.logsumexp(shape * logs + jnp.log(w))
        return {"shape": shape, "scale": settle("scale", jnp.exp(power / shape))}

    def easier_above(self, low: float) -> Easier | None:
        def there(p: Params) -> Params:
            return p | {"scale": jnp.log(p["shape"]) + p["shape"] * jnp.log(low / p["scale"])}

        def back(p: Params) -> Params:
            return p | {"scale": low * jnp.exp((jnp.log(p["shape"]) - p["scale"]) / p["shape"])}

        if low > 0:
            return Easier(_WeibullAbove(low), ("scale",), there, back)
        return None


@record
class _WeibullAbove(Weibull):
    """Given that X ≥ low. The parameter called scale holds the log of low times the hazard there.

    In a heavy tail the true scale is all but 0, and lies along a curved valley with the shape.
    """

    low: float = static()
    limits = {"shape": POSITIVE, "scale": ANY}

    def support(self, p: Params) -> tuple[Number, Number]:
        return self.low, math.inf

    def density(self, x: Array, p: Params) -> Array:
        return p["scale"] + p["shape"] * log(x / self.low) - log(x) - self._cumulative_hazard(x, p)

    def tails(self, x: Array, p: Params) -> Tails:
        return complement(-self._cumulative_hazard(x, p)), -self._cumulative_hazard(x, p)

    def _cumulative_hazard(self, x: Array, p: Params) -> Array:
        t = p["shape"] * log(x / self.low)
        # With a smaller shape, the square of the true scale would underflow.
        shape = jnp.where(
            p["shape"] > _LEAST_SHAPE / -np.log(np.finfo(t.dtype).tiny), p["shape"], jnp.nan
        )
        return -far_exp(p["scale"] + t) * jnp.expm1(-t) / shape


@record
class Pareto(Family):
    """`scale` is the least possible value."""

    name = "pareto"
    limits = {"shape": POSITIVE, "scale": POSITIVE}
    edges = ("scale", None)
    tail_parameter = "shape"
    exact = True

    def support(self, p: Params) -> tuple[Number, Number]:
        return p["scale"], math.inf

    def density(self, x: Array, p: Params) -> Array:
        return Lomax().density(x - p["scale"], p)

    def tails(self, x: Array, p: Params) -> Tails:
        return Lomax().tails(x - p["scale"], p)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["scale"] + Lomax().invert(below, above, p)

    def shape_moments(self, p: Params) -> Moments:
        mean, variance, skewness, kurtosis = Lomax().shape_moments(p)
        return mean + p["scale"], variance, skewness, kurtosis

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        scale = settle("scale", weighted.extremes(x, w)[0])
        return {"shape": settle("shape", 1 / weighted.mean(log(x / scale), w)), "scale": scale}


@record
class Lomax(Positive):
    name = "lomax"
    limits = {"shape": (0.0, AT_INFINITY), "scale": POSITIVE}
    tail_parameter = "shape"
    limit = "exponential, with rate shape / scale"

    def density(self, x: Array, p: Params) -> Array:
        return jnp.log(p["shape"] / p["scale"]) - (p["shape"] + 1) * log1p(x / p["scale"])

    def tails(self, x: Array, p: Params) -> Tails:
        upper = -p["shape"] * log1p(x / p["scale"])
        return complement(upper), upper

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["scale"] * jnp.expm1(minus_log(above, below) / p["shape"])

    def shape_moments(self, p: Params) -> Moments:
        a = p["shape"]
        mean = p["scale"] / (p["shape"] - 1)
        skewness = 2 * (1 + a) / (a - 3) * jnp.sqrt((a - 2) / a)
        kurtosis = 6 * (a**3 + a**2 - 6 * a - 2) / (a * (a - 3) * (a - 4))
        return mean, mean**2 * a / (a - 2), skewness, kurtosis

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        shape = settle("shape", 3.0)
        median = weighted.quantile(x, w, 0.5)
        median = jnp.where(median > 0, median, weighted.mean(x, w))
        return {"shape": shape, "scale": settle("scale", median / jnp.expm1(math.log(2) / shape))}

    def easier(self) -> Easier:
        def there(p: Params) -> Params:
            return {"shape": 1 / p["shape"], "scale": p["scale"] / p["shape"]}

        def back(p: Params) -> Params:
            shape = jnp.where(p["shape"] <= 1 / AT_INFINITY, AT_INFINITY, 1 / p["shape"])
            return {"shape": shape, "scale": p["scale"] * shape}

        return Easier(_Heavy(), ("shape", "scale"), there, back)


@record
class _Heavy(GeneralisedPareto):
    """The Lomax in the coordinates that become the exponential at shape = 0."""

    limits = {"shape": (1 / AT_INFINITY, None), "scale": POSITIVE}


@record
class Beta(Family):
    name = "beta"
    limits = {"a": POSITIVE, "b": POSITIVE}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, 1.0

    def density(self, x: Array, p: Params) -> Array:
        a = p["a"]
        b = p["b"]
        u = jnp.where((x > 0) & (x < 1), x, 0.5)
        value = log_beta_kernel(a, b, u, 1 - u) - log(u * (1 - u))
        return jnp.where(
            x <= 0, at_zero(a, jnp.log(b)), jnp.where(x < 1, value, at_zero(b, jnp.log(a)))
        )

    def tails(self, x: Array, p: Params) -> Tails:
        return special.beta_tails(p["a"], p["b"], x, 1 - x)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        first, second = jax.random.split(key)
        odds = samplers.log_gamma(first, p["a"], shape) - samplers.log_gamma(second, p["b"], shape)
        floats = np.finfo(odds.dtype)
        return jnp.clip(jax.nn.sigmoid(odds), floats.tiny**0.9, 1 - floats.epsneg)

    def shape_moments(self, p: Params) -> Moments:
        a = p["a"]
        b = p["b"]
        s = p["a"] + p["b"]
        skewness = 2 * (b - a) / (s + 2) * jnp.sqrt((s + 1) / (a * b))
        kurtosis = 6 * ((a - b) ** 2 * (s + 1) / (a * b * (s + 2)) - 1) / (s + 3)
        return a / s, a * b / (s**2 * (s + 1)), skewness, kurtosis

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        means = {"mean_log": weighted.mean(log(x), w), "mean_log1m": weighted.mean(log1p(-x), w)}
        return self.from_sufficient(means, settle)

    def sufficient(self) -> tuple[str, ...]:
        return "mean_log", "mean_log1m"

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        left = jnp.exp(means["mean_log"])
        right = jnp.exp(means["mean_log1m"])
        gap = jnp.where(left + right < 1, 2 * (1 - left - right), 1.0)
        return {"a": settle("a", 0.5 + left / gap), "b": settle("b", 0.5 + right / gap)}

    def mean_density(self, means: Params, p: Params) -> Array:
        a = p["a"]
        b = p["b"]
        return (a - 1) * means["mean_log"] + (b - 1) * means["mean_log1m"] - betaln(a, b)


def _of_logs(p: Params) -> Params:
    return {"loc": p["mu"], "scale": p["sigma"]}


def at_zero(shape: Array, if_one: Array) -> Array:
    """The limit at 0 of a log-density that goes as x to the power shape - 1."""
    return jnp.where(shape == 1, if_one, jnp.where(shape < 1, jnp.inf, -jnp.inf))
