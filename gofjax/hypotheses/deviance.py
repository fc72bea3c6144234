"""Analysis of deviance: a likelihood-ratio test for each term of a regression."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Outcome
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.engine.base.warning import warn
from gofjax.estimation import bartlett
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.job import FitJob
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import Request, by_simulation
from gofjax.hypotheses.terms import comparisons
from gofjax.hypotheses.wilks import EXCESS_ALLOWED, bartlett_factor, wilks_objection
from gofjax.likelihoods.capabilities.drawing import UNCHECKED, Drawing, for_simulation, redrawn
from gofjax.likelihoods.capabilities.scale import fitted_scatter
from gofjax.likelihoods.capabilities.shortcuts import guess
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.regression.model import RegressionModel
from gofjax.numerics.linalg import column_basis
from gofjax.numerics.tails import chi2_log_sf, f_log_sf
from gofjax.solvers.solution import Effort, Solution

# A term whose first toys give a p-value above this gets no more (Besag and Clifford 1991).
_FIRST_TOYS = 199
_PLAINLY_NULL = 0.25


@dataclasses.dataclass(frozen=True)
class _Test:
    """The entries of theta that are 0 without the term, and with it."""

    name: str
    without: np.ndarray
    within: np.ndarray
    df: int


class _Finding(NamedTuple):
    log_pvalue: Array
    method: str
    # The statistic that was looked up, if the table is F's.
    f: Number = np.nan


def analysis_of_deviance(
    fit: Fit, type: int, request: Request, run: RunOptions
) -> dict[str, tuple[Any, ...]]:
    """For each term: its degrees of freedom, statistic, any F, p-value and how that was found."""
    fit = _with_sum_contrasts(fit) if type == 3 else fit
    if not (tests := _tests(fit, type)):
        return {}
    each = [mask for test in tests for mask in (test.without, test.within)]
    masks, places = np.unique([np.zeros(fit.space.size, bool), *each], axis=0, return_inverse=True)
    thetas, costs = _nested_fits(fit, masks, Plan.of(0, for_step(run, "nested")))
    rows = {}
    for i, (test, (narrow, wide)) in enumerate(zip(tests, places[1:].reshape(-1, 2), strict=True)):
        value = np.maximum(2 * (costs[narrow] - costs[wide]), 0) / fit.summary.dispersion
        if not test.df or np.isnan(value):
            rows[test.name] = (
                test.df,
                np.nan,
                np.nan,
                np.nan,
                "a fit failed" if test.df else "aliased",
            )
            continue
        own = dataclasses.replace(request, plan=request.plan.part(i))
        quick = Plan.of(request.plan.key, for_step(run, "first")).part(i)
        log_p, how, f = _pvalue(fit, test, value, thetas[narrow], own, quick)
        rows[test.name] = (test.df, float(value), float(f), float(np.exp(log_p)), how)
    return rows


def _tests(fit: Fit, type: int) -> list[_Test]:
    at = fit.problem.sole(RegressionModel)
    found = []
    for design, entries in zip(at.model.designs, at.model.entries(at), strict=False):
        places = fit.space.sources[entries]
        prefix = design.prefix

        def rank(columns: list[int], triangle: Any = design.triangle) -> int:
            if triangle is None or not columns:
                return len(columns)
            return int(column_basis(triangle[:, columns], epsilon(fit.theta)).any(0).sum())

        for name, before, own in comparisons(design.terms.terms, type):
            without, within = (
                np.isin(np.arange(fit.space.size), np.delete(places, kept))
                for kept in (before, before + own)
            )
            found.append(_Test(prefix + name, without, within, rank(before + own) - rank(before)))
    return found


def _with_sum_contrasts(fit: Fit) -> Fit:
    """The same fit in the coding in which a term can be dropped from under its interactions."""
    at = fit.problem.sole(RegressionModel)
    if all(design.to_sum_contrasts is None for design in at.model.designs):
        return fit
    if len(fit.problem.terms) > 1 or fit.space.narrowed:
        raise ValueError(
            "Type 3 recodes the terms, which would change a bound or a prior. Use type 2."
        )
    designs = []
    change = np.eye(fit.space.size, dtype=fit.theta.dtype)
    for design, entries in zip(at.model.designs, at.model.entries(at), strict=False):
        if (own := design.to_sum_contrasts) is not None:
            places = fit.space.sources[entries]
            triangle = design.triangle
            change[np.ix_(places, places)] = np.linalg.pinv(own)
            triangle = None if triangle is None else triangle @ own
            design = replace(design, columns=own.T @ design.columns, triangle=triangle)
        designs.append(design)
    term = replace(fit.problem.terms[0], model=replace(at.model, designs=tuple(designs)))
    errors = replace(fit.errors, inverse=change @ fit.errors.inverse @ change.T)
    return replace(
        fit,
        problem=replace(fit.problem, terms=(term,)),
        theta=change @ fit.theta,
        eager_errors=errors,
    )


def _nested_fits(fit: Fit, masks: np.ndarray, plan: Plan) -> tuple[Array, Array]:
    """The estimate and the cost with each row of entries at 0. The first row has none."""
    covariance = np.nan_to_num(fit.errors.inverse)
    starts = []
    for mask in masks:
        pull = np.linalg.pinv(covariance[np.ix_(mask, mask)], hermitian=True) @ fit.theta[mask]
        starts.append(
            np.where(mask, 0, np.clip(fit.theta - covariance[:, mask] @ pull, *fit.space.box))
        )
    if not fit.success:  # far towards infinity, the likelihood is too flat to start from
        starts = list(np.where(masks, 0, fit.space.start))
    job = _Nested(fit.problem, masks[1:], np.array(starts, fit.theta.dtype)[1:])
    (thetas, costs), ok = replicate(job, len(masks) - 1, plan, "fits")
    return np.vstack([fit.theta, thetas]), np.append(fit.summary.cost, np.where(ok, costs, np.nan))


def _pvalue(
    fit: Fit, test: _Test, value: Array, null: Array, request: Request, quick: Plan
) -> _Finding:
    problem = fit.problem
    df = test.df
    method = request.method
    if fit.traits.estimates_scale and method != "simulate":
        return _Finding(f_log_sf(value / df, df, fit.df), "F table", value / df)
    table = _Finding(chi2_log_sf(value, df), "χ² table")
    if method == "asymptotic":
        return table
    if method == "auto" and fitted_scatter(problem) and fit.success:  # exact for the normal family
        left = fit.df + test.within.sum()
        f = np.expm1(value / fit.n) * left / df
        return _Finding(f_log_sf(f, df, left), "F table", f)
    if method == "auto" and bartlett.applies(problem) and fit.success:
        columns = problem.sole(RegressionModel).model.designs[0].columns
        factor = bartlett.excess(problem, null, columns[~test.without], columns[~test.within]) / df
        if abs(factor) * df**0.5 < EXCESS_ALLOWED:
            return table
        if abs(factor) * df**0.5 < bartlett.MOST_TRUSTED:
            return _corrected(value, df, 1 + factor)
    elif method == "auto":
        tested = tuple(np.flatnonzero(test.without & ~test.within).tolist())
        objection = wilks_objection(fit, tested, null)
        if not objection or not problem.offers(Drawing):
            if objection not in (None, UNCHECKED):
                warn(f"The table may not hold for {test.name}, since {objection}.")
            return table
        if rough := bartlett_factor(fit, tested, null, np.eye(fit.space.size)[list(tested)]):
            return _corrected(value, df, rough)
    # No number of toys could tell a statistic this far out from one half its size.
    if method == "auto" and chi2_log_sf(value / 2, df) < -np.log(10 * request.n_resamples):
        return table._replace(method="χ² table, far beyond the toys' reach")
    job = _Toys(for_simulation(problem, null), null, test.without, test.within)
    problem.each(Drawing)
    stops_early = method == "auto" and request.n_resamples > _FIRST_TOYS
    first = dataclasses.replace(request, n_resamples=_FIRST_TOYS, plan=quick)
    found = by_simulation(job, value, first, "") if stops_early else None
    if found is None or found.log_upper < np.log(_PLAINLY_NULL):
        found = by_simulation(job, value, request, "")
    failed = f", of which {found.n_failed:,} failed" * bool(found.n_failed)
    limit = "an upper limit, from " if found.at_floor else ""
    return _Finding(found.log_upper, f"{limit}{found.count:,} toys{failed}")


def _corrected(value: Array, df: int, factor: float) -> _Finding:
    return _Finding(
        chi2_log_sf(value / factor, df), f"χ² table, with Bartlett's factor {factor:.2f}"
    )


def _solve_without(
    problem: Problem, mask: Array, start: Array, careful: bool, tolerance: float
) -> Solution:
    """Holding by bounds lets one program serve every term."""
    pinned = problem.within(problem.space.pinned(mask, jnp.zeros_like(start)))
    start = guess(pinned) if careful else start
    effort = dataclasses.replace(Effort.for_replicate(careful, tolerance), common_start=False)
    return MaximumLikelihood().solve(pinned, start, effort)


@record
class _Nested(FitJob):
    problem: Problem
    masks: Array
    starts: Array

    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        found = _solve_without(self.problem, self.masks[index], self.starts[index], careful, 1e-4)
        return (found.theta, found.cost), found.is_answer(self.problem.space)


@record
class _Toys(FitJob):
    problem: Problem
    truth: Array
    without: Array
    within: Array

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        problem = redrawn(self.problem, key, self.truth)
        truth = jnp.asarray(self.truth)

        def least(mask: Array) -> tuple[Array, Array]:
            found = _solve_without(problem, mask, truth, careful, 1e-2)
            return found.cost, found.is_answer(problem.space)

        costs, ok = jax.vmap(least)(jnp.stack([self.without, self.within]))
        return jnp.maximum(2 * (costs[0] - costs[1]), 0), jnp.all(ok)
