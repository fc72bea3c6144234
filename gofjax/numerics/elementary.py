"""Elementary functions in forms that do not cancel, and whose derivatives stay finite."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.engine.graph.vector_math import ATANH_SERIES, LONG_ATANH_SERIES, log, polynomial

_EXPM1 = tuple(1 / math.factorial(k + 1) for k in range(15))
# Within this of 0 the series are good to the last digit. Past the second power of the largest
# float, a product of two exponentials could overflow.
_SERIES_RADIUS = 0.25
_HUGE = 0.6


@jax.jit
def log1p_ratio(t: Array) -> Array:
    """log(1 + t) / t, smooth through t = 0."""
    small = jnp.abs(t) < _SERIES_RADIUS
    near = jnp.where(small, t, 0)
    far = jnp.where(small, 1, t)
    series = polynomial(ATANH_SERIES, (near / (2 + near)) ** 2) / (2 + near)
    return jnp.where(small, series, log(1 + far) / far)


@jax.jit
def expm1_ratio(t: Array) -> Array:
    """(exp(t) - 1) / t, smooth through t = 0."""
    small = jnp.abs(t) < _SERIES_RADIUS
    far = jnp.where(small, 1, t)
    return jnp.where(small, polynomial(_EXPM1, jnp.where(small, t, 0)), jnp.expm1(far) / far)


@jax.custom_jvp
@intrinsic("log1p", np.log1p)
def log1p(t: Array) -> Array:
    if jnp.ndim(t) == 0:
        return jnp.log1p(t)
    whole = jnp.where(t == jnp.inf, t, 1 + t)  # which also keeps XLA from cancelling the ones
    return log(whole) + jnp.where(jnp.abs(t) < 1, (t - (whole - 1)) / whole, 0)


@log1p.defjvp
def _log1p_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log1p(primals[0]), tangents[0] / (1 + primals[0])


@jax.custom_jvp
@intrinsic("log1p_of_share", np.log1p)
@jax.jit
def log1p_of_share(t: Array) -> Array:
    """log(1 + t) for t between 0 and 1, where one series serves."""
    ratio = t / (2 + t)
    return ratio * polynomial(LONG_ATANH_SERIES, ratio * ratio)


log1p_of_share.defjvps(lambda change, _, t: change / (1 + t))


@jax.custom_jvp
@intrinsic("far_exp")
def far_exp(t: Array) -> Array:
    """exp, taken for a constant where it is about to overflow.

    Terms out there are masked away or have no weight, but 0 × ∞ would still spoil every derivative.
    """
    return jnp.exp(t)


@far_exp.defjvp
def _far_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = far_exp(*primals)
    return value, jnp.where(value < jnp.finfo(value.dtype).max ** _HUGE, value, 0) * tangents[0]


@jax.jit
def complement(log_p: Array) -> Array:
    """log(1 - p) from log p. Its derivatives stay finite where p is 0 or 1."""
    likely = log_p > -math.log(2)
    certain = log_p >= 0
    p = jnp.exp(jnp.where(likely, -1, log_p))
    rest = jnp.where(likely, -jnp.expm1(jnp.where(likely & ~certain, log_p, -1)), 1 - p)
    lost = lax.stop_gradient(jnp.where(likely, 0, (1 - rest - p) / rest))  # in rounding 1 - p
    return jnp.where(certain, -jnp.inf, log(rest) + lost)


def both_tails(log_tail: Array, is_lower: Array) -> tuple[Array, Array]:
    """The lower and upper log tails, from whichever of them was computed."""
    other = complement(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


@jax.custom_jvp
@intrinsic("sort")
def sort(values: Array) -> Array:
    """A sorted vector. As integers of the same order, floats sort four times as fast."""
    kind = np.dtype(f"int{8 * values.dtype.itemsize}")

    def reflect(bits: Array) -> Any:
        return jnp.where(bits < 0, bits ^ np.iinfo(kind).max, bits)

    ordered = lax.sort(reflect(lax.bitcast_convert_type(values, kind)), is_stable=False)
    return lax.bitcast_convert_type(reflect(ordered), values.dtype)


@sort.defjvp
def _sort_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    order = jnp.argsort(primals[0])
    return primals[0][order], tangents[0][order]
