"""Forward-mode derivatives of a function that has only reverse-mode ones, as ODE solvers do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic

Flat = Callable[..., list[Array]]


def with_forward_mode(function: Flat, snapshot: Callable[..., Any]) -> Flat:
    """`function`, differentiable in both modes and to any order by its own reverse rules.

    Those rules often call the function again, so what they compute goes through `snapshot`, which
    traces a function for some arguments and brings it back here.
    """
    wrapped = jax.custom_jvp(intrinsic("with_forward_mode")(function))

    @in_full_precision
    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        live = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        changes = tuple(tangents[i] for i in live)

        def pulled(*values: Array) -> tuple[Any, ...]:
            def of_live(*changed: Array) -> tuple[list[Array], list[Array]]:
                given = dict(enumerate(values)) | dict(zip(live, changed, strict=True))
                results = function(*given.values())
                return list(filter(_is_inexact, results)), results

            return jax.vjp(of_live, *(values[i] for i in live), has_aux=True)

        def transposed(linearised: tuple[Any, ...], changes: Any) -> list[Array]:
            smooth, pull_back, _ = linearised
            return jax.linear_transpose(pull_back, smooth)(changes)[0]

        def jacobians(*values: Array) -> tuple[Any, ...]:
            smooth, pull_back, results = pulled(*values)
            flat, unravel = ravel_pytree(smooth)
            basis = jnp.eye(len(flat), dtype=flat.dtype)
            rows = jax.vmap(lambda row: pull_back(unravel(row)))(basis)
            return rows, results

        try:
            jax.eval_shape(lambda values, dx: transposed(pulled(*values), dx), primals, changes)
        except Exception:  # the rule has a loop, or is not linear, so each output is pulled back
            rows, results = snapshot(jacobians, *primals)(*primals)
            flat = sum(jnp.tensordot(r, dx, dx.ndim) for r, dx in zip(rows, changes, strict=True))
            moved = _split(flat, list(filter(_is_inexact, results)))
        else:
            linearised = snapshot(pulled, *primals)(*primals)
            results = linearised[2]
            moved = transposed(linearised, changes)
        supply = iter(moved)
        return results, [
            next(supply) if _is_inexact(r) else np.zeros(r.shape, jax.dtypes.float0)
            for r in results
        ]

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _is_inexact(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _split(flat: Any, like: list[Array]) -> list[Array]:
    pieces = jnp.split(flat, np.cumsum([array.size for array in like])[:-1])
    return [p.reshape(a.shape).astype(a.dtype) for p, a in zip(pieces, like, strict=True)]
