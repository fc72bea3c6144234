"""Mixtures of families."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.distributions.base.family import Family, Limits, Moments, Params, Settle
from gofjax.distributions.base.numerical import is_open
from gofjax.distributions.partitions import partitions, thinned
from gofjax.engine.base.arrays import select
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.numerics import random, weighted
from gofjax.numerics.elementary import both_tails
from gofjax.numerics.special import Tails

# Steps of the EM algorithm from each start. Those that end within the second have found one fit.
_EM_STEPS = 60
_SAME_FIT = 1e-4
# A component has collapsed if its values' shares have this sum of squares, which is fewer than
# three values, or if it has the second share of the sample's variance.
_COLLAPSED_SHARES = 0.4
_COLLAPSED_VARIANCE = 1e-8


@record
class Mixture(Family):
    """Component i has parameters `name_i` and share `weight_i`; the last takes what is left."""

    components: Sequence[Family]

    @property
    def name(self) -> str:
        return f"mixture of {' + '.join(c.name for c in self.components)}"

    @property
    def limits(self) -> Limits:
        shares: Limits = {f"weight_{i}": (0.0, 1.0) for i in range(1, len(self.components))}
        return shares | {
            self.outer(i, name): pair for i, c in self._numbered for name, pair in c.limits.items()
        }

    @property
    def discrete(self) -> bool:
        return self.components[0].discrete

    @property
    def known(self) -> tuple[str, ...]:
        return tuple(self.outer(i, name) for i, c in self._numbered for name in c.known)

    @property
    def usual(self) -> dict[str, float]:
        return {self.outer(i, k): v for i, c in self._numbered for k, v in c.usual.items()}

    def least_share(self, p: Params) -> Number:
        return jnp.min(jnp.stack(self._shares(p)))

    def support(self, p: Params) -> tuple[Number, Number]:
        lows, highs = zip(*(c.support(q) for c, q in self._parts(p)), strict=True)
        return _widest(lows, min), _widest(highs, max)

    def density(self, x: Array, p: Params) -> Array:
        return log_mix(self._shares(p), [c.masked_density(x, q) for c, q in self._parts(p)])

    def tails(self, x: Array, p: Params) -> Tails:
        pairs = [c.masked_tails(x, q) for c, q in self._parts(p)]
        lower, upper = (log_mix(self._shares(p), side) for side in zip(*pairs, strict=True))
        return both_tails(jnp.where(lower < upper, lower, upper), lower < upper)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        chooser, *keys = jax.random.split(key, len(self.components) + 1)
        u = random.uniform(chooser, shape)
        below: Number = 0.0
        x = jnp.full_like(u, jnp.nan)
        for share, (component, q), own in zip(self._shares(p), self._parts(p), keys, strict=True):
            x = jnp.where(u >= below, component.draw(own, q, shape), x)
            below = below + share
        return x

    def shape_moments(self, p: Params) -> Moments:
        w = jnp.stack(self._shares(p))
        mean, v, skew, kurt = jnp.array([c.shape_moments(q) for c, q in self._parts(p)]).T
        d = mean - w @ mean
        m3 = skew * v**1.5
        second = w @ (v + d**2)
        third = w @ (m3 + 3 * v * d + d**3)
        fourth = w @ ((kurt + 3) * v**2 + 4 * m3 * d + 6 * v * d**2 + d**4)
        return w @ mean, second, third / second**1.5, fourth / second**2 - 3

    def moment_limit(self, p: Params) -> Number:
        return jnp.min(jnp.array([c.moment_limit(q) for c, q in self._parts(p)]))

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        """Expectation-maximisation, from the best of several ways to cut the values into blocks."""
        few, shares = thinned(x, w)
        found = jax.vmap(
            lambda blocks: self._expectation_maximisation(few, shares, blocks, settle)
        )(partitions(few, shares, len(self.components)))
        merits = jax.vmap(lambda p: self._merit(few, shares, p, 0.0 if w.ndim else w))(found)
        # Of equal fits the first is taken, which has its components in rising order.
        best = jnp.argmax(merits >= jnp.max(merits) - _SAME_FIT)
        return {name: values[best] for name, values in found.items()}

    def _merit(self, x: Array, w: Array, p: Params, one_value: Number) -> Array:
        """The mean log-density, unless a component is closing in on a value or two.

        The likelihood grows without limit there. A few values can also lie close by chance, so what
        `one_value` gains from a narrow component is not counted.
        """
        mass = w * self._belonging(x, p)
        own = mass / mass.sum(1, keepdims=True)
        spreads = jax.vmap(weighted.variance, (None, 0))(x, own) / weighted.variance(x, w)
        sound = self.discrete | jnp.all(
            (jnp.sum(own**2, 1) < _COLLAPSED_SHARES) & (spreads > _COLLAPSED_VARIANCE)
        )
        merit = jnp.sum(jnp.where(w > 0, w * self.density(x, p), 0))
        merit -= 0 if self.discrete else one_value * jnp.sum(jnp.log(spreads.max() / spreads)) / 2
        return jnp.where(sound & jnp.isfinite(merit), merit, -jnp.inf)

    def _belonging(self, x: Array, p: Params) -> Array:
        """The chance that each value came from each component."""
        logs = jnp.stack([c.masked_density(x, q) for c, q in self._parts(p)])
        odds = jnp.stack(self._shares(p))[:, None] * jnp.exp(logs - logs.max(0))
        return odds / odds.sum(0)

    def _expectation_maximisation(
        self, x: Array, w: Array, blocks: Array, settle: Settle
    ) -> Params:
        count = len(self.components)
        in_block = blocks == jnp.arange(count)[:, None]

        def maximise(belonging: Array) -> Params:
            mass = w * belonging / jnp.sum(belonging, 0)
            p = {f"weight_{i}": settle(f"weight_{i}", mass[i - 1].sum()) for i in range(1, count)}
            for i, component in self._numbered:
                own = mass[i - 1] / mass[i - 1].sum()
                found = component.estimate(x, own, lambda k, v, i=i: settle(self.outer(i, k), v))  # type: ignore[misc]
                p |= {self.outer(i, name): value for name, value in found.items()}
            return p

        def improve(_: int, p: Params) -> Params:
            new = maximise(self._belonging(x, p))
            gains = jnp.sum(w * self.density(x, new)) > jnp.sum(w * self.density(x, p))
            return select(gains, new, p)

        return lax.fori_loop(0, _EM_STEPS, improve, maximise((in_block + 1e-6).astype(x.dtype)))

    def smoothed(self) -> Family:
        smooth = tuple(c.smoothed() for c in self.components)
        same = all(a is b for a, b in zip(smooth, self.components, strict=True))
        if same:
            return self
        return replace(self, components=smooth)

    def outer(self, i: int, name: str) -> str:
        """The mixture's name for a parameter of component i."""
        return f"{name}_{i}"

    @property
    def _numbered(self) -> list[tuple[int, Family]]:
        return list(enumerate(self.components, 1))

    def _parts(self, p: Params) -> list[tuple[Family, Params]]:
        return [(c, {name: p[self.outer(i, name)] for name in c.limits}) for i, c in self._numbered]

    def _shares(self, p: Params) -> list[Array]:
        given = [p[f"weight_{i}"] for i in range(1, len(self.components))]
        rest = 1 - sum(given)
        return [*given, jnp.where(rest >= 0, rest, jnp.nan)]


def log_mix(shares: Sequence[Array], logs: Sequence[Array]) -> Array:
    """log Σ share exp(log), with a finite derivative in a share that is 0."""
    top = lax.stop_gradient(jnp.max(jnp.stack(jnp.broadcast_arrays(*logs)), 0))
    empty = top == -jnp.inf
    total = sum(
        s * jnp.exp(v - jnp.where(empty, 0, top)) for s, v in zip(shares, logs, strict=True)
    )
    return top + jnp.log(jnp.where(empty, 1, total))


def _widest(ends: Sequence[Array], pick: Any) -> Array:
    fixed = [end for end in ends if isinstance(end, float)]
    if len(fixed) == len(ends) or any(map(is_open, fixed)):
        return pick(fixed)
    return (jnp.min if pick is min else jnp.max)(jnp.array(ends))
