"""Finding incomplete rows in data of any shape."""

import dataclasses
import functools
import math
import operator
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.arrays import indexed, is_traced, xp
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.base.shell import holds
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program
from gofjax.inputs.arrays import describe_rows
from gofjax.model.observations import Observations


@dataclasses.dataclass(frozen=True)
class Rows:
    """Observations laid out in `shape`. An array belongs to them if an end of its shape matches
    an end of theirs, as one time for each row of several outputs does.
    """

    shape: tuple[int, ...]

    def present(
        self, columns: dict[str, PyTree], nan_policy: str, masks: list[Array]
    ) -> Array | None:
        """Which observations are neither missing nor masked, or None if all are known to be."""
        masked = self.any(masks, np.asarray)
        faults = ("NaN", "infinite") if nan_policy == "raise" else ("infinite",)
        self._refuse({k: v for k, v in columns.items() if not is_traced(v)}, faults, masked)
        present = ~(self.any(columns, xp.isnan) if nan_policy == "omit" else masked)
        return None if holds(present.all()) else present

    def any(self, tree: PyTree, test: Any) -> Array:
        """The observations that have an entry for which `test` is true."""
        found: list[Array] = [np.zeros(self.shape, bool)]
        for leaf in jax.tree.leaves(tree):
            if axes := self._shared(leaf):
                found.append(_carried(test(leaf), *axes, self.shape))
        return functools.reduce(operator.or_, found)

    def filled(self, tree: PyTree, wanted: Array, present: Array) -> PyTree:
        """The tree with a `present` row's values in each row that serves only `wanted` ones."""

        def fill(leaf: Array) -> Array:
            if not (axes := self._shared(leaf)):
                return leaf
            own, ours = axes
            kept, usable = (_carried(rows, ours, own, leaf.shape) for rows in (~wanted, present))
            first = xp.unravel_index(xp.argmax(usable), usable.shape)
            donor = tuple(first[i] if i in own else slice(None) for i in range(leaf.ndim))
            return xp.where(kept, leaf, xp.expand_dims(indexed(leaf, donor), own))

        return jax.tree.map(fill, tree)

    def take(self, tree: PyTree, rows: Array) -> PyTree:
        """Some of the rows, where they lie along one axis."""

        def take(leaf: Array) -> Array:
            axes = self._shared(leaf)
            if axes:
                return xp.take(leaf, rows, axes[0][0])
            return leaf

        return jax.tree.map(take, tree)

    def columns(self, tree: PyTree) -> np.ndarray:
        """A row for each observation, with all the entries of the tree that belong to it."""
        found = [np.zeros((math.prod(self.shape), 0))]
        for leaf in jax.tree.leaves(tree):
            if axes := self._shared(leaf):
                shape = [n if i in axes[1] else 1 for i, n in enumerate(self.shape)]
                own = np.moveaxis(leaf, axes[0], range(len(axes[0]))).reshape(*shape, -1)
                found.append(
                    np.broadcast_to(own, (*self.shape, own.shape[-1])).reshape(len(found[0]), -1)
                )
        return np.concatenate(found, 1)

    def stand_alone(self, program: Program, params: PyTree, data: PyTree) -> bool | None:
        """Whether `program(params, data)` gives each row the same whatever other rows it is with.

        The rows lie along one axis. None if the function cannot be tried on fewer.
        """
        (count,) = self.shape
        if count < 2 or rowwise.is_proved(program, count, params, data):
            return True
        whole = rowwise.probe(program, params, data)
        # Two rows at a time, since a larger share can have the mean or the least value of them all.
        for some in np.array([[count - 1, 2 * count // 3], [count // 3, 0]]):
            fewer = self.take(data, some)
            try:
                part = rowwise.probe(program.for_arguments(params, fewer), params, fewer)
            except (TypeError, ValueError, IndexError, AssertionError):
                return None
            if whole is None or part is None or (part.shape == whole.shape and count > 2):
                return None
            if not rowwise.agree(np.stack(self.take(list(whole), some)), part):
                return False
        return True

    def _refuse(self, columns: dict[str, PyTree], faults: tuple[str, ...], masked: Array) -> None:
        if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(columns)):
            return
        tests = {"NaN": np.isnan, "infinite": np.isinf}
        for fault in faults:
            masks = {name: self.any(tree, tests[fault]) & ~masked for name, tree in columns.items()}
            found = [f"{k} is {fault} in {describe_rows(m)}" for k, m in masks.items() if m.any()]
            if found:
                omit = ', or pass nan_policy="omit"' if fault == "NaN" else ""
                raise ValueError(f"{'; '.join(found)}. Correct or remove those rows{omit}.")

    def _shared(self, leaf: Array) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The leaf's axes that run along the observations, and which of their axes those are."""
        for count in range(min(leaf.ndim, len(self.shape)), 0, -1):
            for own in (0, leaf.ndim - count):
                for ours in (0, len(self.shape) - count):
                    along = leaf.shape[own : own + count]
                    # An axis of length 1 matches by chance, unless it is the only row.
                    telling = max(along) > (max(self.shape) > 1)
                    if telling and along == self.shape[ours : ours + count]:
                        return tuple(range(own, own + count)), tuple(range(ours, ours + count))
        return None


def leave_out(y: Array, present: Array | None) -> Observations:
    """The flat values that are present; or under a transform, all of them with a mask."""
    y = y.reshape(-1)
    if present is None:
        return Observations(y)
    if is_traced(present):
        return Observations(y, mask=present.reshape(-1).astype(y.dtype))
    return Observations(y[np.flatnonzero(present)], cases=np.flatnonzero(present), given=len(y))


def _carried(
    flags: Any, axes: tuple[int, ...], onto: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    """Whether any flag along the other axes is true, ready to broadcast against `shape`."""
    reduced = flags.any(tuple(i for i in range(flags.ndim) if i not in axes))
    return reduced.reshape([length if i in onto else 1 for i, length in enumerate(shape)])
