"""The ways in which pooled values could have fallen into their samples."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array, record, static
from gofjax.numerics import random


@record
class Rearrangements:
    """Of samples of these `sizes`, laid end to end. If `paired`, values move only within a row.

    One is given as each value's new place.
    """

    sizes: tuple[int, ...] = static()
    paired: bool = static()

    @property
    def log_count(self) -> float:
        sizes = self.sizes
        if self.paired:
            return sizes[0] * math.lgamma(len(sizes) + 1)
        return math.lgamma(sum(sizes) + 1) - sum(math.lgamma(n + 1) for n in sizes)

    def count(self, most: int) -> int | None:
        """How many there are, or None for more than `most`."""
        sizes = self.sizes
        if self.log_count > math.log(most) + 1:
            return None
        if self.paired:
            count = math.factorial(len(sizes)) ** sizes[0]
        else:
            count = math.prod(map(math.comb, itertools.accumulate(sizes), sizes))
        return count if count <= most else None

    def labels(self, places: Array) -> Array:
        """The sample that each place is in."""
        return jnp.asarray(np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes))[
            places
        ]

    def drawn(self, key: Array) -> Array:
        u = random.uniform(key, (sum(self.sizes),))
        if not self.paired:
            return self._dealt(lambda state, left, rest, u: (state, left, u * rest), 0, u)
        return self._within_rows(jnp.argsort(u.reshape(-1, len(self.sizes)), 1))

    def numbered(self, index: Array, count: int) -> Array:
        """The one with this number, of all `count`."""
        if self.paired:
            orders = np.array(list(itertools.permutations(range(len(self.sizes)))), np.int32)
            digits = index // len(orders) ** np.arange(self.sizes[0]) % len(orders)
            return self._within_rows(jnp.asarray(orders)[digits])

        def choose(
            state: tuple[Array, Array], left: Array, rest: Array, _: Array
        ) -> tuple[Any, ...]:
            index, count = state
            # How many of those that remain put the next value in each sample, without overflow.
            ways = count // rest * left + count % rest * left // rest
            label = jnp.sum(jnp.cumsum(ways) <= index)
            earlier = jnp.sum(jnp.where(np.arange(len(ways)) < label, ways, 0), dtype=index.dtype)
            return (index - earlier, ways[label].astype(index.dtype)), ways, index

        return self._dealt(
            choose, (index, jnp.asarray(count, index.dtype)), jnp.zeros(sum(self.sizes))
        )

    def _dealt(self, choose: Callable[..., tuple[Any, ...]], state: Any, u: Array) -> Array:
        """Deal the values in turn. `choose` gives each sample's chances, and a point among them."""
        ends = np.cumsum(self.sizes, dtype=np.int32)

        def deal(carried: Any, u: Array) -> tuple[Any, Array]:
            state, left = carried
            state, chances, point = choose(state, left, jnp.sum(left), u)
            chosen = np.arange(len(ends)) == jnp.sum(jnp.cumsum(chances) <= point)
            return (state, left - chosen), jnp.sum(jnp.where(chosen, ends - left, 0))

        return lax.scan(deal, (state, jnp.array(self.sizes, np.int32)), u)[1]

    def _within_rows(self, orders: Array) -> Array:
        return (orders * self.sizes[0] + np.arange(self.sizes[0])[:, None]).T.ravel()
