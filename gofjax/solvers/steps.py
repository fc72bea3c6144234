"""One damped Newton step inside a box.

Every quantity is measured against the curvature, so nothing depends on the units of the data or
of the parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number
from gofjax.model.arrow import Arrow
from gofjax.model.expansion import Expansion
from gofjax.model.parameters import Space
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import Spectrum, solve_definite, well_conditioned
from gofjax.numerics.low_rank import LowRank

_STRUCTURED = (LowRank, Arrow)
# A step that ends this close to a bound, as a fraction of its length, goes all the way.
_SNAP = 1e-3
# Cholesky's method does not show the least curvature, so a quick solve assumes this.
_TYPICAL_SOFTEST = 0.2


class Step(NamedTuple):
    """`decrement` is the squared distance to the optimum, in the metric of the curvature.

    `softest` is the least curvature in scaled units: damping below it changes nothing.
    """

    delta: Array
    decrement: Array
    softest: Array
    # Of the scaled curvature, in a quick solve. The step loses digits in proportion.
    least_pivot: Number = 1.0


# From an expansion, a gradient, the units, which parameters move, and the damping.
Method = Callable[[Expansion, Array, Array, Array, Number], Step]


def natural_scale(local: Expansion) -> Array:
    """How sharply the cost responds to each parameter."""
    curvature = jnp.abs(local.curvature.diagonal())
    return jnp.where(curvature > 0, jnp.sqrt(curvature), jnp.abs(local.gradient))


def movable(space: Space, theta: Array, local: Expansion, scale: Array) -> Array:
    """The parameters that matter to the cost and are not pressed against a bound."""
    if not space.bounded:
        return scale > 0
    lower, upper = space.box
    pressed = (theta <= lower) & (local.gradient >= 0) | (theta >= upper) & (local.gradient <= 0)
    return (scale > 0) & ~pressed


def propose(
    space: Space, theta: Array, local: Expansion, scale: Array, damping: Number, solve: Method
) -> tuple[Array, Step]:
    """The next point to try, and the step to it before any bound was met."""
    moving = movable(space, theta, local, scale)
    step = solve(local, local.gradient, scale, moving, damping)
    target = theta + step.delta
    if not space.bounded:
        return target, step
    # Parameters that would cross a bound stop on it, and the others adjust to that.
    lower, upper = space.box
    reach = theta + step.delta * (1 + _SNAP)
    stopped = moving & ((reach < lower) | (reach > upper))
    wall = jnp.clip(reach, lower, upper)

    def adjusted() -> Array:
        pushed = local.gradient + local.curvature @ jnp.where(stopped, wall - theta, 0)
        return solve(local, pushed, scale, moving & ~stopped, damping).delta

    if solve is not direct:  # which alone is not worth skipping
        rest = lax.cond(stopped.any(), adjusted, lambda: step.delta)
    else:
        rest = adjusted()
    return jnp.where(stopped, wall, jnp.clip(theta + rest, lower, upper)), step


def is_whole(space: Space, trial: Array, step: Step) -> Array:
    """Whether a step was undamped and met no bound, and so ends at its model's optimum."""
    undamped = step.decrement < jnp.inf
    if not space.bounded:
        return undamped
    return undamped & ~jnp.any(space.on_bound(trial))


def spectral(local: Expansion, scale: Array, moving: Array) -> Spectrum:
    """The curvature of the moving parameters.

    One whose cost slopes but does not curve is given unit curvature, so that it still moves.
    """
    straight = moving & (jnp.diag(local.curvature) == 0)
    if local.root is None:
        filled = local.curvature + jnp.diag(jnp.where(straight, scale**2, 0))
        return Spectrum.of(filled, None, scale, moving)
    root = jnp.concatenate([local.root, jnp.diag(jnp.where(straight, scale, 0))])
    return Spectrum.of(local.curvature, root, scale, moving)


def stable(local: Expansion, gradient: Array, scale: Array, moving: Array, damping: Number) -> Step:
    """By a spectral decomposition. Negative curvature counts by its size, so saddles repel."""
    spectrum = spectral(local, scale, moving)
    pulls = spectrum.vectors.T @ jnp.where(moving, gradient / spectrum.scale, 0)
    sizes = jnp.where(spectrum.kept, jnp.abs(spectrum.values), jnp.inf)
    delta = -(spectrum.vectors @ (pulls / (sizes + damping))) / spectrum.scale
    return Step(jnp.where(moving, delta, 0), jnp.sum(pulls**2 / sizes), jnp.min(sizes))


def checked(
    local: Expansion, gradient: Array, scale: Array, moving: Array, damping: Number
) -> Step:
    """By Cholesky factorisations where those are seen to be accurate, and otherwise `stable`."""
    unit = jnp.where(moving, 1 / scale, 0)
    matrix = local.curvature * unit * unit[:, None] + jnp.diag(~moving)
    pulls = gradient * unit
    accurate, factor = well_conditioned(matrix)

    def cheaply() -> Step:
        damped = matrix + jnp.diag(jnp.where(moving, damping, 0))
        solved = solve_definite(damped, pulls)[0]
        # The factor's margin overstates the distance a little, which is the safe side.
        decrement = jnp.sum(solve_triangular(factor, pulls, lower=True) ** 2)
        along_step = solved @ matrix @ solved / (solved @ solved)
        return Step(-solved * unit, decrement, jnp.fmin(along_step, jnp.min(jnp.diag(factor)) ** 2))

    return lax.cond(accurate, cheaply, lambda: stable(local, gradient, scale, moving, damping))


def direct(local: Expansion, gradient: Array, scale: Array, moving: Array, damping: Number) -> Step:
    """By a Cholesky factorisation. Anything near singular gives NaN, and so a rejected step."""
    unit = jnp.where(moving, 1 / scale, 0)
    matrix = local.curvature
    pulls = gradient * unit

    def solution(damping: Number) -> tuple[Array, Array]:
        added = jnp.where(moving, damping, 1)
        if isinstance(matrix, _STRUCTURED):
            solved, pivot = matrix.scaled(unit, added).solve(pulls)
        else:
            solved, pivot = solve_definite(matrix * unit * unit[:, None] + jnp.diag(added), pulls)
        return jnp.where(pivot > epsilon(scale) ** tolerances.AGREEMENT, solved, jnp.nan), pivot

    solved, pivot = solution(damping)
    if isinstance(matrix, _STRUCTURED):  # whose steps may need damping to the very end
        decrement = jnp.sum(
            lax.cond(damping > 0, lambda: solution(0 * damping)[0], lambda: solved) * pulls
        )
    else:
        decrement = jnp.where(damping > 0, jnp.inf, jnp.sum(solved * pulls))
    return Step(-solved * unit, decrement, jnp.full_like(decrement, _TYPICAL_SOFTEST), pivot)


def predicted_fall(local: Expansion, delta: Array) -> Array:
    """The fall in the cost that the quadratic model promises for a step."""
    if local.root is not None:
        return -local.gradient @ delta - jnp.sum((local.root @ delta) ** 2) / 2
    matrix = local.curvature
    bent = matrix @ delta if isinstance(matrix, _STRUCTURED) else jnp.sum(matrix * delta, 1)
    return -jnp.sum(delta * (local.gradient + bent / 2))
