"""Linear least squares, and what is usually reported of it."""

import dataclasses
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.significance import coefficient_tests
from gofjax.fitting.estimators.methods import with_loss
from gofjax.fitting.estimators.sandwich_tests import joint_test
from gofjax.fitting.functions.fit import fit as fit_to_data
from gofjax.fitting.functions.fit import labelled
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import as_column, masks_of, require_finite
from gofjax.inputs.tables import as_frame, require_columns
from gofjax.model.model import Point
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.tails import f_log_sf
from gofjax.regressions.formulas import design_matrices as formulas
from gofjax.regressions.formulas.axis import Axis
from gofjax.regressions.least_squares.model import Linear, as_matrix
from gofjax.regressions.least_squares.regressors import Regressors
from gofjax.results import formatting
from gofjax.results.formatting import number
from gofjax.results.report import Report
from gofjax.results.tabular import Tabular


def linear_fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    loss: Any = None,
    nan_policy: str = "raise",
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit y = X @ params by least squares. X is taken as given, with no intercept added.

    `weights` are relative inverse variances; a row of weight 0 is left out. `loss` is as for
    `gj.curve_fit`.
    """
    require_aligned(X=X, y=y, weights=weights)
    matrix = as_matrix("X", X, None)
    if masks := masks_of(X):
        matrix = np.ma.array(matrix, mask=masks[0])
    header = tuple(getattr(X, "columns", ()))
    named = header if header and len(set(header)) == len(header) else None
    likelihood = Linear(matrix, weights, nan_policy, header=named)
    return labelled(
        fit_to_data(likelihood, y, method=with_loss(loss), bounds=bounds, fixed=fixed), (X, y)
    )


def ols(
    formula: str,
    table: Any,
    *,
    weights: Any = None,
    loss: Any = None,
    nan_policy: str = "raise",
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit a formula such as "y ~ x + C(group)" to a table. `weights` may name a column.

    Formulas are formulaic's, and may call Python, so do not pass one from an untrusted source.
    """
    frame = as_frame(table)
    design = formulas.materialise(formula, frame, nan_policy)
    if isinstance(weights, str):
        require_columns([weights], frame)
        weights = frame[weights]
    if weights is not None:
        require_aligned(table=frame, weights=weights)
        weights = as_column("weights", weights, None, len(frame))
        if design.kept is not None:
            weights = weights[design.kept]
    axis = Axis.of(frame, [design.terms], design.kept)
    likelihood = Linear(as_matrix("X", design.matrix, None), weights, nan_policy, design, axis=axis)
    fit = fit_to_data(likelihood, design.y, method=with_loss(loss), bounds=bounds, fixed=fixed)
    return labelled(fit, table).with_table(frame.copy(deep=False))


@record
class Regression(Tabular):
    """The coefficient table, and the split sst = ssm + sse with the overall F test."""

    _: dataclasses.KW_ONLY
    sst: float
    ssm: float
    sse: float
    df_model: int
    df_residual: int
    r_squared: float
    adjusted_r_squared: float
    f_statistic: float
    f_log_pvalue: float
    # The degrees of freedom of a robust F, which are its own.
    f_df: tuple[int, float] | None = None

    figures = (
        "sst ssm sse df_model df_residual r_squared adjusted_r_squared f_statistic f_log_pvalue "
        "f_pvalue f_df"
    )

    @property
    def f_pvalue(self) -> float:
        return float(np.exp(self.f_log_pvalue))

    def report(self) -> Report:
        report = super().report()
        sst, ssm, sse = (number(value, 6) for value in (self.sst, self.ssm, self.sse))
        df, error_df = self.f_df or (self.df_model, self.df_residual)
        report.facts |= {
            "sums of squares": f"total {sst} = model {ssm} + error {sse}",
            "R²": f"{number(self.r_squared)}, adjusted {number(self.adjusted_r_squared)}",
            "overall F": f"{number(self.f_statistic)} on {df} and {number(error_df)} "
            f"degrees of freedom, p = {formatting.exponential(self.f_log_pvalue)}",
        }
        return report


