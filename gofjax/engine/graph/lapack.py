"""Keeping batched LAPACK calls from deadlocking on a CPU.

Older jaxlib shares a batch of matrices among XLA's threads and blocks one of those threads until
they finish. Once every thread is blocked so, nothing runs again. A small batch is done in place,
so here large ones become loops over small ones.

Batches arise from any `vmap`, the caller's too, and from users' own models. The rewrite therefore
happens at lowering, after every transform, and only within functions that are `guarded`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from gofjax.engine.base.jax_internals import LAPACK_DEADLOCKS, is_staging, rewrite_calls_on_cpu
from gofjax.engine.base.records import Array
from gofjax.engine.graph.marks import LAPACK_GUARD, has_mark
from gofjax.engine.graph.rewriting import as_call, operand_types, rewritten
from gofjax.engine.graph.traits import traits_of

T = TypeVar("T")

# jaxlib shares out a batch of 200,000 operations, and no routine takes over 100 n³ a matrix.
_CUBES_IN_PLACE = 2000


def guarded(function: Callable[..., T]) -> Callable[..., T]:
    """The function, marked for the rewrite once it is jitted and called within a program.

    Every floating-point argument is marked, so that each part that a derivative splits off is too.
    """
    if not LAPACK_DEADLOCKS:
        return function

    def call(*arrays: Array) -> T:
        floating = [array.dtype in (np.float32, np.float64) for array in arrays]
        if not any(floating):
            return function(*map(LAPACK_GUARD.bind, arrays))
        pairs = zip(arrays, floating, strict=True)
        return function(*(LAPACK_GUARD.bind(array) if own else array for array, own in pairs))

    return call


def would_be_outermost() -> bool:
    """Whether a call now is under transforms with no `jit`, and so is lowered as a whole program.

    The rewrite would miss it, since it acts on calls within a program.
    """
    return LAPACK_DEADLOCKS and not is_staging()


def _rewritten_if_guarded(closed: Any) -> Any:
    if has_mark(closed, LAPACK_GUARD):
        return rewritten(closed, _in_loops)
    return closed


def _in_loops(equation: JaxprEqn) -> JaxprEqn | None:
    if traits_of(equation.primitive).lapack:
        return _looped(equation)
    if equation.primitive.name == "jit" and has_mark(equation.params["jaxpr"], LAPACK_GUARD):
        return equation  # which is rewritten in its own turn
    return None


def _looped(equation: JaxprEqn) -> JaxprEqn:
    operands = operand_types(equation)
    batch = max((operand.shape for operand in operands), key=len)[:-2]
    side = max(max(operand.shape[len(batch) :]) for operand in operands)
    count = math.prod(batch)
    together = _CUBES_IN_PLACE // max(side, 1) ** 3
    if count <= max(together, 1):
        return equation

    def one(arrays: list[Array]) -> Any:
        return equation.primitive.bind(*arrays, **equation.params)

    def loop(*arrays: Array) -> Any:
        stacks = [array.reshape(count, *array.shape[len(batch) :]) for array in arrays]
        results = lax.map(one, stacks, batch_size=together if together > 1 else None)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    return as_call(equation, loop)


if LAPACK_DEADLOCKS:
    rewrite_calls_on_cpu(_rewritten_if_guarded)
