"""Elementary functions written as plain arithmetic, which a compiler can vectorise.

On a CPU, XLA would call the C library once for each element.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic

# The bits of these two numbers in float64.
_ONE = 0x3FF0000000000000
_SQRT_HALF = 0x3FE6A09E667F3BCD
# Taylor's series of 2 atanh(x) / x and of sin(πx) / x, in x².
LONG_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(17))
ATANH_SERIES = LONG_ATANH_SERIES[:11]
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
# The first two have few bits, so that their multiples are exact (Cody and Waite 1980).
_PI_IN_PARTS = (3.1415927410125732, -8.742277657347586e-08, -3.4302489988857658e-15)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@intrinsic("polynomial")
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
@intrinsic("log", np.log)
@jax.jit
def log(x: Array) -> Array:
    """The natural logarithm. In float64 XLA calls the C library once for each element."""
    if x.dtype != np.float64 or x.ndim == 0:
        return jnp.log(x)
    shifted = lax.bitcast_convert_type(x, np.uint64) + np.uint64(_ONE - _SQRT_HALF)
    exponent = _as_float((shifted >> np.uint64(52)) | np.uint64(0x433 << 52)) - (2.0**52 + 1023)
    mantissa = _as_float((shifted & np.uint64(2**52 - 1)) + np.uint64(_SQRT_HALF))
    ratio = (mantissa - 1) / (mantissa + 1)
    value = exponent * math.log(2) + ratio * polynomial(ATANH_SERIES, ratio * ratio)
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, special)


@log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log(primals[0]), tangents[0] / primals[0]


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
