"""The profile likelihood over a grid or a set of points."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, RunSite
from gofjax.batch.provenance import Observed, observations_in
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import check, warns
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
    is_a_test = profile or len(where) == fit.space.size
    return Scan(
        delta_chi2=delta.reshape(shape).astype(held.dtype),
        values=values.reshape(*shape, -1),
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
