"""Tests of some parameters, with the others profiled."""

import functools
import math
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan, RunOptions
from gofjax.core.compilation import compiled
from gofjax.core.inputs import join, require_choice
from gofjax.core.records import Array, Number, namespace, record, replace, to_host
from gofjax.core.shell import holds, inspects, warns
from gofjax.core.status import Status
from gofjax.estimation.refit import Refit
from gofjax.estimation.requirements import require_likelihood, require_usable
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import (
    HIDDEN,
    METHODS,
    Request,
    by_simulation,
    calibrate,
    from_table,
)
from gofjax.hypotheses.contrasts import SIDES, Contrast, Ratio, Score, Wald
from gofjax.hypotheses.null import SAME_FIT, Null, bounds_tested, resolve, wilks_objection
from gofjax.hypotheses.result import Calibration, TestResult
from gofjax.hypotheses.search import plan_search
from gofjax.likelihoods.capabilities.curvature import expand, is_quadratic
from gofjax.likelihoods.capabilities.drawing import Drawing, for_simulation, redrawn
from gofjax.likelihoods.capabilities.residuals import Residuals, dispersion_of, estimates_scale
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.tails import chi2_log_sf, f_log_sf

CONTRASTS: dict[str, type[Contrast]] = {"lr": Ratio, "score": Score, "wald": Wald}
_TITLES = {"lr": "Likelihood-ratio test", "score": "Score test", "wald": "Wald test"}
# The search must beat the user's fit by this much in χ² to be worth a warning.
_BETTER = 1e-2


