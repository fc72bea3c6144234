"""The shapes of resonances: Breit-Wigner's, relativistic or seen through a normal resolution."""

import math

import jax.numpy as jnp

from gofjax.distributions.base.family import ANY, POSITIVE, Family, Limits, Params, Settle
from gofjax.distributions.base.numerical import continuous_quantile
from gofjax.distributions.families.real_line import normal_quantile
from gofjax.engine.base.records import Array, Number, record
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import faddeeva, random, special, weighted
from gofjax.numerics.elementary import both_tails, log1p
from gofjax.numerics.special import Tails

# From this many times the mass, a series gives the upper tail, whose closed form cancels.
_FAR = 30
# Faddeeva's function is good to so many roundings of its peak.
_ROUNDINGS = 100


def _cauchy_quantile(below: Array, above: Array) -> Array:
    return jnp.where(below < above, -1, 1) / jnp.tan(math.pi * jnp.minimum(below, above))


def _median_and_half_range(x: Array, w: Array) -> tuple[Array, Array]:
    low, middle, high = (weighted.quantile(x, w, share) for share in (0.25, 0.5, 0.75))
    return middle, (high - low) / 2


@record
class Voigt(Family):
    """A normal with the deviation `sigma`, convolved with a Cauchy of half-width `gamma`."""

    name = "voigt"

    @property
    def limits(self) -> Limits:
        return {"loc": ANY, "sigma": POSITIVE, "gamma": POSITIVE}

    def density(self, x: Array, p: Params) -> Array:
        u, v = self._reduced(x, p)
        height = faddeeva.real_part(u, v)
        # With next to no gamma, far heights are lost to rounding, and are the normal's own.
        known = height * (1 + u**2) > _ROUNDINGS * jnp.finfo(height.dtype).eps
        logs = jnp.where(known, log(jnp.where(known, height, 1)), -(u**2))
        return logs - jnp.log(p["sigma"] * math.sqrt(2 * math.pi))

    def tails(self, x: Array, p: Params) -> Tails:
        u, v = self._reduced(x, p)
        distance = jnp.where(u < 0, -u, u)
        share = faddeeva.share_beyond(distance, v)
        known = share * (1 + distance) > _ROUNDINGS * jnp.finfo(share.dtype).eps
        normal = special.normal_tails(jnp.where(known, 0, math.sqrt(2) * distance))[1]
        return both_tails(jnp.where(known, log(jnp.where(known, share, 1)), normal), u < 0)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        parts = (
            p["sigma"] * normal_quantile(below, above),
            p["gamma"] * _cauchy_quantile(below, above),
        )
        return continuous_quantile(self, below, above, p, near=p["loc"] + parts[0] + parts[1])

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        u = random.uniform(key, shape, 2)
        smear = p["sigma"] * random.normal(key, shape)
        return p["loc"] + smear + p["gamma"] * _cauchy_quantile(u, 1 - u)

    def moment_limit(self, p: Params) -> Number:
        return jnp.where(p["gamma"] > 0, 1.0, jnp.inf)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        middle, half = _median_and_half_range(x, w)
        rough = {"loc": middle, "sigma": 0.8 * half, "gamma": half / 2}
        return {name: settle(name, value) for name, value in rough.items()}

    def _reduced(self, x: Array, p: Params) -> tuple[Array, Array]:
        unit = math.sqrt(2) * p["sigma"]
        return (x - p["loc"]) / unit, p["gamma"] / unit


@record
class RelativisticBreitWigner(Family):
    """A density in proportion to 1 / ((x² - `mass`²)² + `mass`² `width`²), for x ≥ 0."""

    name = "relativistic_breit_wigner"

    @property
    def limits(self) -> Limits:
        return {"mass": POSITIVE, "width": POSITIVE}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, math.inf

    def density(self, x: Array, p: Params) -> Array:
        u = x / p["mass"]
        r, _, b = self._pole(p)
        denominator = ((u - 1) * (u + 1)) ** 2 + (p["width"] / p["mass"]) ** 2
        return jnp.log(4 * b * r / (math.pi * p["mass"])) - log(denominator)

    def tails(self, x: Array, p: Params) -> Tails:
        u = x / p["mass"]
        r, a, b = self._pole(p)
        is_lower = u**2 < r
        far = u**2 > _FAR**2 * r
        turn = b / (2 * a) * log1p(4 * a * u / ((u - a) ** 2 + b**2))
        sign = jnp.where(is_lower, 1, -1)
        near = jnp.arctan2(2 * b * u, sign * (r - u**2)) + sign * turn
        v = 1 / jnp.where(far, u, 1)
        series = 1 / 3 + v**2 * (2 / 5 + v**2 * ((4 - r**2) / 7 + v**2 * (8 - 4 * r**2) / 9))
        tail = log(jnp.where(far, 4 * b * r * series, near) / math.pi) + 3 * log(v)
        return both_tails(tail, is_lower)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        """It starts from a Cauchy law for x², cut off at 0."""
        ratio = p["width"] / p["mass"]
        cut = jnp.arctan(ratio) / math.pi
        square = 1 + ratio * _cauchy_quantile(cut + below * (1 - cut), above * (1 - cut))
        near = p["mass"] * jnp.sqrt(jnp.maximum(square, below**2))
        return continuous_quantile(self, below, above, p, near=near)

    def moment_limit(self, p: Params) -> Number:
        return 3.0

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        middle, half = _median_and_half_range(x, w)
        return {"mass": settle("mass", middle), "width": settle("width", 2 * half)}

    def _pole(self, p: Params) -> tuple[Array, Array, Array]:
        """In units of the mass, the poles are at ±a ± ib, whose squared size is r."""
        ratio = p["width"] / p["mass"]
        r = jnp.sqrt(1 + ratio**2)
        a = jnp.sqrt((r + 1) / 2)
        return r, a, ratio / (2 * a)
