"""Intervals for a fit's parameters, and the choice between the profile and Wald's."""

import math
from collections.abc import Sequence
from typing import Unpack

import jax
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.distributions.base.family import AT_INFINITY
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, PyTree, record
from gofjax.engine.base.shell import holds, inspects
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_likelihood, require_single, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.batches import profiles_of_batch
from gofjax.inference.intervals.budget import step_work
from gofjax.inference.intervals.inversion import Profiles, interval_ends
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.intervals.thresholds import Thresholds
from gofjax.inference.intervals.wald import BoundsMap, plain_ends
from gofjax.inference.profile.holds import Pinned
from gofjax.inference.profile.ray_search import End
from gofjax.inference.profile.rays import (
    ENDINGS,
    RayEnds,
    better_optimum,
    follow,
    single_directions,
    where_known,
    with_derivatives,
)
from gofjax.inputs.arrays import join, require_choice
from gofjax.inputs.layout import Layout
from gofjax.model.capabilities.curvature import is_structured
from gofjax.model.capabilities.support import at_infinity
from gofjax.model.problem import Problem
from gofjax.results.formatting import percent

METHODS = ("auto", "wald", "profile")
# The default profiles while the intervals, times the `step_work` of each, are below this.
_MOST_WORK = 5e8
# With more, as in a network, a profile takes about as many times the steps as there are parameters.
_MANY_PARAMETERS = 100
# More ends than this that stop in one way share a note.
_NAMED_SINGLY = 2


def conf_int(
    fit: Fit,
    level: float = 0.95,
    *,
    method: str = "auto",
    names: Sequence[str] | str | None = None,
    **run: Unpack[RunOptions],
) -> PyTree:
    """Confidence intervals for a fit's parameters.

    An end that stops at a bound, or is infinite because the profile never closes, is named in a
    warning. Where the scale was estimated, t and F take the place of the normal and χ².

    Parameters
    ----------
    fit
        A fit, or a batch of them.
    level
        The confidence level.
    method
        `"auto"` gives the values that `gj.lr_test` does not reject: the profile likelihood, with
        the test's own correction or toys on a small sample. Where that is exact, or no profile
        applies, it is `"wald"`. `"profile"` ends at the table's Δχ², as MINOS and R's `confint` do.
    names
        The parameters to give intervals for, if not all of them.
    **run
        Where the profiles and any toys run, as for `gj.bootstrap`.

    Returns
    -------
    pytree
        [low, high] for each parameter, shaped like `fit.params`, or a dict of those in `names`. It
        prints as a table.

    Examples
    --------
    >>> fit = gj.fit_distribution("poisson", [250])
    >>> gj.conf_int(fit)["rate"].round(1)
    array([220.3, 282.3])
    """
    return intervals_of(fit, level, method, names, run).warned()


def intervals_of(
    fit: Fit, level: float, method: str, names: Sequence[str] | str | None, run: RunOptions
) -> Intervals:
    require_choice("method", method, METHODS)
    Plan.of(0, run)
    if not getattr(fit, "batch_shape", ()):
        require_single(fit, data=False)
    elif 0 in fit.batch_shape:
        raise ValueError("The batch has no fits in it.")
    space = fit.space
    if isinstance(names, str):
        names = [names]
    if names is not None and not len(names := list(dict.fromkeys(names))):
        raise ValueError("names is empty. Name some parameters, or leave it out for them all.")
    where = np.arange(space.size) if names is None else space.positions("names", names)
    by_default = method == "auto"
    why = why_not_profile(fit, len(where), linear=True) if by_default else None
    lowest: Array = np.zeros(())
    if method == "wald" or why or not len(where):
        ends, states = (rows[..., where, :] for rows in _wald(fit, level, by_default))
        thresholds = Thresholds(
            lowest, ("Wald",), ((("method", f"Wald, since {why}"),) if why else ())
        )
    elif fit.batch_shape:
        options = (level, tuple(where), by_default)
        found = profiles_of_batch(_profile_in_batch, fit, fit, len(where), options, by_default, run)
        ends = found.ends
        states = np.zeros(0)
        thresholds = Thresholds(lowest, found.methods, found.facts)
    else:
        ends, states, lowest, thresholds = _profile(fit, level, where, by_default, run)
    named = tuple(fit.names[i] for i in where)
    notes = () if fit.batch_shape else end_notes(named, level, thresholds.methods, states, lowest)
    said = (thresholds.facts, (*(notes or ()), *misfit(fit)))
    if names is not None:
        layout = Layout.of({name: np.zeros(_shape(space.layout, name)) for name in names})
        return Intervals(ends, fit.theta[..., where], layout, level, thresholds.methods, *said)
    methods = thresholds.methods
    if len(methods) > 1 or space.held:
        each = dict(zip(space.free, np.resize(methods, space.size).tolist(), strict=True))
        methods = tuple(each.get(i, "") for i in range(space.layout.size))
    ends = xp.stack([space.fill(ends[..., side]) for side in (0, 1)], -1)
    return Intervals(ends, space.fill(fit.theta), space.layout, level, methods, *said)


