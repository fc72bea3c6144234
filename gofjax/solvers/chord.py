"""The chord method: Newton's, with one curvature for every step, so that only gradients are needed.

For a regression, those of a whole batch of replicates are two matrix products. It is for a start
near the answer, and gives up on anything unusual.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import select
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, replace
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import expand, has_one_optimum
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers import damping, secant, steps
from gofjax.solvers.resolution import Resolution
from gofjax.solvers.solution import Effort, Solution

# A step that does not gain enough is cut to this share of its length.
_BACKTRACK = 0.3
# In units of the tolerance, the most that the last step may leave, and the longest that it may be.
# Corrections to the curvature make the first harder to tell, and large ones harder still.
_REMAINDER = 0.1
_LAST_STEP = 5
_LAST_CORRECTED = 1
_LAST_UNSTEADY = 0.2


class _Chord(NamedTuple):
    """The best point so far, the expansion and Newton's decrement there, and the next to try."""

    theta: Array
    local: Expansion
    decrement: Array
    trial: Array
    iterations: Array
    converged: Array


def by_chords(problem: Problem, start: Array, effort: Effort) -> Solution:
    """The minimum near `start`, by steps with the problem's `fixed_curvature`.

    Its cost is NaN where the search had no need of it.
    """
    fixed = problem.fixed_curvature
    assert fixed is not None and effort.tolerance is not None
    tolerance = effort.tolerance
    space = problem.space
    resolution = Resolution(fixed.variance, fixed.rounding)
    scale = jnp.sqrt(jnp.abs(jnp.diag(fixed.matrix)))
    # The cost is dear, and is there to tell a minimum from any other stationary point.
    watches_cost = not (fixed.exact or has_one_optimum(problem))
    corrects_curvature = not fixed.exact and (len(start) <= MOST_UNROLLED or not fixed.steady)
    last_step: float = _LAST_CORRECTED if corrects_curvature else _LAST_STEP
    if not fixed.steady:
        last_step = _LAST_UNSTEADY

    def expanded(theta: Array) -> Expansion:
        local = expand(problem, theta, stable=False)
        if watches_cost:
            return local
        return replace(local, value=jnp.zeros((), theta.dtype))

    def step_from(theta: Array, local: Expansion, before: Array, iterations: Array) -> _Chord:
        trial, step = steps.propose(space, theta, local, scale, 0.0, steps.direct)
        # Convergence is linear, so the last two steps tell what this one will leave.
        rate = jnp.where((before > 0) & (before < jnp.inf), step.decrement / before, 1)
        converged = resolution.is_reached(rate * step.decrement, _REMAINDER * tolerance)
        converged &= resolution.is_reached(step.decrement, last_step * tolerance)
        converged &= resolution.contracts(step.decrement, before)
        if fixed.exact:
            converged |= steps.is_whole(space, trial, step)
        return _Chord(theta, local, step.decrement, trial, iterations, converged & local.finite)

    def advance(now: _Chord) -> _Chord:
        tried = expanded(now.trial)
        move = now.trial - now.theta
        if corrects_curvature:
            tried = secant.corrected(now.local, tried, move, jnp.ones((), bool), secant.ALWAYS)
        onwards = step_from(now.trial, tried, now.decrement, now.iterations + 1)
        if not watches_cost:
            return onwards
        ratio = damping.gain_ratio(now.local, tried, move, 0.0, resolution)
        shorter = now._replace(trial=now.theta + _BACKTRACK * move, iterations=now.iterations + 1)
        return select(tried.finite & (ratio > damping.ACCEPTABLE_GAIN), onwards, shorter)

    def going(now: _Chord) -> Array:
        return ~now.converged & (now.decrement < jnp.inf) & (now.iterations < effort.iterations)

    # Outside the loop, what the lanes share at their common start is computed once.
    unknown = jnp.full((), jnp.inf, start.dtype)
    end = step_from(start, expanded(start), unknown, jnp.ones((), jnp.int32))
    if space.bounded or not fixed.exact:
        end = (lax.while_loop if fixed.steady else uneven_loop)(going, advance, end)
    cost = end.local.value - steps.predicted_fall(end.local, end.trial - end.theta)
    status = jnp.where(end.converged, Status.CONVERGED, Status.STALLED)
    return Solution(
        theta=end.trial,
        cost=cost if watches_cost else jnp.full_like(cost, jnp.nan),
        status=status.astype(jnp.int32),
        iterations=end.iterations,
        rank=jnp.sum(scale > 0, dtype=jnp.int32),
    )
