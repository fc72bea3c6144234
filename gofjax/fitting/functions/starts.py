"""Starting values for a curve, from a search over many."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.estimation import space_for
from gofjax.fitting.core.job import FitJob
from gofjax.inputs.arrays import as_count, as_tree
from gofjax.inputs.signatures import Arguments
from gofjax.likelihoods.base.custom import specified
from gofjax.likelihoods.curves.aliasing import Sampling
from gofjax.likelihoods.curves.curve import curve
from gofjax.model.capabilities.cases import minibatch
from gofjax.model.capabilities.curvature import expand, magnitude_of
from gofjax.model.capabilities.residuals import residuals_at
from gofjax.model.parameters import narrow
from gofjax.model.problem import Problem
from gofjax.numerics import random, tolerances
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.linalg import solve_definite
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import Effort

# The search sees at most so many rows, and each start is the best of so many tries.
_MOST_ROWS = 1000
_TRIES_PER_START = 16
_EFFORT = Effort(careful=False, tolerance=1e-2, iterations=40, damping=1e-2)
# A round has a share of the starts. The search ends after so many rounds, or so many with no gain.
_SHARE = 4
_MOST_ROUNDS = 12
_PATIENCE = 3
# New starts come from so many of the best fits, whose costs differ by more than this share.
_PARENTS = 12
_SAME = 1e-3
# Among countless aliases, the best gains up to about this much in χ² by chance.
_CHANCE_GAIN = 30.0
_QUANTILES = np.linspace(0, 1, 33)
# Costs within this share are equally good.
_TIED = 1e-5
# The search's own chances: that a try is negative, that it is near its parent's value, and at most
# that a parameter is drawn afresh.
_NEGATIVE = 0.2
_NEAR_PARENT = 0.3
_MOST_MUTATION = 0.8


def find_start(
    f: Callable[..., Array],
    x: PyTree,
    y: Any,
    given: Mapping[str, float | None] | None = None,
    *,
    sigma: Any = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_starts: int = 2048,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> dict[str, float]:
    """A `p0` for `gj.curve_fit`: the best of many short fits, run as one batch.

    Starts are drawn from the values and scales of the data. Further rounds keep part of each of the
    best fits and draw the rest afresh, for as long as that helps. A parameter with a value in
    `given` always starts there. A period shorter than the points can show is returned only if it
    fits far better than any that they can. This is a search, and cannot promise the global optimum.
    """
    require_direct("The search for a start")
    likelihood = curve(f, x, sigma)
    wanted = dict.fromkeys(
        k for k, required in (Arguments(f, 1, "the model").required or {}).items() if required
    )
    wanted |= dict(given or {})
    anywhere = space_for(likelihood, dict.fromkeys(wanted, 0.0), None, None)
    limits = narrow(anywhere, bounds or {})
    inside = dict(zip(wanted, np.clip(0.5, *limits.box), strict=True))
    space = space_for(
        likelihood, {k: inside[k] if v is None else v for k, v in wanted.items()}, bounds, fixed
    )
    problem = specified(likelihood).bind(space, y)
    if problem.units > _MOST_ROWS:
        jitter = np.random.default_rng(0).uniform(size=_MOST_ROWS)
        picks = (np.arange(_MOST_ROWS) + jitter) / _MOST_ROWS
        problem = minibatch(problem, space.start, picks)

    known = np.array([wanted.get(name) is not None for name in space.names])
    anchors = _anchors(as_tree("x", x), np.asarray(problem.data))
    job = _Start(problem, anchors.astype(space.dtype), known, _linear(problem, known))
    sampling = Sampling.of(as_tree("x", x))
    best = _smoothest_best(
        job, sampling, as_count("n_starts", n_starts), Plan.of(key, run, problem)
    )
    return {name: float(value) for name, value in space.unpack(best).items()}


def _smoothest_best(job: "_Start", sampling: Sampling, count: int, plan: Plan) -> Array:
    """The best end of a search, unless a curve that the points resolve is about as good."""
    thetas, costs = _search(job, count, plan, 0)
    if not len(costs):
        raise ValueError("The model is not finite at any start tried. Give starting values.")
    best = _plainest(thetas, costs)
    if not compiled(Sampling.misses)(sampling, job.problem, best):
        return best
    resolved, their_costs = _search(replace(job, sampling=sampling), count, plan, _MOST_ROUNDS)
    rows = job.problem.units
    rounding = epsilon(best) * compiled(magnitude_of)(job.problem)
    worst_allowed = (costs.min() + rounding) * np.exp(_CHANCE_GAIN / rows)
    if their_costs.min(initial=np.inf) <= worst_allowed:
        return _plainest(resolved, their_costs)
    return best


def _plainest(thetas: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Of equally good answers, as under a change of sign, one that is positive and small."""
    tied = thetas[costs <= costs.min() * (1 + _TIED)]
    with np.errstate(divide="ignore"):
        return tied[np.lexsort((np.log(np.abs(tied)).sum(1).round(2), (tied < 0).sum(1)))[0]]