def linear_table(fit: Fit) -> Regression:
    model = require_linear(fit).model
    sst, explained = map(float, _sums_of_squares(fit.problem, fit.theta))
    sse = float(fit.chi2)
    # With a held coefficient or a robust loss, residuals are not orthogonal to the fit.
    held = bool(fit.space.held or fit.flat_at_bound.any()) or fit.estimator.resists_outliers
    ssm = sst - sse if held else explained
    t, log_p = coefficient_tests(fit)
    columns = {"term": np.array(fit.names), "estimate": fit.theta, "stderr": fit.flat_stderr}
    if fit.errors.df is not None:
        columns["df"] = np.where(np.isnan(t), np.nan, fit.errors.df)
    columns |= {"t": t, "pvalue": np.exp(log_p)}
    df_model = int(fit.rank - model.centred)
    df = int(fit.df)
    testable = df_model > 0 and df > 0 and not fit.summary.exact and not held
    f = ssm / df_model / (sse / df) if testable else np.nan
    f_df = None
    facts = {"errors": fit.traits.convention} if fit.traits.robust else {}
    if fit.traits.robust and testable:
        rows = _about_the_mean(model) if model.centred else np.eye(len(fit.theta))
        test = joint_test(fit, rows.astype(fit.theta.dtype), rows @ fit.theta)
        f = float(test.statistic) if test.df else np.nan
        f_df = (int(test.df), float(test.error_df or df))
    return Regression(
        model.title,
        columns,
        facts,
        notes=tuple(fit.report().notes),
        sst=sst,
        ssm=ssm,
        sse=sse,
        df_model=df_model,
        df_residual=df,
        r_squared=float(fit.r_squared),
        adjusted_r_squared=float(1 - (1 - fit.r_squared) * (df_model + df) / (df or np.nan)),
        f_statistic=f,
        f_log_pvalue=float(f_log_sf(f, *(f_df or (df_model, df)))),
        f_df=f_df,
    )


def _about_the_mean(model: Regressors) -> np.ndarray:
    """Contrasts that are all zero just where the fitted values are all the same."""
    matrix = np.asarray(model.matrix, float)
    norms = np.linalg.norm(matrix - matrix[0], axis=0)
    norms = np.where(norms > 0, norms, np.inf)
    _, sizes, rows = np.linalg.svd(np.linalg.qr((matrix - matrix[0]) / norms, mode="r"))
    kept = sizes > epsilon(model.matrix) ** tolerances.SINGULAR_VALUE * sizes[0]
    return rows[: kept.sum()] * np.where(norms < np.inf, norms, 0)


def r_squared(y: Any, predicted: Any, *, weights: Any = None) -> float:
    """1 - SSE / SST for any predictions of any data. It is negative if the mean does better."""
    require_aligned(y=y, predicted=predicted, weights=weights)
    y = as_column("y", y, np.float64)
    if weights is None:
        weights = np.ones(len(y))
    given = {"y": y, "predicted": predicted, "weights": weights}
    y, predicted, weights = (
        as_column(name, values, np.float64, len(y)) for name, values in given.items()
    )
    for name, values in zip(given, (y, predicted, weights), strict=True):
        require_finite(name, values)
    total = weights @ (y - y[0] - np.average(y - y[0], weights=weights)) ** 2
    if total > 0:
        return float(1 - weights @ (y - predicted) ** 2 / total)
    return np.nan


def require_linear(fit: Fit) -> Point[Regressors]:
    require_usable(fit)
    require_direct("A regression table", fit)
    if not fit.problem.sole_offers(Regressors):
        raise TypeError(Regressors.absent)
    return fit.problem.sole(Regressors, fit.theta)


@compiled
def _sums_of_squares(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """Of the data and of the fitted values, since the difference of two such sums can cancel."""
    at = problem.sole(Regressors, theta)
    fitted = replace(at.observed, values=at.model.mean(at.params))
    return at.model.total_squares(at.observed), at.model.total_squares(fitted)
