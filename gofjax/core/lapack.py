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
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives

from gofjax.core.records import Array

PREFIX = "gofjax_"
DEADLOCKS = tuple(map(int, jax.__version__.split(".")[:2])) < (0, 12)

_ROUTINES = frozenset(
    """cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal tridiagonal_solve""".split()
)
# jaxlib shares out a batch of 200,000 operations, and no routine takes over 100 n³ a matrix.
_CUBES_IN_PLACE = 2000


def _rewritten(value: Any) -> Any:
    """An option of an operation, with loops in any program that it holds. Itself if unchanged."""
    if isinstance(value, Jaxpr):
        equations = [_equation(equation) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, ClosedJaxpr):
        inner = _rewritten(value.jaxpr)
        return value if inner is value.jaxpr else ClosedJaxpr(inner, value.consts)
    if isinstance(value, tuple):
        items = [_rewritten(item) for item in value]
        return value if _same(items, value) else getattr(value, "_make", tuple)(items)
    return value


def _equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name in _ROUTINES:
        return _looped(equation)
    if not equation.params or str(equation.params.get("name")).startswith(PREFIX):
        return equation  # which has its own turn
    options = {name: _rewritten(value) for name, value in equation.params.items()}
    same = _same(options.values(), equation.params.values())
    return equation if same else equation.replace(params=options)


def _looped(equation: JaxprEqn) -> JaxprEqn:
    operands = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]  # type: ignore[attr-defined]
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

    (call,) = jax.make_jaxpr(jax.jit(loop))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


if DEADLOCKS:
    # These names are private, but the releases that this concerns will not change.
    from jax._src.interpreters.mlir import register_lowering
    from jax._src.pjit import _pjit_lowering

    def _lower(context: Any, *args: Any, name: str, jaxpr: Any, **options: Any) -> Any:
        jaxpr = _rewritten(jaxpr) if name.startswith(PREFIX) else jaxpr
        return _pjit_lowering(context, *args, name=name, jaxpr=jaxpr, **options)

    register_lowering(primitives.jit_p, _lower, platform="cpu", cacheable=False)
