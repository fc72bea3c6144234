"""The damped Newton loop. On residuals it is Levenberg-Marquardt; on counts, Fisher scoring."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.xla.pools import UNROLLED
from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, Number, replace
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import (
    expand,
    expand_low_rank,
    has_walls,
    is_factored,
    is_low_rank,
    is_quadratic,
    magnitude_of,
    shares_expansion,
)
from gofjax.model.capabilities.scale import dispersion_of, estimates_scale
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.numerics.low_rank import LowRank
from gofjax.solvers import drift, secant, steps
from gofjax.solvers.solution import Effort

# A descent that keeps signs lets one change once it has shrunk to this share of its start.
_NEAR_ZERO = 1e-3
# Evaluations without progress, once close enough, before rounding error is blamed.
_PATIENCE = 4
# Towards an optimum at infinity the decrement falls by 1/e a step; towards a real one, faster.
_CONTRACTION = 0.25
# A parameter that moves by less than this share of itself is not on its way there.
_STILL = 1e-3
# Steps of low rank are cheap, and more are needed: this many times as many.
_MORE_STEPS = 8


class Strategy(NamedTuple):
    """The first damping; how much of its past size a parameter's scale keeps at each step; how
    much of past progress a step may give back, which lets it cut across a curved valley; whether
    a parameter must creep up to zero before it changes sign; and how ready it is to see a runaway.
    """

    damping: Number = 0.0
    memory: Number = 0.0
    boldness: Number = 0.0
    keeps_signs: Number = 0.0
    suspicion: Number = 0.0


class Descent(NamedTuple):
    """The state of the loop: the best point so far, and the next one to try."""

    theta: Array
    local: Expansion
    trial: Array
    slack: Array
    scale: Array
    first_scale: Array
    damping: Array
    growth: Array
    decrement: Array
    idle: Array
    iterations: Array
    converged: Array
    done: Array
    milestone: drift.Milestone | None = None


class Resolution(NamedTuple):
    """What counts as a small decrement: one standard error squared, and rounding error."""

    variance: Array
    rounding: Array

    @staticmethod
    def at(problem: Problem, theta: Array, local: Expansion, magnitude: Array) -> "Resolution":
        size = magnitude + jnp.sum(theta**2 * jnp.abs(local.curvature.diagonal()))
        rounding = epsilon(theta) ** 2 * size
        if not estimates_scale(problem):
            rounding = jnp.minimum(rounding, 1e-2)
        return Resolution(dispersion_of(problem, local.value, len(theta)), rounding)

    @property
    def close_enough(self) -> Array:
        """The largest decrement at which a point still counts as the optimum."""
        return epsilon(self.variance) ** 0.5 * self.variance + 100 * self.rounding


def predicted_fall(local: Expansion, delta: Array) -> Array:
    if local.root is not None:
        return -local.gradient @ delta - jnp.sum((local.root @ delta) ** 2) / 2
    matrix = local.curvature
    bent = matrix @ delta if isinstance(matrix, LowRank) else jnp.sum(matrix * delta, 1)
    return -jnp.sum(delta * (local.gradient + bent / 2))


def blank(problem: Problem, theta: Array, careful: bool) -> Expansion:
    """An expansion that any finite one improves on."""
    square = jnp.zeros((len(theta), len(theta)), theta.dtype)
    if not careful and is_low_rank(problem):
        shapes = jax.eval_shape(expand_low_rank, problem, theta).curvature
        square = jax.tree.map(jnp.zeros_like, shapes)
    root = square if careful and is_factored(problem) else None
    return Expansion(jnp.full((), jnp.inf, theta.dtype), jnp.zeros_like(theta), square, root)


def descend(problem: Problem, start: Array, effort: Effort, strategy: Strategy) -> Descent:
    """Iterate from `start` until the optimum is near enough, or nothing more can be done."""
    magnitude = magnitude_of(problem)
    low_rank = not effort.careful and is_low_rank(problem)
    if low_rank:
        effort = replace(effort, iterations=_MORE_STEPS * effort.iterations)

    def iterate(now: Descent) -> Descent:
        if low_rank:
            tried = expand_low_rank(problem, now.trial)
        else:
            tried = expand(problem, now.trial, stable=effort.careful)
        return advance(problem, start, magnitude, effort, strategy, now, tried)

    zeros = jnp.zeros_like(start)
    count = jnp.zeros((), jnp.int32)
    no = jnp.zeros((), bool)
    damping = jnp.asarray(strategy.damping, start.dtype)
    far = jnp.full((), jnp.inf, start.dtype)
    local = blank(problem, start, effort.careful)
    state = Descent(
        start, local, start, zeros[0], zeros, zeros, damping, damping, far, count, count, no, no
    )
    if effort.spots_runaways and is_factored(problem) and not is_quadratic(problem):
        state = state._replace(milestone=drift.Milestone.before(start))
    if effort.common_start and not effort.careful and shares_expansion(problem):
        # Outside the loop, a start that all lanes share has its derivatives computed once.
        state = iterate(state)
    alike = problem.anchor is not None and not effort.careful
    return (lax.while_loop if alike else uneven_loop)(lambda now: ~now.done, iterate, state)


def advance(
    problem: Problem,
    start: Array,
    magnitude: Array,
    effort: Effort,
    strategy: Strategy,
    now: Descent,
    tried: Expansion,
) -> Descent:
    """One step, given the expansion at `now.trial`. It never evaluates the model."""
    _, memory, boldness, keeps_signs, suspicion = strategy
    eps = epsilon(start)
    careful = effort.careful
    first = now.iterations == 0
    tolerance = max(effort.tolerance or 0.0, eps**0.75)
    before = Resolution.at(problem, now.theta, now.local, magnitude)
    ratio = _gain_ratio(now, tried, before)
    accepted = tried.finite & (first | (ratio > 1e-4))
    if problem.anchor is not None and not careful and len(start) <= UNROLLED:
        tried = secant.corrected(now.local, tried, now.trial - now.theta, ~first, misfit=0)
    elif effort.learns and is_factored(problem) and not isinstance(tried.curvature, LowRank):
        near = now.local.value - tried.value < before.variance
        tried = secant.corrected(now.local, tried, now.trial - now.theta, near)
    theta, local = select(accepted, (now.trial, tried), (now.theta, now.local))

    slack = jnp.where(accepted, boldness * (now.slack + now.local.value - local.value), now.slack)
    scale = jnp.maximum(steps.natural_scale(local), memory * now.scale)
    eased = now.damping * (0.2 if careful or isinstance(local.curvature, LowRank) else 0.0)
    damping = jnp.where(ratio > 0.75, eased, now.damping * jnp.where(ratio < 0.25, 2, 1))
    damping = jnp.where(first, now.damping, jnp.where(accepted, damping, now.growth))
    trial, step = steps.propose(problem.space, theta, local, scale, damping, careful)
    if careful:
        leaps = (trial * start < 0) & (theta * start > _NEAR_ZERO * start**2)
        trial = jnp.where(leaps & (keeps_signs > 0), theta / 4, trial)
    # The damping to use if `trial` is rejected; it grows faster with each rejection.
    factor = jnp.where(accepted, 3, jnp.clip(2 * damping / now.damping, 3, 16))
    growth = jnp.maximum(damping * factor, step.softest / 2)

    resolution = Resolution.at(problem, theta, local, magnitude)
    converged = step.decrement <= tolerance**2 * resolution.variance + resolution.rounding
    if not careful:
        contracts = step.decrement <= _CONTRACTION * now.decrement + 100 * resolution.rounding
        converged &= contracts | _cannot_run_away(problem, local, theta, trial)
    if has_walls(problem):  # from a start on one, the first step only shows whether to leave it
        converged &= ~first
    waiting = (step.decrement <= resolution.close_enough) & (step.decrement >= now.decrement)
    idle = now.idle + waiting
    stuck = jnp.all(trial == theta) | (damping > eps**-2) | (idle >= _PATIENCE)
    iterations = now.iterations + 1
    milestone = now.milestone
    if milestone is not None:
        progress = (theta, local, step.decrement, now.iterations, suspicion)
        milestone = drift.judged(problem, milestone, *progress)
        stuck |= milestone.adrift
    return Descent(
        theta,
        local,
        trial,
        jnp.where(first, 0, slack),
        scale,
        jnp.where(first, scale, now.first_scale),
        damping,
        growth,
        jnp.where(careful & waiting, now.decrement, step.decrement),
        idle,
        iterations,
        converged & local.finite,
        converged | stuck | ~local.finite | (iterations >= effort.iterations),
        milestone,
    )


def _cannot_run_away(problem: Problem, local: Expansion, theta: Array, trial: Array) -> Any:
    """Among many constraints a real optimum is neared slowly too, but only the loose can escape."""
    if not isinstance(local.curvature, LowRank):
        return False
    lower, upper = problem.space.box
    held_in = (upper - lower < jnp.inf) | (jnp.abs(trial - theta) <= _STILL * jnp.abs(theta))
    return jnp.all(held_in[np.array(local.curvature.loose, int)])


def _gain_ratio(now: Descent, tried: Expansion, resolution: Resolution) -> Array:
    """The fall in the cost, over the fall that was predicted.

    Near the optimum the difference of two costs is rounding error. The mean of the two gradients
    gives the same fall without cancelling, which is what carries the last digits.
    """
    delta = now.trial - now.theta
    predicted = predicted_fall(now.local, delta)
    fall = now.local.value - tried.value
    size = jnp.abs(now.local.value)
    blur = 100 * (epsilon(delta) * size + jnp.sqrt(resolution.rounding * size))
    blur += resolution.close_enough
    by_slopes = -jnp.sum((now.local.gradient + tried.gradient) * delta) / 2
    fall = jnp.where((predicted < blur) & (jnp.abs(fall) < blur), by_slopes, fall + now.slack)
    return jnp.where(predicted > 0, fall / predicted, -1)
