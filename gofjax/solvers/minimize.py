"""Minimising a problem: one descent for a quick solve, and several strategies for a careful one."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, replace
from gofjax.engine.graph.marks import uneven_loop
from gofjax.model.capabilities.curvature import is_quadratic, is_structured
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.model import Model
from gofjax.model.observations import Observations
from gofjax.model.parameters import make_space
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers import newton, runaway, steps
from gofjax.solvers.chord import by_chords
from gofjax.solvers.solution import Effort, Solution
from gofjax.solvers.verdict import careful_verdict, quick_verdict


class _Attempt(NamedTuple):
    """Whether it `resumes` from the best point so far; and then the fields of `newton.Strategy`."""

    resumes: bool
    first_damping: float = 1e-3  # Marquardt's
    scale_memory: float = 1.0
    uphill_share: float = 0.0
    keeps_signs: bool = False


# In the order in which they are tried, which is the project's own, from NIST's problems and the
# hard cases. Only those that resume may go uphill: from far away that can leap into another basin.
_ATTEMPTS = np.array(
    [
        _Attempt(resumes=False),
        _Attempt(resumes=True, scale_memory=0.0, uphill_share=0.5),
        _Attempt(resumes=False, first_damping=0.0),
        _Attempt(resumes=False, first_damping=1e2, scale_memory=0.5),
        _Attempt(resumes=True, scale_memory=0.5, uphill_share=0.8),
        _Attempt(resumes=False, keeps_signs=True),
        _Attempt(resumes=True, scale_memory=0.0, uphill_share=0.5),
    ]
)
# The attempt that keeps signs, and the one that follows a runaway to its end.
_SIGNS = 5
_TO_THE_END = 6
# A degenerate point is moved by this share of each value, before the search resumes.
_NUDGE = 1e-2
# Up to this many rows times parameters, a second descent takes no time to speak of.
_CHEAP = 50_000
# Steps with no matrix that are taken before the careful ones.
_CHEAP_STEPS = 25


class _Attempts(NamedTuple):
    """The attempt to make next, whether any has run off, and the best solution so far."""

    next: Array
    ran_off: Array
    best: Solution


def minimize(problem: Problem, start: Array, effort: Effort) -> Solution:
    """The minimum nearest to `start`. Nothing raises: the status says what happened."""
    zero = jnp.zeros((), jnp.int32)
    start = jnp.asarray(start)
    if problem.space.size == 0:
        cost = problem.cost(start)
        status = zero + jnp.where(jnp.isfinite(cost), Status.CONVERGED, Status.NOT_FINITE)
        return Solution(
            theta=start, cost=cost, status=status.astype(zero.dtype), iterations=zero, rank=zero
        )
    if not effort.careful and problem.fixed_curvature is not None:
        return by_chords(problem, start, effort)
    if not effort.careful:
        return quick_verdict(
            problem,
            newton.descend(problem, start, effort, newton.Strategy(first_damping=effort.damping)),
        )

    if is_quadratic(problem):
        # It needs no damping and has one minimum. The last step is exact, and adds the last digits.
        end = newton.descend(problem, start, effort, newton.Strategy(scale_memory=1.0))
        end = end._replace(theta=jnp.where(end.converged, end.trial, end.theta))
        return careful_verdict(problem, start, end, effort)

    return _best_of_attempts(problem, start, effort)


def _best_of_attempts(problem: Problem, start: Array, effort: Effort) -> Solution:
    """Careful descents by one strategy after another, for as long as another may help."""
    zero = jnp.zeros((), jnp.int32)
    attempts = _ATTEMPTS[: effort.attempts]
    near: Array = start
    spent: Array = zero
    if is_structured(problem):  # such steps go most of the way, for a small part of the work
        cheap = Effort(
            careful=False, tolerance=effort.tolerance, iterations=_CHEAP_STEPS, common_start=False
        )
        first = newton.descend(
            problem, start, cheap, newton.Strategy(first_damping=_ATTEMPTS[0, 1])
        )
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

    def attempt(state: _Attempts) -> _Attempts:
        tries, ran_off, best = state
        mode = jnp.where(ran_off, runaway.EXPECTED, runaway.POSSIBLE)
        own = _Attempt._make(jnp.asarray(attempts, start.dtype)[tries])
        origin = jnp.where(own.resumes > 0, _nudged(problem, best), jnp.where(tries, start, near))
        strategy = newton.Strategy(
            first_damping=own.first_damping,
            scale_memory=own.scale_memory,
            uphill_share=own.uphill_share,
            keeps_signs=own.keeps_signs,
            runaway_mode=jnp.where(tries == _TO_THE_END, runaway.NEVER, mode),
        )
        end = newton.descend(problem, origin, effort, strategy)
        found = careful_verdict(problem, start, end, effort)
        unfinished = (found.status == Status.ITERATION_LIMIT) | (found.status == Status.STALLED)
        still = (tries == _TO_THE_END) & unfinished
        found = replace(found, status=jnp.where(still, best.status, found.status))
        best = select((tries == 0) | _improves(problem, found, best), found, best)
        ran_off |= found.status == Status.RUNAWAY
        return _Attempts(next=following(tries, best), ran_off=ran_off, best=best)

    local = newton.blank(problem, start, True)
    none = Solution(
        theta=start, cost=local.value, status=zero, iterations=zero, rank=zero, expansion=local
    )
    first_try = _Attempts(next=zero, ran_off=jnp.zeros((), bool), best=none)
    best = uneven_loop(lambda state: state.next < len(attempts), attempt, first_try).best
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
