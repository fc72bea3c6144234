"""A proximal bundle method, for a search stuck on a kink, as at the break of a broken stick.

No gradient vanishes there. But at an optimum, some mixture of the gradients from either side does.
A bundle method keeps those gradients, steps against their shortest mixture, and so follows it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.model.capabilities.cases import scores_at
from gofjax.model.capabilities.curvature import expand, is_factored
from gofjax.model.expansion import Expansion, outer_sum
from gofjax.model.problem import Problem
from gofjax.solvers import steps
from gofjax.solvers.newton import Descent
from gofjax.solvers.resolution import ROUNDINGS, Resolution

# The most gradients in the bundle, and the steps that are allowed for each.
_MOST_KEPT = 40
_STEPS_PER_GRADIENT = 25
# A gradient from d standard errors away is trusted only to within this times d².
_LOCALITY = 1e-2
# Evaluations that may be spent on the last digits, once the optimum is near enough.
_POLISH = 12
# A serious step, which moves the centre, gains this share of what was promised; a good one, more.
_SERIOUS_GAIN = 0.05
_GOOD_GAIN = 0.7
# What the reach is multiplied by after a good step, a serious one, a null one and an unusable one.
_STRETCHES = (2, 1, 0.6, 0.25)


class _Bundle(NamedTuple):
    """Points are in standard errors from where the search stuck. The best so far is `centre`."""

    points: Array
    values: Array
    gradients: Array
    centre: Array
    theta: Array
    local: Expansion
    reach: Array
    polished: Array
    steps: Array
    done: Array


def follow_kinks(
    problem: Problem, end: Descent, resolution: Resolution, wanted: Array | bool
) -> tuple[Descent, Array]:
    """The descent, carried on if `wanted` where it stuck; and whether it is at a kink's optimum."""
    local = end.local
    space = problem.space
    metric = replace(local, curvature=stand_in_curvature(problem, end.theta, local))
    scale = steps.natural_scale(metric)
    moving = steps.movable(space, end.theta, local, scale)
    bends = jnp.diag(local.curvature) != 0
    # A sum of straight pieces is in the units of the data, which its mean term shows.
    size = jnp.abs(local.value) / problem.rows
    straight = ~bends.any() & (size > 0)
    unit = jnp.where(straight, size, resolution.variance)
    whitener = steps.spectral(metric, scale, moving).whitener
    whitener = jnp.where(moving[:, None], whitener, 0) * jnp.where(straight, unit, jnp.sqrt(unit))
    curvature = jnp.where(
        jnp.all(bends | ~moving), whitener.T @ local.curvature @ whitener / unit, 0
    )
    enough = resolution.close_enough / resolution.variance
    eps = epsilon(end.theta)
    kept = min(len(scale) + 3, _MOST_KEPT)

    def measured(local: Expansion) -> tuple[Array, Array]:
        rise = (local.value - end.local.value) / unit
        return rise, local.gradient @ whitener / unit

    def iterate(now: _Bundle) -> _Bundle:
        # Each side is taken for a quadratic, which carries its gradient to the centre.
        gaps = now.centre - now.points
        value = measured(now.local)[0]
        gradients = now.gradients + gaps @ curvature
        carried = now.values + jnp.sum((now.gradients + gradients) * gaps, 1) / 2
        errors = jnp.maximum(jnp.abs(value - carried), _LOCALITY * jnp.sum(gaps**2, 1))
        shares = _least_mixture(now.reach * gradients @ gradients.T, errors)
        mixed = shares @ gradients
        error = shares @ errors
        left = mixed @ mixed + error
        point = now.centre - now.reach * mixed
        theta = end.theta + whitener @ point
        tried = expand(problem, theta, stable=True)
        usable = tried.finite & jnp.all(theta == jnp.clip(theta, *problem.space.box))
        rise, gradient = measured(tried)
        gain = jnp.where(usable, (value - rise) / (now.reach * mixed @ mixed + error), -jnp.inf)
        slot = jnp.argmax(jnp.where(shares > 0, -shares, errors))
        added = zip(now[:3], (point, rise, gradient), strict=True)
        points, values, gradients = [
            jnp.where(usable, jnp.asarray(rows).at[slot].set(new), rows) for rows, new in added
        ]
        serious = gain > _SERIOUS_GAIN
        centre, best, at_best = select(
            serious, (point, theta, tried), (now.centre, now.theta, now.local)
        )
        grades = [gain > _GOOD_GAIN, serious, usable]
        stretch = jnp.select(grades, _STRETCHES[:-1], _STRETCHES[-1]).astype(theta.dtype)
        polished = now.polished + (left <= enough)
        count = now.steps + 1
        done = (
            (left <= ROUNDINGS * eps) | (polished > _POLISH) | (count > _STEPS_PER_GRADIENT * kept)
        )
        return _Bundle(
            points=points,
            values=values,
            gradients=gradients,
            centre=centre,
            theta=best,
            local=at_best,
            reach=now.reach * stretch,
            polished=polished,
            steps=count,
            done=done,
        )

    gradient = measured(end.local)[1]
    zero = jnp.zeros((), jnp.int32)
    smooth = end.converged & jnp.all(bends | ~moving)
    stuck = end.local.finite & (gradient @ gradient > enough) & ~smooth & wanted
    origin = jnp.zeros_like(gradient)
    start = _Bundle(
        points=jnp.tile(origin, (kept, 1)),
        values=jnp.tile(origin[0], kept),
        gradients=jnp.tile(gradient, (kept, 1)),
        centre=origin,
        theta=end.theta,
        local=end.local,
        reach=origin[0] + 1,
        polished=zero,
        steps=zero,
        done=~stuck,
    )
    last = lax.while_loop(lambda now: ~now.done, iterate, start)
    found = last.polished > 0
    moved = end._replace(
        theta=last.theta, local=last.local, iterations=end.iterations + found * last.steps
    )
    return moved, found


