"""The test of fit for weighted events, which cannot be simulated."""

from typing import Any

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.laws import from_chi2
from gofjax.inference.calibration.result import TestResult
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS
from gofjax.model.capabilities.tabulation import binned, cells_at
from gofjax.model.cells import Cells
from gofjax.model.problem import Problem
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.linalg import column_basis

# Plain counts in the same sum must expect this many in each cell.
_LEAST_EXPECTED = 5.0


def weighted_test(
    fit: Fit, statistic: Any, method: str, bins: Any, min_expected: Any
) -> TestResult:
    """Pearson's sum over merged cells, less the part that a change of parameters would remove.

    That follows the χ² table whatever the estimator (Dzhaparidze and Nikulin 1974).
    """
    if statistic != "pearson" or method not in ("auto", "asymptotic") or min_expected is not None:
        raise ValueError(
            'Weighted events have only the default "pearson" test, which merges cells by itself. '
            + NO_LAW_OF_WEIGHTS
        )
    require_direct("Merging cells of weighted events for a test", fit)
    value, rank, cells = to_host(_unexplained(binned(fit.problem, fit.theta, bins), fit.theta))
    df = int(cells.freedom - rank)
    if df <= 0:
        raise ValueError(
            "The weighted events are too few to test the fit: once merged to at least 25 effective "
            "events each, the cells leave no degrees of freedom."
        )
    if cells.sparsity.max() > 1 / _LEAST_EXPECTED:
        raise ValueError(
            f"A cell of plain counts expects only {1 / cells.sparsity.max():.3g}, too few for the "
            "χ² table, and the weighted events beside it cannot be simulated. Use wider cells."
        )
    calibration = from_chi2(value, df, "on cells merged until their sums are near normal")
    shown = cells.only(cells.weight > 0)
    name = "Pearson's χ² test of fit for weighted events"
    return TestResult(value, df, calibration, name, shown, of_fit=True)


@compiled
def _unexplained(problem: Problem, theta: Array) -> tuple[Array, Number, Cells]:
    def residuals(theta: Array) -> Array:
        cells = cells_at(problem, theta)
        assert cells is not None
        return jnp.where(cells.weight > 0, cells.residuals, 0)

    if (cells := cells_at(problem, theta)) is None:
        raise ValueError("A term of this sum has no cells to compare, so there is no χ² test.")
    if not len(theta):
        return jnp.sum(residuals(theta) ** 2), 0, cells
    pulls, slopes = jacobian(residuals, theta, reverse=False)
    basis = column_basis(slopes.T, epsilon(theta))
    return jnp.sum((pulls - basis @ (pulls @ basis)) ** 2), basis.any(0).sum(), cells
