"""Telling an optimum from a point on the way to infinity, where the gradient also vanishes.

The cost is probed along each direction that might lead there. At a true optimum the first probe
usually settles it.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import is_quadratic
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import Spectrum
from gofjax.solvers.newton import Descent
from gofjax.solvers.resolution import Resolution

# Probes further downhill, in standard errors. A weak optimum may have a deeper one within any one
# of these distances, but has a rise within another.
_ONWARD = np.array([0.1, 1e-2, 1e-3, 1e-4, 1.0, 10.0])
# Probes along a stretch that the search has covered, in its own length: back to its start, on the
# way there, and on.
_ALONG = np.array([-1.0, -0.9, -0.6, -0.3, 1.0, 4.0])
# One row for the way downhill, and two for each stretch, since going back along only part of the
# way may fall short of where the cost rises.
_PROBES = np.stack([_ONWARD, _ALONG, 3 * _ALONG, _ALONG, 3 * _ALONG])
# A stretch has lost its curvature if it now counts as less than this many standard errors.
_COLLAPSED = 3e-3
# The cost is flat if it rises by less than this share of what its parabola would give, and is
# within that parabola up to the second.
_FLAT = 1e-6
_PARABOLA = 1.01
# Going back, it must rise by this share of a variance, and by the margin over the parabola's rise.
_REAL_RISE = 1e-3
_MARGIN = 1e3


def way_to_infinity(
    problem: Problem,
    start: Array,
    end: Descent,
    spectrum: Spectrum,
    pulls: Array,
    resolution: Resolution,
) -> tuple[Array, Array]:
    """Whether the cost never rises in some direction; and theta, moved on if a bound lies that way.

    `pulls` is the gradient in the coordinates of the spectrum's whitener.
    """
    theta = end.theta
    local = end.local
    unit = resolution.variance
    space = problem.space
    if is_quadratic(problem):
        return jnp.zeros((), bool), theta
    onward = -(spectrum.whitener @ pulls) * jnp.sqrt(unit / jnp.sum(pulls**2))
    # When data are separated, the gradient has rounded away and no longer shows the direction.
    # Then it is the part of the way so far, or of the way from 0, that has stopped mattering.
    ways = jnp.stack([theta - start, jnp.where(end.first_scale > 0, theta, 0)])
    directions = jnp.concatenate([onward[None], _collapsed(ways, end, spectrum, unit)])
    rounding = _MARGIN * (resolution.rounding + epsilon(theta) * jnp.abs(local.value))
    level = resolution.close_enough + rounding
    count = _PROBES.shape[1]

    def reach(direction: Array) -> tuple[Array, Number]:
        """The direction less what is on a bound, and how often it can be added before one."""
        if not space.bounded:
            return direction, jnp.inf
        lower, upper = space.box
        direction = jnp.where(space.on_bound(theta), 0, direction)
        gaps = (jnp.where(direction > 0, upper, lower) - theta) / direction
        return direction, jnp.min(jnp.where(direction != 0, gaps, jnp.inf))

    def probe(step: PyTree) -> PyTree:
        """The next probe of this row if this one passes, and otherwise the first of the next."""
        row = step // count
        j = step % count
        direction, room = reach(directions[(row + 1) // 2])
        length = jnp.asarray(_PROBES.ravel(), theta.dtype)[step]
        point = theta + jnp.minimum(length, room) * direction
        rise = problem.cost(jnp.clip(point, *space.box) if space.bounded else point) - local.value
        usual = jnp.abs(direction @ local.curvature @ direction) * length**2 / 2
        first = (usual > rounding) & (rise < _FLAT * usual)
        onward = jnp.where(j == 0, first, ~(rise > _FLAT * usual + rounding))
        back = ~(
            rise < jnp.where(j == 0, _REAL_RISE * unit + _MARGIN * usual + level, -level - usual)
        )
        passed = jnp.where(
            row == 0, onward, jnp.where(length < 0, back, rise <= level + _PARABOLA * usual)
        )
        return jnp.where(passed, jnp.where(j == count - 1, -1 - row, step + 1), step - j + count)

    # It ends past the last probe, or with the row that passed them all as a negative number.
    last = jnp.where(jnp.any(directions[1:] != 0), _PROBES.size, count)
    step = uneven_loop(lambda step: (step >= 0) & (step < last), probe, jnp.zeros((), jnp.int32))
    if not space.bounded:
        return step < 0, theta
    direction, room = reach(directions[-step // 2])
    stopped = (step < 0) & (room < jnp.inf)
    moved = jnp.clip(theta + room * (1 + _FLAT) * direction, *space.box)
    # Far enough out, rounding error in the direction reaches a bound that the cost is not after.
    stopped &= lax.cond(
        stopped, lambda: problem.cost(moved) <= local.value + level, lambda: stopped
    )
    return (step < 0) & ~stopped, jnp.where(stopped, moved, theta)


def _collapsed(ways: Array, end: Descent, spectrum: Spectrum, unit: Array) -> Array:
    """The part of each row along parameters, and then combinations, that cost next to nothing."""
    least = _COLLAPSED**2 * unit
    alone = ways**2 * jnp.abs(jnp.diag(end.local.curvature)) < least
    parts = (jnp.where(alone, 0, ways) * spectrum.scale) @ spectrum.vectors
    faint = jnp.where(parts**2 * jnp.abs(spectrum.values) < least, parts, 0)
    return jnp.where(alone, ways, faint @ spectrum.vectors.T / spectrum.scale)
