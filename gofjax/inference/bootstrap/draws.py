"""Replicates of an estimate, and the errors and intervals that they give."""

from typing import Any, Self, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.arrays import beside_its_operands, xp
from gofjax.engine.base.devices import made_resident
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import holds, inspects, is_direct, kept_in
from gofjax.inference.bootstrap.intervals import quantiles
from gofjax.inference.bootstrap.intervals.default_interval import METHODS, best_interval
from gofjax.inference.bootstrap.intervals.ordered import Ordered, in_order, pivots_of
from gofjax.inference.bootstrap.intervals.sources import Behaviour, Remembered, Source
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.profile.quantity import Quantities
from gofjax.inputs.arrays import join, require_choice, require_level
from gofjax.inputs.layout import Layout
from gofjax.results.export import by_name
from gofjax.results.formatting import percent, plural, rounded_like
from gofjax.results.report import ROWS_SHOWN, Report, Table

# Signs that ties in the resamples have broken a statistic: this share of replicates equal to the
# estimate, or a bias of this many standard errors.
_ATOM = 0.55
_BIAS = 2.0
_ENOUGH_TO_JUDGE = 200
# A bias below this share of the estimate is rounding error.
_NO_BIAS = 1e-9


@record
class Draws(Quantities):
    """`values` has a row for each replicate, NaN if it failed, and a column for each of `names`."""

    values: Array
    success: Array
    centre: Array
    layout: Layout = static()
    method: str = static()
    source: Source | None = None
    # Which replicates these are, as rows from `Plan.range_of`.
    ranges: Array | None = None
    # The covariance that the fit itself claims for `names`, for plots to compare with.
    wald: Array | None = None
    # A row for each quantity, of the least and the most that it can be, where that is known.
    limits: Array | None = None
    # For each failed replicate whose optimum is at infinity, where its search gave up.
    runaways: Array | None = None
    # What must be said of intervals from draws that lean on a model which does not fit.
    misfit: tuple[str, ...] = static(default=())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.success.shape[:-1]

    @property
    def samples(self) -> PyTree:
        """The replicates, shaped like the estimate with a leading replicate axis."""
        return self.layout.unflatten(self.values)

    @property
    def n_failed(self) -> Array:
        return (~self.success).sum(-1)

    @property
    def flat_stderr(self) -> Array:
        return self._moments()[1]

    @property
    def bias(self) -> PyTree:
        return self.layout.unflatten(self._moments()[0])

    def conf_int(
        self, level: float = 0.95, method: str = "auto", **run: Unpack[RunOptions]
    ) -> PyTree:
        """[low, high] for each quantity, which prints as a table and names its method.

        "auto" picks whichever of "percentile", "basic", "bca" and "studentized" covers best. It and
        the last two run more replicates: where these draws ran, unless `run` says otherwise.
        """
        return self.intervals(level, method, **run).warned()

    def conf_int_error(
        self, level: float = 0.95, method: str = "auto", **run: Unpack[RunOptions]
    ) -> PyTree:
        """The Monte Carlo standard error of each end of `conf_int`."""
        return self.layout.unflatten(self.flat_intervals(level, method, **run)[1], trailing=1)

    def flat_intervals(
        self, level: float, method: str, **run: Unpack[RunOptions]
    ) -> tuple[Array, Array, list[str]]:
        """A row of ends for each of `names`, their Monte Carlo errors, and any fallbacks taken."""
        found = self.intervals(level, method, **run)
        assert found.errors is not None
        return found.ends, found.errors, found.concerns()

    def intervals(self, level: float, method: str = "auto", **run: Unpack[RunOptions]) -> Intervals:
        require_level(level)
        Plan.of(0, run)
        method = method.lower().replace("studentised", "studentized")
        require_choice("method", method, ("auto", *METHODS))
        if self.batch_shape:
            raise ValueError("These are draws for a batch of fits. Take one, as in draws[0].")
        values = self._at_hand
        if self.runaways is not None:
            values = xp.concatenate([values, self.runaways])
        ordered = in_order(values)
        notes: tuple[str, ...]
        if method == "auto" and self.source is not None:
            known = (self.limits, self._behaviour(run), lambda: self._acceleration(run))
            ends, errors, codes = best_interval(values, ordered, self.centre, level, *known)
            methods = self._chosen(codes) or ("auto",)
            notes = ()
        else:
            if method == "auto":
                method = "percentile"
            ends, errors, notes = self._by_name(method, ordered, level, run)
            methods = (method,)
        if self.runaways is not None:  # beyond every finite optimum, an end is among those that ran
            finite = self.values[self.success]
            ran = (self.runaways.min(0) < finite.min(0), self.runaways.max(0) > finite.max(0))
            past = np.stack([ends[:, 0] < finite.min(0), ends[:, 1] > finite.max(0)], 1)
            far = np.array([-np.inf, np.inf]) if self.limits is None else self.limits
            ends = np.where(past & np.stack(ran, 1), far, ends).astype(ends.dtype)
        facts = (("from", f"{self.method}: {plural(len(self.success), 'replicate')}"),)
        notes += self.misfit
        return Intervals(ends, self.centre, self.layout, level, methods, facts, notes, errors)

    def _by_name(
        self, method: str, ordered: Ordered, level: float, run: RunOptions
    ) -> tuple[Array, Array, tuple[str, ...]]:
        centre = self.centre
        percentile = quantiles.percentile(ordered, level)
        if method == "percentile":
            return *percentile, ()
        if method == "basic":
            return 2 * centre[:, None] - percentile[0][:, ::-1], percentile[1][:, ::-1], ()
        if method == "bca":
            ends, errors = quantiles.bca(ordered, centre, self._acceleration(run), level)
        else:
            own, each = kept_in(
                vars(self),
                "_errors",
                lambda: self._resampler.standard_errors(len(self.success), run),
            )
            stderr = self.flat_stderr if own is None else own
            pivots = pivots_of(self._at_hand, centre, each)
            ends, errors = quantiles.studentized(pivots, centre, stderr, level)
        undefined = ~xp.isfinite(ends).all(1, keepdims=True)
        ends = xp.where(undefined, percentile[0], ends)
        errors = xp.where(undefined, percentile[1], errors)
        fallen = undefined[:, 0] & (self.flat_stderr > 0)
        fallen = self._named(fallen) if holds(fallen) else []
        note = (
            f"The {method} interval is undefined for {join(fallen)}, since the replicates are "
            "degenerate or all on one side. The percentile interval is given instead."
        )
        return ends, errors, ((note,) if fallen else ())

    @inspects(otherwise=None)
    def _chosen(self, codes: Array) -> tuple[str, ...]:
        """Each quantity's method; none for one that never varies, unless none does."""
        varies = self.flat_stderr > 0
        return tuple(
            METHODS[k] * bool(v or not varies.any()) for k, v in zip(codes, varies, strict=True)
        )

    def exported(self) -> dict[str, Any]:
        bias, stderr = self._moments()
        found = self.intervals(0.95)
        low, high = found.ends.T
        figures = {"value": self.centre, "stderr": stderr, "bias": bias, "low": low, "high": high}
        counts = {"n_resamples": len(self.success), "n_failed": self.n_failed} | self._facts(found)
        return {name: by_name(self.names, values) for name, values in figures.items()} | counts

    def _columns(self) -> dict[str, Any]:
        """A row for each replicate."""
        return by_name(self.names, self.values)

    def report(self) -> Report:
        bias, stderr = self._moments()
        found = self.intervals(0.95)
        assert found.errors is not None
        rows = []
        figures = np.column_stack([self.centre, stderr, bias])
        for i, name in enumerate(self.names[:ROWS_SHOWN]):
            shown = [rounded_like(v, stderr[i]) for v in figures[i]]
            error = found.errors[i].max()
            shown += [rounded_like(v, min(stderr[i], abs(v))) for v in found.ends[i]]
            rows.append([name, *shown, f"{error:.1g}" if error > 0 else "", found.method_of(i)])
        header = ["", "estimate", "std. error", "bias", "low", "high", "± on ends"]
        table = Table(
            [*header, ("method" if any(row[-1] for row in rows) else "")], rows, len(self.names)
        )
        title = f"{self.method}: {plural(len(self.success), 'replicate')}"
        return Report(title, [table], self._facts(found), [*self.concerns(), *self.misfit])

    def concerns(self) -> list[str]:
        """The reasons not to trust these draws. A direct call warns of each."""
        found: list[str] = []
        ran = 0 if self.runaways is None else len(self.runaways)
        if self.n_failed > ran:
            found.append(
                f"{self.n_failed - ran:,} of {len(self.success):,} replicates failed. They are NaN "
                "in samples and left out of errors and intervals, which are conditional on success."
            )
        if ran:
            found.append(
                f"{ran:,} of {len(self.success):,} replicates failed by running to infinity. They "
                "are NaN in samples and left out of errors, and count in intervals as extreme."
            )
        if self.source and self.source.repeats_rows and self.success.sum() > _ENOUGH_TO_JUDGE:
            some = self.values[: 10 * _ENOUGH_TO_JUDGE]
            bias = np.nanmean(some - self.centre, 0)
            stderr = np.nanstd(some - self.centre, 0)
            piled = (some == self.centre).mean(0) > _ATOM
            # A held parameter has no variance by the fit's account either.
            free = False if self.wald is None else np.diag(self.wald) != 0
            skewed = (stderr > 0) & (piled | (np.abs(bias) > _BIAS * stderr))
            broken = self._named(skewed | (stderr == 0) & ((bias != 0) | free))
            if broken and np.any(np.abs(bias) > _NO_BIAS * np.abs(self.centre)):
                found.append(
                    f"The bootstrap is unreliable for {join(broken)}: the replicates pile up on "
                    "the estimate or lie far to one side. Resamples repeat rows, and those ties "
                    "break extremes, bounds and counts of distinct values. Use a parametric model."
                )
        if self.source and self.success.sum() > _ENOUGH_TO_JUDGE and self._never_varies:
            found.append(
                "Every replicate is the same, so resampling cannot say how sure the estimate is. "
                "gj.conf_int of a fit still can, as for a share with no misses: "
                'gj.conf_int(gj.fit_distribution("binomial", hits, fixed={"n": 1})).'
            )
        return found

    @property
    def _never_varies(self) -> bool:
        some = self.values[: 10 * _ENOUGH_TO_JUDGE]
        return not np.any(np.fmax.reduce(some) > np.fmin.reduce(some))

    def of_other(self, values: Array, success: Array, centre: Array, layout: Layout) -> Self:
        """The same replicates, for other quantities."""
        figures = {"values": values, "success": success, "centre": centre, "layout": layout}
        return replace(self, **figures, source=None, wald=None, limits=None, runaways=None)

    def saved(self) -> Self:
        if (source := self.source) is None:
            return self
        kept = (self._acceleration({}), source.repeats_rows, source.origin(), self._behaviour({}))
        return replace(self, source=Remembered(*kept))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_resident"}

    def _facts(self, found: Intervals) -> dict[str, str]:
        intervals = f"{percent(found.level)}, {found.method}; ± is the Monte Carlo error"
        return {"intervals": intervals, "failed": f"{self.n_failed:,}"}

    def _named(self, chosen: Array) -> list[str]:
        return [self.names[i] for i in np.flatnonzero(chosen)]

    def _moments(self) -> tuple[Array, Array]:
        """The bias and the standard error."""
        return _moments(self._at_hand, self.success, self.centre)

    @property
    def _at_hand(self) -> Array:
        """`values`, where they are quickest to sum and to sort: on an accelerator, if many."""
        if not is_direct():
            return self.values
        return kept_in(vars(self), "_resident", lambda: made_resident(self.values))

    @property
    def _resampler(self) -> Source:
        if self.source is None:
            raise ValueError('These draws give "percentile" and "basic" intervals only.')
        return self.source

    def _acceleration(self, run: RunOptions) -> Array:
        return kept_in(vars(self), "_skew", lambda: self._resampler.acceleration(run))

    def _behaviour(self, run: RunOptions) -> Behaviour:
        return kept_in(
            vars(self), "_behaved", lambda: self._resampler.behaviour(self._at_hand, run)
        )


@beside_its_operands
def _moments(values: Array, success: Array, centre: Array) -> tuple[Array, Array]:
    offsets = xp.where(success[..., None], values - centre[..., None, :], 0)
    count = success.sum(-1)[..., None].astype(offsets.dtype)
    with np.errstate(invalid="ignore", divide="ignore"):
        bias = offsets.sum(-2) / count
        squares = xp.where(success[..., None], offsets - bias[..., None, :], 0) ** 2
        return bias, xp.sqrt(squares.sum(-2) / (count - 1))
