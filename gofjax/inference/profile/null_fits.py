"""A held fit as a whole `Fit`, with its summary and errors, for a null hypothesis."""

from typing import Any

import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled, for_each
from gofjax.engine.snapshots.program import unguarded
from gofjax.fitting.core.estimation import assemble, estimate, solved_together
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.summary import summarise
from gofjax.fitting.errors.covariance import Quality
from gofjax.inference.profile.holds import Pinned, conditional_moves
from gofjax.likelihoods.stack import stacked
from gofjax.model.capabilities.shortcuts import guess
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.results.status import Status

_summarise = compiled(summarise)
_STATIONARY = (Status.CONVERGED, Status.FLAT, Status.NO_FINITE_OPTIMUM)


def fitted_within(fit: Fit, spaces: list[Space]) -> list[Fit]:
    """The maximum of the fit's likelihood in each space. They all hold the same parameters."""
    fits = _by_pinning(fit, spaces) or [None] * len(spaces)
    left = [fit.problem.within(space) for space, done in zip(spaces, fits, strict=True) if not done]
    rest = iter(solved_together(left, MaximumLikelihood()))
    found = [done or next(rest) for done in fits]
    return [_from_other_starts(fit, own) or own for own in found]


@inspects(otherwise=None)
def _from_other_starts(fit: Fit, held: Fit) -> Fit | None:
    """A better end to a held fit that failed.

    With a slope held at 0, an intercept left at its estimate may put the data outside the support.
    """
    if held.status in _STATIONARY or not held.space.size:
        return None
    starts = [compiled(guess)(held.problem)]
    if fit.success and fit.traits.dense:
        rows = fit.space.tested_by(held.space)
        shift = rows @ (fit.space.restrict(held.space.values) - fit.theta)
        followed = fit.theta + shift @ conditional_moves(fit.errors.inverse, rows)
        starts.insert(0, held.space.restrict(fit.space.fill(followed)))
    inside = np.clip(np.array(starts, held.theta.dtype), *held.space.box)
    problems = [held.problem.within(held.space.at(start)) for start in inside]
    tries = solved_together(problems, MaximumLikelihood())
    ended = [own for own in tries if own.status in _STATIONARY]
    return min(ended, key=lambda own: own.summary.cost, default=None)


def without_errors(problem: Problem, theta: Array, iterations: Any = 0) -> Fit:
    """The fit at an optimum that determines everything. Its errors wait to be asked for."""
    rank = np.array(problem.space.size, np.int32)
    status = np.int32(Status.CONVERGED)
    summary = to_host(_summarise(stacked(problem), theta, rank, None))
    return assemble(
        problem, MaximumLikelihood(), (theta, status, np.int32(iterations), summary, None)
    )


@inspects(otherwise=None)
def _by_pinning(fit: Fit, spaces: list[Space]) -> list[Fit | None] | None:
    """A fit with bounds can hold a value between them, and so needs no new trace of its solver.

    The verdict carries over only where the data determine everything.
    """
    if spaces[0].ties or not (
        fit.space.narrowed and fit.unguarded and type(fit.estimator) is MaximumLikelihood
    ):
        return None
    chosen = np.isin(fit.space.free, spaces[0].held)

    def pinned(space: Space) -> Problem:
        start = fit.space.restrict(space.values)
        problem = fit.problem.within(fit.space.at(start))
        return unguarded(stacked(Pinned(chosen, start).imposed(problem, careful=True)[0]))

    def finished(space: Space, found: tuple[Any, ...]) -> Fit | None:
        theta, status, iterations, _, errors = to_host(found)
        regular = errors.quality == Quality.ACCURATE and errors.rank == len(theta)
        if status != Status.CONVERGED or not regular:
            return None
        problem = fit.problem.within(space)
        theta = space.restrict(fit.space.fill(theta))
        return without_errors(problem, theta, iterations)

    calls = [(pinned(space), fit.estimator) for space in spaces]
    return list(map(finished, spaces, for_each(estimate, calls)))
