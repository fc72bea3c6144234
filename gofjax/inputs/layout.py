"""The map between a pytree of values and one flat vector, with a name for each entry."""

import collections
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Array, PyTree

# With more, a slice for each would make a long program.
_MANY_LEAVES = 16


class Leaf(NamedTuple):
    """One array of the tree, and where it starts in the flat vector."""

    name: str
    shape: tuple[int, ...]
    offset: int
    # What the entries of a vector are called, if not by their places.
    labels: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def names(self) -> list[str]:
        places = self.labels or [",".join(map(str, index)) for index in np.ndindex(self.shape)]
        if self.shape:
            return [f"{self.name}[{place}]" for place in places]
        return [self.name]


@dataclasses.dataclass(frozen=True)
class Layout:
    """A tree's structure. A dict at the top keeps the order of its keys, which JAX would sort."""

    structure: Any
    keys: tuple[Any, ...] | None
    leaves: tuple[Leaf, ...]
    # Leaves that are not numbers, such as a network's activation function, by position.
    constants: tuple[tuple[int, Any], ...] = ()

    @staticmethod
    def of(tree: PyTree, root: str = "p") -> "Layout":
        """The layout of `tree`. `root` names a tree that is a bare array or sequence."""
        keys = tuple(tree) if type(tree) is dict else None
        paths, structure = jax.tree.flatten_with_path(list(tree.values()) if keys else tree)
        leaves = []
        constants = []
        offset = 0
        for position, (path, value) in enumerate(paths):
            if not _is_numeric(value):
                constants.append((position, value))
                continue
            name = str(keys[path[0].idx]) + _spell(path[1:]) if keys else _spell(path)
            name = name.lstrip(".") if name[:1] not in ("", "[") else root + name
            leaves.append(Leaf(name, tuple(np.shape(value)), offset, labels_of(value)))
            offset += leaves[-1].size
        return Layout(structure, keys or None, tuple(leaves), tuple(constants))

    @property
    def size(self) -> int:
        if self.leaves:
            return self.leaves[-1].span.stop
        return 0

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of the flat vector: 'a', 'w[0]', 'layer.kernel[1,2]'."""
        return tuple(name for leaf in self.leaves for name in leaf.names)

    def arrays(self, tree: PyTree) -> list[Array]:
        """The numeric leaves of a tree that has this layout, in order."""
        nodes = self.structure.flatten_up_to([tree[k] for k in self.keys] if self.keys else tree)
        skipped = dict(self.constants)
        return [node for position, node in enumerate(nodes) if position not in skipped]

    def flatten(self, tree: PyTree, dtype: Any = None) -> Array:
        arrays = self.arrays(tree)
        return xp.concatenate([xp.ravel(xp.asarray(a, dtype)) for a in arrays] or [xp.zeros(0)])

    def build(self, arrays: list[Array]) -> PyTree:
        """The tree with these numeric leaves."""
        nodes = list(arrays)
        for position, value in self.constants:
            nodes.insert(position, value)
        tree = self.structure.unflatten(nodes)
        if self.keys:
            return dict(zip(self.keys, tree, strict=True))
        return tree

    def unflatten(self, flat: Array, trailing: int = 0) -> PyTree:
        """The tree for `flat`. Leading axes, and `trailing` last axes, stay on every leaf."""
        if len(self.leaves) > _MANY_LEAVES and flat.ndim == 1 and is_traced(flat):
            return self.build(self._split(flat))
        axis = flat.ndim - 1 - trailing
        before = flat.shape[:axis]
        after = flat.shape[axis + 1 :]
        pieces = [
            flat[(slice(None),) * axis + (leaf.span,)].reshape(before + leaf.shape + after)
            for leaf in self.leaves
        ]
        return self.build([p[()] if isinstance(p, np.ndarray) else p for p in pieces])

    def _split(self, flat: Array) -> list[Array]:
        """Neighbours of one shape are taken apart by one operation, as is their derivative."""
        runs: list[list[Leaf]] = []
        for leaf in self.leaves:
            last = runs[-1][-1] if runs else None
            if last is None or (last.shape, last.span.stop) != (leaf.shape, leaf.offset):
                runs.append([])
            runs[-1].append(leaf)
        stacks = (flat[r[0].offset : r[-1].span.stop].reshape(len(r), *r[0].shape) for r in runs)
        return [array for stack in stacks for array in jnp.unstack(stack)]

    def labelled(self, labels: Mapping[str, Sequence[str]]) -> "Layout":
        """The layout with labels for the entries of some vectors."""
        leaves = (leaf._replace(labels=tuple(labels.get(leaf.name, ()))) for leaf in self.leaves)
        return dataclasses.replace(self, leaves=tuple(leaves))

    def renamed(self, rename: Callable[[str], str]) -> "Layout":
        """The layout of the same dict with other keys."""
        assert self.keys is not None
        leaves = tuple(leaf._replace(name=rename(leaf.name)) for leaf in self.leaves)
        return dataclasses.replace(self, keys=tuple(map(rename, self.keys)), leaves=leaves)

    def only(self, keys: tuple[str, ...]) -> "Layout":
        """A view of the same flat vector that builds a dict with only these keys."""
        assert self.keys is not None and not self.constants
        ends = np.cumsum([0, *(child.num_leaves for child in self.structure.children())])
        places = [self.keys.index(key) for key in keys]
        leaves = tuple(leaf for i in places for leaf in self.leaves[ends[i] : ends[i + 1]])
        nodes = self.structure.unflatten(range(ends[-1]))
        return _View(jax.tree.structure([nodes[i] for i in places]), keys, leaves, whole=self)

    def stacking(self, keys: tuple[str, ...]) -> "Layout":
        """A view that builds one array, with a new first axis, for the like arrays under a key."""
        assert self.keys is not None and not self.constants
        nodes = self.structure.unflatten(self.leaves)
        for i in map(self.keys.index, keys):
            first, *others = jax.tree.leaves(nodes[i], is_leaf=_is_leaf)
            nodes[i] = Leaf(self.keys[i], (1 + len(others), *first.shape), first.offset)
        leaves, structure = jax.tree.flatten(nodes, is_leaf=_is_leaf)
        return _View(structure, self.keys, tuple(leaves), whole=self)

    def compacted(self) -> tuple["Layout", np.ndarray]:
        """The layout of just what it builds, and the positions of those entries."""
        ends = np.cumsum([0, *(leaf.size for leaf in self.leaves)]).tolist()
        leaves = tuple(leaf._replace(offset=i) for leaf, i in zip(self.leaves, ends, strict=False))
        positions = [i for leaf in self.leaves for i in range(leaf.offset, leaf.span.stop)]
        return Layout(self.structure, self.keys, leaves, self.constants), np.array(positions, int)

    def locate(self, name: str) -> np.ndarray | None:
        """The flat positions of the entry, array or subtree called `name`, if there is one."""
        exact = [leaf for leaf in self.leaves if leaf.name == name]
        under = exact or [
            leaf for leaf in self.leaves if leaf.name.startswith((name + ".", name + "["))
        ]
        spans = [np.arange(leaf.offset, leaf.span.stop) for leaf in under]
        if spans:
            return np.concatenate(spans)
        # An entry that has a label can also be given by its place.
        for names in (self.names, self.labelled({}).names) if "[" in name else ():
            for spelled in (name, name.replace(", ", ",")):
                if spelled in names:
                    return np.array([names.index(spelled)])
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _View(Layout):
    whole: Layout

    @property
    def size(self) -> int:
        return self.whole.size

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.whole.names


def _is_leaf(node: Any) -> bool:
    return isinstance(node, Leaf)


def labels_of(value: Any) -> tuple[str, ...]:
    """The index of a pandas Series, if that is text."""
    index = tuple(value.index) if hasattr(value, "iloc") and value.ndim == 1 else ()
    if not all(isinstance(label, str) for label in index):
        return ()
    if repeated := [label for label, uses in collections.Counter(index).items() if uses > 1]:
        raise ValueError(f"The label {repeated[0]!r} is given to several entries of one array.")
    return index


def _is_numeric(value: Any) -> bool:
    if isinstance(value, bool):
        return False
    if hasattr(value, "dtype"):
        return bool(jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool)
    return isinstance(value, numbers.Real)


def _spell(path: tuple[Any, ...]) -> str:
    parts = []
    for step in path:
        label = getattr(step, "key", getattr(step, "name", getattr(step, "idx", step)))
        parts.append(f"[{label}]" if isinstance(label, int) else f".{label}")
    return "".join(parts)
