"""Derivatives in many parameters: in the cheaper direction, and in bounded memory."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params

from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, PyTree

# Directions are taken together until a value would have this many elements.
_ELEMENTS = 2**21
# A result is needed whole anyway, so values up to this many times its size are too.
_WORKSPACE = 2


def jacobian(
    function: Callable[[Array], Array], theta: Array, reverse: bool = True
) -> tuple[Array, Array]:
    """A function's value, and its derivatives, with the parameters along a new first axis.

    Without `reverse` they are always taken forwards, so that a NaN in one entry spoils no other.
    """
    if len(theta) <= MOST_UNROLLED:
        basis = jnp.eye(len(theta), dtype=theta.dtype)
        return jax.vmap(lambda d: jax.jvp(function, (theta,), (d,)), out_axes=(None, 0))(basis)
    value, forward = jax.linearize(function, theta)
    if reverse and 2 * value.size <= len(theta):
        backward = jax.linear_transpose(forward, theta)
        with contextlib.suppress(ValueError):  # a loop of unknown length has no transpose
            basis = jnp.eye(value.size, dtype=value.dtype).reshape(value.size, *value.shape)
            rows = in_batches(lambda direction: backward(direction)[0], basis)
            return value, rows.T.reshape(len(theta), *value.shape)
    return value, in_batches(forward, jnp.eye(len(theta), dtype=theta.dtype))


def hessian(total: Callable[[Array], Array], theta: Array) -> Array:
    """The second derivatives of a scalar function."""
    return jacobian(lambda t: jacobian(total, t)[1], theta)[1]


def in_batches(function: Callable[[Array], PyTree], rows: Array) -> PyTree:
    """`vmap`, over as many rows at a time as keep the function's inner values small."""
    count = rows.shape[0]
    if count <= 2 * MOST_UNROLLED:
        return jax.vmap(function)(rows)
    one = jax.jit(function)  # so that it is traced once
    traced = one.trace(jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype)).jaxpr
    needed = _WORKSPACE * (rows.size // count + sum(map(_size, traced.jaxpr.outvars)))
    sizes = set(_sizes(traced.jaxpr))
    if all(size <= needed or size * count <= _ELEMENTS for size in sizes):
        return jax.vmap(one)(rows)
    batches = -(-count // max(_ELEMENTS // max(sizes), 1))
    # Repeating some rows makes the batches alike, so that one loop takes them all.
    chosen = np.arange(batches * -(-count // batches)).reshape(batches, -1) % count
    found = lax.map(jax.vmap(one), jnp.asarray(rows)[chosen])
    return jax.tree.map(lambda part: part.reshape(chosen.size, *part.shape[2:])[:count], found)


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def _sizes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        yield from map(_size, equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from _sizes(inner)
