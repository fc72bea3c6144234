"""Operations that have a quicker form in a compiled batch, with the same results to rounding."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from gofjax.core.records import Array, PyTree
from gofjax.core.rewriting import Rule, as_call, operand_types
from gofjax.host.primitives import is_known
from gofjax.numerics import across_lanes
from gofjax.numerics.linalg import UNROLLED, singular_pairs, triangle

Substitute = Callable[..., PyTree]

# With fewer lanes than this, a library that takes one at a time is as quick.
_FEW_LANES = 8
_FEW_PAIRS, _LONG = 9, 32
_SORTED = range(8, 2049)
# cuSOLVER is slow on a batch. With more columns than this, one matrix is enough to keep it busy.
_ROTATED = 64


def substitutes_for(platform: str, lanes: int) -> Rule:
    def rule(equation: JaxprEqn) -> JaxprEqn | None:
        if not is_known(equation):
            return None
        found = (_on_cpu if platform == "cpu" else _elsewhere)(equation)
        return found and as_call(equation, found)

    return rule if lanes >= _FEW_LANES else lambda _: None


def _on_cpu(equation: JaxprEqn) -> Substitute | None:
    name = equation.primitive.name
    if name == "dot_general":
        return _pair_by_pair(equation)
    if name == "sort" and len(equation.invars) == 1:
        (values,) = operand_types(equation)
        return (
            _sorted
            if values.ndim == 1 and values.size in _SORTED and values.dtype.kind in "fi"
            else None
        )
    return _factorisation(equation, UNROLLED)


def _elsewhere(equation: JaxprEqn) -> Substitute | None:
    if _calls(equation, triangle):
        return _factorisation(equation, UNROLLED) or across_lanes.triangle_in_units
    return _factorisation(equation, _ROTATED)


def _pair_by_pair(equation: JaxprEqn) -> Substitute | None:
    """A few long vectors times a few others, for which a matrix product is slow."""
    left, right = operand_types(equation)
    (first, second), (batch, _) = equation.params["dimension_numbers"]
    result: Any = equation.outvars[0].aval
    matrices = left.ndim == right.ndim == 2 and left.dtype == right.dtype == result.dtype
    if batch or len(first) != 1 or not matrices:
        return None
    if not 0 < result.size <= _FEW_PAIRS or left.shape[first[0]] < _LONG:
        return None

    def products(a: Array, b: Array) -> Array:
        rows, columns = jnp.unstack(a, axis=1 - first[0]), jnp.unstack(b, axis=1 - second[0])
        return jnp.array([[jnp.dot(row, column) for column in columns] for row in rows])

    return products


def _factorisation(equation: JaxprEqn, most_columns: int) -> Substitute | None:
    ours = {triangle: across_lanes.triangle_by_columns, singular_pairs: _singular_pairs}
    for function, substitute in ours.items():
        if _calls(equation, function) and (matrix := operand_types(equation)[0]).ndim == 2:
            return substitute if matrix.size and matrix.shape[1] <= most_columns else None
    return None


def _calls(equation: JaxprEqn, function: Any) -> bool:
    """Whether it is a plain call of one of our jitted functions, and not of its derivative."""
    if equation.primitive.name != "jit" or equation.params["name"] != function.__name__:
        return False
    source = equation.params["jaxpr"].jaxpr.debug_info.func_filename
    plain = len(equation.invars) == 1 and len(equation.outvars) == 1 + (function is singular_pairs)
    return plain and source == function.__wrapped__.__code__.co_filename


def _with_lanes_last(function: Substitute) -> Substitute:
    """A function of one lane, from one that takes them all."""

    @jax.custom_batching.custom_vmap
    def one(values: Array) -> PyTree:
        return jax.tree.map(lambda result: result[..., 0], function(values[..., None]))

    @one.def_vmap
    def several(lanes: int, batched: Any, values: Array) -> tuple[PyTree, PyTree]:
        results = function(jnp.moveaxis(values, 0, -1))
        moved = jax.tree.map(lambda result: jnp.moveaxis(result, -1, 0), results)
        return moved, jax.tree.map(lambda _: True, moved)

    return one


def _singular_pairs(matrix: Array) -> PyTree:
    return _with_lanes_last(across_lanes.singular_pairs)(matrix)


def _sorted(values: Array) -> Array:
    network = _with_lanes_last(across_lanes.sorted_columns)
    if values.dtype.kind != "f":
        return network(values)
    known = jnp.sum(values == values, dtype=jnp.float32)
    ordered = network(jnp.where(values == values, values, jnp.inf))
    return jnp.where(jnp.arange(len(values)) < known, ordered, jnp.nan)
