"""The result of any test."""

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.model.cells import Cells
from gofjax.numerics.tails import chi2_log_sf
from gofjax.results import formatting
from gofjax.results.formatting import number, plural
from gofjax.results.report import Report, Table
from gofjax.results.result import Result, Stored

# The level of the printout's verdict, the lower tail at which a fit is called too good, and the
# worst cells that it lists.
_REJECTED = 0.05
_TOO_GOOD = 0.001
_CELLS_SHOWN = 5
# No replicate is as extreme as the data if the p-value is below so many times its floor, halfway to
# the next. A departure within the second of a replicate's ties with it.
_AT_FLOOR = 1.5
_TIE = 1e-3
# A larger error is given in powers of ten.
_WIDEST_FACTOR = 10


@record
class Calibration(Stored):
    """A statistic's place in its null distribution. `log_lower` is the other tail.

    `reason` says why it was found that way. The fields after it are None
    where it came from a table.
    """

    log_upper: Array
    log_lower: Array
    reason: str = static()
    null_distribution: Array | None = None
    n_valid: Number | None = None
    n_failed: Number | None = None
    # The replicates at or above the statistic, and those at or below it.
    n_extreme: Array | None = None
    # Which replicates these are, as rows from `Plan.range_of`.
    ranges: Array | None = None
    origin: Origin | None = None
    count: int | None = static(default=None)
    # Whether `log_upper` is twice the smaller tail.
    both_sides: bool = static(default=False)
    # For a p-value that was extrapolated past the last toy, the error of its logarithm.
    log_error: Number | None = None

    @property
    def stderr(self) -> Array | None:
        """The Monte Carlo error of the p-value."""
        if self.n_valid is None:
            return None
        pvalue = xp.exp(self.log_upper)
        if self.log_error is not None:
            return pvalue * self.log_error
        # As at the other end, the next replicate might fall on the other side of the data.
        rest = xp.maximum(1 + self.both_sides - pvalue, 1 / (self.n_valid + 1))
        return (pvalue * rest / (self.n_valid + 1)) ** 0.5

    @property
    def precision(self) -> str:
        """That error in words, to follow the p-value."""
        stderr = self.stderr
        assert stderr is not None
        if self.log_error is None:
            return f"± {number(stderr, 2)}"
        if self.log_error < np.log(_WIDEST_FACTOR):
            return f"within a factor of {np.exp(self.log_error):.1f}"
        return f"within {self.log_error / np.log(10):.1f} powers of ten"

    @property
    def at_floor(self) -> Array | bool:
        if self.n_valid is None or self.log_error is not None:
            return False
        floor = (1 + self.both_sides) / (self.n_valid + 1)
        pvalue = xp.exp(self.log_upper)
        return (pvalue > 0) & (pvalue < _AT_FLOOR * floor)


@record
class Aspects(Stored):
    """The departures whose largest is a test's statistic, each as a normal deviate.

    `apart` is what is left of each once the others are allowed for. Each has one of its
    `meanings`, that at `which`. Without simulation, the p-value is a bound from so many `tables`.
    """

    sizes: Array
    apart: Array
    which: Array
    labels: tuple[str, ...] = static()
    meanings: tuple[tuple[str, ...], ...] = static()
    tables: int | None = static()

    def log_bound(self, sizes: Array) -> Array:
        return xp.minimum(chi2_log_sf(sizes**2, 1) + np.log(self.tables or 1), 0)


