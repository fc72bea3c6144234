"""The map between a pytree of values and one flat vector, with a name for each entry."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.records import Array, PyTree, namespace


class Leaf(NamedTuple):
    """One array of the tree, and where it starts in the flat vector."""

    name: str
    shape: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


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
        leaves, constants, offset = [], [], 0
        for position, (path, value) in enumerate(paths):
            if not _is_numeric(value):
                constants.append((position, value))
                continue
            name = str(keys[path[0].idx]) + _spell(path[1:]) if keys else _spell(path)
            name = name.lstrip(".") if name[:1] not in ("", "[") else root + name
            leaves.append(Leaf(name, tuple(np.shape(value)), offset))
            offset += leaves[-1].size
        return Layout(structure, keys or None, tuple(leaves), tuple(constants))

    @property
    def size(self) -> int:
        return self.leaves[-1].span.stop if self.leaves else 0

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each entry of the flat vector: 'a', 'w[0]', 'layer.kernel[1,2]'."""
        return tuple(
            f"{leaf.name}[{','.join(map(str, index))}]" if leaf.shape else leaf.name
            for leaf in self.leaves
            for index in np.ndindex(leaf.shape)
        )

    def arrays(self, tree: PyTree) -> list[Array]:
        """The numeric leaves of a tree that has this layout, in order."""
        nodes = self.structure.flatten_up_to([tree[k] for k in self.keys] if self.keys else tree)
        skipped = dict(self.constants)
        return [node for position, node in enumerate(nodes) if position not in skipped]

    def flatten(self, tree: PyTree, dtype: Any = None) -> Array:
        arrays = self.arrays(tree)
        xp = namespace(arrays)
        return xp.concatenate([xp.ravel(xp.asarray(a, dtype)) for a in arrays] or [xp.zeros(0)])

    def build(self, arrays: list[Array]) -> PyTree:
        """The tree with these numeric leaves."""
        nodes = list(arrays)
        for position, value in self.constants:
            nodes.insert(position, value)
        tree = self.structure.unflatten(nodes)
        return dict(zip(self.keys, tree, strict=True)) if self.keys else tree

    def unflatten(self, flat: Array, trailing: int = 0) -> PyTree:
        """The tree for `flat`. Leading axes, and `trailing` last axes, stay on every leaf."""
        axis = flat.ndim - 1 - trailing
        before, after = flat.shape[:axis], flat.shape[axis + 1 :]
        pieces = [
            flat[(slice(None),) * axis + (leaf.span,)].reshape(before + leaf.shape + after)
            for leaf in self.leaves
        ]
        return self.build([p[()] if isinstance(p, np.ndarray) else p for p in pieces])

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
        name = name.replace(", ", ",")
        return np.array([self.names.index(name)]) if "[" in name and name in self.names else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _View(Layout):
    whole: Layout

    @property
    def size(self) -> int:
        return self.whole.size

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.whole.names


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
