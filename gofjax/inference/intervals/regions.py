"""Joint confidence regions."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.base.shell import require_direct, warns
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.requirements import require_likelihood, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.estimators.sandwich import Sandwich
from gofjax.fitting.estimators.sandwich_tests import joint_test
from gofjax.fitting.functions.information import point
from gofjax.inference.calibration.laws import Law
from gofjax.inference.intervals.joint import JointThreshold
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.holds import Pinned, conditional_moves
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.inference.profile.ray_search import End, profiled
from gofjax.inference.profile.rays import (
    ENDINGS,
    better_optimum,
    follow,
    where_known,
    working_covariance,
)
from gofjax.inputs.arrays import as_count, join, require_choice, require_level
from gofjax.results.export import by_name
from gofjax.results.formatting import percent, rounded_like
from gofjax.results.report import Report, Table
from gofjax.results.result import Result

# The most times that the rays are spread out again.
_RESPACINGS = 5
# Points are even enough if no gap is so many times the mean.
_WIDEST_GAP = 2.5


@record
class Region(Result):
    """A joint confidence region. `boundary` has a row for each point on its edge."""

    fit: Fit
    names: tuple[str, ...] = static()
    level: float
    method: str = static()
    threshold: float
    boundary: Array
    notes: tuple[str, ...] = static()
    # How the threshold was found, if it is not simply the table's.
    facts: tuple[tuple[str, str], ...] = static(default=())

    figures = "level method threshold"

    def concerns(self) -> list[str]:
        return list(self.notes)

    def delta_chi2(self, values: Mapping[str, Any]) -> float:
        """How far `values`, a dict of the region's parameters, are from the estimate."""
        fit = self.fit
        where = self.fit.space.positions("names", self.names)
        if set(fit.space.positions("values", list(values))) != set(where):
            raise ValueError(f"values must give {join(self.names)}.")
        theta = point(fit, values)
        if self.method == "wald":
            scaled = (theta - fit.theta)[where] / fit.flat_stderr[where]
            return float(scaled @ np.linalg.solve(fit.corr[np.ix_(where, where)], scaled))
        if np.any(np.clip(theta, *fit.space.box) != theta):
            return np.inf
        hold = Pinned(np.isin(np.arange(len(theta)), where), theta)
        found = compiled(profiled)(Refit.of(fit), hold)
        return float(delta_chi2(found.cost, fit.summary.cost, fit.summary.dispersion))

    def contains(self, values: Mapping[str, Any]) -> bool:
        return self.delta_chi2(values) <= self.threshold

    def exported(self) -> dict[str, Any]:
        return super().exported() | {"boundary": self._columns()}

    def _columns(self) -> dict[str, Any]:
        return by_name(self.names, self.boundary)

    def report(self) -> Report:
        spans = zip(self.names, self.boundary.min(0), self.boundary.max(0), strict=True)
        rows = [[k, *(rounded_like(end, (b - a) / 5) for end in (a, b))] for k, a, b in spans]
        table = Table(["extent", "low", "high"], rows)
        facts = {"threshold": f"Δχ² = {self.threshold:.4g}, for {len(self.names)} dimensions"}
        facts |= self.facts
        return Report(f"{percent(self.level)} {self.method} region", [table], facts, [*self.notes])


