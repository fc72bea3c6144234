"""Operations that have a quicker form in a compiled batch, with the same results to rounding."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from gofjax.engine.backends.xla import across_lanes
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.graph.intrinsics import intrinsic_label
from gofjax.engine.graph.rewriting import Rule, as_call, operand_types
from gofjax.engine.graph.traits import is_known
from gofjax.engine.graph.work import MOST_SORTED_IN_VECTORS

Substitute = Callable[..., PyTree]

# With fewer lanes than this, a library that takes one at a time is as quick.
_FEW_LANES = 8
# A product is taken pair by pair if it has so few entries, each a sum of so many terms.
_FEW_PAIRS = 9
_LONG = 32
# The lengths at which a sorting network beats XLA's sort.
_SORTED = range(8, MOST_SORTED_IN_VECTORS + 1)
# cuSOLVER is slow on a batch. With more columns than this, one matrix is enough to keep it busy.
_ROTATED = 64


def substitutes_for(platform: str, lanes: int) -> Rule:
    def rule(equation: JaxprEqn) -> JaxprEqn | None:
        if not is_known(equation):
            return None
        found = (_on_cpu if platform == "cpu" else _elsewhere)(equation)
        return found and as_call(equation, found)

    if lanes >= _FEW_LANES:
        return rule
    return lambda _: None


def _on_cpu(equation: JaxprEqn) -> Substitute | None:
    name = equation.primitive.name
    if name == "dot_general":
        return _pair_by_pair(equation)
    if name == "sort" and len(equation.invars) == 1:
        (values,) = operand_types(equation)
        if values.ndim == 1 and values.size in _SORTED and values.dtype.kind in "fi":
            return _sorted
        return None
    return _factorisation(equation, MOST_UNROLLED)


def _elsewhere(equation: JaxprEqn) -> Substitute | None:
    if intrinsic_label(equation) != "qr_triangle":
        return _factorisation(equation, _ROTATED)
    if unrolled := _factorisation(equation, MOST_UNROLLED):
        return unrolled
    original = jaxpr_as_fun(equation.params["jaxpr"])
    return functools.partial(across_lanes.triangle_in_units, lambda tall: original(tall)[0])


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
        rows = jnp.unstack(a, axis=1 - first[0])
        columns = jnp.unstack(b, axis=1 - second[0])
        return jnp.array([[jnp.dot(row, column) for column in columns] for row in rows])

    return products


def _factorisation(equation: JaxprEqn, most_columns: int) -> Substitute | None:
    forms = {"qr_triangle": across_lanes.triangle_by_columns, "singular_pairs": _singular_pairs}
    label = intrinsic_label(equation)
    if label not in forms:
        return None
    (matrix,) = operand_types(equation)
    suits = matrix.ndim == 2 and matrix.size and matrix.shape[1] <= most_columns
    return forms[label] if suits else None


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
