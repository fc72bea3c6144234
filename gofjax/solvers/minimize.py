"""Minimising a problem: one descent for a quick solve, and several strategies for a careful one."""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import is_low_rank, is_quadratic
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.model import Model
from gofjax.model.observations import Observations
from gofjax.model.parameters import make_space
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers import drift, newton, steps
from gofjax.solvers.solution import Effort, Solution
from gofjax.solvers.verdict import careful_verdict, quick_verdict

# Each attempt: whether it goes on from the best point so far, and then its `newton.Strategy`.
# Bold steps are kept for going on, since from far away they can leap into another basin.
_ATTEMPTS = np.array(
    [
        (False, 1e-3, 1.0, 0.0, False),
        (True, 1e-3, 0.0, 0.5, False),
        (False, 0.0, 1.0, 0.0, False),
        (False, 1e2, 0.5, 0.0, False),
        (True, 1e-3, 0.5, 0.8, False),
        (False, 1e-3, 1.0, 0.0, True),
        (True, 1e-3, 0.0, 0.5, False),
    ]
)
# The attempt that keeps signs, and the one that follows a runaway to its end.
_SIGNS = 5
_TO_THE_END = 6
_NUDGE = 1e-2
# Up to this many rows times parameters, a second descent takes no time to speak of.
_CHEAP = 50_000
_CHEAP_STEPS = 25


def minimize(problem: Problem, start: Array, effort: Effort) -> Solution:
    """The minimum nearest to `start`. Nothing raises: the status says what happened."""
    zero = jnp.zeros((), jnp.int32)
    start = jnp.asarray(start)
    if problem.space.size == 0:
        cost = problem.cost(start)
        status = zero + jnp.where(jnp.isfinite(cost), Status.CONVERGED, Status.NOT_FINITE)
        return Solution(start, cost, status.astype(zero.dtype), zero, zero)
    if not effort.careful:
        return quick_verdict(
            problem, newton.descend(problem, start, effort, newton.Strategy(effort.damping))
        )

    if is_quadratic(problem):
        # It needs no damping and has one minimum. The last step is exact, and adds the last digits.
        end = newton.descend(problem, start, effort, newton.Strategy(memory=1.0))
        end = end._replace(theta=jnp.where(end.converged, end.trial, end.theta))
        return careful_verdict(problem, start, end, effort)

    attempts = _ATTEMPTS[: effort.attempts]
    near: Array = start
    spent: Array = zero
    if is_low_rank(problem):  # such steps go most of the way, for a small part of the work
        cheap = Effort(False, effort.tolerance, _CHEAP_STEPS, common_start=False)
        first = newton.descend(problem, start, cheap, newton.Strategy(_ATTEMPTS[0, 1]))
        near = first.theta
        spent = first.iterations
    checks_signs = (len(attempts) > _SIGNS) & (jnp.asarray(problem.units) <= _CHEAP // len(start))

    def settled(best: Solution) -> Array:
        return best.success & (best.rank == len(start)) | (best.status == Status.NOT_FINITE)

    def following(last: Array, best: Solution) -> Array:
        """The next attempt that may help, or their number if none does."""
        places = np.arange(len(attempts))
        afresh = attempts[:, 0] == 0
        after_runaway = afresh & (places != _SIGNS) | (places == _TO_THE_END)
        helps = jnp.where(best.status == Status.RUNAWAY, after_runaway, places != _TO_THE_END)
        # A change of sign may have been a leap over a pole.
        doubted = (places == _SIGNS) & checks_signs & jnp.any(best.theta * start < 0)
        helps = helps & ~settled(best) | doubted
        return jnp.min(jnp.where(helps & (places > last), places, len(places))).astype(last.dtype)

    def attempt(state: PyTree) -> PyTree:
        tries, ran_off, best = state
        resume, *strategy = jnp.asarray(attempts, start.dtype)[tries]
        origin = jnp.where(resume > 0, _nudged(problem, best), jnp.where(tries, start, near))
        suspicion = jnp.where(tries == _TO_THE_END, drift.NONE, ran_off)
        end = newton.descend(problem, origin, effort, newton.Strategy._make([*strategy, suspicion]))
        found = careful_verdict(problem, start, end, effort)
        unfinished = (found.status == Status.ITERATION_LIMIT) | (found.status == Status.STALLED)
        still = (tries == _TO_THE_END) & unfinished
        found = replace(found, status=jnp.where(still, best.status, found.status))
        best = select((tries == 0) | _improves(problem, found, best), found, best)
        return following(tries, best), ran_off | (found.status == Status.RUNAWAY), best

    local = newton.blank(problem, start, True)
    none = Solution(start, local.value, zero, zero, zero, local)
    first_try = (zero, jnp.zeros((), bool), none)
    best = uneven_loop(lambda state: state[0] < len(attempts), attempt, first_try)[2]
    return replace(best, iterations=best.iterations + spent)


def _nudged(problem: Problem, best: Solution) -> Array:
    """The best point, moved a little if it is degenerate, since symmetry can hide a way down."""
    assert best.expansion is not None
    theta = best.theta
    scale = steps.natural_scale(best.expansion)
    degenerate = (best.rank < len(theta)) | (best.status == Status.SADDLE)
    reach = jnp.where(scale > 0, jnp.sqrt(dispersion_of(problem, best.cost, 0)) / scale, 1)
    uneven = np.cos(np.arange(len(theta)) * 2.4).astype(theta.dtype)
    nudge = _NUDGE * uneven * jnp.where(theta != 0, jnp.abs(theta), reach)
    return jnp.where(degenerate, jnp.clip(theta + nudge, *problem.space.box), theta)


def _improves(problem: Problem, found: Solution, best: Solution) -> Array:
    """A lower cost wins, and success breaks a tie. Any real optimum beats a pole."""
    size = dispersion_of(problem, best.cost, 0) + jnp.abs(best.cost)
    margin = epsilon(best.theta) ** 0.5 * size
    lower = (found.cost < best.cost - margin) & (found.status != Status.UNBOUNDED)
    level = (found.cost <= best.cost + margin) | (best.status == Status.UNBOUNDED)
    # Running further towards infinity lowers the cost, but says nothing new.
    explained = (best.status == Status.NO_FINITE_OPTIMUM) | (best.status == Status.UNBOUNDED)
    cured = found.success & (found.rank == len(found.theta))
    ended = found.stationary & (best.status == Status.RUNAWAY)
    better = lower | level & (found.success & ~best.success | ended)
    return jnp.where(explained, cured & (lower | (best.status == Status.UNBOUNDED)), better)


def mode_of(model: Model, start: Array, effort: Effort) -> Solution:
    """The maximum of a density over a bare vector, with no data and no bounds."""
    return minimize(Problem.of(model, Observations(None), make_space(start)), start, effort)
