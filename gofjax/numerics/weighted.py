"""Summaries of values x with weights w that sum to 1. A scalar w weights them all alike."""

from fractions import Fraction

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.numerics.elementary import sort


def shares(x: Array, weights: Array | None) -> Array:
    """Frequencies, or None, as such weights."""
    if weights is None:
        return 1 / jnp.asarray(x.shape[0], x.dtype)
    return weights / jnp.sum(weights)


def moments(x: Array, w: Array) -> tuple[Array, Array, Array, Array]:
    """Mean, variance, skewness and excess kurtosis of weighted points."""
    centre = mean(x, w)
    second, third, fourth = (jnp.sum(w * jnp.where(w != 0, x - centre, 0) ** k) for k in (2, 3, 4))
    return centre, second, third / second**1.5, fourth / second**2 - 3


def mean(x: Array, w: Array) -> Array:
    """Taken about one of the values, so that equal values give exactly that value."""
    origin = lax.stop_gradient(x[0] if w.ndim == 0 else x[jnp.argmax(w)])
    return origin + jnp.sum(jnp.where(w != 0, w * (x - origin), 0))


def variance(x: Array, w: Array, centre: Array | None = None) -> Array:
    if centre is None:
        centre = mean(x, w)
    return jnp.sum(jnp.where(w != 0, w * (x - centre) ** 2, 0))


def quantile(x: Array, w: Array, share: float) -> Array:
    """The midpoint of the values that have `share` of the weight on their left, 0 < share < 1."""
    if w.ndim == 0:
        top, bottom = Fraction(share).limit_denominator().as_integer_ratio()
        place = top * jnp.asarray(x.size)
        return jnp.mean(sort(x)[jnp.stack([place - 1, place]) // bottom])
    order = jnp.argsort(x)
    below = jnp.cumsum(w[order])
    slack = 64 * epsilon(x)
    sides = jnp.array([jnp.argmax(below >= share - slack), jnp.argmax(below > share + slack)])
    return jnp.mean(x[order][sides])


def extremes(x: Array, w: Array) -> tuple[Array, Array]:
    return jnp.min(jnp.where(w != 0, x, jnp.inf)), jnp.max(jnp.where(w != 0, x, -jnp.inf))
