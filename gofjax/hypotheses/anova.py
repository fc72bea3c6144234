"""Analysis of variance."""

from typing import Any

import numpy as np

from gofjax.core.inputs import require_choice
from gofjax.core.status import warn
from gofjax.estimation.regression import require_linear
from gofjax.estimation.requirements import require_likelihood
from gofjax.estimation.result import Fit
from gofjax.estimation.robust_contrasts import joint_test
from gofjax.likelihoods.formula import Term
from gofjax.numerics.linalg import column_basis, epsilon
from gofjax.numerics.tails import f_log_sf


def anova(fit: Fit, type: int = 1) -> Any:
    """A DataFrame with a row for each term but the intercept, and then "Residual".

    Type 1 adds the terms in order. Type 2 adds each after all those that do not contain it. Type 3
    adds each after all the others, under sum-to-zero contrasts. A robust fit gets Wald's F for the
    same hypotheses, with a column `error_df`, and no sums of squares.
    """
    import pandas as pd

    require_choice("type", type, (1, 2, 3))
    at = require_linear(fit)
    if not fit.traits.robust:
        require_likelihood(fit)
    if fit.space.held or fit.flat_at_bound.any():
        raise ValueError("An ANOVA needs every coefficient free. Use gj.lr_test for this fit.")
    matrix, y = np.asarray(at.model.matrix, float), np.asarray(fit.problem.data, float)
    formula = at.model.terms_of
    terms = _columns_as_terms(matrix, fit.names) if formula is None else formula.terms
    intercept = [term for term in terms if not term.factors]
    terms = [term for term in terms if term.factors]
    if type == 3 and at.model.to_sum_contrasts is not None:
        matrix = matrix @ at.model.to_sum_contrasts
    if intercept:  # shifts then change nothing, and leading digits that all rows share drop out
        y = y - y[0]
        varying = [column for term in terms for column in term.columns]
        matrix = matrix - np.isin(np.arange(matrix.shape[1]), varying) * matrix[0]
    weights = 1.0 if (factor := at.observed.factor) is None else np.sqrt(factor)
    # A robust test is of the coefficients, so their own columns take the response's place.
    responses = at.model.matrix if fit.traits.robust else y
    whitened = np.column_stack([matrix, responses]) * (at.model.noise.whitener * weights)[:, None]
    triangle: Any = np.linalg.qr(whitened, mode="r")
    response = triangle[:, matrix.shape[1] :]

    def project(some: list[Term]) -> tuple[np.ndarray, int]:
        """The response's projection on these terms, and their rank."""
        columns = triangle[:, [column for term in intercept + some for column in term.columns]]
        basis = column_basis(columns, epsilon(fit.theta))
        return basis @ (basis.T @ response), int(basis.any(0).sum())

    rows: dict[str, tuple[Any, ...]] = {}
    for i, term in enumerate(terms):
        others = terms[:i] + terms[i + 1 :]
        before = [terms[:i], [t for t in others if not term.factors < t.factors], others][type - 1]
        (without, low), (within, high) = project(before), project([*before, term])
        if fit.traits.robust:
            rows[term.name] = _robust_row(fit, within - without, high - low)
        else:
            rows[term.name] = (high - low, np.sum((within - without) ** 2) * (high > low))
    if fit.traits.robust:
        return pd.DataFrame.from_dict(rows, "index", columns=["df", "error_df", "F", "pvalue"])
    rows["Residual"] = (int(fit.df), np.sum((response - project(terms)[0]) ** 2))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["df", "sum_sq"])
    table["mean_sq"] = table.sum_sq / table.df.where(table.df > 0)
    if fit.summary.exact:
        warn("The fit is exact (zero residual), so there is no error to form F ratios with.")
    error = np.nan if fit.summary.exact else table.mean_sq.iloc[-1]
    table["F"] = (table.mean_sq / error).where(table.index != "Residual")
    table["pvalue"] = [np.exp(f_log_sf(row.F, row.df, fit.df)) for row in table.itertuples()]
    return table


def _robust_row(fit: Fit, effects: np.ndarray, rank: int) -> tuple[Any, ...]:
    """`effects` times the coefficients is what a term adds to the fitted values."""
    if not rank or fit.summary.exact:
        return rank, np.nan, np.nan, np.nan
    directions = np.linalg.svd(effects / fit.errors.scale, full_matrices=False)[0][:, :rank]
    contrasts = (directions.T @ effects).astype(fit.theta.dtype)
    test = joint_test(fit, contrasts, contrasts @ fit.theta)
    figures = (test.error_df, test.statistic, np.exp(test.log_pvalue))
    return int(test.df), *(figure if test.df else np.nan for figure in figures)


def _columns_as_terms(matrix: np.ndarray, names: tuple[str, ...]) -> list[Term]:
    constant = np.flatnonzero((matrix == matrix[0]).all(0) & (matrix[0] != 0))[:1]
    return [Term(k, frozenset([] if i in constant else [k]), (i,)) for i, k in enumerate(names)]