def lr_test(
    fit: Fit,
    null: Any,
    *,
    alternative: str = "two-sided",
    method: str = "auto",
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """Test `null`, a dict of values to hold or a nested fit, by the likelihood ratio.

    The statistic is χ², or F where a scale was estimated; for an `alternative` of "greater" or
    "less" it is the signed root. `"auto"` uses Wilks's law where it holds, the 50:50 mixture for
    one value on its bound, and otherwise toys drawn from the fitted null.
    """
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    return _test("lr", fit, null, alternative, request)


def score_test(
    fit: Fit,
    null: Any,
    *,
    alternative: str = "two-sided",
    method: str = "auto",
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """As `lr_test`, from the slope at the null. One-sided, it is locally the most powerful."""
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    return _test("score", fit, null, alternative, request)


def wald_test(
    fit: Fit,
    null: Any,
    *,
    alternative: str = "two-sided",
    method: str = "auto",
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """As `lr_test`, from the distance to the null in the fit's own, perhaps robust, errors."""
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    return _test("wald", fit, null, alternative, request)


@warns
def _test(kind: str, fit: Fit, given: Any, alternative: str, request: Request) -> TestResult:
    (require_usable if kind == "wald" else require_likelihood)(fit)
    require_choice("alternative", alternative, SIDES)
    require_choice("method", method := request.method, METHODS)
    if fit.traits.estimates_scale and holds(fit.summary.exact | (fit.df <= 0)):
        raise ValueError("The fit is exact (zero residual), so a test would compare rounding.")
    null = resolve(fit, given)
    if null is None:
        if kind != "lr" or alternative != "two-sided":
            raise ValueError("This test needs the values that the null holds. Give them as a dict.")
        return _between_models(fit, given, request)
    if SIDES[alternative] and len(null.tested) > 1:
        raise ValueError("A one-sided test is of one parameter.")
    theta = null.theta(fit)
    cautions: tuple[str, ...] = ()
    unseen = ((), len(null.tested), HIDDEN, "")
    lost, df, objection, held = _examined(kind, fit, null, alternative) or unseen
    contrast = CONTRASTS[kind](
        null.fit.space.at(null.fit.theta), df, fit.rank, null.tested, SIDES[alternative]
    )
    contrast = replace(contrast, estimator=fit.estimator) if kind == "wald" else contrast

    if lost:
        unsearched = observed(contrast, fit.problem, theta, fit.theta)
        contrast = replace(
            contrast, search=plan_search(fit.problem, fit.theta, theta, null.tested, lost)
        )
    value = to_host(observed(contrast, fit.problem, theta, fit.theta))
    if lost and value > unsearched + _BETTER:
        cautions = (
            f"The search found a better optimum than the fit's ({value:.4g} against "
            f"{unsearched:.4g}), and used it.",
        )
    if holds(value != value):
        raise ValueError("A tested parameter has no standard error. Use gj.lr_test.")
    on_bound = bounds_tested(fit, null.tested, theta)

    def toys(why: str) -> Calibration:
        truth = for_simulation(null.fit.problem.within(fit.space), theta, fit.estimator.needs_rows)
        return by_simulation(
            Toys(truth, theta, contrast), value, request, f"toys from the fitted null, {why}"
        )

    can_simulate = fit.problem.offers(Drawing) or bool(lost)  # no table can stand in then
    estimated, side = fit.traits.estimates_scale, contrast.side
    error_df = fit.error_df if kind == "wald" else fit.df if estimated else None
    tabled = method == "asymptotic" or (method == "auto" and not (objection and can_simulate))
    if error_df is not None and not estimated and not side and tabled:
        value = value / df  # clustered errors have an F table
    from_law = functools.partial(table, value, df, error_df, side, on_bound)
    calibration, more = calibrate(method, objection, from_law, toys, can_simulate)
    name = f"{_TITLES[kind]}{held}" + f" against {alternative}" * bool(side)
    result = TestResult(value, df, calibration, name, cautions=cautions + more, error_df=error_df)
    if side:
        return replace(result, statistic=value * side, reference="signed", side=side)
    return replace(result, two_sided=not holds(on_bound))


def table(
    value: Array, df: Number, error_df: Number | None, side: int, on_bound: Number, why: str
) -> Calibration:
    """The large-sample p-value of a `Contrast`."""
    xp = namespace(value, on_bound)

    def log_tail(chi2: Array, df: Number) -> Array:
        return chi2_log_sf(chi2, df) if error_df is None else f_log_sf(chi2 / df, df, error_df)

    with np.errstate(divide="ignore", invalid="ignore"):
        if side:
            half = log_tail(value**2, 1) - math.log(2)
            law = "normal" if error_df is None else "t"
            upper = xp.where(value > 0, half, xp.log1p(-xp.exp(half)))[()]
            return from_table(upper, f"asymptotic {law} table, {why}")
        chi2 = value if error_df is None else value * df
        whole = log_tail(chi2, df)
        fewer = xp.where(df > 1, log_tail(chi2, xp.maximum(df - 1, 1)), -np.inf)
        mixed = xp.where(chi2 > 0, xp.logaddexp(whole, fewer) - math.log(2), 0)
    law = "χ² table" if error_df is None else "F table"
    if holds(on_bound):
        law = (
            f"50:50 mixture of the {law} on {df - 1} and {df} degrees of freedom, for a value "
            "on its bound"
        )
    return from_table(xp.where(on_bound > 0, mixed, whole)[()], f"asymptotic {law}, {why}")


@inspects(otherwise=None)
def _examined(
    kind: str, fit: Fit, null: Null, alternative: str
) -> tuple[tuple[int, ...], int, str | None, str]:
    """The parameters lost under the null, the degrees of freedom, any objection, and the name."""
    lost, df, theta = _lost(fit, null), len(null.tested), null.theta(fit)
    df = df if lost or kind == "wald" else min(int(fit.rank - null.fit.rank), df)
    _require_testable(kind, fit, null, df, lost, alternative)
    held = join(f"{fit.names[i]} = {theta[i]:g}" for i in null.tested)
    return lost, df, _objection(kind, fit, null, lost), f" of {held}"


def _lost(fit: Fit, null: Null) -> tuple[int, ...]:
    """The parameters that have no effect under the null, though they do otherwise."""
    if null.fit.rank == null.fit.space.size:
        return ()
    errors, free = null.fit.errors, np.setdiff1d(np.arange(fit.space.size), null.tested)
    idle = errors.undetermined & (_curvatures(null.fit.problem, null.fit.theta) == 0)
    # A parameter that is idle at the fit too, with the tested ones moved, is simply unused.
    moved = np.any(fit.theta[list(null.tested)] != null.theta(fit)[list(null.tested)])
    return tuple(int(i) for i in free[idle] if not (moved and fit.errors.undetermined[i]))


def _require_testable(
    kind: str, fit: Fit, null: Null, df: int, lost: tuple[int, ...], alternative: str
) -> None:
    impossible = null.fit.status == Status.NOT_FINITE and not null.fit.space.size
    if not (kind == "wald" or null.fit.status in (Status.CONVERGED, Status.FLAT) or impossible):
        raise ValueError(f"The fit under the null failed: {null.fit.message}.")
    if lost and (kind != "lr" or alternative != "two-sided"):
        raise ValueError(
            f"{join(fit.names[i] for i in lost)} has no meaning under the null, so only the "
            "two-sided gj.lr_test applies. Bound the tested parameter to make that one-sided."
        )
    if df < 1:
        raise ValueError("The data do not determine what is tested, so the null costs nothing.")
    if fit.estimator.maximises:
        _require_worse(fit, null.fit)


def _require_worse(fit: Fit, null: Fit) -> None:
    if null.loglik > fit.loglik + SAME_FIT + 1e3 * np.finfo(fit.theta.dtype).eps * abs(fit.loglik):
        raise ValueError(
            f"The null fits better than its alternative (log-likelihood {null.loglik:.6g} against "
            f"{fit.loglik:.6g}). Either they are not nested, or the alternative stopped at a local "
            "optimum: fit it again from the null's estimates."
        )


def _objection(kind: str, fit: Fit, null: Null, lost: tuple[int, ...]) -> str | None:
    if lost:
        return (
            f"{join(fit.names[i] for i in lost)} has no meaning under the null, so every toy "
            "searches over it"
        )
    distrusts = not fit.estimator.model_based or fit.problem.weighted
    if kind == "wald" and (distrusts or not null.fit.success):
        return None  # toys from the model would defeat errors that distrust it
    return wilks_objection(fit, null.tested, null.theta(fit))


def _between_models(fit: Fit, null: Fit, request: Request) -> TestResult:
    """The ratio test for a null that was written as a model of its own."""
    _require_worse(fit, null)
    df, estimated = max(int(fit.rank - null.rank), 1), estimates_scale(fit.problem)
    if is_quadratic(fit.problem) and is_quadratic(null.problem):
        _require_within_span(fit, null)
    gain = (null.chi2 - fit.chi2) / df if estimated else 2 * (fit.loglik - null.loglik)
    value = np.maximum(gain / fit.scale**2, 0)
    objection = "the null may lie on a bound of the wider model" if fit.space.bounded else None
    objection = objection or wilks_objection(fit, tuple(range(fit.space.size)), fit.theta)
    error_df = fit.df if estimated else None

    def toys(why: str) -> Calibration:
        narrow, wide = (Refit.of(one).for_simulation(True) for one in (null, fit))
        job = _TwoModels(narrow, wide, df)
        return by_simulation(job, value, request, f"toys from the fitted null, {why}")

    from_law = functools.partial(table, value, df, error_df, 0, 0)
    draws = null.problem.offers(Drawing)
    calibration, cautions = calibrate(request.method, objection, from_law, toys, draws)
    name = f"{_TITLES['lr']} of nested fits"
    return TestResult(
        value, df, calibration, name, cautions=cautions, error_df=error_df, two_sided=True
    )


def _require_within_span(fit: Fit, null: Fit) -> None:
    """Two linear models are nested only if the wider can reproduce the other's fitted values."""
    problem = fit.problem
    at = null.problem.sole(Residuals, null.theta)
    fitted = replace(at.observed, values=at.model.mean(at.params))
    local = to_host(expand(problem.given([fitted]), fit.theta, stable=True))
    explained = local.gradient @ fit.errors.inverse @ local.gradient
    if explained < 2 * local.value - 1e-6 * fit.scale**2 - 1e-9 * local.value:
        raise ValueError("The null has terms that the wider model lacks, so they are not nested.")


@compiled
def observed(contrast: Contrast, problem: Problem, null: Array, best: Array) -> Array:
    return contrast.at(problem, null, best)


@compiled
def _curvatures(problem: Problem, theta: Array) -> Array:
    return jnp.diag(expand(problem, theta, stable=False).curvature)


@record
class Toys(Job):
    """A contrast on data drawn at `truth`."""

    problem: Problem
    truth: Array
    contrast: Contrast

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        return self.contrast(redrawn(self.problem, key, self.truth), careful)


@record
class _TwoModels(Job):
    null: Refit
    wider: Refit
    df: Number

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        narrow = redrawn(self.null.problem, key, self.null.theta)
        wide = self.wider.problem.with_data_of(narrow)
        first, second = self.null.solve(narrow, careful), self.wider.solve(wide, careful)
        if estimates_scale(wide):
            variance = dispersion_of(wide, second.cost, self.wider.rank)
            value = 2 * (first.cost - second.cost) / self.df / variance
        else:
            value = 2 * (wide.log_likelihood(second.theta) - narrow.log_likelihood(first.theta))
        return jnp.maximum(value, 0), first.stationary & second.stationary
