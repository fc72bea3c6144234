"""The profile likelihood over a grid or a set of points."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, RunSite
from gofjax.batch.provenance import Observed, observations_in
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import beside_its_operands, to_host, xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import holds, inspects, warns
from gofjax.fitting.core import sharing
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.requirements import require_likelihood
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.scan_result import Scan
from gofjax.inference.profile.holds import Eliminated, better_start, conditional_moves, held_fit
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.inference.profile.rays import BETTER_OPTIMUM, working_covariance
from gofjax.inputs.arrays import as_floats, require_finite
from gofjax.inputs.memory import require_room
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort

# In standard errors, which leaves Δχ² good to 1e-5. Failed points get so many tries from
# neighbours.
_TOLERANCE = 2e-3
_REPAIR_ROUNDS = 6
# Each point's free parameters, its cost and its status.
_Found = tuple[Array, Array, Array]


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

    A point that fails is tried again from a neighbour.

    Parameters
    ----------
    fit
        A fit by maximum likelihood or least squares.
    points
        The values for each parameter that is scanned, by name.
    grid
        If false, those arrays are the coordinates of scattered points.
    profile
        If false, the other parameters stay at their estimates.
    **run
        Where the refits and any toys run, as for `gj.bootstrap`.

    Returns
    -------
    Scan
        `delta_chi2` at each point, and the `levels` of its contours.

    Examples
    --------
    >>> fit = gj.fit_distribution("poisson", [400])
    >>> found = gj.scan(fit, {"rate": [350, 400, 420]})
    >>> found.delta_chi2 <= found.levels(0.95)
    array([False,  True,  True])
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
    # The others start where the fit's covariance says that they should follow to.
    rows = np.eye(fit.space.size, dtype=fit.theta.dtype)[where]
    moves = xp.asarray(conditional_moves(working_covariance(fit), rows) * profile, fit.theta.dtype)
    job = _Points(Refit.of(fit), axes, moves, tuple(where.tolist()), grid, profile)
    job = job.knowing_its_degree()
    (thetas, costs, status), _ = replicate(job, math.prod(shape), plan, "points", resident=True)
    found = (thetas, costs, to_host(status))
    outside = job.outside()
    if profile:
        found = _repaired(job, found, outside, plan) or found
    thetas, costs, status = found
    estimated = fit.traits.estimates_scale
    scatter = (fit.n, fit.chi2) if estimated else None
    delta = to_host(_delta_chi2(costs, fit.summary.cost, scatter, outside))
    is_a_test = profile or len(where) == fit.space.size
    return Scan(
        delta_chi2=delta.reshape(shape).astype(fit.theta.dtype, copy=False),
        values=fit.space.fill(thetas).reshape(*shape, -1),
        status=status.reshape(shape),
        axes=axes,
        centre=fit.theta[where],
        n=fit.n,
        error_df=fit.df if estimated else None,
        names=tuple(fit.names[i] for i in where),
        layout=fit.space.layout,
        profiled=profile,
        fit=fit if is_a_test else None,
        site=RunSite(run),
    )


@beside_its_operands
def _delta_chi2(
    costs: Array, least: Array, scatter: tuple[Array, Array] | None, outside: Array | None
) -> Array:
    """`scatter` is the fit's rows and its χ², if its scale was estimated."""
    delta = delta_chi2(costs, least)
    if scatter is not None:
        rows, chi2 = scatter
        delta = rows * xp.log1p(delta / chi2)
    delta = xp.where((delta < 0) & (delta > -BETTER_OPTIMUM), 0, delta)
    if outside is None:
        return delta
    return xp.where(outside, np.inf, delta)


@inspects(otherwise=None)
def _repaired(job: "_Points", found: _Found, outside: Array | None, plan: Plan) -> _Found | None:
    """Refit any failed points, each from a solved point nearby, and a further one each round."""
    status = found[2]
    inside = True if outside is None else ~outside
    failed = np.count_nonzero((status != 0) & inside)
    if not failed or status.all():
        return None
    from scipy.spatial import KDTree

    thetas, costs, status = map(np.array, to_host(found))
    held = job.every_point()
    places = held / np.where(np.ptp(held, 0) > 0, np.ptp(held, 0), 1)
    for attempt in range(_REPAIR_ROUNDS):
        good = np.flatnonzero(status == 0)
        bad = np.flatnonzero((status != 0) & inside)
        if not len(bad):
            break
        rank = min(1 + attempt // 2, len(good))
        neighbours: Any = KDTree(places[good]).query(places[bad], [rank])[1]
        nearest = good[neighbours[:, 0]]
        # Padded to the first round's length, so that one program serves them all.
        axes = tuple(held[np.resize(bad, failed)].T)
        again = replace(job, axes=axes, grid=False, starts=thetas[np.resize(nearest, failed)])
        outcome, _ = replicate(again, len(bad), replace(plan, checkpoint=None), "repairs")
        thetas[bad], costs[bad], status[bad] = outcome
    return thetas, costs, status


@record
class _Points(FitJob, Observed):
    """Each lane finds its own point and its own start, so that neither is laid out beforehand."""

    refit: Refit
    axes: tuple[Array, ...]
    # How the others follow a unit move in each scanned parameter, unless they have `starts`.
    moves: Array
    where: tuple[int, ...] = static()
    grid: bool = static()
    profile: bool = static()
    starts: Array | None = None
    # Whether the cost is quadratic in the others.
    quadratic: bool = static(default=False)
    random = False

    def knowing_its_degree(self) -> "_Points":
        problem = self.refit.problem
        if not (self.profile and self.refit.takes_steps and sharing.is_large(problem)):
            return self
        narrow = problem.space.holding(problem.space.free[np.array(self.where)])
        return replace(self, quadratic=sharing.is_seen_quadratic(problem.within(narrow)))

    def every_point(self) -> Array:
        """A row for each."""
        columns = np.meshgrid(*self.axes, indexing="ij") if self.grid else self.axes
        return np.stack(columns, -1).reshape(-1, len(self.axes))

    def outside(self) -> Array | None:
        """Which points are out of bounds, or None if none is seen to be."""
        lower, upper = self.refit.problem.space.box
        pairs = zip(self.axes, self.where, strict=True)
        beyond = [(axis < lower[i]) | (axis > upper[i]) for axis, i in pairs]
        if all(holds(~own.any()) for own in beyond):
            return None
        if self.grid:
            beyond = xp.meshgrid(*beyond, indexing="ij", sparse=True)
        return functools.reduce(operator.or_, beyond).ravel()

    def observations(self) -> list[Array]:
        return [*observations_in(self.refit), self.every_point()]

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.refit.problem
        where = np.array(self.where)
        space = problem.space
        held = self._point(index)
        lower, upper = space.box
        if self.starts is None:
            start = self.refit.theta + (held - self.refit.theta[where]) @ self.moves
        else:
            start = self.starts[index]
        start = jnp.clip(start, lower, upper).at[where].set(held)
        if careful:
            start = better_start(problem, start, jnp.asarray(self.refit.theta).at[where].set(held))
        narrow = space.at(start).holding(space.free[where] if self.profile else space.free)
        effort = replace(Effort.for_replicate(careful, _TOLERANCE), quadratic=self.quadratic)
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

    def _point(self, index: Array) -> Array:
        values = []
        for axis in reversed(self.axes):
            if self.grid:
                values.append(axis[index % axis.shape[0]])
                index = index // axis.shape[0]
            else:
                values.append(axis[index])
        return jnp.stack(values[::-1])
