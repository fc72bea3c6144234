"""What a fit can say of its own significance, with no refits."""

from typing import Any

import numpy as np

from gofjax.engine.base.records import Array, Number
from gofjax.model.capabilities.drawing import UNCHECKED
from gofjax.model.capabilities.tabulation import cells_objection
from gofjax.model.cells import Cells
from gofjax.numerics.tails import chi2_log_sf, f_log_sf
from gofjax.results.status import Status


def table_objection(fit: Any, cells: Cells, statistic: str, df: Number) -> str | None:
    """Why the χ² table does not hold for this fit's cells, or None if it does."""
    if fit.flat_at_bound.any():
        return "a parameter is on a bound"
    if fit.rank and not fit.estimator.efficient:
        return f"{fit.estimator.name} is not efficient, which inflates χ²"
    own = cells_objection(fit.problem, fit.theta)
    if own not in (None, UNCHECKED):
        return own
    return cells.objection(statistic, df) or own


def coefficient_tests(fit: Any) -> tuple[Array, Array]:
    """Each estimate over its error, and the log of its two-sided p-value against zero."""
    usable = np.isfinite(fit.flat_stderr) & ~fit.summary.exact & ~fit.flat_at_bound
    usable &= (fit.flat_stderr > 0) & (fit.status != Status.UNBOUNDED)
    usable &= fit.traits.linear | np.isin(fit.names, fit.traits.coefficients)
    t = fit.theta / np.where(usable, fit.flat_stderr, np.nan)
    return t, chi2_log_sf(t**2, 1) if fit.flat_df is None else f_log_sf(t**2, 1, fit.flat_df)
