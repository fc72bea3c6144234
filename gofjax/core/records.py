"""Immutable pytrees, and telling a direct call from one under `jit`, `vmap` or `grad`."""

import dataclasses
import functools
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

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


def is_traced(*trees: PyTree) -> bool:
    """Whether any value is hidden by a JAX transform, so that Python cannot branch on it."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def under_transform() -> bool:
    """Whether a caller is tracing, so that even results of concrete values may be traced."""
    return get_opaque_trace_state() != _TOP_LEVEL


def namespace(*trees: PyTree) -> Any:
    """`numpy` for concrete values, where it is far quicker to dispatch, else `jax.numpy`."""
    return jnp if is_traced(trees) else np


def to_host(tree: T) -> T:
    """Concrete results as NumPy values; traced ones as they are."""
    return tree if is_traced(tree) else jax.tree.map(lambda leaf: np.asarray(leaf)[()], tree)


def select(condition: Array, chosen: T, other: T) -> T:
    """`where` over whole pytrees, for one scalar condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def widest_float() -> np.dtype:
    """float64, or float32 where 64-bit mode is off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))
