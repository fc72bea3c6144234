"""Analysis of variance, and of deviance."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import require_direct
from gofjax.engine.base.warning import warn
from gofjax.engine.compilation import evaluated
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_likelihood, require_single, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.estimators.sandwich_tests import joint_test
from gofjax.inference.calibration.policy import METHODS, Request
from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.scale import fitted_scatter
from gofjax.model.observations import weigh
from gofjax.numerics.linalg import column_basis
from gofjax.numerics.tails import f_log_sf
from gofjax.regressions.analyses.anova_table import AnovaTable
from gofjax.regressions.analyses.deviance import analysis_of_deviance
from gofjax.regressions.analyses.terms import comparisons
from gofjax.regressions.formulas.design_matrices import Term
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.regressions.least_squares.fitting import require_linear

_NOT_FREE = "An ANOVA needs every coefficient free. Use gj.lr_test for this fit."


class _Linear(NamedTuple):
    """A design as least squares sees it. `places` has each column's entry of theta."""

    matrix: Array
    y: Array
    whitener: Array
    terms: Sequence[Term]
    to_sum_contrasts: Array | None
    places: np.ndarray
    prefix: str = ""


def anova(
    fit: Fit,
    type: int | None = None,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> AnovaTable:
    """Analysis of variance or of deviance: a test of each term of a regression but the intercept.

    Parameters
    ----------
    fit
        From `gj.ols`, `gj.linear_fit` or `gj.glm`.
    type
        Type 1, the default for least squares, adds the terms in order. Type 2, the default for
        `gj.glm`, adds each after all those that do not contain it. Type 3 adds each after all the
        others, under sum-to-zero contrasts.
    method, n_resamples, key, **run
        As for `gj.lr_test`, whose p-value each term gets.

    Returns
    -------
    AnovaTable
        A DataFrame. A Gaussian fit gets sums of squares and F, and a last row "Residual". Any other
        gets df, the likelihood-ratio statistic, its F if a scatter was estimated, pvalue, and the
        method of that. A robust fit gets Wald's F for the same hypotheses.

    Examples
    --------
    >>> fit = gj.ols("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 5.1]})
    >>> round(float(gj.anova(fit).loc["x", "F"]))
    417
    """
    require_single(fit)
    if isinstance(type, Fit):
        raise TypeError("gj.anova takes one fit. Compare two with gj.lr_test(wide, narrow).")
    general = fit.problem.sole_offers(RegressionModel)
    if type is None:
        type = 2 if general else 1
    require_choice("type", type, (1, 2, 3))
    require_choice("method", method, METHODS)
    require_direct("An ANOVA", fit)
    if not fit.traits.robust:
        require_likelihood(fit, finite=not general)
    layout = fit.space.layout
    bound = fit.space.fill(fit.flat_at_bound, np.True_)
    stuck = set(np.array(layout.names)[bound])
    if stuck & set(fit.traits.coefficients if general else layout.names):
        raise ValueError(_NOT_FREE)
    if fit.traits.robust:
        rows = {
            design.prefix + name: _robust_row(fit, effects, rank, design.places)
            for design in (_of_regression(fit) if general else [_of_least_squares(fit)])
            for name, effects, rank in _effects(design, design.matrix, type, epsilon(fit.theta))
            if name is not None
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["df", "error_df", "F", "pvalue"])
        return AnovaTable.of(f"Robust Wald tests, type {type}", table)
    if not general or _is_gaussian(fit):
        linear = _of_regression(fit)[0] if general else _of_least_squares(fit)
        table = _sums_of_squares(fit, linear, type)
        return AnovaTable.of(f"Analysis of variance, type {type}", table)
    for caution in misfit(fit):
        warn(caution)
    rows = analysis_of_deviance(
        fit, type, Request(method, n_resamples, Plan.of(key, run, fit)), run
    )
    columns = ["df", "statistic", "F", "pvalue", "method"]
    table = pd.DataFrame.from_dict(rows, "index", columns=columns)
    if table["F"].isna().all():
        table = table.drop(columns="F")
    return AnovaTable.of(f"Analysis of deviance, type {type}", table)


def _sums_of_squares(fit: Fit, design: _Linear, type: int) -> Any:
    rows = {
        name or "Residual": (
            rank if name else int(fit.df),
            np.sum(effects**2) * (not name or rank > 0),
        )
        for name, effects, rank in _effects(design, design.y, type, epsilon(fit.theta))
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["df", "sum_sq"])
    table["mean_sq"] = table.sum_sq / table.df.where(table.df > 0)
    if fit.summary.exact:
        warn("The fit is exact (zero residual), so there is no error to form F ratios with.")
    error = np.nan if fit.summary.exact else table.mean_sq.iloc[-1]
    table["F"] = (table.mean_sq / error).where(table.index != "Residual")
    table["pvalue"] = [np.exp(f_log_sf(row.F, row.df, fit.df)) for row in table.itertuples()]
    return table


def _effects(
    design: _Linear, responses: Array, type: int, rounding: float
) -> Iterator[tuple[str | None, np.ndarray, int]]:
    """What each term adds to the fitted responses, with its rank; and last, what none does."""
    matrix = np.asarray(design.matrix, float)
    responses = np.asarray(responses, float)
    if type == 3 and design.to_sum_contrasts is not None:
        matrix = matrix @ design.to_sum_contrasts
    # With an intercept shifts change nothing, and leading digits that all rows share drop out.
    if any(not term.factors for term in design.terms):
        responses = responses - responses[0] * (responses.ndim == 1)
        varying = [column for term in design.terms if term.factors for column in term.columns]
        matrix = matrix - np.isin(np.arange(matrix.shape[1]), varying) * matrix[0]
    whitened = np.column_stack([matrix, responses]) * design.whitener[:, None]
    triangle: Any = np.linalg.qr(whitened, mode="r")
    response = triangle[:, matrix.shape[1] :]

    def project(columns: Sequence[int]) -> tuple[np.ndarray, int]:
        basis = column_basis(triangle[:, list(columns)], rounding)
        return basis @ (basis.T @ response), int(basis.any(0).sum())

    for name, before, own in comparisons(design.terms, type):
        without, low = project(before)
        within, high = project(before + own)
        yield name, within - without, high - low
    yield None, response - project(range(matrix.shape[1]))[0], 0


def _of_least_squares(fit: Fit) -> _Linear:
    at = require_linear(fit)
    model = at.model
    factor = at.observed.factor
    terms = model.terms_of.terms if model.terms_of else _columns_as_terms(model.matrix, fit.names)
    whitener = model.noise.whitener * (1.0 if factor is None else np.sqrt(factor))
    return _Linear(
        model.matrix, at.values, whitener, terms, model.to_sum_contrasts, np.arange(fit.space.size)
    )


def _of_regression(fit: Fit) -> list[_Linear]:
    """Each design, weighted by its rows' information."""
    require_usable(fit)
    at = fit.problem.sole(RegressionModel, fit.theta)
    found = []

    def weights() -> list[Array]:
        rows = at.model.row_information(at.model.inputs_at(at), at.values)
        return [weigh(row[-1], at.observed.factor) for row in rows]

    gaussian = _is_gaussian(fit)
    for design, entries, own in zip(
        at.model.designs, at.model.entries(at), evaluated(weights), strict=False
    ):
        own = own * at.params["scale"] ** 2 if gaussian else np.maximum(own, 0)
        y = at.values if design.offset is None or not gaussian else at.values - design.offset
        shape = (design.terms.terms, design.to_sum_contrasts, fit.space.sources[entries])
        found.append(_Linear(design.columns.T, y, np.sqrt(own), *shape, design.prefix))
    return found


def _is_gaussian(fit: Fit) -> bool:
    outcome = fit.problem.sole(RegressionModel).model.outcome
    return bool(fitted_scatter(fit.problem)) and outcome.links == (("loc", "identity"),)


def _robust_row(fit: Fit, effects: np.ndarray, rank: int, places: np.ndarray) -> tuple[Any, ...]:
    """`effects` times the coefficients is what a term adds to the fitted values."""
    if not rank or fit.summary.exact:
        return rank, np.nan, np.nan, np.nan
    effects = effects @ np.eye(fit.space.size)[places]
    directions = np.linalg.svd(effects / fit.errors.scale, full_matrices=False)[0][:, :rank]
    contrasts = (directions.T @ effects).astype(fit.theta.dtype)
    test = joint_test(fit, contrasts, contrasts @ fit.theta)
    figures = (test.error_df, test.statistic, np.exp(test.log_pvalue))
    return int(test.df), *(figure if test.df else np.nan for figure in figures)


def _columns_as_terms(matrix: Array, names: tuple[str, ...]) -> list[Term]:
    constant = np.flatnonzero((matrix == matrix[0]).all(0) & (matrix[0] != 0))[:1]
    return [Term(k, frozenset([] if i in constant else [k]), (i,)) for i, k in enumerate(names)]
