"""Tests of some parameters, with the others profiled."""

from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, replace
from gofjax.engine.base.shell import holds, inspects, warns
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_errors, require_likelihood
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys
from gofjax.inference.calibration.far_tails import ExponentialTail, PowerTail, TableTail, Tail
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import (
    HIDDEN,
    METHODS,
    SIDES,
    Judgement,
    Request,
    calibrate,
)
from gofjax.inference.calibration.result import Calibration, TestResult
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import WilksConditions, bounds_tested
from gofjax.inference.profile.null import Null, require_worse, resolve
from gofjax.inference.testing.parameters.robust_wald import robust_wald
from gofjax.inference.testing.parameters.search import plan_search
from gofjax.inference.testing.parameters.statistics import ParameterStatistic, Ratio, Score, Wald
from gofjax.inference.testing.parameters.two_models import between_models
from gofjax.inputs.arrays import join, require_choice
from gofjax.model.capabilities.curvature import expand
from gofjax.model.capabilities.drawing import UNCHECKED, Drawing, for_simulation
from gofjax.model.capabilities.reporting import fault_at
from gofjax.model.problem import Problem
from gofjax.results.status import Status

PARAMETER_TESTS: dict[str, type[ParameterStatistic]] = {"lr": Ratio, "score": Score, "wald": Wald}
_TITLES = {"lr": "Likelihood-ratio test", "score": "Score test", "wald": "Wald test"}
# The search must beat the user's fit by this much in χ² to be worth a warning. If it is worse by
# the second, its grid is made finer.
_BETTER = 1e-2
_WORSE = 0.1
_FINENESS = (2, 5, 12)


