"""The profile likelihood over a grid or a set of points."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, RunSite
from gofjax.batch.provenance import Observed, observations_in
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.base.shell import check, warns
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.requirements import require_likelihood
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.joint import JointThreshold
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.holds import Eliminated, better_start, conditional_moves, held_fit
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.inference.profile.rays import BETTER_OPTIMUM, better_optimum, working_covariance
from gofjax.inputs.arrays import as_floats, require_choice, require_finite
from gofjax.inputs.layout import Layout
from gofjax.inputs.memory import require_room
from gofjax.results.export import by_name
from gofjax.results.formatting import number, percent, plural
from gofjax.results.report import Report, Table
from gofjax.results.result import Result
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort

# In standard errors, which leaves Δχ² good to 1e-5. Failed points get so many tries from
# neighbours.
_TOLERANCE = 2e-3
_REPAIR_ROUNDS = 6
# The coverage of the region that the printout shows.
_LEVEL_SHOWN = 0.95
# A saved scan keeps its calibration at these coverages, and interpolates between them.
_LEVELS_KEPT = (0.3935, 0.5, 0.68, 0.6827, 0.8, 0.9, 0.95, 0.9545, 0.99, 0.9973, 0.9999, 0.9999994)


@record
class Scan(Result):
    """`delta_chi2` is -2 ln of the likelihood ratio: NaN if a fit failed, inf out of bounds."""

    delta_chi2: Array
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
        return self.layout.unflatten(self.values)

    @property
    def success(self) -> Array:
        return self.status == Status.CONVERGED.value

    @property
    def best(self) -> PyTree:
        """The parameters at the lowest point."""
        return self.layout.unflatten(
            self.values[np.unravel_index(np.nanargmin(self.delta_chi2), self.delta_chi2.shape)]
        )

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
        params = by_name(self.layout.names, self.values)
        return {"axes": axes} | super().exported() | {"params": params}

    def _columns(self) -> dict[str, Any]:
        columns = by_name(self.layout.names, self.values) | super().exported()
        return {name: np.ravel(column) for name, column in columns.items()}

    def report(self) -> Report:
        limit = self.levels(_LEVEL_SHOWN)
        inside = self.delta_chi2 <= limit
        rows = []
        for name in self.names:
            values = self.values[..., self.layout.names.index(name)]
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


@warns
@in_full_precision
def scan(
    fit: Fit,
    points: Mapping[str, Any],
    *,
    grid: bool = True,
    profile: bool = True,
    **run: Unpack[RunOptions],
) -> Scan:
    """Hold some parameters at each combination of `points`, and refit the others.

    With `grid=False`, the arrays are the coordinates of scattered points. With `profile=False`,
    the others stay at their estimates. A point that fails is tried again from a neighbour.
    """
    require_likelihood(fit)
    plan = Plan.of(0, run)
    where = fit.space.positions("points", list(points))
    axes = tuple(
        as_floats(f"points[{name!r}]", values, fit.theta.dtype).reshape(-1)
        for name, values in points.items()
    )
    lengths = set(map(len, axes))
    if len(where) != len(axes) or 0 in lengths or (not grid and len(lengths) > 1):
        raise ValueError(
            "points must give each of some scalar parameters a list of values, of one length "
            "if grid=False."
        )
    for name, axis in zip(points, axes, strict=True):
        require_finite(f"points[{name!r}]", axis)
    shape = tuple(map(len, axes)) if grid else (len(axes[0]),)
    size = 32 * math.prod(shape) * fit.space.layout.size
    require_room(size, f"A grid of shape {shape}", "Use a coarser one.")
    held = xp.stack(xp.meshgrid(*axes, indexing="ij") if grid else axes, -1).reshape(-1, len(axes))
    # The others start where the fit's covariance says that they should follow to.
    rows = np.eye(fit.space.size, dtype=fit.theta.dtype)[where]
    moves = conditional_moves(working_covariance(fit), rows) * profile
    # NumPy is slow along short rows, so it is given columns.
    shifts = xp.stack([own - fit.theta[i] for own, i in zip(held.T, where, strict=True)]).T
    starts = xp.asarray(fit.theta + shifts @ moves, held.dtype)
    job = _Points(Refit.of(fit), held, starts, tuple(where.tolist()), profile)
    (thetas, costs, status), _ = replicate(job, len(held), plan, "points")
    walls = zip(held.T, *(wall[where] for wall in fit.space.box), strict=True)
    outside = xp.stack([(own < lower) | (own > upper) for own, lower, upper in walls]).any(0)
    if profile:
        _repair(job, thetas, costs, status, outside, replace(plan, checkpoint=None))
    least = fit.summary.cost
    estimated = fit.traits.estimates_scale
    delta = delta_chi2(costs, least)
    if estimated:
        delta = fit.n * xp.log1p(delta / fit.chi2)
    delta = xp.where(outside, np.inf, xp.where((delta < 0) & (delta > -BETTER_OPTIMUM), 0, delta))
    values = fit.space.fill(thetas)
    return Scan(
        delta.reshape(shape).astype(held.dtype),
        values.reshape(*shape, -1),
        status.reshape(shape),
        axes,
        fit.theta[where],
        fit.n,
        fit.df if estimated else None,
        tuple(fit.names[i] for i in where),
        fit.space.layout,
        profile,
        fit if profile or len(where) == fit.space.size else None,
        RunSite(run),
    )


@check
def _repair(
    job: "_Points", thetas: Array, costs: Array, status: Array, outside: Array, plan: Plan
) -> None:
    """Refit failed points in place, each from a solved point nearby, a further one each round."""
    for attempt in range(_REPAIR_ROUNDS):
        good = np.flatnonzero(status == 0)
        bad = np.flatnonzero((status != 0) & ~outside)
        if not len(bad) or not len(good):
            return
        from scipy.spatial import KDTree

        places = job.held / np.where(np.ptp(job.held, 0) > 0, np.ptp(job.held, 0), 1)
        found: Any = KDTree(places[good]).query(places[bad], [min(1 + attempt // 2, len(good))])
        nearest = found[1][:, 0]
        # Padded to the old shape, so that the same compiled program serves.
        starts = np.resize(thetas[good[nearest]], thetas.shape)
        again = replace(job, held=np.resize(job.held[bad], job.held.shape), starts=starts)
        thetas[bad], costs[bad], status[bad] = replicate(again, len(bad), plan, "repairs")[0]


@record
class _Points(FitJob, Observed):
    refit: Refit
    held: Array
    starts: Array
    where: tuple[int, ...] = static()
    profile: bool = static()
    random = False

    def observations(self) -> list[Array]:
        return [*observations_in(self.refit), self.held]

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.refit.problem
        where = np.array(self.where)
        space = problem.space
        held = self.held[index]
        lower, upper = space.box
        start: Array = jnp.clip(self.starts[index], lower, upper).at[where].set(held)
        if careful:
            start = better_start(problem, start, jnp.asarray(self.refit.theta).at[where].set(held))
        narrow = space.at(start).holding(space.free[where] if self.profile else space.free)
        effort = Effort.for_replicate(careful, _TOLERANCE)
        whole = self.refit.for_pass(problem, careful)
        found = held_fit(whole, Eliminated(narrow), effort, self.refit.estimator)
        inside = jnp.all((held >= lower[where]) & (held <= upper[where]))
        ok = found.stationary & inside
        failure = jnp.where(inside, found.status, Status.NOT_FINITE)
        status = jnp.where(ok, Status.CONVERGED, failure).astype(jnp.int32)
        # Where the data are impossible whatever the others do, the ratio is known to be infinite.
        impossible = problem.cost(start) == jnp.inf if careful or not self.profile else False
        cost = jnp.where(ok, found.cost, jnp.where(impossible, jnp.inf, jnp.nan))
        is_held = np.isin(space.free, narrow.held)
        theta = jnp.where(ok | is_held, found.theta, jnp.nan)
        return (theta, cost, status), ok | ~inside

    @property
    def retries(self) -> bool:
        return self.profile
