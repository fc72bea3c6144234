"""The damped Newton loop. On residuals it is Levenberg-Marquardt; on counts, Fisher scoring.

`_Iteration.advance` is the algorithm, and the methods after it are its special cases. The
thresholds here are the project's own, set on NIST's problems and the hard cases in the tests.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, Number
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import (
    expand,
    expand_structured,
    has_stiff_penalty,
    is_factored,
    is_quadratic,
    is_structured,
    magnitude_of,
    shares_expansion,
)
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import LARGE
from gofjax.numerics.low_rank import LowRank
from gofjax.solvers import cheaply, damping, runaway, secant, steps
from gofjax.solvers.resolution import ROUNDINGS, Resolution
from gofjax.solvers.solution import Effort

# A descent that keeps signs lets one change once it has shrunk to this share of its start. Until
# then, a step that would cross zero leaves the second share of the value.
_NEAR_ZERO = 1e-3
_SHRINKAGE = 0.25
# Evaluations without progress, once close enough, before rounding error is blamed.
_PATIENCE = 4
# A parameter that moves by less than this share of itself is not on its way to infinity.
_STILL = 1e-3
# A step shrinks as 1 / damping. Past this power of epsilon, even one that was 1 / epsilon times too
# long is lost in rounding.
_OVERDAMPED = -2
# Steps that form no matrix are cheap, and more may be needed: this many times as many.
_MORE_STEPS = 8


class Strategy(NamedTuple):
    """The settings of one descent. They may be traced, so that one program serves every attempt."""

    first_damping: Number = 0.0
    # How much of its past size a parameter's scale keeps at each step. At 1 it is Moré's scaling.
    scale_memory: Number = 0.0
    # The share of past progress that a step may give back. Such a nonmonotone search can cut
    # across a curved valley.
    uphill_share: Number = 0.0
    # Whether a parameter must creep up to zero before it changes sign.
    keeps_signs: Number = 0.0
    # How ready it is to stop as a runaway: `runaway.NEVER`, `POSSIBLE` or `EXPECTED`.
    runaway_mode: Number = runaway.POSSIBLE


class Descent(NamedTuple):
    """The state of the loop."""

    # The best point so far, the expansion there, and the next point to try.
    theta: Array
    local: Expansion
    trial: Array
    # How far uphill the next step may go.
    allowance: Array
    # The unit of each parameter, now and at the start.
    scale: Array
    first_scale: Array
    # The damping that gave `trial`, and that to use if it is rejected.
    damping: Array
    next_damping: Array
    # Newton's decrement: the squared distance to the optimum, in the metric of the curvature.
    decrement: Array
    # How many steps have been close enough, and gained nothing.
    idle: Array
    iterations: Array
    converged: Array
    done: Array
    progress: runaway.Progress | None = None


def descend(problem: Problem, start: Array, effort: Effort, strategy: Strategy) -> Descent:
    """Iterate from `start` until the optimum is near enough, or nothing more can be done."""
    iteration = _Iteration(problem, start, effort, strategy, magnitude_of(problem))
    state = iteration.first_state()
    if effort.common_start and not effort.careful and shares_expansion(problem):
        # Outside the loop, a start that all lanes share has its derivatives computed once.
        state = iteration(state)
    return uneven_loop(lambda now: ~now.done, iteration, state)


def blank(problem: Problem, theta: Array, careful: bool) -> Expansion:
    """An expansion that any finite one improves on."""
    square = jnp.zeros((len(theta), len(theta)), theta.dtype)
    if not careful and is_structured(problem):
        shapes = jax.eval_shape(expand_structured, problem, theta).curvature
        square = jax.tree.map(jnp.zeros_like, shapes)
    root = square if careful and is_factored(problem) else None
    return Expansion(jnp.full((), jnp.inf, theta.dtype), jnp.zeros_like(theta), square, root)


@dataclasses.dataclass(frozen=True, eq=False)
class _Iteration:
    """What stays the same through a descent. `magnitude` is the size of the cost's terms."""

    problem: Problem
    start: Array
    effort: Effort
    strategy: Strategy
    magnitude: Array

    def __call__(self, now: Descent) -> Descent:
        if self._structured:
            tried = expand_structured(self.problem, now.trial)
        elif self.effort.tries_cholesky:
            tried = cheaply.expanded(self.problem, now.trial)
        else:
            tried = expand(self.problem, now.trial, stable=self.effort.careful)
        return self.advance(now, tried)

    def advance(self, now: Descent, tried: Expansion) -> Descent:
        """One step, given the expansion at `now.trial`. It never evaluates the model."""
        strategy = self.strategy
        first = now.iterations == 0

        # Accept the trial point if it gained enough of what was promised.
        before = self._resolution(now.theta, now.local)
        ratio = damping.gain_ratio(now.local, tried, now.trial - now.theta, now.allowance, before)
        accepted = tried.finite & (first | (ratio > damping.ACCEPTABLE_GAIN))
        tried = self._with_secant_update(now, tried, before)
        theta, local = select(accepted, (now.trial, tried), (now.theta, now.local))
        gained = now.allowance + now.local.value - local.value
        allowance = jnp.where(accepted, strategy.uphill_share * gained, now.allowance)

        # Adapt the damping and the units.
        adapted = damping.after_acceptance(
            now.damping, ratio, self.effort.careful or self._structured
        )
        adapted = jnp.where(first, now.damping, jnp.where(accepted, adapted, now.next_damping))
        scale = jnp.maximum(steps.natural_scale(local), strategy.scale_memory * now.scale)

        # Propose the next point.
        space = self.problem.space
        trial, step = steps.propose(space, theta, local, scale, adapted, self._method)
        trial = self._keeping_signs(theta, trial)

        # Decide whether to stop.
        resolution = self._resolution(theta, local)
        converged = self._has_converged(now, theta, local, trial, step, resolution)
        idling = (step.decrement <= resolution.close_enough) & (step.decrement >= now.decrement)
        idle = now.idle + idling
        overdamped = adapted > epsilon(theta) ** _OVERDAMPED
        stuck = jnp.all(trial == theta) | overdamped | (idle >= _PATIENCE)
        progress = self._progress(now, theta, local, step.decrement)
        if progress is not None:
            stuck |= progress.diverging
        iterations = now.iterations + 1
        if self.effort.crawl is not None:
            spent = step.decrement < runaway.NO_GAIN * resolution.variance
            stuck |= spent & (iterations >= self.effort.crawl)

        return Descent(
            theta=theta,
            local=local,
            trial=trial,
            allowance=jnp.where(first, 0, allowance),
            scale=scale,
            first_scale=jnp.where(first, scale, now.first_scale),
            damping=adapted,
            next_damping=damping.if_rejected(adapted, now.damping, accepted, step.softest),
            decrement=jnp.where(self.effort.careful & idling, now.decrement, step.decrement),
            idle=idle,
            iterations=iterations,
            converged=converged & local.finite,
            done=converged | stuck | ~local.finite | (iterations >= self._most_iterations),
            progress=progress,
        )

    def first_state(self) -> Descent:
        """Nothing is known yet, and the first point to try is the start."""
        problem = self.problem
        start = self.start
        zeros = jnp.zeros_like(start)
        count = jnp.zeros((), jnp.int32)
        no = jnp.zeros((), bool)
        first_damping = jnp.asarray(self.strategy.first_damping, start.dtype)
        watched = self.effort.spots_runaways and is_factored(problem) and not is_quadratic(problem)
        return Descent(
            theta=start,
            local=blank(problem, start, self.effort.careful),
            trial=start,
            allowance=zeros[0],
            scale=zeros,
            first_scale=zeros,
            damping=first_damping,
            next_damping=first_damping,
            decrement=jnp.full((), jnp.inf, start.dtype),
            idle=count,
            iterations=count,
            converged=no,
            done=no,
            progress=runaway.Progress.before(start) if watched else None,
        )

    @property
    def _method(self) -> steps.Method:
        if not self.effort.careful:
            return steps.direct
        if self.effort.tries_cholesky:
            return cheaply.step
        return steps.stable if len(self.start) < LARGE else steps.checked

    @functools.cached_property
    def _structured(self) -> bool:
        return not self.effort.careful and is_structured(self.problem)

    @property
    def _most_iterations(self) -> int:
        return self.effort.iterations * (_MORE_STEPS if self._structured else 1)

    def _resolution(self, theta: Array, local: Expansion) -> Resolution:
        return Resolution.at(self.problem, theta, local, self.magnitude)

    def _with_secant_update(self, now: Descent, tried: Expansion, before: Resolution) -> Expansion:
        """A curvature that leaves something out is corrected by BFGS."""
        if self.effort.secant_updates and is_factored(self.problem) and not self._structured:
            near = now.local.value - tried.value < before.variance
            return secant.corrected(now.local, tried, now.trial - now.theta, near)
        return tried

    def _keeping_signs(self, theta: Array, trial: Array) -> Array:
        """A leap across zero may be one over a pole, so a strategy can forbid it."""
        if not self.effort.careful:
            return trial
        leaps = (trial * self.start < 0) & (theta * self.start > _NEAR_ZERO * self.start**2)
        return jnp.where(leaps & (self.strategy.keeps_signs > 0), _SHRINKAGE * theta, trial)

    def _has_converged(
        self,
        now: Descent,
        theta: Array,
        local: Expansion,
        trial: Array,
        step: steps.Step,
        resolution: Resolution,
    ) -> Array:
        converged = resolution.is_reached(step.decrement, self.effort.tolerance)
        if not self.effort.careful:  # which has no verdict to tell it of an optimum at infinity
            contracts = resolution.contracts(step.decrement, now.decrement)
            converged &= contracts | _cannot_run_away(self.problem, local, theta, trial)
        if self.effort.quadratic:  # where the step is out only by its own rounding error
            lost = step.decrement * epsilon(theta) / step.least_pivot
            accurate = resolution.is_reached(ROUNDINGS * lost, self.effort.tolerance)
            converged |= accurate & steps.is_whole(self.problem.space, trial, step)
        # From a start on such a penalty, one step only shows whether to leave.
        if has_stiff_penalty(self.problem):
            converged &= now.iterations > 0
        return converged

    def _progress(
        self, now: Descent, theta: Array, local: Expansion, decrement: Array
    ) -> runaway.Progress | None:
        if now.progress is None:
            return None
        mode = self.strategy.runaway_mode
        return runaway.updated(
            self.problem, now.progress, theta, local, decrement, now.iterations, mode
        )


def _cannot_run_away(problem: Problem, local: Expansion, theta: Array, trial: Array) -> Any:
    """With many constraints a real optimum is neared slowly too. A parameter that has a constraint
    term cannot diverge, so it is enough that the others are bounded or have stopped moving.
    """
    if not isinstance(local.curvature, LowRank):
        return False
    lower, upper = problem.space.box
    held_in = (upper - lower < jnp.inf) | (jnp.abs(trial - theta) <= _STILL * jnp.abs(theta))
    return jnp.all(held_in[np.array(local.curvature.loose, int)])
