"""A normal core with a power-law tail below it, or on both sides."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri

from gofjax.distributions.base.family import ANY, POSITIVE, Family, Limits, Params, Settle
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import special, weighted
from gofjax.numerics.elementary import both_tails, log1p
from gofjax.numerics.special import Tails

_ROOT_2PI = math.sqrt(2 * math.pi)
# At 1 the tail has infinite mass.
_POWERS = (1.001, None)


class _Normal(NamedTuple):
    """One side of a peak of height 1, at distances `d` from it in units of the scale."""

    def log_height(self, d: Array) -> Array:
        return -(d**2) / 2

    @property
    def mass(self) -> Number:
        return _ROOT_2PI / 2

    def split(self, d: Array) -> tuple[Array, Array]:
        """The log of the mass beyond `d`, and the mass within it."""
        return special.normal_tails(d)[1] + math.log(_ROOT_2PI), _core(d)

    def beyond(self, d: Array) -> Array:
        return _ROOT_2PI * _upper(d)

    def distance(self, beyond: Array) -> Array:
        return -ndtri(jnp.minimum(beyond / _ROOT_2PI, 0.5))


class _Tailed(NamedTuple):
    """The same, with the power `n` from `alpha` outwards."""

    alpha: Array
    n: Array

    def log_height(self, d: Array) -> Array:
        return -(jnp.where(d < self.alpha, d, self.alpha) ** 2) / 2 - self.n * self._log_way(d)

    @property
    def mass(self) -> Array:
        return _core(self.alpha) + jnp.exp(self._log_tail)

    def split(self, d: Array) -> tuple[Array, Array]:
        inside = d < self.alpha
        fall = -(self.n - 1) * self._log_way(d)
        near = jnp.where(inside, d, self.alpha)
        tail = jnp.exp(self._log_tail)
        core = _ROOT_2PI * (_upper(near) - _upper(self.alpha))
        beyond = jnp.where(inside, log(jnp.where(inside, tail + core, 1)), self._log_tail + fall)
        return beyond, _core(near) - tail * jnp.expm1(fall)

    def beyond(self, d: Array) -> Array:
        core = _ROOT_2PI * (_upper(jnp.where(d < self.alpha, d, self.alpha)) - _upper(self.alpha))
        return core + jnp.exp(self._log_tail - (self.n - 1) * self._log_way(d))

    def distance(self, beyond: Array) -> Array:
        fall = jnp.log(beyond) - self._log_tail
        core = jnp.maximum(beyond - jnp.exp(self._log_tail), 0) + _ROOT_2PI * _upper(self.alpha)
        way = jnp.expm1(-jnp.minimum(fall, 0) / (self.n - 1)) * self.n / self.alpha
        return jnp.where(fall < 0, self.alpha + way, _Normal().distance(core))

    def _log_way(self, d: Array) -> Array:
        return log1p(jnp.where(d < self.alpha, 0, d - self.alpha) * (self.alpha / self.n))

    @property
    def _log_tail(self) -> Array:
        return jnp.log(self.n / (self.alpha * (self.n - 1))) - self.alpha**2 / 2


def _core(d: Array) -> Array:
    return _ROOT_2PI / 2 * lax.erf(d / math.sqrt(2))


def _upper(d: Array) -> Array:
    return lax.erfc(d / math.sqrt(2)) / 2


@record
class CrystalBall(Family):
    """A tail starts `alpha` scales from `loc`, and falls as the power `n`."""

    two_sided: bool = static()

    @property
    def name(self) -> str:
        return ("double_" if self.two_sided else "") + "crystal_ball"

    @property
    def limits(self) -> Limits:
        tails: Limits = {name: _POWERS if name[0] == "n" else POSITIVE for name in self.usual}
        return {"loc": ANY, "scale": POSITIVE, **tails}

    @property
    def usual(self) -> dict[str, float]:
        return {k + side: v for side in self._suffixes for k, v in (("alpha", 1.5), ("n", 4.0))}

    def density(self, x: Array, p: Params) -> Array:
        z = (x - p["loc"]) / p["scale"]
        low, high = self._sides(p)
        heights = jnp.where(z < 0, low.log_height(-z), high.log_height(z))
        return heights - jnp.log(p["scale"] * (low.mass + high.mass))

    def tails(self, x: Array, p: Params) -> Tails:
        z = (x - p["loc"]) / p["scale"]
        low, high = self._sides(p)
        below, left = low.split(jnp.where(z < 0, -z, 0))
        above, right = high.split(jnp.where(z < 0, 0, z))
        lower = jnp.where(z < 0, below, log(low.mass + right))
        upper = jnp.where(z < 0, log(high.mass + left), above)
        log_mass = jnp.log(low.mass + high.mass)
        return both_tails(jnp.where(lower < upper, lower, upper) - log_mass, lower < upper)

    def log_within(self, low: float, high: float, p: Params) -> Array:
        if math.isinf(low) or math.isinf(high):
            return super().log_within(low, high, p)
        ends = np.array([low, high]).reshape(2, *[1] * max(map(jnp.ndim, p.values())))
        z = (ends.astype(p["loc"].dtype) - p["loc"]) / p["scale"]
        left, right = self._sides(p)
        rising = left.beyond(jnp.where(z < 0, -z, 0))
        falling = right.beyond(jnp.where(z < 0, 0, z))
        mass = (rising[1] - rising[0]) + (falling[0] - falling[1])
        return jnp.log(mass / (left.mass + right.mass))

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        low, high = self._sides(p)
        mass = low.mass + high.mass
        left = below * mass < low.mass
        down = low.distance(jnp.where(left, below * mass, low.mass))
        up = high.distance(jnp.where(left, high.mass, above * mass))
        return p["loc"] + p["scale"] * jnp.where(left, -down, up)

    def moment_limit(self, p: Params) -> Array:
        return jnp.minimum(p[f"n{self._suffixes[0]}"], p[f"n{self._suffixes[-1]}"]) - 1

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        """The peak is taken to lie a little above the median if only the lower side has a tail."""
        loc = settle("loc", weighted.quantile(x, w, 0.5 if self.two_sided else 0.55))
        scale = settle(
            "scale", (weighted.quantile(x, w, 0.75) - weighted.quantile(x, w, 0.25)) / 1.5
        )
        return {"loc": loc, "scale": scale} | {k: settle(k, v) for k, v in self.usual.items()}

    @property
    def _suffixes(self) -> tuple[str, ...]:
        if self.two_sided:
            return ("_low", "_high")
        return ("",)

    def _sides(self, p: Params) -> tuple[_Tailed, _Tailed | _Normal]:
        low, *high = (_Tailed(p[f"alpha{side}"], p[f"n{side}"]) for side in self._suffixes)
        return low, high[0] if high else _Normal()