def _search(
    job: "_Start", count: int, plan: Plan, first_part: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of all the short fits, and their costs. Each round has a share of `count`."""
    start = job.problem.space.start
    each = -(-count // _SHARE)
    thetas = np.zeros((0, len(start)), start.dtype)
    costs = np.zeros(0)
    idle = 0
    for part in range(_MOST_ROUNDS):
        order = np.argsort(costs)
        distinct = order[np.diff(costs[order], prepend=-np.inf) > _SAME * costs[order]]
        if len(costs):
            parents = thetas[np.resize(distinct, _PARENTS)]
        else:
            parents = np.tile(start, (_PARENTS, 1))
        own = replace(job, parents=parents, breeds=np.asarray(len(costs) > 0))
        of_round = dataclasses.replace(plan.part(first_part + part), follows=first_part + part > 0)
        (found, least), ok = replicate(own, each, of_round, "starts")
        better = least[ok].min(initial=np.inf) < costs.min(initial=np.inf) * (1 - _SAME)
        thetas = np.vstack([thetas, found[ok]])
        costs = np.append(costs, least[ok])
        if (idle := 0 if better else idle + 1) >= _PATIENCE:
            break
    return thetas, costs


def _linear(problem: Problem, known: np.ndarray) -> tuple[int, ...]:
    """Parameters that the curve is linear in, all together: their curvature never changes."""
    size = problem.space.size
    sizes = np.array([[1e-3], [1.0], [1e3]]) * (1.5 + np.cos(2.4 * np.arange(size)))
    changes = _curvature_changes(problem, sizes.astype(problem.space.dtype))
    chosen = np.zeros(size, bool)
    for i in np.flatnonzero(~known):
        together = chosen | (np.arange(size) == i)
        chosen[i] = not changes[np.ix_(together, together)].any()
    return tuple(np.flatnonzero(chosen).tolist())


@compiled
def _curvature_changes(problem: Problem, points: Array) -> Array:
    """Whether parameter i changes the curve's slope in parameter j, at any of the points."""

    def slopes(theta: Array) -> Array:
        return jnp.diag(expand(problem, theta, stable=False).curvature)

    def around(theta: Array) -> Array:
        here = slopes(theta)
        moved = jax.vmap(slopes)(theta + jnp.diag(theta) / 3)
        return jnp.abs(moved - here) > epsilon(theta) ** tolerances.NEGLIGIBLE * here

    return jnp.any(jax.vmap(around)(points), axis=0)


def _anchors(x: PyTree, y: np.ndarray) -> np.ndarray:
    """Rows of plausible values: positions on each axis, and the scales made from their spreads."""
    xs = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)]).astype(float)
    xs = xs[np.isfinite(xs)]  # a masked row may hold anything
    width = np.ptp(xs) or 1.0
    height = np.ptp(y) or 1.0
    scales = [1, width / 10, 1 / width, 10 / width, 1 / width**2, 1 / width**3]
    scales += [height, height / width, height * width, height / width**2]
    spread = [scale * 10 ** (2.4 * _QUANTILES - 1.2) for scale in scales]
    return np.array([np.quantile(xs, _QUANTILES), np.quantile(y, _QUANTILES), *spread])


