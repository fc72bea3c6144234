"""Wald and profile-likelihood intervals and regions."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.compilation import compiled
from gofjax.core.export import by_name
from gofjax.core.formatting import percent, rounded_like
from gofjax.core.inputs import as_count, join, require_choice
from gofjax.core.records import Array, Number, PyTree, namespace, record, static, to_host
from gofjax.core.report import Report, Table
from gofjax.core.result import Result
from gofjax.core.shell import inspects, require_direct, warns
from gofjax.core.status import warn
from gofjax.estimation.information import point
from gofjax.estimation.refit import Refit
from gofjax.estimation.requirements import require_likelihood, require_usable
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.support import confined
from gofjax.likelihoods.problem import Problem
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.profile import End, Rays, profiled

_METHODS = ("wald", "profile")
# A fall in χ² beyond this, on the way out, means that the fit was not at the best optimum.
BETTER_OPTIMUM = 1e-3
_RESPACINGS = 5
_ENDINGS = {
    End.ON_BOUND: "stops at a bound",
    End.OPEN: "never closes, so it is infinite",
    End.LOST: "is only as far as the profile could be followed",
}


def conf_int(
    fit: Fit, level: float = 0.95, *, method: str = "wald", **run: Unpack[RunOptions]
) -> PyTree:
    """[low, high] for each parameter, by `"wald"` or `"profile"` likelihood.

    Where the scale was estimated, t and F take the place of the normal and χ². An end that stops
    at a bound, or is infinite because the profile never closes, is named in a warning.
    """
    ends, notes = flat_intervals(fit, level, method, run)
    for note in notes:
        warn(note)
    sides = [fit.space.fill(ends[..., side]) for side in (0, 1)]
    return fit.space.layout.unflatten(namespace(sides).stack(sides, -1), trailing=1)


def flat_intervals(fit: Fit, level: float, method: str, run: RunOptions) -> tuple[Array, list[str]]:
    """A row for each of `fit.names`, and what must be said of the ends."""
    require_choice("method", method, _METHODS)
    plan, size, xp = Plan.of(0, run), fit.space.size, namespace(fit)
    reach = threshold(level, 1, fit.error_df)
    if method == "wald" or not size:
        if not fit.batch_shape:
            require_usable(fit, data=False)
        half = (xp.asarray(reach)[..., None] ** 0.5 * fit.flat_stderr).astype(fit.theta.dtype)
        free = xp.stack([fit.theta - half, fit.theta + half], -1)
        ends = xp.clip(free, *(end[..., None] for end in fit.space.box))
        clipped = (ends < free) | (ends > free)
        states = xp.where(xp.isinf(ends), End.OPEN.value, clipped * End.ON_BOUND.value)
        lowest: Number = 0.0
    else:
        require_likelihood(fit)
        chosen = np.repeat(np.eye(size, dtype=bool), 2, axis=0)
        signs = np.tile([-1.0, 1.0], size)[:, None]
        covariance = guide(fit)
        directions = signs * xp.repeat(covariance / xp.sqrt(xp.diag(covariance))[:, None], 2, 0)
        # For an estimate on the edge of the support, twice the log ratio is χ² on 2 degrees.
        edge = xp.repeat(to_host(_irregular(fit.problem, fit.theta)), 2)
        levels = xp.where(edge, threshold(level, 2, None), reach)
        thetas, states, lowest = follow(fit, chosen, directions, levels, plan)
        ends, states = thetas[chosen].reshape(size, 2), states.reshape(size, 2)
    return ends, [] if fit.batch_shape else _notes(fit.names, level, method, states, lowest) or []


@inspects(otherwise=None)
def _notes(
    names: tuple[str, ...], level: float, method: str, states: Array, lowest: Number
) -> list[str]:
    notes = [
        f"The {('lower', 'upper')[side]} end of the {percent(level)} {method} interval for "
        f"{names[i]} {_ENDINGS[End(int(states[i, side]))]}."
        for i, side in np.argwhere(states)
    ]
    return notes + better_optimum(np.min(lowest))


def better_optimum(lowest: Number) -> list[str]:
    if not lowest < -BETTER_OPTIMUM:
        return []
    return [f"A better optimum than the fit's exists (Δχ² = {lowest:.3g}). Fit again from there."]


def follow(
    fit: Fit, chosen: Array, directions: Array, levels: Array, plan: Plan
) -> tuple[Array, Array, Array]:
    require_likelihood(fit)
    directions, levels = directions.astype(fit.theta.dtype), levels.astype(fit.theta.dtype)
    job = Rays(Refit.of(fit), fit.summary.dispersion, chosen, directions, levels)
    return replicate(job, len(chosen), plan, "profiles")[0]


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

    figures = "level method threshold"

    def concerns(self) -> list[str]:
        return list(self.notes)

    def delta_chi2(self, values: Mapping[str, Any]) -> float:
        """How far `values`, a dict of the region's parameters, are from the estimate."""
        fit, where = self.fit, self.fit.space.positions("names", self.names)
        if set(fit.space.positions("values", list(values))) != set(where):
            raise ValueError(f"values must give {join(self.names)}.")
        theta = point(fit, values)
        if self.method == "wald":
            scaled = (theta - fit.theta)[where] / fit.flat_stderr[where]
            return float(scaled @ np.linalg.solve(fit.corr[np.ix_(where, where)], scaled))
        if np.any(np.clip(theta, *fit.space.box) != theta):
            return np.inf
        found = compiled(profiled)(Refit.of(fit), np.isin(np.arange(len(theta)), where), theta)
        return float(2 * (found.cost - fit.summary.cost) / fit.summary.dispersion)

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
        return Report(f"{percent(self.level)} {self.method} region", [table], facts, [*self.notes])


