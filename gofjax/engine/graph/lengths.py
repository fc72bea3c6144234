"""Arguments with names in place of their numbers of rows, so that one trace serves any length.

Nothing is padded. Putting the numbers back gives exactly the arguments that there were, so a trace
of the named ones is right for any that they stand for. Code that needs a length's value, as `len`
does, raises when given a name, and is then traced for each length.
"""

import bisect
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.records import PyTree, is_record
from gofjax.engine.graph.sizes import Lengths, is_named

# A name stands for the lengths between two of these. That settles comparisons with the number of
# parameters, and with the numbers of rows from which data are thinned, or taken in blocks.
_EDGES = (8, 48, 1001, 32_000)
_MOST_NAMES = 4


def with_named_lengths(tree: PyTree) -> tuple[PyTree, Lengths]:
    """The tree, and what its names stand for. With nothing to name, it is as it was."""
    found = [n for n in dict.fromkeys(_lengths_in(tree)) if _EDGES[0] <= n < _EDGES[-1]]
    if not 0 < len(found) <= _MOST_NAMES:
        return tree, ()
    names = _names(tuple(bisect.bisect(_EDGES, n) for n in found))
    by_length = dict(zip(found, names, strict=True))
    # Edges and differences are a little longer or shorter than the rows.
    near = {n + step: name + step for n, name in by_length.items() for step in (-2, -1, 1)}
    lengths = tuple((_name(i), n) for i, n in enumerate(found))
    return renamed(tree, near | by_length), lengths


def substituted(sizes: Any, names: Mapping[int, Any]) -> Any:
    """A size, or nested tuples of them, with names where there are any."""
    if type(sizes) is tuple:
        return tuple(substituted(size, names) for size in sizes)
    return names.get(sizes, sizes) if isinstance(sizes, int | np.integer) else sizes  # type: ignore[arg-type]


def holds_names(tree: PyTree) -> bool:
    """Whether a name has found its way into the structure of a tree."""
    return any(
        is_named(value) or getattr(value, "has_names", False)
        for field, value in _fields_in(tree)
        if field.metadata.get("static")
    )


def _name(place: int) -> str:
    return f"n{place}"


@functools.cache
def _names(ranges: tuple[int, ...]) -> tuple[Any, ...]:
    """JAX's symbolic sizes, each confined to the range below one of the edges."""
    names = list(map(_name, range(len(ranges))))
    limits = []
    for name, upper in zip(names, ranges, strict=True):
        limits.append(f"{name} >= {_EDGES[upper - 1]}")
        limits.append(f"{name} <= {_EDGES[upper] - 1}")
    return tuple(jax.export.symbolic_shape(",".join(names), constraints=limits))


def _fields_in(tree: PyTree) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    for node in filter(is_record, jax.tree.leaves(tree, is_leaf=is_record)):
        for field in dataclasses.fields(node):
            yield field, (value := getattr(node, field.name))
            if not field.metadata.get("static"):
                yield from _fields_in(value)


def _lengths_in(tree: PyTree) -> Iterator[int]:
    for field, value in _fields_in(tree):
        if field.metadata.get("length"):
            for leaf in jax.tree.leaves(value):
                yield from [leaf] if field.metadata.get("static") else np.shape(leaf)[:1]


def renamed(tree: PyTree, names: Mapping[int, Any]) -> PyTree:
    """An array that has one of these lengths becomes its shape and type."""

    def rename(node: Any) -> Any:
        if not is_record(node):
            if names.keys().isdisjoint(shape := np.shape(node)):
                return node
            weak = getattr(node, "weak_type", False)
            dtype = jax.dtypes.canonicalize_dtype(node.dtype, allow_extended_dtype=True)
            return jax.ShapeDtypeStruct(substituted(shape, names), dtype, weak_type=weak)
        twin = copy.copy(node)
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if not field.metadata.get("static"):
                value = renamed(value, names)
            elif field.metadata.get("length"):
                value = substituted(value, names)
            elif hasattr(value, "with_names"):
                value = value.with_names(names)
            vars(twin)[field.name] = value
        return twin

    return jax.tree.map(rename, tree, is_leaf=is_record)