@record
class _Start(FitJob):
    problem: Problem
    anchors: Array
    known: Array
    linear: tuple[int, ...] = static()
    parents: Array | None = None
    # Whether a start keeps part of one of the `parents`.
    breeds: Array | bool = False
    # If present, a curve that wiggles between these points is passed over.
    sampling: Sampling | None = None

    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.problem
        space = self.problem.space
        shape = (_TRIES_PER_START, space.size)
        pick, sign, share = (random.uniform(key, shape, i) for i in range(3))
        sizes = self.anchors.reshape(-1)[(pick * self.anchors.size).astype(int)]
        tries = jnp.where(sign < _NEGATIVE, -sizes, sizes)
        # Each start has its own rate of change, from one parameter in a few to most of them.
        parent, rate = random.uniform(key, (2,), 3)
        chances = random.uniform(key, shape, 4)
        moves = random.uniform(key, shape, 5)
        least = jnp.where(np.isin(np.arange(space.size), self.linear), 1, chances).min(
            1, keepdims=True
        )
        goes_on = index < _PARENTS  # so that a fit which was cut short is finished
        kept = jnp.asarray(self.parents)[
            jnp.where(goes_on, index, (parent**2 * _PARENTS).astype(int))
        ]
        tries = jnp.where(self.breeds & (moves < _NEAR_PARENT), kept * 10 ** (2 * share - 1), tries)
        lower, upper = space.box
        folded = jnp.where(
            tries < lower, 2 * lower - tries, jnp.where(tries > upper, 2 * upper - tries, tries)
        )
        tries = jnp.where(jnp.isfinite(upper - lower), lower + share * (upper - lower), folded)
        fresh = ((chances < _MOST_MUTATION * rate) | (chances == least)) & ~goes_on
        tries = jnp.where(self.known, space.start, tries)
        tries = jnp.where(self.breeds & ~fresh, kept, tries).astype(space.dtype)
        if self.linear:
            tries = jnp.asarray(jax.vmap(self._with_best_linear)(tries))
        # Most starts are the best of several tries; the rest keep the search wide.
        costs = jnp.nan_to_num(jax.vmap(self._cost)(tries), nan=jnp.inf, posinf=jnp.inf)
        start = tries[jnp.where(index % 4, jnp.argmin(costs), jnp.argmax(costs < jnp.inf))]
        theta = minimize(problem, start, _EFFORT).theta
        cost = self._cost(theta)
        return (theta, cost), jnp.isfinite(cost)

    def _cost(self, theta: Array) -> Array:
        cost = self.problem.cost(theta)
        if self.sampling is None:
            return cost
        return jnp.where(self.sampling.misses(self.problem, theta), jnp.inf, cost)

    def _with_best_linear(self, theta: Array) -> Array:
        """Least squares finds the linear parameters, so that a try is judged by the others."""
        where = np.array(self.linear)
        theta = jnp.asarray(theta)

        def pulls(own: Array) -> Array:
            return residuals_at(self.problem, theta.at[where].set(own))

        gaps, slopes = jacobian(pulls, jnp.zeros(len(where), theta.dtype))
        unit = 1 / jnp.linalg.norm(slopes, axis=1)
        slopes *= unit[:, None]
        matrix = slopes @ slopes.T + epsilon(theta) ** tolerances.NEGLIGIBLE * jnp.eye(
            len(where), dtype=theta.dtype
        )
        solved = theta.at[where].set(-solve_definite(matrix, slopes @ gaps)[0] * unit)
        # One that is beyond a bound would switch its part of the model off.
        return jnp.where(jnp.isfinite(solved) & ~self.problem.space.on_bound(solved), solved, theta)
