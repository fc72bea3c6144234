"""The test of fit for weighted events, which cannot be simulated."""

from typing import Any

import jax
import jax.numpy as jnp

from gofjax.core.compilation import compiled
from gofjax.core.records import Array, is_traced, replace, to_host, under_transform
from gofjax.estimation.fit import Fit
from gofjax.hypotheses.calibration import from_chi2
from gofjax.hypotheses.result import TestResult
from gofjax.likelihoods.base import NO_LAW_OF_WEIGHTS
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import column_basis, epsilon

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
    if is_traced(fit) or under_transform():
        raise ValueError("Under jit or vmap, cells of weighted events cannot be merged for a test.")
    problem = fit.problem
    binned = problem.likelihood.binned(bins, fit.params, problem.data, problem.weights)
    value, rank, cells = to_host(_unexplained(replace(problem, likelihood=binned), fit.theta))
    df = int(cells.freedom - rank)
    if df <= 0:
        raise ValueError(
            "The weighted events are too few to test the fit: once merged to at least 25 effective "
            "events each, the cells leave no degrees of freedom."
        )
    if cells.sparsity.max() * _LEAST_EXPECTED > 1:
        raise ValueError(
            f"A cell of plain counts expects only {1 / cells.sparsity.max():.3g}, too few for the "
            "χ² table, and the weighted events beside it cannot be simulated. Use wider cells."
        )
    calibration = from_chi2(value, df, "on cells merged until their sums are near normal")
    shown = jax.tree.map(lambda values: values[cells.weight > 0], cells)
    name = "Pearson's χ² test of fit for weighted events"
    return TestResult(value, df, calibration, name, shown, of_fit=True).announced()


@compiled
def _unexplained(problem: Problem, theta: Array) -> tuple[Array, Array, Cells]:
    def residuals(theta: Array) -> tuple[Array, tuple[Array, Cells]]:
        cells = problem.cells(theta)
        if cells is None:
            raise ValueError("A term of this sum has no cells to compare, so there is no χ² test.")
        pulls = jnp.where(cells.weight > 0, cells.residuals, 0)
        return pulls, (pulls, cells)

    if not len(theta):
        pulls, cells = residuals(theta)[1]
        return pulls @ pulls, 0, cells
    slopes, (pulls, cells) = jax.jacfwd(residuals, has_aux=True)(theta)
    basis = column_basis(slopes, epsilon(theta))
    return jnp.sum((pulls - basis @ (pulls @ basis)) ** 2), basis.any(0).sum(), cells
