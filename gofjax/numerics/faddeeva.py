"""The real part of Faddeeva's function w(x + iy), and its integral along x, for y ≥ 0.

Weideman's (1994) expansion is a polynomial in one complex ratio, so it integrates exactly. The
arithmetic is real, which both engines run. Errors are about 1e-15 of the peak.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic

# Of the rational approximation, which then reaches the last digits in float64.
_TERMS = 40
_LENGTH = math.sqrt(_TERMS / math.sqrt(2))


def real_part(x: Array, y: Array) -> Array:
    re, im = _reciprocal(x, y)
    p, q = _polynomial(_coefficients(), 2 * _LENGTH * re - 1, 2 * _LENGTH * im)
    return 2 * (p * (re**2 - im**2) - 2 * q * re * im) + re / math.sqrt(math.pi)


def share_beyond(x: Array, y: Array) -> Array:
    """The integral of the real part from x to infinity, over that along the whole line."""
    re, im = _reciprocal(x, y)
    integrated = (0.0, *(c / k for k, c in enumerate(_coefficients(), 1)))
    _, q = _polynomial(integrated, 2 * _LENGTH * re - 1, 2 * _LENGTH * im)
    return jnp.arctan2(_LENGTH + y, x) / math.pi - q / (_LENGTH * math.sqrt(math.pi))


def _reciprocal(x: Array, y: Array) -> tuple[Array, Array]:
    """1 / (L - iz)."""
    size = (_LENGTH + y) ** 2 + x**2
    return (_LENGTH + y) / size, x / size


@functools.cache
def _coefficients() -> tuple[float, ...]:
    """Those of the cosine series of (L² + t²) exp(-t²), where t = L tan(angle / 2)."""
    angles = np.pi * (np.arange(4 * _TERMS) + 0.5) / (4 * _TERMS)
    t = _LENGTH * np.tan(angles / 2)
    with np.errstate(under="ignore"):
        heights = (_LENGTH**2 + t**2) * np.exp(-(t**2))
        series = np.cos(np.outer(np.arange(1, _TERMS + 1), angles)) @ heights / len(angles)
    return tuple(series.tolist())


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@intrinsic("complex_polynomial")
@functools.partial(jax.jit, static_argnums=0)
def _polynomial(coefficients: tuple[float, ...], re: Array, im: Array) -> tuple[Array, Array]:
    """A real polynomial at a complex point, by dividing out the point's own quadratic."""
    twice = 2 * re
    square = re**2 + im**2
    linear, constant = (jnp.full_like(re, c) for c in coefficients[:-3:-1])
    for coefficient in coefficients[-3::-1]:
        linear, constant = constant + twice * linear, coefficient - square * linear
    return linear * re + constant, linear * im


@_polynomial.defjvp
def _polynomial_jvp(
    coefficients: tuple[float, ...], point: tuple[Array, Array], change: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = _polynomial(tuple(k * c for k, c in enumerate(coefficients))[1:], *point)
    moved = (p * change[0] - q * change[1], p * change[1] + q * change[0])
    return _polynomial(coefficients, *point), moved
