"""Poisson and binomial log-probabilities that keep their accuracy at any count.

The textbook forms subtract numbers of size n log n. These are the saddle-point forms (Loader
2000): a deviance, which is small near the mean, and the error of Stirling's formula.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.graph.vector_math import log, polynomial
from gofjax.numerics.elementary import log1p, log1p_ratio

LOG_2PI = math.log(2 * math.pi)

# Stirling's series, whose terms reach the last digit from this argument on.
_SERIES_FROM = 10
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# (x + 1)(x + 2)...(x + 10)
_RISING = tuple(np.polynomial.polynomial.polyfromroots(-np.arange(1.0, _SERIES_FROM + 1)).tolist())


@jax.jit
def stirling_error(x: Array) -> Array:
    """log Γ(x + 1) less Stirling's approximation to it, for any x > 0."""
    is_small = x < _SERIES_FROM
    small = jnp.where(is_small, x, 1.0)
    raised = jnp.where(is_small, x + _SERIES_FROM, x)
    recurrence = (small + 0.5) * log(raised / small) - _SERIES_FROM
    recurrence += log(jnp.where(is_small, raised, 1) ** _SERIES_FROM / polynomial(_RISING, small))
    return polynomial(_SERIES, raised**-2) / raised + jnp.where(is_small, recurrence, 0)


@jax.jit
def half_deviance(count: Array, mean: Array) -> Array:
    """count log(count / mean) + mean - count, with 0 log 0 = 0. NaN for a negative mean."""
    seen = count > 0
    safe = jnp.where(seen, count, 1)
    ratio = jnp.where(seen, mean, 1) / safe
    empty = jnp.where((mean >= 0) & (count == 0), mean, jnp.nan)
    return jnp.where(seen, safe * (ratio - 1 - log(ratio)), empty)


def log_poisson(count: Array, mean: Array) -> Array:
    """The Poisson log-probability. Counts need not be whole."""
    return saturated_poisson(count) - half_deviance(count, mean)


@jax.jit
def saturated_poisson(count: Array) -> Array:
    """The log-probability of a count when it is its own mean."""
    safe = jnp.where(count > 0, count, 1.0)
    return jnp.where(count > 0, -stirling_error(safe) - (LOG_2PI + log(safe)) / 2, 0)


def log_binomial(count: Array, trials: Array, p: Array) -> Array:
    """The binomial log-probability: two Poisson counts, given their total."""
    successes = log_poisson(count, trials * p)
    failures = log_poisson(trials - count, trials * (1 - p))
    return successes + failures - saturated_poisson(trials)


def log_beta_kernel(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log(x^a y^b / B(a, b)), where y = 1 - x."""
    total = a + b
    joint = log_poisson(a, total * x) + log_poisson(b, total * y)
    return joint - saturated_poisson(total) + jnp.log(a / total * b)


@jax.jit
def log_rising_excess(k: Array, inverse: Array) -> Array:
    """log(Γ(r + k) / (Γ(r) r^k)) for r = 1 / inverse, smooth as r goes to infinity."""

    def error(u: Array) -> Array:
        small = u < 1 / _SERIES_FROM
        series = u * polynomial(_SERIES, jnp.where(small, u, 0) ** 2)
        return jnp.where(small, series, stirling_error(1 / jnp.where(small, 1, u)))

    t = k * inverse
    return (
        k * (log1p_ratio(t) - 1) + (k - 0.5) * log1p(t) + error(inverse / (1 + t)) - error(inverse)
    )
