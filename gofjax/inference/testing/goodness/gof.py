"""Does the model fit?"""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.base.shell import inspects, is_visible, require_direct, warns
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import trace
from gofjax.fitting.core.own_analyses import OwnTestOfFit
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.significance import table_objection
from gofjax.inference.calibration.laws import from_chi2, from_table
from gofjax.inference.calibration.policy import HIDDEN, METHODS, Request, calibrate
from gofjax.inference.calibration.result import Calibration, TestResult
from gofjax.inference.testing.goodness.discrepancies import CellSum, Discrepancy, OwnStatistic
from gofjax.inference.testing.goodness.distances import EDF_TESTS, EdfDistance
from gofjax.inference.testing.goodness.lack_of_fit import NO_SCALE, lack_of_fit
from gofjax.inference.testing.goodness.refitting import by_refitting, simulating
from gofjax.inference.testing.goodness.tables import CELL_TESTS, press
from gofjax.inference.testing.goodness.weighted import weighted_test
from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.cdf import Cdf, default_test
from gofjax.model.capabilities.display import Empirical
from gofjax.model.capabilities.drawing import (
    Drawing,
    data_for_statistic,
)
from gofjax.model.capabilities.tabulation import Tabulation, binned, cells_at
from gofjax.model.cells import Cells, merging_groups
from gofjax.model.problem import Problem
from gofjax.numerics import tails

# The limiting laws of the quadratic distances hold to a few parts in 10,000 from here on.
_LARGE_SAMPLE = 100