def stand_in_curvature(problem: Problem, theta: Array, local: Expansion) -> Array:
    """The curvature, with the scatter of the rows' slopes for parameters that have none."""
    if is_factored(problem):
        return local.curvature
    straight = jnp.diag(local.curvature) == 0
    scatter = outer_sum(*scores_at(problem, theta))
    return jnp.where(
        straight == straight[:, None], jnp.where(straight, scatter, local.curvature), 0
    )


def _least_mixture(products: Array, errors: Array) -> Array:
    """Shares s that sum to 1 and minimise sᵀ products s / 2 + sᵀ errors, by an active set."""
    size = len(errors)
    eps = epsilon(errors)
    products = products + jnp.diag(16 * eps * jnp.diag(products) + jnp.finfo(errors.dtype).tiny)

    def improve(state: PyTree) -> PyTree:
        shares, active, count, _ = state
        ones = active.astype(shares.dtype)
        inner = jnp.where(active & active[:, None], products, jnp.eye(size, dtype=shares.dtype))
        system = jnp.block([[inner, ones[:, None]], [ones, jnp.zeros(1, shares.dtype)]])
        best = jnp.linalg.solve(system, jnp.append(-errors * ones, 1))[:size]
        room = jnp.where(active & (best < 0), shares / (shares - best), jnp.inf)
        blocked = jnp.min(room) < 1
        moved = jnp.where(room <= jnp.min(room), ~blocked, True) * (
            shares + jnp.minimum(jnp.min(room), 1) * (best - shares)
        )
        moved = jnp.where(jnp.isfinite(moved).all(), jnp.maximum(moved, 0) * ones, shares)
        slopes = products @ moved + errors
        entering = jnp.argmin(jnp.where(active, jnp.inf, slopes))
        helps = ~blocked & ~active[entering] & (slopes[entering] < moved @ slopes)
        active = (moved > 0) | helps & (jnp.arange(size) == entering)
        return moved / moved.sum(), active, count + 1, blocked | helps

    first = jnp.arange(size) == jnp.argmin(jnp.diag(products) / 2 + errors)
    start = (first.astype(errors.dtype), first, 0, jnp.ones((), bool))
    return lax.while_loop(lambda s: s[3] & (s[2] < 4 * size), improve, start)[0]
