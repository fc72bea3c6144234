"""What `gj.scan` returns, and the levels of its contours."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.batch.plan import RunSite
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.joint import JointThreshold
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.rays import better_optimum
from gofjax.inputs.arrays import require_choice
from gofjax.inputs.layout import Layout
from gofjax.results.export import by_name
from gofjax.results.formatting import number, percent, plural
from gofjax.results.report import Report, Table
from gofjax.results.result import Result
from gofjax.results.status import Status

# The coverage of the region that the printout shows.
_LEVEL_SHOWN = 0.95
# A saved scan keeps its calibration at these coverages, and interpolates between them.
_LEVELS_KEPT = (0.3935, 0.5, 0.68, 0.6827, 0.8, 0.9, 0.95, 0.9545, 0.99, 0.9973, 0.9999, 0.9999994)


@record
class Scan(Result):
    """`delta_chi2` is -2 ln of the likelihood ratio: NaN if a fit failed, inf out of bounds."""

    delta_chi2: Array
    # Every parameter at each point. On an accelerator they stay there until `params` is read.
    values: Array
    status: Array
    # The values of each scanned parameter: a grid's axis, or a coordinate of each point.
    axes: tuple[Array, ...]
    centre: Array
    n: Array
    error_df: Array | None
    names: tuple[str, ...] = static()
    layout: Layout = static()
    profiled: bool = static()
    # What calibrates its levels, if its Δχ² is a test's. That waits until they are asked for.
    fit: Fit | None = None
    site: RunSite | None = static(default=None)
    # Once it is saved it has no fit, and keeps each level over the table's, and how that was found.
    factors: Array | None = None
    facts: tuple[tuple[str, str], ...] = static(default=())

    figures = "delta_chi2 success"

    @property
    def params(self) -> PyTree:
        """All the parameters at each point."""
        return self.layout.unflatten(to_host(self.values))

    @property
    def success(self) -> Array:
        return self.status == Status.CONVERGED.value

    @property
    def best(self) -> PyTree:
        """The parameters at the lowest point."""
        lowest = np.unravel_index(np.nanargmin(self.delta_chi2), self.delta_chi2.shape)
        return self.layout.unflatten(to_host(self.values[lowest]))

    def levels(
        self, coverage: float | Sequence[float] = (0.6827, 0.9545), *, method: str = "auto"
    ) -> Array:
        """The `delta_chi2` of the contour with each joint coverage.

        By default that is where `gj.region` ends, which is higher on a small sample. `"profile"`
        takes the table's.
        """
        require_choice("method", method, ("auto", "profile"))
        threshold_at = self._calibrated if method == "auto" else self._table
        limits = xp.stack([threshold_at(float(level)) for level in np.ravel(coverage)])
        if self.error_df is not None:
            limits = self.n * xp.log1p(limits / self.error_df)
        return limits.reshape(np.shape(coverage))[()]

    def saved(self) -> "Scan":
        if self.fit is None:
            return replace(self, site=None)
        factors = np.array([self._calibrated(level) / self._table(level) for level in _LEVELS_KEPT])
        facts = tuple(self._calibration().items())
        return replace(self, fit=None, site=None, factors=factors, facts=facts)

    def __getstate__(self) -> dict[str, Any]:
        """The model need not be one that can be pickled."""
        saved = self.saved()
        return {field.name: getattr(saved, field.name) for field in dataclasses.fields(saved)}

    def _table(self, level: float) -> Number:
        return threshold(level, len(self.names), self.error_df)

    def _calibrated(self, level: float) -> Number:
        if self.fit is not None:
            return self._threshold.at(level)
        if self.factors is None:
            return self._table(level)
        sigmas = [threshold(own, 1, None) ** 0.5 for own in (level, *_LEVELS_KEPT)]
        return self._table(level) * np.interp(sigmas[0], sigmas[1:], self.factors)

    def _calibration(self) -> dict[str, str]:
        if self.fit is None or self.fit.batch_shape:
            return dict(self.facts)
        return self._threshold.with_facts(_LEVEL_SHOWN)[1]

    @functools.cached_property
    def _threshold(self) -> JointThreshold:
        assert self.fit is not None and self.site is not None
        where = self.fit.space.positions("names", self.names)
        return JointThreshold(self.fit, tuple(where.tolist()), self.site.usable_options())

    def concerns(self) -> list[str]:
        failed = np.sum(np.isnan(self.delta_chi2))
        note = f"{failed:,} of {self.status.size:,} points failed, even from their neighbours"
        found = [f"{note}, and are NaN."] if failed else []
        return found + better_optimum(np.fmin.reduce(self.delta_chi2, None))

    def exported(self) -> dict[str, Any]:
        axes = dict(zip(self.names, self.axes, strict=True))
        params = by_name(self.layout.names, to_host(self.values))
        return {"axes": axes} | super().exported() | {"params": params}

    def _columns(self) -> dict[str, Any]:
        columns = by_name(self.layout.names, to_host(self.values)) | super().exported()
        return {name: np.ravel(column) for name, column in columns.items()}

    def report(self) -> Report:
        limit = self.levels(_LEVEL_SHOWN)
        inside = self.delta_chi2 <= limit
        rows = []
        for name in self.names:
            values = to_host(self.values[..., self.layout.names.index(name)])
            within = values[inside] if inside.any() else np.array([np.nan])
            span = within.min(), within.max()
            rows.append([name, *(number(v, 5) for v in (values.min(), values.max(), *span))])
        facts = {"region": f"{percent(_LEVEL_SHOWN)} jointly, where Δχ² ≤ {limit:.4g}"}
        facts |= self._calibration()
        facts["others"] = "profiled" if self.profiled else "held at their estimates"
        table = Table(["", "from", "to", "region from", "region to"], rows)
        return Report(
            f"Scan of {plural(self.status.size, 'point')}", [table], facts, self.concerns()
        )
