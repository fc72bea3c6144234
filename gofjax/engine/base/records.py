"""Records: frozen dataclasses that JAX treats as pytrees."""

import dataclasses
import functools
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np

# A NumPy array in a direct call, a JAX array or tracer under a transform.
Array: TypeAlias = jax.Array | np.ndarray
# The same, or a Python number, which broadcasts against either.
Number: TypeAlias = Array | float
# Nested containers of those, in whatever shape the user chose.
PyTree: TypeAlias = Any

T = TypeVar("T")

_register_once: Any = functools.cache(jax.tree_util.register_dataclass)


def static(*, default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """A field that is part of a record's structure: hashable, and never traced."""
    return dataclasses.field(default=default, metadata={"static": True}, **options)


def length(*, default: Any = dataclasses.MISSING) -> Any:
    """A static field that holds a number of rows, or a shape. See `lengths`."""
    return dataclasses.field(default=default, metadata={"static": True, "length": True})


def by_row() -> Any:
    """A field whose arrays have rows along their first axis."""
    return dataclasses.field(metadata={"length": True})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, length, by_row)
)
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX treats as a pytree."""
    frozen = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    frozen.__setstate__ = _unpickle  # type: ignore[attr-defined]
    return _register_once(frozen)


def _unpickle(instance: Any, state: dict[str, Any]) -> None:
    """A class from a script or a notebook reaches a worker as a copy that JAX has not met."""
    _register_once(type(instance))
    vars(instance).update(state)


def is_record(node: Any) -> bool:
    return getattr(type(node), "__setstate__", None) is _unpickle


def replace(instance: T, **changes: Any) -> T:
    """A copy of a record with some fields changed."""
    return dataclasses.replace(instance, **changes)  # type: ignore[type-var]


def nodes_in(tree: PyTree, kind: type[T]) -> list[T]:
    """The outermost nodes of one class in a pytree."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
