"""Regression with any family."""

from collections.abc import Callable, Mapping
from typing import Any

from gofjax.core.records import Array, PyTree
from gofjax.estimation.fit import fit, labelled
from gofjax.estimation.result import Fit
from gofjax.likelihoods.regression.covariates import specify
from gofjax.likelihoods.table import as_frame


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
    censored: Any = None,
    lower: Any = None,
    formulas: Mapping[str, str] | None = None,
    nan_policy: str = "raise",
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit a formula such as "y ~ x + group", whose response follows any family, to a table.

    The formula gives the family's mean or location through `link`. `formulas` gives others of its
    parameters covariates too, as in `{"zero": "x"}`. `offset`, `exposure`, `trials`, `weights`,
    `censored` and `lower` each take a column's name or an array. `weights` are frequencies, and
    the last two are as for `gj.fit_distribution`. Formulas may call Python, so do not pass one from
    an untrusted source.
    """
    given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
    given |= {"censored": censored, "lower": lower}
    frame = as_frame(table)
    likelihood, y = specify(formula, frame, family, link, formulas, given, nan_policy)
    if y is None:
        raise ValueError(f'formula needs a response, as in "y ~ x"; got {formula!r}.')
    found = fit(likelihood, y, log_prior=log_prior, bounds=bounds, fixed=fixed)
    return labelled(found, table).with_table(frame.copy(deep=False))
