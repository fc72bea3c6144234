"""Telling an optimum from a point on the way to infinity, where the gradient also vanishes.

The cost is probed along each direction that might lead there. At a true optimum the first probe
usually settles it.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.core.records import Array
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import Spectrum, epsilon
from gofjax.solvers.newton import Descent, Yardstick

# Probes further downhill, in standard errors. A weak optimum may have a deeper one within any one
# of these distances, but has a rise within another.
_ONWARD = np.array([0.1, 1e-2, 1e-3, 1e-4, 1.0, 10.0])
# Probes along a stretch that the search has covered, in its own length: back to its start, on the
# way there, and on.
_ALONG = np.array([-1.0, -0.9, -0.6, -0.3, 1.0, 4.0])
# A stretch has lost its curvature if it now counts as less than this many standard errors.
_COLLAPSED = 3e-3


def way_to_infinity(
    problem: Problem,
    start: Array,
    end: Descent,
    spectrum: Spectrum,
    pulls: Array,
    yardstick: Yardstick,
) -> Array:
    """A direction in which the cost never rises, or zeros if none is found.

    `pulls` is the gradient in the coordinates of the spectrum's whitener.
    """
    theta, local, unit = end.theta, end.local, yardstick.unit
    lower, upper = problem.space.box
    rounding = 1e3 * (yardstick.rounding + epsilon(theta) * jnp.abs(local.value))
    onward = -(spectrum.whitener @ pulls) * jnp.sqrt(unit / jnp.sum(pulls**2))
    # When data are separated, the gradient has rounded away and no longer shows the direction.
    # Then it is the part of the way so far, or of the way from 0, that has stopped mattering.
    radial = jnp.where(end.first_scale > 0, theta, 0)
    stretches = [_collapsed(way, end, spectrum, unit) for way in (theta - start, radial)]
    # Going back along only part of the way may fall short of where the cost rises.
    directions = jnp.stack([onward, *stretches, *(3 * stretch for stretch in stretches)])
    count = len(directions)
    directions = jnp.where((theta > lower) & (theta < upper), directions, 0)
    lengths = jnp.asarray(np.stack([_ONWARD, *[_ALONG] * (count - 1)]), theta.dtype)
    curved = jnp.abs(jnp.sum(directions @ local.curvature * directions, 1))
    expected = curved[:, None] * lengths**2 / 2
    worth = jnp.isfinite(directions).all(1) & (directions != 0).any(1)
    worth = worth.at[0].set(worth[0] & (expected[0, 0] > rounding))

    def next_after(i: Array) -> Array:
        return jnp.min(jnp.where(worth & (np.arange(count) > i), np.arange(count), count)).astype(
            jnp.int32
        )

    def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        i, j = state
        length, usual = lengths[i, j], expected[i, j]
        point = theta + jnp.minimum(length, room(problem, theta, directions[i])) * directions[i]
        rise = problem.cost(jnp.clip(point, lower, upper)) - local.value
        level = yardstick.close_enough + rounding
        if_onward = ~(rise > 1e-6 * usual + rounding * (j > 0)) & ((j > 3) | ~jnp.isnan(rise))
        if_back = ~(rise < jnp.where(j == 0, 1e-3 * unit + 1e3 * usual + level, -level - usual))
        if_on = rise <= level + usual * (1 + 1e-2)
        passed = jnp.where(i == 0, if_onward, jnp.where(length < 0, if_back, if_on))
        return jnp.where(passed, i, next_after(i)), jnp.where(passed, j + 1, 0)

    zero = jnp.zeros((), jnp.int32)
    i, _ = lax.while_loop(
        lambda s: (s[0] < count) & (s[1] < len(_ALONG)), probe, (next_after(zero - 1), zero)
    )
    return jnp.where(i < count, directions[jnp.minimum(i, count - 1)], 0)


def room(problem: Problem, theta: Array, direction: Array) -> Array:
    """How many times `direction` can be added before a bound is met."""
    lower, upper = problem.space.box
    gaps = (jnp.where(direction > 0, upper, lower) - theta) / direction
    return jnp.min(jnp.where(direction != 0, gaps, jnp.inf))


def _collapsed(way: Array, end: Descent, spectrum: Spectrum, unit: Array) -> Array:
    """The part of `way` along parameters, and then combinations, that cost next to nothing."""
    least = _COLLAPSED**2 * unit
    alone = way**2 * jnp.abs(jnp.diag(end.local.curvature)) < least
    parts = (jnp.where(alone, 0, way) * spectrum.scale) @ spectrum.vectors
    faint = parts**2 * jnp.abs(spectrum.values) < least
    return jnp.where(alone, way, spectrum.vectors @ jnp.where(faint, parts, 0) / spectrum.scale)