def why_not_profile(fit: Fit, count: int, linear: bool) -> str | None:
    """Why the default is Wald's for so many quantities, which may be `linear` in the parameters."""
    traits = fit.traits
    size = fit.space.size
    if traits.robust or traits.weighted:
        return "the errors are a sandwich"
    if not size:
        return "nothing was fitted"
    if linear and traits.linear and not fit.space.bounded:
        return "it is exact for a linear model"
    if traits.assumed or not fit.problem.terms:
        return "the fit has no data"
    if not fit.estimator.maximises:
        return f"the fit is by {traits.method}"
    if traits.estimates_scale and holds((fit.summary.exact | (fit.df <= 0)).all()):
        return "there is no scatter to profile against"
    step = step_work(max(_one_problem(fit).units, size), size)
    if has_curved_valleys(fit):
        step *= size
    if not traits.dense or count * math.prod(fit.batch_shape) * step > _MOST_WORK:
        return 'so much would be slow to profile; pass method="profile", or ask for fewer'
    return None


def has_curved_valleys(fit: Fit) -> bool:
    """Whether it has many parameters and no known structure, as a network has."""
    traits = fit.traits
    if fit.space.size <= _MANY_PARAMETERS or traits.linear or traits.coefficients:
        return False
    return not (fit.problem.terms and is_structured(_one_problem(fit)))


def _one_problem(fit: Fit) -> Problem:
    one = fit.problem
    for _ in fit.batch_shape:
        one = jax.tree.map(lambda leaf: leaf[0], one)
    return one


def _wald(fit: Fit, level: float, careful: bool) -> tuple[Array, Array]:
    if not fit.batch_shape:
        require_usable(fit, data=False)
    free = plain_ends(fit, level)
    into_bounds = BoundsMap.of(fit, free, careful)
    ends = into_bounds(free)
    stopped = (ends != free) & (ends == into_bounds.bounds)
    states = xp.where(xp.isinf(ends), End.OPEN.value, stopped * End.ON_BOUND.value)
    return xp.moveaxis(ends, 0, -1), xp.moveaxis(states, 0, -1)


def _profile(
    fit: Fit, level: float, where: np.ndarray, by_default: bool, run: RunOptions
) -> tuple[Array, Array, Array, Thresholds]:
    require_likelihood(fit, finite=False)
    chosen, directions = single_directions(fit, where)
    profiles = _OfParameters(fit, 1.0 * chosen[::2], chosen, directions)
    (thetas, states, lowest), thresholds = interval_ends(profiles, level, by_default, run)

    def slopes(thetas: Array) -> Array:
        return jax.vmap(jax.grad(fit.problem.cost))(thetas)[chosen]

    crossed = states == End.CROSSED
    ends = with_derivatives(thetas[chosen], fit, thetas, crossed, thresholds.values, slopes)
    own = np.repeat(where, 2)
    endless = at_infinity(fit.problem, fit.theta)[own] & (ends >= fit.theta[own])
    endless |= ends == xp.asarray(AT_INFINITY, ends.dtype)
    states = xp.where(endless, End.OPEN.value, states)
    ends = xp.where(endless, np.inf, where_known(ends, states)).astype(ends.dtype)
    return ends.reshape(-1, 2), states.reshape(-1, 2), lowest, thresholds


@record
class _OfParameters(Profiles):
    fit: Fit
    gradients: Array
    chosen: Array
    directions: Array

    def follow(self, thresholds: Array, run: RunOptions) -> RayEnds:
        return follow(self.fit, self.chosen, self.directions, thresholds, Plan.of(0, run))

    def hold_at(self, ends: RayEnds, ray: int, delta: float) -> Pinned:
        return Pinned(self.chosen[ray], ends.theta[ray])

    def tested(self, ray: int) -> Sequence[int]:
        return np.flatnonzero(self.chosen[ray]).tolist()


def _profile_in_batch(
    fit: Fit, level: float, where: tuple[int, ...], by_default: bool, **run: Unpack[RunOptions]
) -> tuple[Array, Array]:
    ends, _, _, thresholds = _profile(fit, level, np.array(where), by_default, run)
    return ends, thresholds.factors


def _shape(layout: Layout, name: str) -> tuple[int, ...]:
    where = layout.locate(name)
    assert where is not None
    whole = [leaf.shape for leaf in layout.leaves if leaf.name == name]
    if whole:
        return whole[0]
    return () if len(where) == 1 else where.shape


@inspects(otherwise=None)
def end_notes(
    names: Sequence[str], level: float, methods: Sequence[str], states: Array, lowest: Number
) -> list[str]:
    """What must be said of ends that did not simply cross their level."""
    ends: dict[tuple[str, End], list[tuple[str, str]]] = {}
    for i, side in np.argwhere(states):
        alike = ends.setdefault((methods[i % len(methods)], End(int(states[i, side]))), [])
        alike.append((("lower", "upper")[side], names[i]))
    found = []
    for (method, end), alike in ends.items():
        interval = f"{percent(level)} {method} interval"
        if len(alike) > _NAMED_SINGLY:
            whose = join(dict.fromkeys(name for _, name in alike))
            found.append(f"For each of {whose}, an end of the {interval} {ENDINGS[end]}.")
            continue
        found += [
            f"The {side} end of the {interval} for {name} {ENDINGS[end]}." for side, name in alike
        ]
    return found + better_optimum(np.min(lowest))
