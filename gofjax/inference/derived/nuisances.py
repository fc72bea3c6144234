"""What the nuisance parameters did in a fit, and what they do to one parameter's estimate."""

import dataclasses
import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import require_direct, warns
from gofjax.fitting.core.interest import of_interest, position, rebounded
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inference.profile.holds import Pinned, better_start, held_fit, unit_moves
from gofjax.inference.profile.rays import working_covariance
from gofjax.likelihoods.constraints import Constraining
from gofjax.model.capabilities.reporting import remarks_at
from gofjax.results.formatting import number, plural, rounded_like
from gofjax.results.tabular import Tabular
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort

_SHIFTS = ("up", "down", "up_before", "down_before")


@record
class Pulls(Tabular):
    """A row for each constrained parameter, the most pulled first."""


@record
class Impacts(Tabular):
    """A row for each other parameter, by how far it moves the estimate of `name`."""

    _: dataclasses.KW_ONLY
    name: str = static()

    def concerns(self) -> list[str]:
        return list(self.notes)


def before_the_fit(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """What constraints alone say of each free parameter, and to what error; NaN if it has none."""
    sums, precision = np.zeros((2, fit.space.size + 1))  # the last is for those that are held
    for at in fit.problem.offering(Constraining):
        value, sigma = at.model.nominal(at.values)
        places = list(at.model.places)
        np.add.at(sums, fit.space.sources[places], value / sigma**2)
        np.add.at(precision, fit.space.sources[places], sigma**-2)
    precision = np.where(precision > 0, precision, np.nan)
    return (sums / precision)[:-1], precision[:-1] ** -0.5


def pulls(fit: Fit) -> Pulls:
    """How far the fit moved each constrained parameter, in its constraint's σ.

    `pull_error` is the fitted error in the same unit, so one well below 1 was narrowed by the data.
    """
    require_usable(fit)
    require_direct("A table of pulls", fit)
    columns = _pulled(fit)
    own = np.flatnonzero(~np.isnan(columns["pull"]))
    if not len(own):
        raise ValueError(
            "No free parameter has a constraint, so there are no pulls. Add gj.constraint."
        )
    order = own[np.argsort(-np.abs(columns["pull"][own]).round(6), kind="stable")]
    facts = {"pull": "the estimate less the auxiliary measurement, ± its error, in that one's σ"}
    return Pulls("Pulls", {name: column[order] for name, column in columns.items()}, facts)


def _pulled(fit: Fit) -> dict[str, Any]:
    value, sigma = before_the_fit(fit)
    errors = fit.flat_stderr
    columns = {"parameter": np.array(fit.names), "estimate": fit.theta, "estimate_error": errors}
    return columns | {"pull": (fit.theta - value) / sigma, "pull_error": errors / sigma}


@warns
def impacts(fit: Fit, name: str | None = None, **run: Unpack[RunOptions]) -> Impacts:
    """How far the estimate of `name` moves when each other parameter is held one σ from its own.

    `up` and `down` are refits at the fitted error, and `up_before` and `down_before` at the
    constraint's. If the estimate is within two errors of a bound, that bound is lifted.
    """
    name = of_interest(fit, name, "A table of impacts")
    i = position(fit, name)
    plan = Plan.of(0, run)
    if fit.space.size < 2:
        raise ValueError(f"{name} is the only free parameter, so nothing has an impact on it.")
    fit, facts, notes = _unbounded(fit, name)
    others = np.delete(np.arange(fit.space.size), i)
    steps = np.repeat([fit.flat_stderr, before_the_fit(fit)[1]], 2, 0) * np.c_[[1, -1, 1, -1]]
    kinds, places = np.nonzero(np.isfinite(steps) & np.isin(np.arange(fit.space.size), others))
    shifts = np.full(steps.shape, np.nan)
    if len(places):
        moves = unit_moves(working_covariance(fit))
        job = _Held(Refit.of(fit), moves, places, steps[kinds, places].astype(fit.theta.dtype), i)
        moved, ok = replicate(job, len(places), plan, "impacts")
        shifts[kinds, places] = np.where(ok, moved - fit.theta[i], np.nan)
        if not ok.all():
            notes += (f"{plural(np.sum(~ok), 'refit')} failed, and left a blank.",)
    columns = _pulled(fit) | dict(zip(_SHIFTS, shifts, strict=True))
    sizes = np.nan_to_num(np.abs(shifts[:2, others])).max(0)
    order = others[np.argsort(-sizes, kind="stable")]
    facts["up, down"] = "its shift with each held one fitted σ away; before, its constraint's σ"
    columns = {key: column[order] for key, column in columns.items()}
    return Impacts(f"Impacts on {name}", columns, facts, notes, name=name)


@record
class _Held(FitJob):
    """The entry `wanted` of the fit that holds `places[i]` at `steps[i]` from its estimate."""

    refit: Refit
    # For each parameter, how theta follows a unit move in it.
    moves: Array
    places: Array
    steps: Array
    wanted: int = static()
    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.refit.problem
        best = self.refit.theta
        place = self.places[index]
        chosen = jnp.arange(len(best)) == place
        followed = jnp.clip(best + self.moves[place] * self.steps[index], *problem.space.box)
        start = better_start(problem, followed, jnp.where(chosen, followed, best))
        effort = Effort.for_replicate(careful, PROFILE_TOLERANCE)
        problem = self.refit.for_pass(problem, careful)
        found = held_fit(problem, Pinned(chosen, start), effort, self.refit.estimator)
        return found.theta[self.wanted], found.stationary


@record
class Budget(Tabular):
    """A row for each source of a parameter's error."""

    def concerns(self) -> list[str]:
        return list(self.notes)


@warns
def error_budget(
    fit: Fit, name: str | None = None, groups: Mapping[str, str | Sequence[str]] | None = None
) -> Budget:
    """The standard error of `name`, as a statistical and a systematic part that add in quadrature.

    The statistical part is what is left with every constrained parameter held. `groups` gives more
    rows, each for what holding some names or patterns takes away, as in `{"jets": "JET_*"}`.
    """
    name = of_interest(fit, name, "An error budget")
    fit, facts, notes = _unbounded(fit, name)
    i = position(fit, name)
    known = np.isfinite(fit.flat_stderr) & (fit.flat_stderr > 0)
    constrained = ~np.isnan(before_the_fit(fit)[1])
    if not known[i]:
        raise ValueError(f"{name} has no standard error to divide up.")
    if not (constrained.any() or groups):
        raise ValueError("No parameter has a constraint. Name the systematic ones with groups=.")

    def share(chosen: np.ndarray) -> float:
        own = np.flatnonzero(chosen & known & (np.arange(len(known)) != i))
        along = fit.corr[i, own]
        return float(np.clip(along @ np.linalg.solve(fit.corr[np.ix_(own, own)], along), 0, 1))

    sets = {str(label): _matching(fit, label, given) for label, given in (groups or {}).items()}
    systematic = share(constrained if constrained.any() else np.any(list(sets.values()), 0))
    shares = np.array([1, 1 - systematic, systematic, *map(share, sets.values())])
    columns = {"source": np.array(["total", "statistical", "systematic", *sets])}
    columns |= {"stderr": fit.flat_stderr[i] * shares**0.5, "share_of_variance": shares}
    if sets:
        facts["groups"] = "correlated after the fit, so they need not add up"
    return Budget(f"The error of {name}", columns, facts, notes)


def _matching(fit: Fit, label: str, given: str | Sequence[str]) -> np.ndarray:
    chosen = np.zeros(fit.space.layout.size, bool)
    for pattern in [given] if isinstance(given, str) else given:
        where = fit.space.layout.locate(pattern)
        if where is None:
            # A bracket is part of a name here, and an entry also goes by its label alone.
            literal = pattern.replace("[", "[[]")
            names = fit.space.layout.names
            spellings = ((name, name.partition("[")[2][:-1] or name) for name in names)
            where = np.flatnonzero([bool(fnmatch.filter(own, literal)) for own in spellings])
        if not len(where):
            raise ValueError(f"In the group {label!r}, {pattern!r} matches no parameter.")
        chosen[where] = True
    return chosen[fit.space.free]


def _unbounded(fit: Fit, name: str) -> tuple[Fit, dict[str, str], tuple[str, ...]]:
    """A bound would hide every shift towards it. Also what to say of the estimate."""
    i = position(fit, name)
    how = ""
    notes: tuple[str, ...] = ()
    value, error = (fit.theta[i], fit.flat_stderr[i])
    low, high = (e[i] for e in fit.space.box)
    if fit.flat_at_bound[i] or min(value - low, high - value) < 2 * error:
        lifted = rebounded(fit, i, -np.inf, np.inf)
        if lifted.success and remarks_at(lifted.problem, lifted.theta) == remarks_at(
            fit.problem, fit.theta
        ):
            fit = lifted
            how = ", with its bounds lifted"
        else:
            notes = (
                f"{name} is at or near a bound, past which the model fails, so its shifts are cut "
                f"short. Use the fit that a signal would give: gj.assume(fit, {{{name!r}: 1}}).",
            )
    value = fit.theta[i]
    error = fit.flat_stderr[i]
    if error > 0:
        shown = f"{rounded_like(value, error)} ± {rounded_like(error, error)}"
    else:
        shown = number(value)
    return fit, {name: shown + how}, notes
