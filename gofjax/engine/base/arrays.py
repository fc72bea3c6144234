"""Arrays that are NumPy's in a direct call, and tracers under `jit`, `vmap` or `grad`.

The choice between the two libraries is made here, by `xp`, so that other code need not make it.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from gofjax.engine.base.records import Array, PyTree

T = TypeVar("T")

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_traced(*trees: PyTree) -> bool:
    """Whether any value is hidden by a JAX transform, so that Python cannot branch on it."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def under_transform() -> bool:
    """Whether a caller is tracing, so that even results of concrete values may be traced."""
    return get_opaque_trace_state() != _TOP_LEVEL


class ByOperands:
    """A function, or a module of them, with one form for concrete operands and one for tracers."""

    def __init__(self, concrete: Any, traced: Any) -> None:
        self._concrete = concrete
        self._traced = traced

    def __call__(self, *args: Any, **options: Any) -> Any:
        if is_traced(args, options):
            return self._traced(*args, **options)
        return self._concrete(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = ByOperands(getattr(self._concrete, name), getattr(self._traced, name))
        setattr(self, name, member)  # so that it is looked up once
        return member


# `xp.where` is NumPy's, which is far quicker to dispatch, unless an operand is traced. A concrete
# result cannot be indexed by a tracer, so write `indexed(values, rows)` for `values[rows]`.
xp: Any = ByOperands(np, jnp)


def to_host(tree: T) -> T:
    """Concrete results as NumPy values; traced ones as they are."""
    if is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], tree)


def indexed(array: Array, index: Any) -> Array:
    """`array[index]`, where either may be traced."""
    return (jnp if is_traced(array, index) else np).asarray(array)[index]


def assigned(array: Array, where: np.ndarray, values: Array) -> Array:
    """A copy of an array with new values at some places."""
    if is_traced(array, values):
        return jnp.asarray(array).at[where].set(jnp.asarray(values, array.dtype))
    changed = np.array(array)
    changed[where] = values
    return changed


def select(condition: Array, chosen: T, other: T) -> T:
    """`where` over whole pytrees, for one scalar condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def widest_float() -> np.dtype:
    """float64, or float32 where 64-bit mode is off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def epsilon(array: Array) -> float:
    """The machine epsilon of an array's type."""
    return float(np.finfo(array.dtype).eps)
