"""Telling a model that jumps from one that only has branches.

Derivatives miss a jump, so across one the cost changes by more than the integral of its slope.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.model.problem import Problem

# Simpson's rule takes so many steps over one standard error, and half as many to judge its error.
_STEPS = 8
# A jump counts if it is this much in χ², which would move an error by 5%, beyond so many times the
# rule's own error.
_NOTICEABLE = 0.1
_MARGIN = 4
_MOST_DIRECTIONS = 16


def jumps_nearby(problem: Problem, theta: Array, covariance: Array, dispersion: Array) -> Array:
    """Whether the cost jumps within a standard error of `theta`, along any profile."""
    variances = jnp.diag(covariance)
    directions = jnp.where(variances[:, None] > 0, covariance / jnp.sqrt(variances)[:, None], 0)
    if len(theta) > _MOST_DIRECTIONS:  # each then moves several parameters
        shares = np.arange(len(theta)) % _MOST_DIRECTIONS == np.c_[:_MOST_DIRECTIONS]
        directions = (shares / np.sqrt(shares.sum(1, keepdims=True))).astype(
            theta.dtype
        ) @ directions
    ends = jnp.clip(theta + jnp.concatenate([directions, -directions]), *problem.space.box)
    places = np.linspace(0, 1, _STEPS + 1, dtype=theta.dtype)

    def unexplained(end: Array) -> Array:
        def with_slope(place: Array) -> tuple[Array, Array]:
            return jax.jvp(problem.cost, (theta + place * (end - theta),), (end - theta,))

        costs, slopes = lax.map(with_slope, places)
        fine = _simpson(slopes)
        coarse = _simpson(slopes[::2])
        # At a kink the rule errs by up to a step times the jump in slope, which these measure.
        kinks = jnp.sum(jnp.abs(jnp.diff(slopes, 2))) / _STEPS / 2
        rounding = _STEPS * epsilon(theta) * jnp.abs(costs[0])
        allowed = _MARGIN * jnp.abs(fine - coarse) + kinks + rounding
        gap = jnp.abs(costs[-1] - costs[0] - fine) - allowed
        return jnp.where(jnp.isfinite(gap), gap, 0)

    return jnp.any(2 * lax.map(unexplained, ends) > _NOTICEABLE * dispersion)


def _simpson(values: Array) -> Array:
    """The integral from 0 to 1, from evenly spaced values."""
    weights = np.r_[1, np.tile([4, 2], len(values) // 2)[:-1], 1]
    return values @ (weights / weights.sum()).astype(values.dtype)
