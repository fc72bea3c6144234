"""Tests on tables of counts, with no model to fit."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import holds, inspects, warns
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.job import FitJob
from gofjax.inference.calibration.laws import from_chi2, from_table
from gofjax.inference.calibration.policy import HIDDEN, METHODS, Request, calibrate
from gofjax.inference.calibration.result import Calibration, TestResult
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.testing.goodness.discrepancies import tail_of_sum
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import NOT_COUNTS, as_count, require_choice, require_whole
from gofjax.likelihoods.counts.tally import as_counts, total_of
from gofjax.model.cells import Cells, merging_groups
from gofjax.numerics import samplers
from gofjax.numerics.tails import chi2_log_sf

CELL_TESTS = {"pearson": "Pearson's χ²", "deviance": "Deviance (G)"}

# Relative. Expected counts that were typed to seven digits pass.
_TOTALS_AGREE = 1e-6
# A cell's variance is at most about a sixteenth of the total, so below this total none varies
# widely.
_SMALL_TOTAL = 15 * samplers.SEARCHED_VARIANCE


@warns
def chisquare(
    observed: Any,
    expected: Any,
    *,
    sampling: str | None = None,
    statistic: str = "pearson",
    method: str = "auto",
    min_expected: float | None = None,
    constraints: int = 0,
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """Test counts against expected counts that were not fitted to them.

    `"multinomial"` sampling holds the total, and rescales `expected` to it; `"poisson"` does not.
    With neither, the totals must agree. `constraints` counts further linear constraints that the
    counts obey, each of which costs a degree of freedom. `method="press"` calibrates Pearson's
    sum by its small-count variance, without simulating.
    """
    require_choice("sampling", sampling, (None, "multinomial", "poisson"))
    require_choice("statistic", statistic, CELL_TESTS)
    require_choice("method", method, (*METHODS, "press"))
    require_aligned(observed=observed, expected=expected)
    if hasattr(observed, "columns") and hasattr(expected, "columns"):
        require_aligned(**{"observed.T": observed.T, "expected.T": expected.T})
    observed = as_counts("observed", observed)
    expected = as_counts("expected", expected)
    require_whole("observed", observed, NOT_COUNTS)
    request = Request(method, n_resamples, Plan.of(key, run, (observed, expected)))
    shape = observed.shape
    held = sampling != "poisson"
    if expected.shape != shape:
        raise ValueError(f"observed has shape {shape} but expected has {expected.shape}.")
    wanted = total_of("expected", expected)
    if held:
        total = total_of("observed", observed)
        if sampling is None and holds((total / wanted - 1) ** 2 > _TOTALS_AGREE**2):
            raise ValueError(
                f"observed sums to {total:.10g} but expected to {wanted:.10g}. Pass "
                'sampling="poisson" to test the totals too, or sampling="multinomial" to rescale '
                "expected and test only the shape."
            )
        expected = expected * (total / wanted)
    observed = observed.reshape(-1)
    expected = expected.reshape(-1)
    if min_expected is not None:
        groups = merging_groups(expected, min_expected)
        observed = np.bincount(groups, observed)
        expected = np.bincount(groups, expected)
        shape = observed.shape
    extra = as_count("constraints", constraints, 0)
    cells = to_host(_cells(observed, expected, constraints=held + extra))
    value = cells.contributions(statistic).sum()
    df = cells.freedom.astype(int)

    def simulation(why: str) -> Calibration:
        if extra:
            raise ValueError(
                f"Counts under unknown constraints cannot be simulated ({why}). Merge cells with "
                'min_expected=, fit the constraints with gj.fit_counts, or use method="asymptotic".'
            )
        job = _Known(expected, held, statistic)
        return by_simulation(job, value, request, why, tail=tail_of_sum(statistic))

    cautions: tuple[str, ...]
    if method == "press":
        calibration = press(statistic, value, cells)
        cautions = ()
    else:
        objection = _objection(cells, statistic, df)
        calibration, cautions = calibrate(
            method, objection, lambda why: from_chi2(value, df, why), simulation
        )
    name = f"{CELL_TESTS[statistic]} test"
    return TestResult(value, df, calibration, name, cells, shape, None, cautions, True)


@record
class ContingencyResult(TestResult):
    """A test of independence, whose cells have the shape of the table."""

    @property
    def standardized_residuals(self) -> Array:
        """Residuals over their standard deviations given the margins, so near standard normal."""
        expected = self.expected
        residuals = self.residuals
        assert expected is not None and residuals is not None
        rows, columns = (expected.sum(axis, keepdims=True) / expected.sum() for axis in (1, 0))
        return residuals / ((1 - rows) * (1 - columns)) ** 0.5


@warns
def contingency(
    table: Any,
    *,
    statistic: str = "pearson",
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> ContingencyResult:
    """Test whether the rows and columns of a table of counts are independent.

    There is no continuity correction. Simulation holds both margins, which makes it exact.
    """
    require_choice("statistic", statistic, CELL_TESTS)
    require_choice("method", method, METHODS)
    counts = as_counts("table", table)
    if counts.ndim != 2:
        raise ValueError(f"table must have rows and columns; got shape {counts.shape}.")
    require_whole("table", counts, NOT_COUNTS)
    _refuse_margins(table, counts)
    request = Request(method, n_resamples, Plan.of(key, run, counts))
    rows = counts.sum(1)
    columns = counts.sum(0)
    expected = rows[:, None] * columns / total_of("table", counts)
    cells = to_host(_cells(counts.reshape(-1), expected.reshape(-1), constraints=0))
    value = cells.contributions(statistic).sum()
    df = ((rows > 0).sum() - 1) * ((columns > 0).sum() - 1)

    def simulation(why: str) -> Calibration:
        job = _GivenMargins(rows, columns, statistic, not holds(rows.sum() < _SMALL_TOTAL))
        why = f"with both margins held, {why}"
        return by_simulation(job, value, request, why, tail=tail_of_sum(statistic))

    calibration, cautions = calibrate(
        method, _objection(cells, statistic, df), lambda why: from_chi2(value, df, why), simulation
    )
    labels = tuple(tuple(map(str, axis)) for axis in table.axes) if hasattr(table, "axes") else None
    name = f"{CELL_TESTS[statistic]} test of independence"
    return ContingencyResult(
        value, df, calibration, name, cells, counts.shape, labels, cautions, True
    )


def _refuse_margins(table: Any, counts: Array) -> None:
    for axis, labels in enumerate(getattr(table, "axes", ())):
        named = str(labels[-1]).strip().lower() in ("all", "total", "totals", "sum")
        if named and np.array_equal(2 * counts.take(-1, axis), counts.sum(axis)):
            raise ValueError(
                f"The {('row', 'column')[axis]} {labels[-1]!r} holds the totals of the others, "
                "which are not data. Drop it, as with margins=False."
            )


def press(statistic: str, value: Array, cells: Cells) -> Calibration:
    """Pearson's sum against a χ² scaled to its exact mean and small-count variance."""
    if statistic != "pearson" or holds(cells.constraints > 1):
        raise ValueError('method="press" is for Pearson\'s sum with no further constraints.')
    df = cells.freedom
    variance = 2 * cells.freedom + cells.sparsity.sum()
    variance -= cells.constraints * ((df + 1) ** 2 + 2 * df) / cells.expected.sum()  # multinomial
    stretch = variance / (2 * df)
    shown = f" ({variance:.6g}, not {2 * df:g})" if holds(variance > 0) else ""
    method = f"Press's approximation, a χ² scaled to the small-count variance{shown}, as requested"
    return from_table(chi2_log_sf(value / stretch, df / stretch), method)