@warns
def region(
    fit: Fit,
    names: Sequence[str],
    level: float = 0.95,
    *,
    method: str = "auto",
    points: int = 96,
    **run: Unpack[RunOptions],
) -> Region:
    """The joint confidence region for some parameters.

    Its edge is found along `points` rays from the estimate, which go round it in two dimensions.
    A part of the region that is hidden from the estimate is missed; `gj.scan` shows it.

    Parameters
    ----------
    fit
        A fit.
    names
        The parameters. The others are profiled.
    level
        The confidence level.
    method
        `"auto"` puts the edge at the Δχ² that `gj.lr_test` would need, which is higher on a small
        sample, and `"profile"` at the table's. `"wald"` gives an ellipse, as `"auto"` does for
        sandwich errors.
    points
        How many points of the edge to find.
    **run
        Where the profiles and any toys run, as for `gj.bootstrap`.

    Returns
    -------
    Region
        Its `boundary` and `threshold`, and whether it `contains` a point.

    Examples
    --------
    >>> fit = gj.curve_fit(lambda x, a, b: a + b * x, [0, 1, 2], [1, 2, 3.1], [0, 0], sigma=0.1)
    >>> round(gj.region(fit, fit.names).threshold, 2)
    5.99
    """
    require_choice("method", method, ("auto", "wald", "profile"))
    require_usable(fit, data=False)
    by_default = method == "auto"
    if by_default:
        profiles = fit.problem.terms and fit.estimator.maximises
        if profiles and not (fit.traits.robust or fit.traits.weighted):
            method = "profile"
        else:
            method = "wald"
    require_direct("A region", fit)
    plan = Plan.of(0, run)
    where = fit.space.positions("names", names)
    count = as_count("points", points, 2)
    require_level(level)
    if by_default and method == "profile":
        limit, facts = JointThreshold(fit, tuple(where.tolist()), run).with_facts(level)
    else:
        facts = {}
        limit = float(_threshold(fit, where, level))
    covariance = working_covariance(fit)
    angles: Any = np.linspace(0, 2 * np.pi, count)
    units = _circle(angles)
    if len(where) != 2:
        units = np.random.default_rng(0).normal(size=(count, len(where)))
        units /= np.linalg.norm(units, axis=1, keepdims=True)
    scale = np.sqrt(np.diag(covariance)[where])
    factor = np.linalg.cholesky(covariance[np.ix_(where, where)] / scale / scale[:, None])
    moves = conditional_moves(covariance, np.eye(fit.space.size)[where])
    axes = factor.T @ (moves * scale[:, None])
    if method == "wald":
        if not np.isfinite(fit.flat_stderr[where]).all():
            raise ValueError('A parameter has no standard error. Use method="profile".')
        thetas = fit.theta + np.sqrt(limit) * units @ axes
        notes = []
    else:
        require_likelihood(fit)
        chosen = np.tile(np.isin(np.arange(fit.space.size), where), (count, 1))
        for part in range(_RESPACINGS):
            thetas, states, lowest = follow(
                fit, chosen, units @ axes, np.full(count, limit), plan.part(part)
            )
            if len(where) != 2 or (angles := _respaced(angles, thetas[:, where])) is None:
                break
            units = _circle(angles)
        thetas = where_known(thetas, states[:, None])
        notes = [f"In places the region {ENDINGS[End(s)]}." for s in np.unique(states) if s]
        notes += better_optimum(lowest.min())
    named = tuple(fit.names[i] for i in where)
    return Region(
        fit=fit,
        names=named,
        level=level,
        method=method,
        threshold=limit,
        boundary=thetas[:, where],
        notes=(*notes, *misfit(fit)),
        facts=tuple(facts.items()),
    )


def _threshold(fit: Fit, where: np.ndarray, level: float) -> Number:
    if not fit.traits.own_df:
        return Law(len(where), fit.error_df).threshold(level)
    if not isinstance(fit.estimator, Sandwich):  # it was loaded, and knows only each error's own
        return threshold(level, len(where), np.asarray(fit.flat_df)[where].min())
    # At a point that is one unit of χ² away, the robust F shows its own scale.
    rows = np.eye(fit.space.size, dtype=fit.theta.dtype)[where]
    test = joint_test(fit, rows, np.nan_to_num(fit.corr[where[0], where] * fit.flat_stderr[where]))
    with np.errstate(divide="ignore"):
        return threshold(level, len(where), test.error_df) / (len(where) * test.statistic)


def _circle(angles: Array) -> Array:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _respaced(angles: Array, edge: Array) -> Array | None:
    """Angles that would spread the points along `edge` more evenly, or None if they are even."""
    if not np.isfinite(edge).all() or not np.ptp(edge, axis=0).all():
        return None
    gaps = np.linalg.norm(np.diff(edge / np.ptp(edge, axis=0), axis=0), axis=1)
    if gaps.max() < _WIDEST_GAP * gaps.mean():
        return None
    along = np.append(0, np.cumsum(gaps + gaps.mean()))  # the mean keeps some rays at sharp tips
    return np.interp(np.linspace(0, along[-1], len(angles)), along, angles)
