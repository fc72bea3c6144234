"""Families on the whole numbers."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import xlog1py

from gofjax.distributions.base import numerical
from gofjax.distributions.base.family import POSITIVE, Family, Moments, Params, Settle
from gofjax.distributions.families.positive import OfMean
from gofjax.engine.base.records import Array, Number, record
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random, samplers, special, weighted
from gofjax.numerics.counting import half_deviance, log_binomial, log_poisson, log_rising_excess
from gofjax.numerics.elementary import complement, log1p, log1p_ratio
from gofjax.numerics.special import Tails

# Below this effect of the dispersion, tails come from an expansion about Poisson's. Below the
# second, the dispersion is rounding error.
_NEARLY_POISSON = 1e-4
_NO_DISPERSION = 1e-14


class Counting(Family):
    discrete = True

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, math.inf


@record
class Poisson(Counting, OfMean):
    name = "poisson"
    limits = {"rate": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        return log_poisson(x, p["rate"])

    def tails(self, x: Array, p: Params) -> Tails:
        return special.gamma_tails(x + 1, p["rate"])[::-1]

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return samplers.poisson(key, p["rate"], shape)

    def shape_moments(self, p: Params) -> Moments:
        return p["rate"], p["rate"], p["rate"] ** -0.5, 1 / p["rate"]

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        return {"rate": settle("rate", means["mean"])}

    def mean_density(self, means: Params, p: Params) -> Array:
        return -half_deviance(means["mean"], p["rate"])


@record
class Binomial(Counting, OfMean):
    name = "binomial"
    limits = {"n": (1.0, None), "p": (0.0, 1.0)}
    known = ("n",)

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, p["n"]

    def density(self, x: Array, p: Params) -> Array:
        return log_binomial(x, p["n"], p["p"])

    def tails(self, x: Array, p: Params) -> Tails:
        return special.beta_tails(x + 1, p["n"] - x, p["p"], 1 - p["p"])[::-1]

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return samplers.binomial(key, p["n"], p["p"], shape)

    def shape_moments(self, p: Params) -> Moments:
        share = p["p"]
        variance = p["n"] * p["p"] * (1 - p["p"])
        skewness = (1 - 2 * share) / jnp.sqrt(variance)
        return p["n"] * share, variance, skewness, (1 - 6 * share * (1 - share)) / variance

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        trials = settle("n", 1.0)
        return {"n": trials, "p": settle("p", means["mean"] / trials)}

    def mean_density(self, means: Params, p: Params) -> Array:
        return self.density(means["mean"], p)


@record
class Geometric(Counting, OfMean):
    """The number of trials up to and including the first success."""

    name = "geometric"
    limits = {"p": (0.0, 1.0)}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 1.0, math.inf

    def density(self, x: Array, p: Params) -> Array:
        return jnp.log(p["p"]) + xlog1py(x - 1, -jnp.where(x > 1, p["p"], 0))

    def tails(self, x: Array, p: Params) -> Tails:
        upper = x * log1p(-p["p"])
        return complement(upper), upper

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return 1 + jnp.floor(random.exponential(key, shape) / -log1p(-p["p"]))

    def shape_moments(self, p: Params) -> Moments:
        share = p["p"]
        rest = 1 - p["p"]
        return 1 / share, rest / share**2, (2 - share) / jnp.sqrt(rest), 6 + share**2 / rest

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        return {"p": settle("p", 1 / means["mean"])}

    def mean_density(self, means: Params, p: Params) -> Array:
        return self.density(means["mean"], p)


@record
class NegativeBinomial(Counting):
    """The variance is mean + dispersion mean². At dispersion 0 it is exactly the Poisson."""

    name = "negative_binomial"
    limits = {"mean": POSITIVE, "dispersion": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        mean = p["mean"]
        extra = p["mean"] * p["dispersion"]
        excess = log_rising_excess(x, p["dispersion"]) - x * log1p(extra)
        return log_poisson(x, mean) + excess + mean * (1 - log1p_ratio(extra))

    def tails(self, x: Array, p: Params) -> Tails:
        mean = p["mean"]
        dispersion = p["dispersion"]
        slight = dispersion * (1 + mean + (x - mean) ** 2) < _NEARLY_POISSON
        near = _nearly_poisson_tails(x, mean, jnp.where(slight, dispersion, 0))
        dispersion = jnp.where(slight, 1, dispersion)
        extra = mean * dispersion
        far = special.beta_tails(1 / dispersion, x + 1, 1 / (1 + extra), extra / (1 + extra))
        return jnp.where(slight, near[0], far[0]), jnp.where(slight, near[1], far[1])

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        first, second = jax.random.split(key)
        mixed = p["dispersion"] > _NO_DISPERSION
        size = 1 / jnp.where(mixed, p["dispersion"], 1)
        factor = jnp.exp(samplers.log_gamma(first, size, shape)) / size
        return samplers.poisson(second, p["mean"] * jnp.where(mixed, factor, 1), shape)

    def shape_moments(self, p: Params) -> Moments:
        extra = p["mean"] * p["dispersion"]
        variance = p["mean"] * (1 + extra)
        skewness = (1 + 2 * extra) / jnp.sqrt(variance)
        return p["mean"], variance, skewness, 6 * p["dispersion"] + 1 / variance

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        mean = settle("mean", weighted.mean(x, w))
        extra = jnp.maximum(weighted.variance(x, w, mean) - mean, 0)
        dispersion = settle("dispersion", extra / jnp.maximum(mean**2, 1e-30))
        return {"mean": mean, "dispersion": dispersion}


@record
class Zipf(Counting):
    """The chance of k = 1, 2, ... goes as k to the power -a."""

    name = "zipf"
    limits = {"a": (1.0, None)}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 1.0, math.inf

    def density(self, x: Array, p: Params) -> Array:
        return -p["a"] * log(x) - special.log_zeta(p["a"], 1)

    def tails(self, x: Array, p: Params) -> Tails:
        upper = special.log_zeta(p["a"], x + 1) - special.log_zeta(p["a"], 1)
        return complement(upper), upper

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        """By rejection from the whole part of a Pareto variable (Devroye 1986)."""
        power = jax.lax.stop_gradient(p["a"] - 1)

        def height(k: Array) -> Array:
            return k * -jnp.expm1(-power * log1p(1 / k))

        def propose(stream: Array) -> tuple[Array, Array]:
            logs = random.exponential(key, shape, stream) / power
            k = jnp.floor(jnp.exp(jnp.minimum(logs, 0.9 * numerical.reach(logs.dtype))))
            return k, random.uniform(key, shape, stream + 1) * height(k) <= height(jnp.ones(()))

        return samplers.until_accepted(propose, jnp.broadcast_to((power > 0), shape))

    def shape_moments(self, p: Params) -> Moments:
        whole = special.log_zeta(p["a"], 1)
        powers = (jnp.where(p["a"] > k + 1, p["a"] - k, 2) for k in (1, 2, 3, 4))
        m, m2, m3, m4 = (jnp.exp(special.log_zeta(power, 1) - whole) for power in powers)
        variance = m2 - m**2
        third = m3 - 3 * m * m2 + 2 * m**3
        fourth = m4 - 4 * m * m3 + 6 * m**2 * m2 - 3 * m**4
        return m, variance, third / variance**1.5, fourth / variance**2 - 3

    def moment_limit(self, p: Params) -> Number:
        return p["a"] - 1

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return {"a": settle("a", 1 + 1 / weighted.mean(log(x / 0.7), w))}


def _nearly_poisson_tails(k: Array, mean: Array, dispersion: Array) -> Tails:
    """The Poisson's tails averaged over a gamma-distributed mean, to second order."""
    lower, upper = Poisson().tails(k, {"rate": mean})
    gap = mean - k
    # Each derivative of the CDF in the mean, times that power of the mean, over P(k).
    second = mean * gap
    third = -mean * (gap**2 - k)
    fourth = mean * (gap**3 - 3 * gap * k - 2 * k)
    shift = dispersion * second / 2 + dispersion**2 * (third / 3 + fourth / 8)
    here = log_poisson(k, mean)
    beyond = jnp.exp(here - jnp.where(mean > 0, upper, 0))
    return lower + log1p(shift * jnp.exp(here - lower)), upper + log1p(-shift * beyond)
