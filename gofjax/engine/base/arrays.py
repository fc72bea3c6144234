"""Arrays that are NumPy's in a direct call, and tracers under `jit`, `vmap` or `grad`.

A large one that is on an accelerator stays JAX's, and is worked on there.

The choice between the two libraries is made here, by `xp`, so that other code need not make it.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from gofjax.engine.base.devices import fetched, holds_resident, is_resident
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, PyTree

P = ParamSpec("P")
T = TypeVar("T")

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_traced(*trees: PyTree) -> bool:
    """Whether any value is hidden by a JAX transform, so that Python cannot branch on it."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def needs_jax(*trees: PyTree) -> bool:
    """Whether any value is traced, or is on an accelerator."""
    leaves = (leaf for leaf in jax.tree.leaves(trees) if type(leaf) is not np.ndarray)
    return any(isinstance(leaf, jax.core.Tracer) or is_resident(leaf) for leaf in leaves)


def under_transform() -> bool:
    """Whether a caller is tracing, so that even results of concrete values may be traced."""
    return get_opaque_trace_state() != _TOP_LEVEL


class ByOperands:
    """A function, or a module of them, with a form for NumPy's operands and one for JAX's."""

    def __init__(self, concrete: Any, traced: Any) -> None:
        self._concrete = concrete
        self._traced = traced

    def __call__(self, *args: Any, **options: Any) -> Any:
        if needs_jax(args, options):
            return self._traced(*args, **options)
        return self._concrete(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = ByOperands(getattr(self._concrete, name), getattr(self._traced, name))
        setattr(self, name, member)  # so that it is looked up once
        return member


# `xp.where` is NumPy's, which is far quicker to dispatch, unless an operand needs JAX. A NumPy
# result cannot be indexed by a tracer, so write `indexed(values, rows)` for `values[rows]`.
xp: Any = ByOperands(np, jnp)


def to_host(tree: T, resident: bool = False) -> T:
    """Concrete results as NumPy values; traced ones as they are.

    With `resident`, large ones that are on an accelerator stay there.
    """
    if is_traced(tree):
        return tree

    def moved(leaf: Any) -> Any:
        if not is_resident(leaf):
            return np.asarray(leaf)[()]
        return leaf if resident else np.array(fetched(leaf))

    return jax.tree.map(moved, tree)


def beside_its_operands(function: Callable[P, T], static: tuple[str, ...] = ()) -> Callable[P, T]:
    """Mark a function of arrays, written with `xp`, that passes over large ones several times.

    If those are on an accelerator it runs there as one program, and only small results come back.
    The keywords in `static` are no arrays.
    """
    program = jax.jit(in_full_precision(function), static_argnames=static)

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        if under_transform() or not holds_resident(args, options):
            return function(*args, **options)
        return to_host(program(*args, **options), resident=True)

    return call


def indexed(array: Array, index: Any) -> Array:
    """`array[index]`, where either may be traced."""
    return (jnp if needs_jax(array, index) else np).asarray(array)[index]


def assigned(array: Array, where: np.ndarray, values: Array) -> Array:
    """A copy of an array with new values at some places."""
    if needs_jax(array, values):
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
