"""Families that change one other: truncated and shifted."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.distributions.base.family import ANY, Easier, Family, Limits, Moments, Params, Settle
from gofjax.distributions.base.numerical import is_open
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.numerics import random, weighted
from gofjax.numerics.elementary import both_tails, complement
from gofjax.numerics.special import Tails


class Wrapper(Family):
    """A family that changes one other."""

    inner: Family

    @property
    def limits(self) -> Limits:
        return self.inner.limits

    @property
    def discrete(self) -> bool:
        return self.inner.discrete

    @property
    def known(self) -> tuple[str, ...]:
        return self.inner.known

    @property
    def usual(self) -> dict[str, float]:
        return self.inner.usual

    @property
    def searches_for_quantiles(self) -> bool:
        return self.inner.searches_for_quantiles

    def smoothed(self) -> Family:
        smooth = self.inner.smoothed()
        if smooth is self.inner:
            return self
        return replace(self, inner=smooth)


@record
class Truncated(Wrapper):
    """`inner`, given that low ≤ X ≤ high."""

    inner: Family
    low: float = static()
    high: float = static()

    @property
    def name(self) -> str:
        return f"{self.inner.name} on [{self.low:g}, {self.high:g}]"

    @property
    def edges(self) -> tuple[str | None, str | None]:
        return self.inner.edges

    @property
    def tail_parameter(self) -> str | None:
        if is_open(self.low) or is_open(self.high):
            return self.inner.tail_parameter
        return None

    def support(self, p: Params) -> tuple[Number, Number]:
        low, high = self.inner.support(p)
        return _tighter(low, self.low, max), _tighter(high, self.high, min)

    def density(self, x: Array, p: Params) -> Array:
        return self.inner.density(x, p) - self._log_mass(p)

    def tails(self, x: Array, p: Params) -> Tails:
        if is_open(self.high) or is_open(self.low):  # one of the tails is only rescaled
            own = self.inner.masked_tails(x, p)[is_open(self.high)] - self._log_mass(p)
            own = jnp.minimum(own, 0)
            if is_open(self.high):
                return (complement(own), own)
            return (own, complement(own))
        after, until = self._ends(p)
        lower = self.inner.log_between(after, x, p)
        upper = self.inner.log_between(x, until, p)
        return both_tails(jnp.where(lower < upper, lower, upper) - self._log_mass(p), lower < upper)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        lower, upper = self.inner.masked_tails(self._ends(p), p)
        mass = jnp.exp(self._log_mass(p))
        x = self.inner.invert(jnp.exp(lower[0]) + below * mass, jnp.exp(upper[1]) + above * mass, p)
        return jnp.clip(x, *self.support(p))

    @property
    def pools(self) -> bool:
        return self.inner.pools

    def pooled_density(self, x: Array, w: Array, p: Params) -> Array:
        inside = jnp.all((w == 0) | (x >= self.low) & (x <= self.high))
        return jnp.where(inside, self.inner.pooled_density(x, w, p) - self._log_mass(p), -jnp.inf)

    def easier(self) -> Easier | None:
        own = self.inner.easier_above(self.low)
        return own and own._replace(family=replace(self, inner=own.family))

    @property
    def limit(self) -> str:
        return self.inner.limit and f"truncated {self.inner.limit}"

    def shape_moments(self, p: Params) -> Moments:
        """Leaving out a count's zeros only rescales its moments about 0."""
        first = self.inner.support(p)[0]
        if not (
            self.discrete
            and (self.low, self.high) == (1, math.inf)
            and isinstance(first, float)
            and first == 0
        ):
            return super().shape_moments(p)
        m, v, skewness, kurtosis = self.inner.shape_moments(p)
        zero = jnp.exp(self.inner.masked_density(0 * jnp.asarray(m), p))
        mass = jnp.exp(self._log_mass(p))
        mean = m / mass
        third = skewness * v**1.5
        fourth = (kurtosis + 3) * v**2
        d = -mean * zero  # from the new mean to the old
        about = (v + d**2, third + 3 * v * d + d**3, fourth + 4 * third * d + 6 * v * d**2 + d**4)
        second, third, fourth = (
            (own - zero * (-mean) ** k) / mass for k, own in enumerate(about, 2)
        )
        return mean, second, third / second**1.5, fourth / second**2 - 3

    def moment_limit(self, p: Params) -> Number:
        if any(map(is_open, self.support(p))):
            return self.inner.moment_limit(p)
        return math.inf

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return self.inner.estimate(x, w, settle)

    def _ends(self, p: Params) -> Array:
        ends = jnp.array([self.low, self.high], jnp.result_type(*p.values()))
        return ends.at[0].set(self.before(ends[0]))

    def _log_mass(self, p: Params) -> Array:
        return _log_within(self, {name: p[name] for name in self.limits})


@jax.jit  # so that it is traced and differentiated once, for all the programs of a fit
def _log_within(family: Truncated, p: Params) -> Array:
    return family.inner.log_within(family.low, family.high, p)


@record
class Shifted(Wrapper):
    """`inner` moved right by a new parameter, `loc`."""

    inner: Family

    @property
    def name(self) -> str:
        return f"shifted {self.inner.name}"

    @property
    def limits(self) -> Limits:
        return self.inner.limits | {"loc": ANY}

    @property
    def edges(self) -> tuple[str | None, str | None]:
        return "loc", None

    @property
    def tail_parameter(self) -> str | None:
        return self.inner.tail_parameter

    def support(self, p: Params) -> tuple[Number, Number]:
        return p["loc"], math.inf

    def density(self, x: Array, p: Params) -> Array:
        return self.inner.density(x - p["loc"], p)

    def tails(self, x: Array, p: Params) -> Tails:
        return self.inner.tails(x - p["loc"], p)

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return p["loc"] + self.inner.invert(below, above, p)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return p["loc"] + self.inner.draw(key, p, shape)

    def shape_moments(self, p: Params) -> Moments:
        mean, variance, skewness, kurtosis = self.inner.shape_moments(p)
        return mean + p["loc"], variance, skewness, kurtosis

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        least = weighted.extremes(x, w)[0]
        loc = settle("loc", least - (weighted.quantile(x, w, 0.75) - least) / 10)
        return self.inner.estimate(x - loc, w, settle) | {"loc": loc}


def _tighter(end: Number, cut: float, pick: Any) -> Number:
    if isinstance(end, float):
        return pick(end, cut)
    return (jnp.minimum if pick is min else jnp.maximum)(end, cut)
