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
from gofjax.inference.calibration.far_tails import TableTail
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import Judgement, Request, Route, choose_route
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.profile.holds import Pinned, conditional_moves, held_fit
from gofjax.inference.profile.ratio import NestedRatio, delta_chi2
from gofjax.model.capabilities.drawing import Drawing, for_simulation
from gofjax.model.capabilities.shortcuts import guess
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import column_basis
from gofjax.regressions.analyses.terms import comparisons
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort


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
    pairs = places[1:].reshape(-1, 2)
    routes = [
        _route(fit, test, thetas[narrow], request.method)
        for test, (narrow, _) in zip(tests, pairs, strict=True)
    ]
    share = 1 / max(sum(route.simulate for _, route in routes), 1)
    rows: dict[str, tuple[Any, ...]] = {}
    for i, (test, (narrow, wide)) in enumerate(zip(tests, pairs, strict=True)):
        value = np.maximum(delta_chi2(costs[narrow], costs[wide], fit.summary.dispersion), 0)
        law, route = routes[i]
        if not test.df:
            rows[test.name] = _Row(test.df, method="aliased")
        elif np.isnan(value):
            rows[test.name] = _Row(test.df, method="a fit failed")
        elif route.simulate:
            own = dataclasses.replace(request, plan=request.plan.part(i), share=share)
            rows[test.name] = _by_toys(fit, test, value, thetas[narrow], own)
        else:
            rows[test.name] = _by_table(fit, test, value, law, route)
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


def _route(fit: Fit, test: _Test, null: Array, method: str) -> tuple[Law, Route]:
    """A term's ratio is judged just as `gj.lr_test` judges it."""
    plain = Law(test.df, fit.error_df)
    judgement = Judgement(None)
    if method == "auto" and test.df and np.isfinite(null).all():
        tested = np.flatnonzero(test.without & ~test.within)
        rows = np.eye(fit.space.size)
        conditions = WilksConditions(fit, null)
        judgement = conditions.judge_ratio(plain, rows[tested], tested.tolist(), rows[test.within])
    law, objection = judgement.for_method(method, plain)
    return law, choose_route(method, objection, fit.problem.offers(Drawing))


def _by_table(fit: Fit, test: _Test, value: Array, law: Law, route: Route) -> _Row:
    if route.doubt:
        warn(f"The table may not hold for {test.name}, since {route.doubt}.")
    statistic = value if fit.error_df is None else value / test.df
    pvalue = float(np.exp(law.calibration(statistic, route.why).log_upper))
    f = np.nan if law.error_df is None else float(law.looked_up(statistic))
    return _Row(test.df, float(value), f, pvalue, law.name)


def _by_toys(fit: Fit, test: _Test, value: Array, null: Array, request: Request) -> _Row:
    fit.problem.each(Drawing)
    ratio = NestedRatio(_Dropped(test.without, null), _Dropped(test.within, null), fit.rank)
    job = Toys(for_simulation(fit.problem, null), null, ratio)
    found = by_simulation(job, value, request, "", tail=TableTail(Law(test.df)))
    how = f"{found.count:,} toys, {found.precision}"
    if found.log_error is not None:
        how = f"the tail of {how}"
    elif found.at_floor:
        how = f"an upper limit, from {found.count:,} toys"
    if found.n_failed:
        how += f"; {found.n_failed:,} failed"
    return _Row(test.df, float(value), pvalue=float(np.exp(found.log_upper)), method=how)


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
