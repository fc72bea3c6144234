"""Keeping batched LAPACK calls from deadlocking on a CPU.

Older jaxlib shares a batch of matrices among XLA's threads and blocks one of those threads until
they finish. Once every thread is blocked so, nothing runs again. A small batch is done in place,
so here large ones become loops over small ones.

Batches arise from any `vmap`, the caller's too, and from users' own models. The rewrite therefore
happens at lowering, after every transform, and only within functions whose name has `PREFIX`.
"""

import math
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn, primitives

from gofjax.core.records import Array
from gofjax.core.rewriting import as_call, operand_types, rewritten

PREFIX = "gofjax_"
DEADLOCKS = tuple(map(int, jax.__version__.split(".")[:2])) < (0, 12)

_ROUTINES = frozenset(
    """cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal tridiagonal_solve""".split()
)
# jaxlib shares out a batch of 200,000 operations, and no routine takes over 100 n³ a matrix.
_CUBES_IN_PLACE = 2000


def would_be_outermost() -> bool:
    """Whether a call now is under transforms with no `jit`, and so is lowered as a whole program.

    The rewrite would miss it, since it acts on calls within a program.
    """
    if not DEADLOCKS:
        return False
    trace = trace_ctx.trace
    while trace is not None and not isinstance(trace, DynamicJaxprTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is None


def _in_loops(equation: JaxprEqn) -> JaxprEqn | None:
    if equation.primitive.name in _ROUTINES:
        return _looped(equation)
    has_own_turn = str(equation.params.get("name")).startswith(PREFIX)
    return equation if has_own_turn else None


def _looped(equation: JaxprEqn) -> JaxprEqn:
    operands = operand_types(equation)
    batch = max((operand.shape for operand in operands), key=len)[:-2]
    side = max(max(operand.shape[len(batch) :]) for operand in operands)
    count, together = math.prod(batch), _CUBES_IN_PLACE // max(side, 1) ** 3
    if count <= max(together, 1):
        return equation

    def one(arrays: list[Array]) -> Any:
        return equation.primitive.bind(*arrays, **equation.params)

    def loop(*arrays: Array) -> Any:
        stacks = [array.reshape(count, *array.shape[len(batch) :]) for array in arrays]
        results = lax.map(one, stacks, batch_size=together if together > 1 else None)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    return as_call(equation, loop)


if DEADLOCKS:
    # These names are private, but the releases that this concerns will not change.
    from jax._src.core import trace_ctx
    from jax._src.interpreters.mlir import register_lowering
    from jax._src.interpreters.partial_eval import DynamicJaxprTrace
    from jax._src.pjit import _pjit_lowering

    def _lower(context: Any, *args: Any, name: str, jaxpr: Any, **options: Any) -> Any:
        jaxpr = rewritten(jaxpr, _in_loops) if name.startswith(PREFIX) else jaxpr
        return _pjit_lowering(context, *args, name=name, jaxpr=jaxpr, **options)

    register_lowering(primitives.jit_p, _lower, platform="cpu", cacheable=False)
