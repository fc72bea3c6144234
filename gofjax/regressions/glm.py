"""Regression with any family."""

from collections.abc import Callable, Mapping
from typing import Any

from gofjax.engine.base.records import Array, PyTree
from gofjax.fitting.core.result import Fit
from gofjax.fitting.functions.fit import fit, labelled
from gofjax.inputs.tables import as_frame
from gofjax.regressions.covariates import specify


def glm(
    formula: str,
    table: Any,
    family: Any,
    *,
    link: str | Mapping[str, str] | None = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    weights: Any = None,
    frequencies: Any = None,
    censored: Any = None,
    lower: Any = None,
    formulas: Mapping[str, str] | None = None,
    nan_policy: str = "raise",
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit a formula such as "y ~ x + group", whose response follows any family, to a table.

    Formulas may call Python, so do not pass one from an untrusted source.

    Parameters
    ----------
    formula
        Gives the family's mean or location, through `link`.
    table
        A DataFrame, or a dict of columns.
    family, link
        A family or its name, and the name of a link, or a dict of one for each formula.
    offset, exposure, trials
        A term with no coefficient, a time at risk, and a binomial's size. Like the next four, each
        is a column's name or an array.
    weights
        Prior weights, as in R and `gj.ols`: a row of weight w has 1 / w of the variance.
    frequencies
        How many times each row was seen.
    censored, lower
        As for `gj.fit_distribution`.
    formulas
        Covariates for the family's other parameters, as in `{"zero": "x"}`.
    nan_policy, log_prior, bounds, fixed
        As for `gj.fit`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> table = {"dose": [0, 1, 2, 3], "dead": [1, 4, 13, 18]}
    >>> fit = gj.glm("dead ~ dose", table, "binomial", trials=20)
    >>> round(float(fit.params["dose"]), 2)
    1.79
    """
    given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
    given |= {"frequencies": frequencies, "censored": censored, "lower": lower}
    frame = as_frame(table)
    likelihood, y = specify(formula, frame, family, link, formulas, given, nan_policy)
    if y is None:
        raise ValueError(f'formula needs a response, as in "y ~ x"; got {formula!r}.')
    found = fit(likelihood, y, log_prior=log_prior, bounds=bounds, fixed=fixed)
    return labelled(found, table).with_table(frame.copy(deep=False))
