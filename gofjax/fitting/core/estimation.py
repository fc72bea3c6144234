"""Posing a problem, estimating its parameters, and assembling the `Fit`."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.base.shell import check, holds, inspects, is_visible, warns
from gofjax.engine.compilation import compiled, for_each
from gofjax.engine.snapshots.program import may_jump, unguarded
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import with_limiting_errors
from gofjax.fitting.core.summary import Summary, Traits, summarise
from gofjax.fitting.errors.covariance import Errors, Quality
from gofjax.inputs.arrays import describe_rows, join
from gofjax.likelihoods.base.custom import specified
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.stack import stacked
from gofjax.model.capabilities.cases import minibatch, scores_at
from gofjax.model.capabilities.reporting import capacity_of, fault_at, require_whole_counts
from gofjax.model.capabilities.scale import collapses, with_variance
from gofjax.model.capabilities.shortcuts import Shortcuts, guess
from gofjax.model.capabilities.support import confined
from gofjax.model.parameters import Space, check_start, make_space, narrow
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers.jumps import jumps_nearby
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import THOROUGH, WITHIN_A_PROGRAM, Effort, Solution

# The rows of the sample that a very large fit starts from.
_SAMPLE = 32_000
# A start need only be within a standard error of the optimum of its sample.
_ROUGHLY = Effort(careful=False, tolerance=1.0, iterations=20, common_start=False)
_only_posing = contextvars.ContextVar("only_posing", default=False)


def pose(
    likelihood: Likelihood, data: PyTree, p0: PyTree, bounds: PyTree, fixed: PyTree
) -> Problem:
    """Check what the user gave, and make a problem of it. With no `p0`, the model guesses."""
    space = space_for(likelihood, p0, bounds, fixed)
    problem = specified(likelihood).bind(space, data)
    require_whole_counts(problem)
    _require_enough(capacity_of(problem), space)
    if p0 is None and problem.sole_offers(Shortcuts):
        return problem.within(space.at(to_host(_started(problem))))
    return problem


def space_for(likelihood: Likelihood, p0: PyTree, bounds: PyTree, fixed: PyTree) -> Space:
    likelihood = specified(likelihood)
    space = narrow(make_space(likelihood.arrange(p0, fixed), fixed), likelihood.limits)
    if bounds is not None:
        space = replace(narrow(space, bounds), narrowed=True)
    if p0 is None:
        space = space.at(xp.clip(space.start, *space.box))
    check_start(space)
    return space


def _started(problem: Problem) -> Array:
    """With very many rows, a fit to some of them is nearer than any guess, and cheaper."""
    if problem.units >= 4 * _SAMPLE and problem.sole(Shortcuts).model.starts_from_sample:
        picks = np.sort(np.random.default_rng(0).random(_SAMPLE))
        found = _roughly(minibatch(problem, problem.space.start, picks))
        if holds(found.success):
            return found.theta
    return _guess(problem)


@compiled
def _roughly(problem: Problem) -> Solution:
    still = jax.lax.stop_gradient(problem)
    return minimize(still, guess(still), _ROUGHLY)


@compiled
def _guess(problem: Problem) -> Array:
    return jax.lax.stop_gradient(guess(confined(problem)))


@warns
def solve(problem: Problem, estimator: Estimator) -> Fit:
    """Estimate. A direct call raises if the start was unusable."""
    (result,) = solved_together([problem], estimator)
    _require_usable_start(result)
    return with_limiting_errors(result)


def solved(problem: Problem, estimator: Estimator) -> Fit:
    """The pure core of a fit: it runs under any transform, and nothing raises or warns."""
    effort = THOROUGH if is_visible(problem) or _only_posing.get() else WITHIN_A_PROGRAM
    estimated = estimate(_posed(problem, estimator), estimator, effort=effort)
    return assemble(problem, estimator, to_host(estimated))


@contextlib.contextmanager
def only_posing() -> Iterator[None]:
    """For tracing fits whose problems alone are wanted, so that their solvers need not be quick."""
    token = _only_posing.set(True)
    try:
        yield
    finally:
        _only_posing.reset(token)


def solved_together(problems: list[Problem], estimator: Estimator) -> list[Fit]:
    """`solved` for each of some like problems. A direct call first tries quicker derivatives."""
    fits = _solved_unguarded(problems, estimator) or [None] * len(problems)
    return [fit or solved(one, estimator) for fit, one in zip(fits, problems, strict=True)]


@inspects(otherwise=None)
def _solved_unguarded(problems: list[Problem], estimator: Estimator) -> list[Fit | None]:
    """Each fit with no guards on its derivatives, if they were finite and nothing went wrong."""

    def checked(problem: Problem, estimated: tuple[Any, ...]) -> Fit | None:
        fit = assemble(problem, estimator, to_host(estimated))
        accurate = fit.eager_errors is None or fit.eager_errors.quality == Quality.ACCURATE
        if fit.success and accurate:
            return replace(fit, unguarded=True)
        return None

    calls = [(unguarded(_posed(problem, estimator)), estimator) for problem in problems]
    return list(map(checked, problems, for_each(estimate, calls)))


def _posed(problem: Problem, estimator: Estimator) -> Problem:
    """Stacking beforehand leaves the program a few arguments, however many terms there are."""
    if type(estimator) is MaximumLikelihood:
        return stacked(problem)
    return problem


@check
def _require_usable_start(fit: Fit) -> None:
    problem = fit.problem
    if fit.traits.dense and (not fit.success or fit.rank < problem.space.size):
        # A log-density may hide a penalty, so too few rows are blamed only after the fact.
        longest = max((np.size(leaf) for leaf in jax.tree.leaves(problem.data)), default=0)
        _require_enough(fit.n if problem.units > 1 else max(longest, fit.n), problem.space)
    if fit.status == Status.NOT_FINITE:
        raise ValueError(_why_not_finite(problem))


def assemble(problem: Problem, estimator: Estimator, estimated: tuple[Any, ...]) -> Fit:
    """The `Fit` for what `estimate` returned."""
    theta, status, iterations, summary, errors = estimated
    problem = with_variance(problem, summary.dispersion)
    traits = Traits.of(problem, estimator)
    return Fit(problem, estimator, theta, status, iterations, summary, errors, traits)


@compiled
def estimate(
    problem: Problem, estimator: Estimator, *, effort: Effort = THOROUGH
) -> tuple[Array, Array, Array, Summary, Errors | None]:
    solution = estimator.solve(problem, problem.space.start, effort)
    theta = solution.theta
    local = solution.expansion
    errors = estimator.errors(problem, theta, local) if estimator.dense else None
    rank, scale = (solution.rank, None) if errors is None else (errors.rank, errors.scale)
    summary = summarise(problem, solution.theta, rank, scale, estimator)
    # A lane that could not start has no estimate, and its start must not pass for one.
    theta = jnp.where(solution.status == Status.NOT_FINITE, jnp.nan, solution.theta)
    status = jnp.where(collapses(problem, theta), Status.UNBOUNDED, solution.status)
    status = status.astype(solution.status.dtype)
    if errors is not None:
        jumps = solution.success & is_among_jumps(problem, theta, errors, summary)
        status = jnp.where(jumps, Status.JUMPS, status).astype(status.dtype)
    return theta, status, solution.iterations, summary, errors


def is_among_jumps(problem: Problem, theta: Array, errors: Errors, summary: Summary) -> Array:
    """Whether the model jumps within the errors, which derivatives then misjudge."""
    if not (len(theta) and may_jump(problem)):
        return np.zeros((), bool)
    near = (problem, theta, errors.inverse * summary.dispersion, summary.dispersion)
    return ~summary.exact & jumps_nearby(*jax.lax.stop_gradient(near))


def _require_enough(capacity: Number, space: Space) -> None:
    if capacity < max(space.size, 1):
        raise ValueError(
            f"The data hold {capacity:g} independent observations, fewer than the {space.size} "
            "free parameters. Add data, drop parameters, or hold some with fixed=."
        )


def _why_not_finite(problem: Problem) -> str:
    space = problem.space
    start = np.asarray(space.start)
    shown = join(f"{name} = {value:g}" for name, value in zip(space.names, start, strict=True))
    where = f"At the start p0 ({shown})," if space.size else "At the fixed values,"
    if not np.isfinite(start).all():
        where = "No starting values could be found:"
    if fault := fault_at(problem, start):
        return f"{where} {fault}. Choose another p0, or correct the model or the data."
    bad = ~np.isfinite(compiled(scores_at)(problem, start)[0])
    if bad.any():
        names = join(space.names[i] for i in np.flatnonzero(bad.any(0)))
        return (
            f"{where} the derivative of the model in {names} is NaN or infinite in "
            f"{describe_rows(bad.any(1))}. Choose another p0, or rewrite the model there."
        )
    return (
        f"{where} the cost or its derivatives overflow or are NaN. Choose a p0 nearer the data. "
        "If the model uses jnp.where, keep the branch that is not taken finite as well."
    )
