"""The log-logistic and the inverse Gaussian."""

import math

import jax.numpy as jnp

from gofjax.distributions.base.family import POSITIVE, Moments, Params, Settle
from gofjax.distributions.families.positive import Positive, at_zero
from gofjax.distributions.families.real_line import Logistic
from gofjax.engine.base.records import Array, record
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random, special, weighted
from gofjax.numerics.counting import LOG_2PI
from gofjax.numerics.elementary import both_tails, complement
from gofjax.numerics.special import Tails


@record
class LogLogistic(Positive):
    """`scale` is the median."""

    name = "loglogistic"
    limits = {"shape": POSITIVE, "scale": POSITIVE}
    tail_parameter = "shape"

    def density(self, x: Array, p: Params) -> Array:
        logs = log(jnp.where(x > 0, x, 1))
        t = p["shape"] * (logs - jnp.log(p["scale"]))
        value = jnp.log(p["shape"]) + Logistic().standard_density(t, p) - logs
        return jnp.where(x > 0, value, at_zero(p["shape"], -jnp.log(p["scale"])))

    def tails(self, x: Array, p: Params) -> Tails:
        return Logistic().standard_tails(p["shape"] * log(x / p["scale"]), p)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["scale"] * jnp.exp(log(below / above) / p["shape"])

    def shape_moments(self, p: Params) -> Moments:
        first = 1 / jnp.sinc(1 / p["shape"])
        m2, m3, m4 = (1 / (jnp.sinc(k / p["shape"]) * first**k) - 1 for k in (2, 3, 4))
        mean = p["scale"] * first
        return mean, mean**2 * m2, (m3 - 3 * m2) / m2**1.5, (m4 - 4 * m3 + 6 * m2) / m2**2 - 3

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        spread = jnp.sqrt(3 * weighted.variance(log(x), w))
        shape = settle("shape", jnp.where(spread > 0, math.pi / spread, 1.0))
        return {"shape": shape, "scale": settle("scale", jnp.exp(weighted.mean(log(x), w)))}


@record
class InverseGaussian(Positive):
    """The variance is mean³ / shape."""

    name = "inverse_gaussian"
    limits = {"mean": POSITIVE, "shape": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        inside = jnp.where(x > 0, x, 1)
        misfit = p["shape"] * (inside / p["mean"] - 1) ** 2 / inside
        value = (jnp.log(p["shape"]) - LOG_2PI - 3 * log(inside) - misfit) / 2
        return jnp.where(x > 0, value, -jnp.inf)

    def tails(self, x: Array, p: Params) -> Tails:
        root = jnp.sqrt(p["shape"] / x)
        ratio = x / p["mean"]
        lower, upper = special.normal_tails(root * (ratio - 1))
        reflected = 2 * p["shape"] / p["mean"] + special.normal_tails(root * (ratio + 1))[1]
        lower = jnp.logaddexp(lower, reflected)
        upper = upper + complement(reflected - upper)
        return both_tails(jnp.minimum(lower, upper), lower < upper)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        """One of the two roots that give the same χ² (Michael, Schucany and Haas 1976)."""
        half = p["mean"] * random.normal(key, shape) ** 2 / (2 * p["shape"])
        larger = 1 + half + jnp.sqrt(half * (2 + half))
        takes_larger = random.uniform(key, shape, 2) * (1 + larger) < 1
        return p["mean"] * jnp.where(takes_larger, larger, 1 / larger)

    def shape_moments(self, p: Params) -> Moments:
        spread = p["mean"] / p["shape"]
        return p["mean"], p["mean"] ** 2 * spread, 3 * jnp.sqrt(spread), 15 * spread

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        mean = settle("mean", weighted.mean(x, w))
        misfit = weighted.mean((x / mean - 1) ** 2 / x, w)
        return {"mean": mean, "shape": settle("shape", jnp.where(misfit > 0, 1 / misfit, 1.0))}
