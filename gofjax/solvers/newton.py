"""The damped Newton loop. On residuals it is Levenberg-Marquardt; on counts, Fisher scoring."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from gofjax.core.records import Array, select
from gofjax.likelihoods.expansion import Expansion
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import epsilon
from gofjax.solvers import steps
from gofjax.solvers.solution import Effort

# A wary descent lets a parameter change sign once it has shrunk to this share of its start.
_NEAR_ZERO = 1e-3
# Evaluations without progress, once close enough, before rounding error is blamed.
_PATIENCE = 4
# Towards an optimum at infinity the decrement falls by 1/e a step; towards a real one, faster.
_CONTRACTION = 0.25


class Strategy(NamedTuple):
    """The first damping; how much of its past size a parameter's scale keeps at each step; how
    much of past progress a step may give back, which lets it cut across a curved valley; and
    whether a parameter must creep up to zero before it changes sign.
    """

    damping: Array = 0.0
    memory: Array = 0.0
    boldness: Array = 0.0
    wariness: Array = 0.0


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


class Yardstick(NamedTuple):
    """What counts as a small decrement: one standard error squared, and rounding error."""

    unit: Array
    rounding: Array

    @staticmethod
    def at(problem: Problem, theta: Array, local: Expansion, magnitude: Array) -> "Yardstick":
        size = magnitude + jnp.sum(theta**2 * jnp.abs(jnp.diag(local.curvature)))
        rounding = epsilon(theta) ** 2 * size
        if not problem.likelihood.estimates_scale:
            rounding = jnp.minimum(rounding, 1e-2)
        return Yardstick(problem.dispersion(local.value, len(theta)), rounding)

    @property
    def close_enough(self) -> Array:
        """The largest decrement at which a point still counts as the optimum."""
        return epsilon(self.unit) ** 0.5 * self.unit + 100 * self.rounding


def predicted_fall(local: Expansion, delta: Array) -> Array:
    if local.root is not None:
        return -local.gradient @ delta - jnp.sum((local.root @ delta) ** 2) / 2
    return -jnp.sum(delta * (local.gradient + jnp.sum(local.curvature * delta, 1) / 2))


def blank(problem: Problem, theta: Array, careful: bool) -> Expansion:
    """An expansion that any finite one improves on."""
    square = jnp.zeros((len(theta), len(theta)), theta.dtype)
    root = square if careful and problem.likelihood.factored else None
    return Expansion(jnp.full((), jnp.inf, theta.dtype), jnp.zeros_like(theta), square, root)


def descend(problem: Problem, start: Array, effort: Effort, strategy: Strategy) -> Descent:
    """Iterate from `start` until the optimum is near enough, or nothing more can be done."""
    damping, memory, boldness, wariness = strategy
    eps, careful = epsilon(start), effort.careful
    tolerance = max(effort.tolerance or 0.0, eps**0.75)
    magnitude = jnp.asarray(problem.likelihood.magnitude(problem.data), start.dtype)

    def iterate(now: Descent) -> Descent:
        first = now.iterations == 0
        tried = problem.expand(now.trial, careful)
        ratio = _gain_ratio(now, tried, Yardstick.at(problem, now.theta, now.local, magnitude))
        accepted = tried.finite & (first | (ratio > 1e-4))
        theta, local = select(accepted, (now.trial, tried), (now.theta, now.local))

        slack = jnp.where(
            accepted, boldness * (now.slack + now.local.value - local.value), now.slack
        )
        scale = jnp.maximum(steps.natural_scale(local), memory * now.scale)
        eased = now.damping * (0.2 if careful else 0.0)
        damping = jnp.where(ratio > 0.75, eased, now.damping * jnp.where(ratio < 0.25, 2, 1))
        damping = jnp.where(first, now.damping, jnp.where(accepted, damping, now.growth))
        trial, step = steps.propose(problem.space, theta, local, scale, damping, careful)
        if careful:
            leaps = (trial * start < 0) & (theta * start > _NEAR_ZERO * start**2)
            trial = jnp.where(leaps & (wariness > 0), theta / 4, trial)
        # The damping to use if `trial` is rejected; it grows faster with each rejection.
        factor = jnp.where(accepted, 3, jnp.clip(2 * damping / now.damping, 3, 16))
        growth = jnp.maximum(damping * factor, step.softest / 2)

        yardstick = Yardstick.at(problem, theta, local, magnitude)
        converged = step.decrement <= tolerance**2 * yardstick.unit + yardstick.rounding
        if not careful:
            converged &= step.decrement <= _CONTRACTION * now.decrement + 100 * yardstick.rounding
        waiting = (step.decrement <= yardstick.close_enough) & (step.decrement >= now.decrement)
        idle = now.idle + waiting
        stuck = jnp.all(trial == theta) | (damping > eps**-2) | (idle >= _PATIENCE)
        iterations = now.iterations + 1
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
        )

    zeros, count, no = jnp.zeros_like(start), jnp.zeros((), jnp.int32), jnp.zeros((), bool)
    damping, far = jnp.asarray(damping, start.dtype), jnp.full((), jnp.inf, start.dtype)
    local = blank(problem, start, careful)
    state = Descent(
        start, local, start, zeros[0], zeros, zeros, damping, damping, far, count, count, no, no
    )
    if not careful and (problem.likelihood.factored or problem.anchor is not None):
        # Outside the loop, a start that all lanes share has its derivatives computed once.
        state = iterate(state)
    return lax.while_loop(lambda now: ~now.done, iterate, state)


def _gain_ratio(now: Descent, tried: Expansion, yardstick: Yardstick) -> Array:
    """The fall in the cost, over the fall that was predicted.

    Near the optimum the difference of two costs is rounding error. The mean of the two gradients
    gives the same fall without cancelling, which is what carries the last digits.
    """
    delta = now.trial - now.theta
    predicted = predicted_fall(now.local, delta)
    fall = now.local.value - tried.value
    size = jnp.abs(now.local.value)
    blur = 100 * (epsilon(delta) * size + jnp.sqrt(yardstick.rounding * size))
    blur += yardstick.close_enough
    by_slopes = -jnp.sum((now.local.gradient + tried.gradient) * delta) / 2
    fall = jnp.where((predicted < blur) & (jnp.abs(fall) < blur), by_slopes, fall + now.slack)
    return jnp.where(predicted > 0, fall / predicted, -1)
