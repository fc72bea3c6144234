"""Analysis of deviance: a likelihood-ratio test for each term of a regression."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, record, replace
from gofjax.engine.base.warning import warn
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import Judgement, Request, choose_route
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.profile.holds import Pinned, conditional_moves, held_fit
from gofjax.inference.profile.ratio import NestedRatio, delta_chi2
from gofjax.model.capabilities.drawing import Drawing, for_simulation
from gofjax.model.capabilities.shortcuts import guess
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import column_basis
from gofjax.numerics.tails import chi2_log_sf
from gofjax.regressions.analyses.terms import comparisons
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort

# A term whose first toys give a p-value above this gets no more (Besag and Clifford 1991).
_FIRST_TOYS = 199
_PLAINLY_NULL = 0.25
# Toys are spared if, at half the statistic, less than one in so many runs would see one as large.
_BEYOND_REACH = 10


@dataclasses.dataclass(frozen=True)
class _Test:
    """The entries of theta that are 0 without the term, and with it."""

    name: str
    without: np.ndarray
    within: np.ndarray
    df: int


class _Row(NamedTuple):
    df: int
    statistic: float = np.nan
    # The statistic that was looked up, if the table is F's.
    f: float = np.nan
    pvalue: float = np.nan
    method: str = ""


def analysis_of_deviance(
    fit: Fit, type: int, request: Request, run: RunOptions
) -> dict[str, tuple[Any, ...]]:
    """For each term: its degrees of freedom, statistic, any F, p-value and how that was found."""
    if type == 3:
        fit = _with_sum_contrasts(fit)
    if not (tests := _tests(fit, type)):
        return {}
    each = [mask for test in tests for mask in (test.without, test.within)]
    masks, places = np.unique([np.zeros(fit.space.size, bool), *each], axis=0, return_inverse=True)
    thetas, costs = _nested_fits(fit, masks, Plan.of(0, for_step(run, "nested")))
    rows: dict[str, tuple[Any, ...]] = {}
    for i, (test, (narrow, wide)) in enumerate(zip(tests, places[1:].reshape(-1, 2), strict=True)):
        value = np.maximum(delta_chi2(costs[narrow], costs[wide], fit.summary.dispersion), 0)
        if not test.df:
            rows[test.name] = _Row(test.df, method="aliased")
        elif np.isnan(value):
            rows[test.name] = _Row(test.df, method="a fit failed")
        else:
            own = dataclasses.replace(request, plan=request.plan.part(i))
            first = Plan.of(request.plan.key, for_step(run, "first")).part(i)
            rows[test.name] = _tested(fit, test, value, thetas[narrow], own, first)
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
        moves = conditional_moves(covariance, np.eye(fit.space.size)[mask])
        followed = np.clip(fit.theta - fit.theta[mask] @ moves, *fit.space.box)
        starts.append(np.where(mask, 0, followed))
    if not fit.success:  # far towards infinity, the likelihood is too flat to start from
        starts = list(np.where(masks, 0, fit.space.start))
    job = _NestedFits(fit.problem, _Dropped(masks[1:], np.array(starts, fit.theta.dtype)[1:]))
    (thetas, costs), ok = replicate(job, len(masks) - 1, plan, "fits")
    return np.vstack([fit.theta, thetas]), np.append(fit.summary.cost, np.where(ok, costs, np.nan))


def _tested(
    fit: Fit, test: _Test, value: Array, null: Array, request: Request, first: Plan
) -> _Row:
    """A term's ratio is judged just as `gj.lr_test` judges it."""
    plain = Law(test.df, fit.error_df)
    judgement = Judgement(None)
    if request.method == "auto":
        tested = np.flatnonzero(test.without & ~test.within)
        rows = np.eye(fit.space.size)
        conditions = WilksConditions(fit, null)
        judgement = conditions.judge_ratio(plain, rows[tested], tested.tolist(), rows[test.within])
    law, objection = judgement.for_method(request.method, plain)
    route = choose_route(request.method, objection, fit.problem.offers(Drawing))
    if route.simulate:
        pvalue, how = _by_toys(fit, test, value, null, request, first)
        return _Row(test.df, float(value), pvalue=pvalue, method=how)
    if route.doubt:
        warn(f"The table may not hold for {test.name}, since {route.doubt}.")
    statistic = value if plain.error_df is None else value / test.df
    pvalue = float(np.exp(law.calibration(statistic, route.why).log_upper))
    f = np.nan if law.error_df is None else float(law.looked_up(statistic))
    return _Row(test.df, float(value), f, pvalue, law.name)


def _by_toys(
    fit: Fit, test: _Test, value: Array, null: Array, request: Request, first: Plan
) -> tuple[float, str]:
    """The p-value, and how it was found. A table has many rows, so `"auto"` spares what it can."""
    sparing = request.method == "auto"
    # No number of toys could tell a statistic this far out from one half its size.
    if sparing and chi2_log_sf(value / 2, test.df) < -np.log(_BEYOND_REACH * request.n_resamples):
        return float(np.exp(chi2_log_sf(value, test.df))), "χ² table, far beyond the toys' reach"
    fit.problem.each(Drawing)
    ratio = NestedRatio(_Dropped(test.without, null), _Dropped(test.within, null), fit.rank)
    job = Toys(for_simulation(fit.problem, null), null, ratio)
    found = None
    if sparing and request.n_resamples > _FIRST_TOYS:
        found = by_simulation(job, value, Request(request.method, _FIRST_TOYS, first), "")
    if found is None or found.log_upper < np.log(_PLAINLY_NULL):
        found = by_simulation(job, value, request, "")
    how = f"{found.count:,} toys"
    if found.at_floor:
        how = f"an upper limit, from {how}"
    if found.n_failed:
        how += f", of which {found.n_failed:,} failed"
    return float(np.exp(found.log_upper)), how


@record
class _Dropped(Pinned):
    """Some coefficients at 0. A fit that failed starts again from the model's own guess."""

    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        pinned, start = super().imposed(problem, careful)
        return pinned, guess(pinned) if careful else start


@record
class _NestedFits(FitJob):
    """The fit under each of some `holds`, which are stacked."""

    problem: Problem
    holds: _Dropped

    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        hold = jax.tree.map(lambda leaf: leaf[index], self.holds)
        effort = replace(Effort.for_replicate(careful, PROFILE_TOLERANCE), common_start=False)
        found = held_fit(self.problem, hold, effort)
        return (found.theta, found.cost), found.is_answer
