"""Elementary functions in forms that the CPU compiler can vectorise, or that do not cancel."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.core.records import Array
from gofjax.host.elementwise import same_as

_ONE = 0x3FF0000000000000
_SQRT_HALF = 0x3FE6A09E667F3BCD
_LONG_ATANH = tuple(2 / (2 * k + 1) for k in range(17))
_ATANH = _LONG_ATANH[:11]
_EXPM1 = tuple(1 / math.factorial(k + 1) for k in range(15))
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
# The first two have few bits, so that their multiples are exact (Cody and Waite 1980).
_PI_IN_PARTS = (3.1415927410125732, -8.742277657347586e-08, -3.4302489988857658e-15)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """The polynomial with these coefficients, constant term first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@polynomial.defjvp
def _polynomial_jvp(
    coefficients: tuple[float, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """Another polynomial, which is far less code than Horner's rule differentiated."""
    slopes = tuple(k * c for k, c in enumerate(coefficients))[1:] or (0.0,)
    return polynomial(coefficients, *primals), polynomial(slopes, *primals) * tangents[0]


@jax.custom_jvp
@jax.jit
@same_as(np.log)
def log(x: Array) -> Array:
    """The natural logarithm. In float64 XLA calls the C library once for each element."""
    if x.dtype != np.float64 or x.ndim == 0:
        return jnp.log(x)
    shifted = lax.bitcast_convert_type(x, np.uint64) + np.uint64(_ONE - _SQRT_HALF)
    exponent = _as_float((shifted >> np.uint64(52)) | np.uint64(0x433 << 52)) - (2.0**52 + 1023)
    mantissa = _as_float((shifted & np.uint64(2**52 - 1)) + np.uint64(_SQRT_HALF))
    ratio = (mantissa - 1) / (mantissa + 1)
    value = exponent * math.log(2) + ratio * polynomial(_ATANH, ratio * ratio)
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, special)


@log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log(primals[0]), tangents[0] / primals[0]


@jax.jit
def log1p_ratio(t: Array) -> Array:
    """log(1 + t) / t, smooth through t = 0."""
    small = jnp.abs(t) < 0.25
    near, far = jnp.where(small, t, 0), jnp.where(small, 1, t)
    series = polynomial(_ATANH, (near / (2 + near)) ** 2) / (2 + near)
    return jnp.where(small, series, log(1 + far) / far)


@jax.jit
def expm1_ratio(t: Array) -> Array:
    """(exp(t) - 1) / t, smooth through t = 0."""
    small = jnp.abs(t) < 0.25
    far = jnp.where(small, 1, t)
    return jnp.where(small, polynomial(_EXPM1, jnp.where(small, t, 0)), jnp.expm1(far) / far)


@jax.custom_jvp
@same_as(np.log1p)
def log1p(t: Array) -> Array:
    if jnp.ndim(t) == 0:
        return jnp.log1p(t)
    whole = jnp.where(t == jnp.inf, t, 1 + t)  # which also keeps XLA from cancelling the ones
    return log(whole) + jnp.where(jnp.abs(t) < 1, (t - (whole - 1)) / whole, 0)


@log1p.defjvp
def _log1p_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log1p(primals[0]), tangents[0] / (1 + primals[0])


@jax.custom_jvp
@jax.jit
@same_as(np.log1p)
def log1p_of_share(t: Array) -> Array:
    """log(1 + t) for t between 0 and 1, where one series serves."""
    ratio = t / (2 + t)
    return ratio * polynomial(_LONG_ATANH, ratio * ratio)


log1p_of_share.defjvps(lambda change, _, t: change / (1 + t))


@jax.custom_jvp
def far_exp(t: Array) -> Array:
    """exp, taken for a constant where it is about to overflow.

    Terms out there are masked away or have no weight, but 0 × ∞ would still spoil every derivative.
    """
    return jnp.exp(t)


@far_exp.defjvp
def _far_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = far_exp(*primals)
    return value, jnp.where(value < jnp.finfo(value.dtype).max ** 0.6, value, 0) * tangents[0]


@jax.jit
def complement(log_p: Array) -> Array:
    """log(1 - p) from log p. Its derivatives stay finite where p is 0 or 1."""
    likely, certain = log_p > -math.log(2), log_p >= 0
    p = jnp.exp(jnp.where(likely, -1, log_p))
    rest = jnp.where(likely, -jnp.expm1(jnp.where(likely & ~certain, log_p, -1)), 1 - p)
    lost = lax.stop_gradient(jnp.where(likely, 0, (1 - rest - p) / rest))  # in rounding 1 - p
    return jnp.where(certain, -jnp.inf, log(rest) + lost)


def both_tails(log_tail: Array, is_lower: Array) -> tuple[Array, Array]:
    """The lower and upper log tails, from whichever of them was computed."""
    other = complement(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


@jax.custom_jvp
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


def sin_pi(x: Array) -> Array:
    """sin(πx) for |x| ≤ 1/2."""
    return x * polynomial(_SINE, x * x)


def sine(x: Array, quarters: int = 0) -> Array:
    """sin(x), or with one quarter turn cos(x), in float64."""
    whole = jnp.floor(x / math.pi + (1 + quarters) / 2)
    for part in _PI_IN_PARTS:
        x = x - (whole - quarters / 2) * part
    return _sign_of_turns(whole) * sin_pi(jnp.clip(x / math.pi, -0.6, 0.6))


def power(base: Array, exponent: Array) -> Array:
    """As `lax.pow`. Its relative error is that of a rounding in the exponent."""
    size = jnp.exp(exponent * log(jnp.abs(base)))
    odd_root = jnp.where(base == -jnp.inf, 1, jnp.nan)
    sign = jnp.where(exponent == jnp.floor(exponent), _sign_of_turns(exponent), odd_root)
    size = jnp.where(
        (exponent == 0) | (jnp.abs(base) == 1) & (exponent == exponent) | (base == 1), 1, size
    )
    odd = (exponent == jnp.floor(exponent)) & (sign < 0)
    return jnp.where((base < 0) | jnp.signbit(base) & odd, sign * size, size)


def _sign_of_turns(whole: Array) -> Array:
    return jnp.where(whole == 2 * jnp.floor(whole / 2), 1, -1).astype(whole.dtype)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.float64)
