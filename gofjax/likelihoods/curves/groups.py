"""One curve for several groups of rows, which share some of its parameters."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.inputs.arrays import join
from gofjax.inputs.groups import spelled
from gofjax.inputs.layout import Layout
from gofjax.model.arrow import Grouping, Members
from gofjax.model.missing_rows import Rows
from gofjax.model.parameters import Space

# Fewer groups of one size are as quick to trace one by one.
_FEWEST_TOGETHER = 3


@record
class Groups:
    """A parameter that is not `shared` is a dict with a value for each of the `labels`."""

    codes: Array
    labels: tuple[str, ...] = static()
    shared: tuple[str, ...] = static()
    # Once it is bound to data: the parameters that are stacked, and the rows that are fitted.
    stacked: tuple[str, ...] = static(default=())
    members: Members | None = None

    def bound(self, params: dict[str, Any], kept: Array | None) -> "Groups":
        """For these parameters, and the rows that are `kept`."""
        separate = [k for k, v in params.items() if self._is_separate(k, v)]
        stacked = tuple(k for k in separate if _are_like_arrays(params[k].values()))
        if not stacked or len(stacked) < len(separate):
            return self
        places = self.places[np.maximum(self.codes if kept is None else self.codes[kept], 0)]
        return replace(self, stacked=stacked, members=Members.of(places, len(self.labels)))

    @property
    def places(self) -> np.ndarray:
        """Where each group is in a stack: as in the vector of parameters, which sorts labels."""
        return np.argsort(sorted(range(len(self.labels)), key=self.labels.__getitem__))

    def as_stacks(self, params: dict[str, Any]) -> dict[str, Any]:
        """With one array in place of each dict, so that no step is taken for each group."""
        return {
            k: xp.stack(jax.tree.leaves(v)) if k in self.stacked and isinstance(v, dict) else v
            for k, v in params.items()
        }

    def viewing(self, space: Space) -> Space:
        """The space that gives its parameters as stacks."""
        if not self.stacked:
            return space
        return replace(space, layout=_stacking(space.layout, self.stacked))

    def grouping(self, space: Space) -> Grouping | None:
        """For a space from `viewing`."""
        if self.members is None:
            return None
        own = []
        shared = [np.zeros(0, int)]
        for leaf in space.layout.leaves:
            places = np.arange(leaf.offset, leaf.span.stop)
            if leaf.name in self.stacked:
                own.append(places.reshape(len(self.labels), -1))
            else:
                shared.append(places)
        return Grouping(self.members, np.hstack(own), np.concatenate(shared))

    def arranged(self, p0: PyTree) -> dict[str, Any]:
        if not isinstance(p0, dict):
            raise ValueError("by needs a model with named parameters, as in f(x, a, b).")
        if unknown := [name for name in self.shared if name not in p0]:
            raise ValueError(f"shared names {join(unknown)}, but the parameters are {join(p0)}.")
        return {k: v if k in self.shared else self._for_each(k, v) for k, v in p0.items()}

    def own(self, params: dict[str, Any], code: int) -> dict[str, Any]:
        """The parameters of one group, from stacks or not."""
        if self.stacked:
            return self.picked(self.as_stacks(params), self.places[code])
        label = self.labels[code]
        return {k: v[label] if self._is_separate(k, v) else v for k, v in params.items()}

    def picked(self, stacks: dict[str, Any], place: Array) -> dict[str, Any]:
        return {k: v[place] if k in self.stacked else v for k, v in stacks.items()}

    def codes_for(self, by: Any, count: int) -> np.ndarray:
        """For one label, or one for each of so many points."""
        given = [spelled(label) for label in np.ravel(np.asarray(by, object))]
        if unknown := sorted(set(given) - set(self.labels)):
            raise ValueError(f"by has {join(unknown)}, but the groups are {join(self.labels)}.")
        if len(given) not in (1, count):
            raise ValueError(f"by must be one label, or one for each of the {count} points.")
        codes = {label: code for code, label in enumerate(self.labels)}
        return np.resize([codes[label] for label in given], count)

    def _is_separate(self, name: str, value: Any) -> bool:
        is_by_label = isinstance(value, dict) and value.keys() == set(self.labels)
        return is_by_label and name not in self.shared

    def _for_each(self, name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            return dict.fromkeys(self.labels, value)
        if set(own := {spelled(k): v for k, v in value.items()}) != set(self.labels):
            raise ValueError(
                f"p0[{name!r}] must be one value, or one for each of {join(self.labels)}."
            )
        return own


@dataclasses.dataclass(frozen=True, eq=False)
class ByGroup:
    """Each group's rows are a curve by themselves, so the model may combine them as it likes."""

    function: Callable[[PyTree, PyTree], Array]
    groups: Groups

    def __call__(self, params: dict[str, Any], x: PyTree) -> Array:
        groups = self.groups
        params = groups.as_stacks(params)
        codes = np.asarray(groups.codes)
        sizes = np.bincount(codes)
        in_turn = np.argsort(codes, kind="stable")
        firsts = np.cumsum(sizes) - sizes
        parts = []
        taken = []
        for size in np.unique(sizes[sizes > 0]):
            alike = np.flatnonzero(sizes == size)
            rows = in_turn[firsts[alike, None] + np.arange(size)]
            parts += self._of_one_size(params, x, alike, rows)
            taken.append(rows.ravel())
        return jnp.concatenate(parts)[np.argsort(np.concatenate(taken))]

    def _of_one_size(
        self, params: dict[str, Any], x: PyTree, codes: np.ndarray, rows: np.ndarray
    ) -> list[Array]:
        """The values for these groups in turn. `rows` has a line for each."""
        groups = self.groups

        def curve(own: dict[str, Any], rows: Array, code: int) -> Array:
            values = jnp.ravel(self.function(own, Rows(groups.codes.shape).take(x, rows)))
            if values.size not in (1, len(rows)):
                raise ValueError(
                    f"The model gives {values.size} values for the {len(rows)} rows of "
                    f"{groups.labels[code]}."
                )
            return jnp.broadcast_to(values, rows.shape)

        if len(codes) < _FEWEST_TOGETHER or not groups.stacked:
            pairs = zip(codes, rows, strict=True)
            return [curve(groups.own(params, code), own, code) for code, own in pairs]
        each = jax.vmap(lambda place, own: curve(groups.picked(params, place), own, codes[0]))
        return [each(groups.places[codes], rows).ravel()]


@functools.lru_cache(maxsize=64)
def _stacking(layout: Layout, keys: tuple[str, ...]) -> Layout:
    return layout.stacking(keys)


def _are_like_arrays(values: Iterable[Any]) -> bool:
    shapes = {getattr(value, "shape", None) for value in values}
    return len(shapes) == 1 and None not in shapes