@inspects(otherwise=HIDDEN)
def _objection(cells: Cells, statistic: str, df: Array) -> str | None:

    if df <= 0:
        raise ValueError("The counts leave no degrees of freedom, so there is nothing to test.")
    return cells.objection(statistic, df)


@compiled
def _cells(observed: Array, expected: Array, *, constraints: int) -> Cells:
    return replace(Cells.of_counts(observed, expected), constraints=constraints)


class _Table(FitJob):
    statistic: str
    retries = False

    def score(self, counts: Array, expected: Array) -> Replicate:
        value = Cells.of_counts(counts, expected).contributions(self.statistic).sum()
        return value, ~jnp.isnan(value)


@record
class _Known(_Table):
    expected: Array
    total_held: bool = static()
    statistic: str = static()

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        if self.total_held:
            counts = samplers.multinomial(key, jnp.round(self.expected.sum()), self.expected)
        else:
            counts = samplers.poisson(key, self.expected)
        return self.score(counts, self.expected)

    @property
    def size(self) -> int:
        return len(self.expected)


@record
class _GivenMargins(_Table):
    rows: Array
    columns: Array
    statistic: str = static()
    # Whether a cell may vary widely. Its variance is about a sixteenth of the total at most.
    wide: bool = static()

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        """Each row takes its total from what the columns have left, one cell at a time."""

        def fill_cell(state: tuple[Array, Array], cell: tuple[Array, Array]) -> tuple[Any, Array]:
            wanted, pool = state
            key, available = cell
            count = samplers.hypergeometric(key, available, pool - available, wanted, self.wide)
            return (wanted - count, pool - available), count

        def fill_row(left: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            keys = jax.random.split(row[0], len(left))
            counts = lax.scan(fill_cell, (row[1], left.sum()), (keys, left))[1]
            return left - counts, counts

        keys = jax.random.split(key, len(self.rows))
        counts = lax.scan(fill_row, self.columns, (keys, self.rows))[1]
        expected = self.rows[:, None] * self.columns / self.rows.sum()
        return self.score(counts.reshape(-1), expected.reshape(-1))

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)