@record
class TestResult(Result):
    """A statistic, its p-value, and how that was calibrated."""

    __test__ = False  # not for pytest to collect

    statistic: Array
    df: Number | None
    calibration: Calibration
    name: str = static()
    cells: Cells | None = None
    cell_shape: tuple[int, ...] | None = static(default=None)
    # A name for each place along each axis of the cells.
    cell_labels: tuple[tuple[str, ...], ...] | None = static(default=None)
    cautions: tuple[str, ...] = static(default=())
    # For a test of fit, a statistic that is far too small also says something.
    of_fit: bool = static(default=False)
    # The second degrees of freedom of an F statistic, or those of a t.
    error_df: Number | None = None
    two_sided: bool = static(default=False)
    # For plots: the law that a table would assume, the sample's size, and a one-sided direction.
    reference: str = static(default="chi2")
    n: Number | None = None
    side: int = static(default=0)
    aspects: Aspects | None = None

    figures = (
        "statistic df error_df pvalue log_pvalue pvalue_stderr is_upper_limit significance method "
        "n_failed observed expected residuals findings aspect_pvalues"
    )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.statistic)

    @property
    def log_pvalue(self) -> Array:
        """The natural logarithm of the p-value."""
        return self.calibration.log_upper

    @property
    def pvalue(self) -> Array:
        """Never 0 unless the data are impossible: it stops at the smallest float."""
        log = self.log_pvalue
        return xp.maximum(xp.exp(log), (log > -np.inf) * np.finfo(log.dtype).tiny)

    @property
    def is_upper_limit(self) -> Array | bool:
        """Whether no replicate was as extreme as the data, so that `pvalue` is only their floor."""
        return self.calibration.at_floor

    @property
    def significance(self) -> Array:
        """The p-value in σ: the normal deviate with that much in both tails if the test is
        two-sided, and otherwise in one.
        """
        from gofjax.numerics import normal  # scipy is slow to import

        log_tail = self.log_pvalue - self.two_sided * np.log(2)
        return 0.0 - normal.ndtri_exp(log_tail)

    @property
    def method(self) -> str:
        """The calibration used, and why."""
        count = self.calibration.count
        reason = self.calibration.reason
        if count is None:
            return reason
        return f"simulated, {count:,} replicates, {reason}"

    @property
    def null_distribution(self) -> Array | None:
        """The simulated statistics, NaN where a replicate failed; at most the first million."""
        return self.calibration.null_distribution

    @property
    def n_failed(self) -> Number | None:
        return self.calibration.n_failed

    @property
    def pvalue_stderr(self) -> Array | None:
        """The Monte Carlo error of a simulated p-value."""
        return self.calibration.stderr

    @property
    def expected(self) -> Array | None:
        """The expected value in each cell."""
        if self.cells is None:
            return None
        return self._by_cell(self.cells.expected)

    @property
    def observed(self) -> Array | None:
        if self.cells is None:
            return None
        return self._by_cell(self.cells.observed)

    @property
    def residuals(self) -> Array | None:
        """Pearson residuals: observed less expected, in standard deviations."""
        if self.cells is None:
            return None
        return self._by_cell(self.cells.residuals)

    @property
    def aspect_pvalues(self) -> dict[str, float] | None:
        """For a regression's test of fit, each departure's p-value, allowing for all the others."""
        if self.aspects is None:
            return None
        return dict(zip(self.aspects.labels, self._adjusted(self.aspects.sizes), strict=True))

    @property
    def findings(self) -> tuple[str, ...] | None:
        """What a regression's test of fit sees at the 5% level, the clearest first."""
        if (aspects := self.aspects) is None:
            return None
        clear = np.array(self._adjusted(aspects.apart)) <= _REJECTED
        order = [i for i in np.argsort(-aspects.apart) if clear[i]]
        order = order or ([np.argmax(aspects.sizes)] if self.pvalue <= _REJECTED else [])
        return tuple(aspects.meanings[i][aspects.which[i]] for i in order)

    def _adjusted(self, sizes: Array) -> list[float]:
        assert self.aspects is not None
        if (draws := self.null_distribution) is None:
            return np.exp(self.aspects.log_bound(sizes)).tolist()
        draws = draws[~np.isnan(draws)]
        return [(1 + int(np.sum(draws >= size - _TIE))) / (1 + len(draws)) for size in sizes]

    def sided(self, side: int, on_bound: Number) -> "TestResult":
        """A test of parameters whose statistic was large towards `side`, as it is shown."""
        if side:
            return replace(self, statistic=self.statistic * side, reference="signed", side=side)
        return replace(self, two_sided=not holds(on_bound))

    def report(self) -> Report:
        facts = {"statistic": number(self.statistic, 6)}
        if self.df is not None:
            facts["statistic"] += f" on {plural(self.df, 'degree')} of freedom"
        if self.error_df is not None:
            facts["statistic"] += f", with {number(self.error_df)} for the error"
        facts["p-value"] = formatting.exponential(self.log_pvalue)
        if self.is_upper_limit:
            facts["p-value"] = f"at most {facts['p-value']}"
        elif self.pvalue_stderr is not None:
            facts["p-value"] += f" {self.calibration.precision} (Monte Carlo)"
        if not (self.of_fit or self.aspects) and self.significance > 0:
            bound = "at least " if self.is_upper_limit else ""
            sides = "two" if self.two_sided else "one"
            facts["significance"] = f"{bound}{self.significance:.2f}σ, {sides}-sided"
        facts["calibration"] = self.method
        verdict = "rejected" if self.pvalue <= _REJECTED else "not rejected"
        if np.isnan(self.pvalue):
            title = f"{self.name}: no p-value"
        else:
            title = f"{self.name}: {verdict} at the {formatting.percent(_REJECTED)} level"
        if self.findings:
            facts = {"it sees": "; ".join(self.findings)} | facts
        return Report(
            title, self._worst_cells() + self._aspects(), facts, self.concerns() + self._remarks()
        )

    def concerns(self) -> list[str]:
        """The reasons not to trust the p-value. A direct call warns of each."""
        found = list(self.cautions)
        if self.n_failed:
            found.append(
                f"{self.n_failed:,} of {self.calibration.count:,} replicates failed "
                "and were left out, so the p-value is conditional on a replicate succeeding."
            )
        return found

    def _remarks(self) -> list[str]:
        found = []
        if self.is_upper_limit:
            found.append(
                "No replicate was as extreme as the data, so the p-value is an upper limit. "
                "More resamples would see further."
            )
        if self.calibration.log_error is not None:
            found.append(
                "No replicate was as extreme as the data, so the p-value is extrapolated from the "
                "largest of them, in a way that tends to err high."
            )
        if sum(p <= _REJECTED for p in (self.aspect_pvalues or {}).values()) > 1:
            found.append(
                "One fault can show as several. Mend the first that it sees, and test again."
            )
        if self.of_fit and self.calibration.log_lower < np.log(_TOO_GOOD):
            chance = formatting.exponential(self.calibration.log_lower)
            found.append(
                f"The fit is too good: agreement this close has a chance of {chance}. The errors "
                "may be overstated, or the data smoothed, correlated or selected."
            )
        return found

    def _aspects(self) -> list[Table]:
        if self.aspects is None or (pvalues := self.aspect_pvalues) is None:
            return []
        pairs = zip(pvalues.items(), self.aspects.sizes, strict=True)
        if self.calibration.n_valid is None:
            floor: Number = 0
        else:
            floor = _AT_FLOOR / (self.calibration.n_valid + 1)
        rows = [
            [label, f"{size:.1f}", f"≤ {number(p, 2)}" if p < floor else number(p, 2)]
            for (label, p), size in pairs
        ]
        return [Table(["departure", "size in σ", "p, allowing for all"], rows)]

    def _worst_cells(self) -> list[Table]:
        if self.cells is None or not self.pvalue <= _REJECTED:
            return []
        cells = self.cells
        shape = self.cell_shape or self.cells.observed.shape
        rows = []
        for i in np.argsort(-cells.contributions("pearson"))[:_CELLS_SHOWN]:
            index = np.unravel_index(i, shape)
            labels = self.cell_labels or [range(length) for length in shape]
            place = ", ".join(str(axis[k]) for axis, k in zip(labels, index, strict=True))
            values = (cells.observed[i], cells.expected[i])
            rows.append([place, *map(number, values), f"{cells.residuals[i]:+.2f}"])
        return [Table(["worst cells", "observed", "expected", "residual"], rows)]

    def _by_cell(self, values: Array) -> Array:
        return values.reshape(*self.batch_shape, *(self.cell_shape or (-1,)))
