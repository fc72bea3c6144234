"""The replicates of a pool that wait for some work, and ways to take them a few lanes at a time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.xla.operations import Value, chosen, varying
from gofjax.engine.base.records import Array, PyTree, replace

# A loop pauses to take new replicates once this share of its lanes stand idle.
_IDLE = 0.25
Test = Callable[[list[Value]], Value]
Work = Callable[[list[Value]], list[Value]]


@dataclasses.dataclass(frozen=True)
class Queue:
    """The first `count` places in `order`, of a pool of `size`. With no order, the first places.

    Those are a whole number of times `lanes`. The pool's arrays have its places along axis 0.
    """

    size: int
    lanes: int
    count: Array
    order: Array | None = None

    @property
    def refills(self) -> bool:
        """Whether a lane could be kept waiting while there is other work to do."""
        return 1 < self.lanes < self.size

    def mapped(self, work: Work, inputs: list[Value]) -> list[Value]:
        """Do some work for each replicate."""

        @jax.jit  # so that it is traced once
        def chunk(arrays: list[Array]) -> list[Array]:
            supply = iter(arrays)
            own = _cut(inputs, lambda _: next(supply))
            if self.lanes == 1:  # as if it were shared, it needs no batching at all
                own = [Value(o.array[0], False) if o.varies else o for o in own]
            return [result.by_lane(self.lanes) for result in work(own)]

        arrays = [value.array for value in inputs if value.varies]

        def fill(i: Array, results: list[Array]) -> list[Array]:
            first = i * self.lanes
            if self.order is not None:
                places = self._places(first + self._ranks)
                return _stored(results, places, chunk([_at(a, places) for a in arrays]))
            parts = chunk([lax.dynamic_slice_in_dim(a, first, self.lanes) for a in arrays])
            pairs = zip(results, parts, strict=True)
            return [lax.dynamic_update_slice_in_dim(a, b, first, 0) for a, b in pairs]

        blank = self._blank(jax.eval_shape(chunk, [a[: self.lanes] for a in arrays]))
        return varying(lax.fori_loop(np.int32(0), -(-self.count // self.lanes), fill, blank))

    def refilled(
        self, going: Test, step: Work, fixed: list[Value], start: list[Value], kept: list[int]
    ) -> list[Value]:
        """The entries `kept` of each one's state after a loop, which is given `fixed` and that."""
        lanes = self.lanes

        def first(places: Array) -> list[Array]:
            return [entry.by_lane(lanes) for entry in _cut(start, lambda a: _at(a, places))]

        def shift(carried: PyTree) -> PyTree:
            begun, places, busy, state, results = carried
            ranks = begun + jnp.cumsum(~busy, dtype=np.int32) - 1
            # At first every lane takes a replicate, if only the last one again.
            takes = ~busy & ((ranks < self.count) | (begun == 0))
            begun = ranks[-1] + 1
            places = jnp.where(takes, self._places(ranks), places)
            own = _cut(fixed, lambda array: _at(array, places))
            enough = jnp.where(begun < self.count, int(lanes * (1 - _IDLE)), 0)

            def tested(state: list[Array]) -> PyTree:
                return going([*own, *varying(state)]).by_lane(lanes), state

            def advance(now: PyTree) -> PyTree:
                busy, state = now
                new = [entry.by_lane(lanes) for entry in step([*own, *varying(state)])]
                return tested(chosen(busy, new, state))

            now = tested(chosen(takes, first(places), state))
            busy, state = lax.while_loop(lambda now: now[0].sum() > enough, advance, now)
            return begun, places, busy, state, _stored(results, places, [state[i] for i in kept])

        def unfinished(carried: PyTree) -> Array:
            return (carried[0] < self.count) | carried[2].any()

        state = first(self._ranks)
        idle = jnp.zeros(lanes, bool)
        carried = (np.int32(0), self._ranks, idle, state, self._blank([state[i] for i in kept]))
        return varying(lax.while_loop(unfinished, shift, carried)[-1])

    def in_rounds(
        self, going: Test, step: Callable[[list[Value], "Queue"], list[Value]], start: list[Value]
    ) -> list[Value]:
        """A loop whose step is itself taken in stages, each time by those that are still going."""
        everyone = jnp.arange(self.size, dtype=np.int32)

        def tested(busy: Array, state: list[Array]) -> PyTree:
            return busy & going(varying(state)).by_lane(self.size), state

        def advance(now: PyTree) -> PyTree:
            busy, state = now
            ranks = jnp.where(busy, jnp.cumsum(busy, dtype=np.int32) - 1, self.size)
            order = everyone.at[ranks].set(everyone, mode="drop")
            queue = replace(self, count=busy.sum(dtype=np.int32), order=order)
            new = self.spread(step(varying(state), queue))
            return tested(busy, chosen(busy, new, state))

        queued = jnp.zeros(self.size, bool).at[self._places(everyone)].set(True)
        now = tested(queued, self.spread(start))
        return varying(lax.while_loop(lambda now: now[0].any(), advance, now)[1])

    def spread(self, values: list[Value]) -> list[Array]:
        """Each with a row for every place in the pool."""
        return [value.by_lane(self.size) for value in values]

    @property
    def _ranks(self) -> Array:
        return jnp.arange(self.lanes, dtype=np.int32)

    def _places(self, ranks: Array) -> Array:
        ranks = jnp.minimum(ranks, self.count - 1)
        if self.order is None:
            return ranks
        return _at(self.order, ranks)

    def _blank(self, like: Sequence[Any]) -> list[Array]:
        return [jnp.zeros((self.size, *part.shape[1:]), part.dtype) for part in like]


def _cut(values: list[Value], cut: Callable[[Array], Array]) -> list[Value]:
    return [Value(cut(value.array), True) if value.varies else value for value in values]


def _at(array: Any, places: Array) -> Array:
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _stored(results: list[Any], places: Array, parts: list[Array]) -> list[Array]:
    """Value that share a place hold the same values, so it does not matter which is written."""
    options = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    return [a.at[places].set(b, **options) for a, b in zip(results, parts, strict=True)]