@warns
def region(
    fit: Fit,
    names: Sequence[str],
    level: float = 0.95,
    *,
    method: str = "profile",
    points: int = 96,
    **run: Unpack[RunOptions],
) -> Region:
    """The joint region for some parameters, with the others profiled.

    Its edge is found along `points` rays from the estimate, which go round it in two dimensions.
    A part of the region that is hidden from the estimate is missed; `gj.scan` shows it.
    """
    require_choice("method", method, _METHODS)
    require_usable(fit, data=False)
    require_direct("A region", fit)
    plan = Plan.of(0, run)
    where, count = fit.space.positions("names", names), as_count("points", points, 2)
    limit, covariance = threshold(level, len(where), fit.error_df), guide(fit)
    angles: Any = np.linspace(0, 2 * np.pi, count)
    units = _circle(angles)
    if len(where) != 2:
        units = np.random.default_rng(0).normal(size=(count, len(where)))
        units /= np.linalg.norm(units, axis=1, keepdims=True)
    scale = np.sqrt(np.diag(covariance)[where])
    factor = np.linalg.cholesky(covariance[np.ix_(where, where)] / scale / scale[:, None])
    axes = np.linalg.solve(factor, covariance[where] / scale[:, None])
    if method == "wald":
        if not np.isfinite(fit.flat_stderr[where]).all():
            raise ValueError('A parameter has no standard error. Use method="profile".')
        thetas, notes = fit.theta + np.sqrt(limit) * units @ axes, []
    else:
        chosen = np.tile(np.isin(np.arange(fit.space.size), where), (count, 1))
        for part in range(_RESPACINGS):
            thetas, states, lowest = follow(
                fit, chosen, units @ axes, np.full(count, limit), plan.part(part)
            )
            if len(where) != 2 or (angles := _respaced(angles, thetas[:, where])) is None:
                break
            units = _circle(angles)
        notes = [f"In places the region {_ENDINGS[End(s)]}." for s in np.unique(states) if s]
        notes += better_optimum(lowest.min())
    named = tuple(fit.names[i] for i in where)
    return Region(fit, named, level, method, float(limit), thetas[:, where], tuple(notes))


def _circle(angles: Array) -> Array:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _respaced(angles: Array, edge: Array) -> Array | None:
    """Angles that would spread the points along `edge` more evenly, or None if they are even."""
    if not np.isfinite(edge).all() or not np.ptp(edge, axis=0).all():
        return None
    gaps = np.linalg.norm(np.diff(edge / np.ptp(edge, axis=0), axis=0), axis=1)
    if gaps.max() < 2.5 * gaps.mean():
        return None
    along = np.append(0, np.cumsum(gaps + gaps.mean()))  # the mean keeps some rays at sharp tips
    return np.interp(np.linspace(0, along[-1], len(angles)), along, angles)


def guide(fit: Fit) -> Array:
    """The covariance, with a rough variance standing in wherever there is none."""
    xp = namespace(fit)
    known = xp.isfinite(fit.flat_stderr) & (fit.flat_stderr > 0)
    rough = xp.where(fit.theta != 0, fit.theta / 10, 1) ** 2
    return xp.where(known & known[:, None], fit.cov, 0) + xp.diag(xp.where(known, 0, rough))


@compiled
def _irregular(problem: Problem, theta: Array) -> Array:
    return confined(problem).space.on_bound(theta) & ~problem.space.on_bound(theta)
