"""Replicates of an estimate, and the errors and intervals that they give."""

from collections.abc import Callable
from typing import Any, Protocol, Self, Unpack

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan, RunOptions
from gofjax.core.export import by_name
from gofjax.core.formatting import percent, plural, rounded_like
from gofjax.core.inputs import join, require_choice, require_level
from gofjax.core.layout import Layout
from gofjax.core.records import Array, PyTree, namespace, record, replace, static
from gofjax.core.report import ROWS_SHOWN, Report, Table
from gofjax.core.result import Stored
from gofjax.core.shell import holds
from gofjax.core.status import warn
from gofjax.uncertainty import quantiles
from gofjax.uncertainty.quantity import Quantities

# Signs that ties in the resamples have broken a statistic: this share of replicates equal to the
# estimate, or a bias of this many standard errors.
_ATOM = 0.55
_BIAS = 2.0
_ENOUGH_TO_JUDGE = 200


class Source(Protocol):
    """What made some draws, which BCa and studentised intervals ask for more. See `Remembered`."""

    @property
    def repeats_rows(self) -> bool: ...
    def origin(self) -> Origin | None: ...
    def acceleration(self, run: RunOptions) -> Array: ...
    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]: ...


@record
class Remembered(Stored):
    """What is kept of a source once its draws are saved or merged."""

    value: Array
    repeated: bool = static()
    made_from: Origin | None = None

    def origin(self) -> Origin | None:
        """What the draws were made from. Format version 1 did not keep it."""
        return self.made_from

    @property
    def repeats_rows(self) -> bool:
        return self.repeated

    def acceleration(self, run: RunOptions) -> Array:
        """BCa's measure of how the standard error changes with the true value."""
        return self.value

    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]:
        raise ValueError("Studentizing reruns the replicates, so it needs the original draws.")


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
        self, level: float = 0.95, method: str = "percentile", **run: Unpack[RunOptions]
    ) -> PyTree:
        """[low, high] for each quantity, by "percentile", "basic", "bca" or "studentized".

        The last two run more replicates: where these draws ran, unless `run` says otherwise.
        """
        ends, _, notes = self.flat_intervals(level, method, **run)
        for note in notes:
            warn(note)
        return self.layout.unflatten(ends, trailing=1)

    def conf_int_error(
        self, level: float = 0.95, method: str = "percentile", **run: Unpack[RunOptions]
    ) -> PyTree:
        """The Monte Carlo standard error of each end of `conf_int`."""
        return self.layout.unflatten(self.flat_intervals(level, method, **run)[1], trailing=1)

    def flat_intervals(
        self, level: float, method: str, **run: Unpack[RunOptions]
    ) -> tuple[Array, Array, list[str]]:
        """A row of ends for each of `names`, their Monte Carlo errors, and any fallbacks taken."""
        require_level(level)
        Plan.of(0, run)
        method = method.lower().replace("studentised", "studentized")
        require_choice("method", method, ("percentile", "basic", "bca", "studentized"))
        if self.batch_shape:
            raise ValueError("These are draws for a batch of fits. Take one, as in draws[0].")
        values, centre = self.values, self.centre
        percentile = quantiles.percentile(values, level)
        if method == "percentile":
            return *percentile, []
        if method == "basic":
            return 2 * centre[:, None] - percentile[0][:, ::-1], percentile[1][:, ::-1], []
        if method == "bca":
            ends, errors = quantiles.bca(values, centre, self._acceleration(run), level)
        else:
            own, each = self._once(
                "_errors", lambda: self._resampler.standard_errors(len(self.success), run)
            )
            stderr = self.flat_stderr if own is None else own
            ends, errors = quantiles.studentized(values, centre, stderr, each, level)
        xp = namespace(ends)
        undefined = ~xp.isfinite(ends).all(1, keepdims=True)
        ends = xp.where(undefined, percentile[0], ends)
        errors = xp.where(undefined, percentile[1], errors)
        fallen = undefined[:, 0] & (self.flat_stderr > 0)
        fallen = self._named(fallen) if holds(fallen) else []
        note = (
            f"The {method} interval is undefined for {join(fallen)}, since the replicates are "
            "degenerate or all on one side. The percentile interval is given instead."
        )
        return ends, errors, [note] * bool(fallen)

    def exported(self) -> dict[str, Any]:
        bias, stderr = self._moments()
        low, high = self.flat_intervals(0.95, "percentile")[0].T
        figures = {"value": self.centre, "stderr": stderr, "bias": bias, "low": low, "high": high}
        counts = {"n_resamples": len(self.success), "n_failed": self.n_failed} | self._facts()
        return {name: by_name(self.names, values) for name, values in figures.items()} | counts

    def _columns(self) -> dict[str, Any]:
        """A row for each replicate."""
        return by_name(self.names, self.values)

    def report(self) -> Report:
        bias, stderr = self._moments()
        ends, errors, _ = self.flat_intervals(0.95, "percentile")
        rows, figures = [], np.column_stack([self.centre, stderr, bias, ends])
        for i, name in enumerate(self.names[:ROWS_SHOWN]):
            shown = [rounded_like(v, stderr[i]) for v in figures[i]]
            rows.append([name, *shown, f"{errors[i].max():.1g}" if errors[i].max() > 0 else ""])
        header = ["", "estimate", "std. error", "bias", "low", "high", "± on ends"]
        title = f"{self.method}: {plural(len(self.success), 'replicate')}"
        return Report(title, [Table(header, rows, len(self.names))], self._facts(), self.concerns())

    def concerns(self) -> list[str]:
        """The reasons not to trust these draws. A direct call warns of each."""
        found = []
        if self.n_failed:
            found.append(
                f"{self.n_failed:,} of {len(self.success):,} replicates failed. They are NaN in "
                "samples and left out of errors and intervals, which are conditional on success."
            )
        if self.source and self.source.repeats_rows and self.success.sum() > _ENOUGH_TO_JUDGE:
            some = self.values[: 10 * _ENOUGH_TO_JUDGE]
            bias, stderr = np.nanmean(some - self.centre, 0), np.nanstd(some - self.centre, 0)
            piled = (some == self.centre).mean(0) > _ATOM
            # A held parameter has no variance by the fit's account either.
            free = False if self.wald is None else np.diag(self.wald) != 0
            skewed = (stderr > 0) & (piled | (np.abs(bias) > _BIAS * stderr))
            broken = self._named(skewed | (stderr == 0) & ((bias != 0) | free))
            if broken and np.any(np.abs(bias) > 1e-9 * np.abs(self.centre)):
                found.append(
                    f"The bootstrap is unreliable for {join(broken)}: the replicates pile up on "
                    "the estimate or lie far to one side. Resamples repeat rows, and those ties "
                    "break extremes, bounds and counts of distinct values. Use a parametric model."
                )
            if not np.any(stderr > 0):
                found.append(
                    "Every replicate is the same, so the data are degenerate and each "
                    "interval is one point."
                )
        return found

    def of_other(self, values: Array, success: Array, centre: Array, layout: Layout) -> Self:
        """The same replicates, for other quantities."""
        figures = {"values": values, "success": success, "centre": centre, "layout": layout}
        return replace(self, **figures, source=None, wald=None)

    def saved(self) -> Self:
        if (source := self.source) is None:
            return self
        return replace(
            self, source=Remembered(self._acceleration({}), source.repeats_rows, source.origin())
        )

    def _facts(self) -> dict[str, str]:
        intervals = f"{percent(0.95)}, percentile; ± is the Monte Carlo error"
        return {"intervals": intervals, "failed": f"{self.n_failed:,}"}

    def _named(self, chosen: Array) -> list[str]:
        return [self.names[i] for i in np.flatnonzero(chosen)]

    def _moments(self) -> tuple[Array, Array]:
        xp = namespace(self)
        offsets = xp.where(self.success[..., None], self.values - self.centre[..., None, :], 0)
        count = self.success.sum(-1)[..., None].astype(offsets.dtype)
        with np.errstate(invalid="ignore", divide="ignore"):
            bias = offsets.sum(-2) / count
            squares = xp.where(self.success[..., None], offsets - bias[..., None, :], 0) ** 2
            return bias, xp.sqrt(squares.sum(-2) / (count - 1))

    @property
    def _resampler(self) -> Source:
        if self.source is None:
            raise ValueError('These draws give "percentile" and "basic" intervals only.')
        return self.source

    def _acceleration(self, run: RunOptions) -> Array:
        return self._once("_skew", lambda: self._resampler.acceleration(run))

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, which is kept, since it runs replicates."""
        if name not in vars(self):
            vars(self)[name] = compute()
        return vars(self)[name]