@warns
def gof(
    fit: Fit,
    statistic: str | Callable[[PyTree, PyTree], Array] | None = None,
    *,
    method: str = "auto",
    bins: Any = None,
    min_expected: float | None = None,
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """Test whether the data could have come from the fitted model.

    `statistic` is "pearson", "deviance", "ks", "cvm", "ad" or a JAX function of (params, data).
    The default for `gj.glm` looks for a wrong link, a missing curve and a wrong scatter, and its
    `findings` say which it sees. For other fits it is "ad" for continuous or censored samples, the
    lack of fit from repeated x where there is no sigma, and otherwise "pearson". `bins` cuts raw
    values into cells, by edges or by a number of equiprobable cells. `min_expected` merges
    neighbouring cells until each expects that many.

    `"auto"` uses a table only where theory says that it holds. Otherwise it simulates from the
    fit, and refits each replicate with the same estimator.
    """
    refit = Refit.of(fit)
    request = Request(method, n_resamples, Plan.of(key, run, fit))
    require_choice("method", method, (*METHODS, "press"))

    if statistic is None:
        in_cells = bins is not None or min_expected is not None
        if fit.problem.sole_offers(OwnTestOfFit) and not in_cells and method != "press":
            return fit.problem.sole(OwnTestOfFit).model.test_of_fit(fit, request, run)
        if fit.traits.estimates_scale and not in_cells:
            return lack_of_fit(fit, request)
        statistic = "pearson" if in_cells else default_test(fit.problem)
    if not callable(statistic):
        require_choice("statistic", statistic, [*CELL_TESTS, *EDF_TESTS])
    if fit.problem.weighted:
        return weighted_test(fit, statistic, method, bins, min_expected)
    if statistic in CELL_TESTS:
        return _cell_test(fit, refit, str(statistic), bins, min_expected, request)
    if bins is not None or min_expected is not None or method == "press":
        raise ValueError('bins, min_expected and "press" are for "pearson" and "deviance".')
    return _raw_test(fit, refit, statistic, request)


def _cell_test(
    fit: Fit, refit: Refit, name: str, bins: Any, min_expected: float | None, request: Request
) -> TestResult:
    method = request.method
    if fit.traits.estimates_scale:
        raise ValueError(NO_SCALE)
    problem = binned(fit.problem, fit.theta, bins)
    for at in problem.each(Tabulation):
        if idle := at.model.idle_statistics.get(name if min_expected is None else "merged"):
            raise ValueError(idle)
    measure = CellSum(name, _groups(problem, fit.theta, min_expected))
    value, cells = to_host(_measure_cells(measure, problem, fit.theta))
    df = xp.round(cells.freedom - fit.rank).astype(int)
    objection, cells = _examined(fit, measure, value, cells, method) or (HIDDEN, cells)

    def simulation(why: str) -> Calibration:
        ready, ties = simulating(replace(refit, problem=problem), False)
        return by_refitting(ready, ties, measure, value, request, why)

    cautions: tuple[str, ...]
    if method == "press":
        if fit.space.size:
            raise ValueError(
                'method="press" holds only where nothing was fitted, since fitting removes much '
                'of the small-count variance. Use method="auto".'
            )
        calibration = press(name, value, cells)
        cautions = ()
    else:
        if not objection and problem.sole_offers(Cdf):
            objection = simulating(refit, True)[1] and "the values have ties"
        table = functools.partial(from_chi2, value, df)
        draws = problem.offers(Drawing)
        calibration, cautions = calibrate(method, objection, table, simulation, draws)
    title = f"{CELL_TESTS[name]} test of fit"
    return TestResult(value, df, calibration, title, cells, cautions=cautions, of_fit=True)


@inspects(otherwise=None)
def _examined(
    fit: Fit, measure: CellSum, value: Array, cells: Cells, method: str
) -> tuple[str | None, Cells]:
    """Any objection to the table, and the cells less the empty ones that pad them."""
    df = cells.freedom - fit.rank
    merged = measure.groups is not None
    same_cells = not merged and not np.isnan(fit.chi2)  # which needs no binning
    _require_freedom(value, df if same_cells or method != "auto" else cells.freedom)
    objection = table_objection(fit, cells, measure.name, max(df, 1))
    if fit.rank and merged:
        objection = objection or "the parameters came from the cells before merging"
    used = slice(None if same_cells else np.flatnonzero(cells.weight)[-1] + 1)
    return objection, cells.only(used)


def _raw_test(fit: Fit, refit: Refit, statistic: Any, request: Request) -> TestResult:
    models = [] if callable(statistic) else [at.model for at in fit.problem.each(Cdf, None, False)]
    discrete = any(model.discrete for model in models)
    censored = any(isinstance(model, Empirical) and not model.ranked for model in models)
    ready, ties = simulating(refit, not discrete)
    problem = ready.problem
    measure = _raw_measure(statistic, fit, ready.problem, discrete)
    value = to_host(_measure(measure, problem, fit.theta))
    hidden = not is_visible(value)
    objections = {
        "this statistic has no table": callable(statistic),
        "the values are censored": censored,
        "the values are whole numbers": discrete,
        "the parameters were fitted": fit.space.size > 0,
        "the values have ties": ties is not None,
        HIDDEN: hidden,
        "the sample is small": statistic != "ks" and problem.units < _LARGE_SAMPLE,
    }
    objection = next((text for text, raised in objections.items() if raised), None)

    def table(why: str) -> Calibration:
        if callable(statistic) or hidden or discrete or censored:
            raise ValueError(f'There is no table to use, since {objection}. Use method="simulate".')
        if statistic == "ks":
            log_tail = tails.kolmogorov_log_sf(float(value), problem.units)
        else:
            log_tail = tails.quadratic_edf_log_sf(float(value), statistic)
        kind = "exact" if statistic == "ks" else "asymptotic"
        return from_table(np.float64(log_tail), f"{kind} table for a known distribution, {why}")

    simulation = functools.partial(by_refitting, ready, ties, measure, value, request)
    calibration, cautions = calibrate(request.method, objection, table, simulation)
    result = TestResult(value, None, calibration, "Test of fit", cautions=cautions, n=problem.units)
    if callable(statistic):
        return replace(result, reference="")
    title = f"{EDF_TESTS[statistic]} test of fit"
    return replace(
        result, name=title, of_fit=True, reference="" if discrete or censored else statistic
    )


def _raw_measure(statistic: Any, fit: Fit, problem: Problem, discrete: bool) -> Discrepancy:
    if callable(statistic):
        data = data_for_statistic(problem)
        return OwnStatistic(trace(statistic, fit.params, data, name="statistic"))
    return EdfDistance(statistic, discrete)


def _groups(problem: Problem, theta: Array, min_expected: float | None) -> Array | None:
    cells = to_host(compiled(cells_at)(problem, theta))
    if cells is None:
        raise ValueError(Tabulation.absent)
    if min_expected is None:
        return None
    require_direct("min_expected", cells)
    if np.any((cells.sparsity == 0) & (cells.expected != 0)):
        raise ValueError("min_expected merges cells of counts, and these are measurements.")
    return merging_groups(cells.expected, min_expected)


def _require_freedom(value: Number, df: Number) -> None:
    if np.isnan(value):
        raise ValueError("Every cell is empty, so there is nothing to test.")
    if df <= 0:
        raise ValueError(
            "The fit leaves no degrees of freedom, so there is nothing to test it with. Use more "
            "cells or fewer parameters."
        )


@compiled
def _measure(measure: Discrepancy, problem: Problem, theta: Array) -> Array:
    return measure(problem, theta)


@compiled
def _measure_cells(measure: CellSum, problem: Problem, theta: Array) -> tuple[Array, Cells]:
    return measure(problem, theta), measure.cells(problem, theta)