def lr_test(
    fit: Fit,
    null: Any,
    *,
    alternative: str = "two-sided",
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """Test `null`, a dict of values to hold or a nested fit, by the likelihood ratio.

    A value may be another parameter's name, to make the two equal. The statistic is χ², or F where
    a scale was estimated; for an `alternative` of "greater" or "less" it is the signed root.
    `"auto"` uses Wilks's law where it holds, the 50:50 mixture for one value on its bound, and
    otherwise toys from the fitted null: `n_resamples` of them, or as many as the p-value needs.
    """
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    return _test("lr", fit, null, alternative, request)


def score_test(
    fit: Fit,
    null: Any,
    *,
    alternative: str = "two-sided",
    method: str = "auto",
    n_resamples: int | None = None,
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
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """As `lr_test`, from the distance to the null in the fit's own errors.

    If those are robust, `"simulate"` is the wild bootstrap of its rows or clusters under the null.
    """
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    return _test("wald", fit, null, alternative, request)


def ratio_test(fit: Fit, null: Any, request: Request) -> TestResult:
    """`lr_test`, for a caller that gives the warnings itself."""
    return _test.__wrapped__("lr", fit, null, "two-sided", request)  # type: ignore[attr-defined]


@warns
def _test(kind: str, fit: Fit, given: Any, alternative: str, request: Request) -> TestResult:
    if kind == "wald":
        require_errors(fit)
    else:
        require_likelihood(fit, finite=False)
    require_choice("alternative", alternative, SIDES)
    require_choice("method", method := request.method, METHODS)
    if fit.traits.estimates_scale and holds(fit.summary.exact | (fit.df <= 0)):
        raise ValueError("The fit is exact (zero residual), so a test would compare rounding.")
    null = resolve(fit, given)
    if null is None:
        if kind != "lr" or alternative != "two-sided":
            raise ValueError("This test needs the values that the null holds. Give them as a dict.")
        return between_models(fit, given, request)
    if SIDES[alternative] and len(null.tested) > 1:
        raise ValueError("A one-sided test is of one parameter.")
    theta = null.theta(fit)
    side = SIDES[alternative]
    name = f"{_TITLES[kind]}{_held(fit, null) or ''}"
    if side:
        name += f" against {alternative}"
    if not fit.estimator.model_based:
        return robust_wald(fit, null, side, request, name)

    cautions: tuple[str, ...] = ()
    lost, df = _examined(kind, fit, null, alternative) or ((), len(null.tested))
    null_space = null.fit.space.at(null.fit.theta)
    statistic = PARAMETER_TESTS[kind](null_space, df, fit.rank, null.tested, side)
    if kind == "wald":
        statistic = replace(statistic, estimator=fit.estimator)
    value = to_host(observed(statistic, fit.problem, theta, fit.theta))
    if lost:
        statistic, value, cautions = _searching(statistic, fit, null, lost, value)
    if holds(value != value):
        raise ValueError("A tested parameter has no standard error. Use gj.lr_test.")

    on_bound = bounds_tested(fit, null.tested, theta)
    plain = Law(df, fit.error_df, side, on_bound)
    judgement = _judged(kind, fit, null, lost, plain) or Judgement(HIDDEN)
    law, objection = judgement.for_method(method, plain)

    def table(why: str) -> Calibration:
        if kind != "wald" or fit.errors.df is None or fit.error_df is not None:
            return law.calibration(value, why)
        # As the printout's t, which has degrees of freedom of its own.
        own = replace(law, error_df=fit.errors.df.min())
        return own.calibration(value if side else value / df, why)

    def toys(why: str) -> Calibration:
        truth = for_simulation(null.fit.problem.within(fit.space), theta, fit.estimator.needs_rows)
        job = Toys(truth, theta, statistic)
        tail: Tail = PowerTail()
        if kind == "lr":  # a search makes the table's shape unknown
            tail = ExponentialTail() if lost else TableTail(plain)
        return by_simulation(job, value, request, f"toys from the fitted null, {why}", tail=tail)

    drawable = fit.problem.offers(Drawing) and not (kind == "wald" and holds(~null.fit.success))
    can_simulate = drawable or bool(lost)  # no table can stand in then
    calibration, doubts = calibrate(method, objection, table, toys, can_simulate)
    cautions += doubts + misfit(fit)
    result = TestResult(value, df, calibration, name, cautions=cautions, error_df=fit.error_df)
    return result.sided(side, on_bound)


@inspects(otherwise=None)
def _examined(kind: str, fit: Fit, null: Null, alternative: str) -> tuple[tuple[int, ...], int]:
    """The parameters that are lost under the null, and the degrees of freedom."""
    lost = _lost(fit, null)
    df = len(null.tested)
    # Towards infinity the information fades, so ranks say nothing there.
    if not lost and kind != "wald" and fit.success:
        df = min(int(fit.rank - null.fit.rank), df)
    _require_testable(kind, fit, null, df, lost, alternative)
    return lost, df


@inspects(otherwise=None)
def _held(fit: Fit, null: Null) -> str:
    theta = null.theta(fit)
    names = fit.space.layout.names
    equals = {names[follower]: names[leader] for follower, leader in null.fit.space.ties}
    held = {fit.names[i]: f"{theta[i]:g}" for i in null.tested} | equals
    return " of " + join(f"{name} = {value}" for name, value in held.items())


def _searching(
    statistic: ParameterStatistic, fit: Fit, null: Null, lost: tuple[int, ...], fitted: Array
) -> tuple[ParameterStatistic, Array, tuple[str, ...]]:
    """The statistic with a search that does as well on the data as their fit; and its value."""
    theta = null.theta(fit)
    for fineness in _FINENESS:
        search = plan_search(fit.problem, fit.theta, theta, null.tested, lost, fineness)
        statistic = replace(statistic, search=search)
        if (found := to_host(observed(statistic, fit.problem, theta, theta))) > fitted - _WORSE:
            break
    figures = f"({found:.4g} against {fitted:.4g})"
    cautions = {
        f"The search found a better optimum than the fit's {figures}, and used it.": found
        > fitted + _BETTER,
        f"The toys' search missed the fit's optimum in the data {figures}, so the p-value may be "
        "too small. Narrow the bounds that it must cover.": found <= fitted - _WORSE,
    }
    return (
        statistic,
        np.maximum(found, fitted),
        tuple(text for text, due in cautions.items() if due),
    )


def _lost(fit: Fit, null: Null) -> tuple[int, ...]:
    """The parameters that have no effect under the null, though they do otherwise."""
    if null.fit.rank == null.fit.space.size or null.fit.status == Status.NO_FINITE_OPTIMUM:
        return ()
    errors = null.fit.errors
    free = np.setdiff1d(np.arange(fit.space.size), null.tested)
    idle = errors.undetermined & (_curvatures(null.fit.problem, null.fit.theta) == 0)
    # A parameter that is idle at the fit too, with the tested ones moved, is simply unused.
    moved = np.any(fit.theta[list(null.tested)] != null.theta(fit)[list(null.tested)])
    return tuple(int(i) for i in free[idle] if not (moved and fit.errors.undetermined[i]))


def _require_testable(
    kind: str, fit: Fit, null: Null, df: int, lost: tuple[int, ...], alternative: str
) -> None:
    impossible = null.fit.status == Status.NOT_FINITE and not null.fit.space.size
    stationary = null.fit.status in (Status.CONVERGED, Status.FLAT, Status.NO_FINITE_OPTIMUM)
    if not (kind == "wald" or stationary or impossible):
        unusable = null.fit.status == Status.NOT_FINITE
        fault = unusable and fault_at(null.fit.problem, null.fit.space.start)
        raise ValueError(f"The fit under the null failed: {fault or null.fit.message}.")
    if lost and (kind != "lr" or alternative != "two-sided"):
        raise ValueError(
            f"{join(fit.names[i] for i in lost)} has no meaning under the null, so only the "
            "two-sided gj.lr_test applies. Bound the tested parameter to make that one-sided."
        )
    if df < 1:
        raise ValueError("The data do not determine what is tested, so the null costs nothing.")
    if fit.estimator.maximises:
        require_worse(fit, null.fit)


@inspects(otherwise=None)
def _judged(kind: str, fit: Fit, null: Null, lost: tuple[int, ...], plain: Law) -> Judgement:
    if lost:
        names = join(fit.names[i] for i in lost)
        return Judgement(f"{names} has no meaning under the null, so every toy searches over it")
    if kind == "wald" and fit.problem.weighted:
        return Judgement(UNCHECKED)
    if kind == "wald" and not null.fit.success:
        return Judgement("the null could not be fitted to draw toys from")
    conditions = WilksConditions(fit, null.theta(fit))
    if kind == "lr":
        return conditions.judge_ratio(plain, null.rows(fit), null.tested)
    return Judgement(conditions.objection(null.rows(fit), null.tested))


@compiled
def observed(statistic: ParameterStatistic, problem: Problem, null: Array, best: Array) -> Array:
    return statistic.at(problem, null, best)


@compiled
def _curvatures(problem: Problem, theta: Array) -> Array:
    return jnp.diag(expand(problem, theta, stable=False).curvature)
