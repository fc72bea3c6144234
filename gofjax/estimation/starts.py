"""Starting values for a curve, from a search over many."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.inputs import as_count, as_tree
from gofjax.core.parameters import narrow
from gofjax.core.records import Array, PyTree, record
from gofjax.core.shell import require_direct
from gofjax.core.signatures import Arguments
from gofjax.estimation.fit import space_for
from gofjax.likelihoods.capabilities.cases import minibatch
from gofjax.likelihoods.curve import curve
from gofjax.likelihoods.custom import specified
from gofjax.likelihoods.problem import Problem
from gofjax.numerics import random
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import Effort

_MOST_ROWS = 1000
_TRIES_PER_START = 16
_EFFORT = Effort(careful=False, tolerance=1e-2, iterations=40, damping=1e-2)
_QUANTILES = np.linspace(0, 1, 33)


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

    Starts are drawn from the values and scales of the data. A parameter with a value in `given`
    always starts there. This is a search, and cannot promise the global optimum.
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
    job = _Start(problem, anchors.astype(space.dtype), known)
    plan = Plan.of(key, run, problem)
    (thetas, costs), ok = replicate(job, as_count("n_starts", n_starts), plan, "starts")
    if not ok.any():
        raise ValueError("The model is not finite at any start tried. Give starting values.")
    # Of equally good answers, as under a change of sign or an alias, take the plainest.
    tied = thetas[ok & (costs <= np.min(costs[ok]) * (1 + 1e-5))]
    with np.errstate(divide="ignore"):
        best = tied[np.lexsort((np.log(np.abs(tied)).sum(1).round(2), (tied < 0).sum(1)))[0]]
    return {name: float(value) for name, value in space.unpack(best).items()}


def _anchors(x: PyTree, y: np.ndarray) -> np.ndarray:
    """Rows of plausible values: positions on each axis, and the scales made from their spreads."""
    xs = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)]).astype(float)
    xs = xs[np.isfinite(xs)]  # a masked row may hold anything
    width, height = np.ptp(xs) or 1.0, np.ptp(y) or 1.0
    scales = [1, width / 10, 1 / width, 10 / width]
    scales += [height, height / width, height * width, height / width**2]
    spread = [scale * 10 ** (2.4 * _QUANTILES - 1.2) for scale in scales]
    return np.array([np.quantile(xs, _QUANTILES), np.quantile(y, _QUANTILES), *spread])


@record
class _Start(Job):
    problem: Problem
    anchors: Array
    known: Array
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        problem, space = self.problem, self.problem.space
        shape = (_TRIES_PER_START, space.size)
        pick, sign, share = (random.uniform(key, shape, i) for i in range(3))
        sizes = self.anchors.reshape(-1)[(pick * self.anchors.size).astype(int)]
        tries = jnp.where(sign < 0.2, -sizes, sizes)
        lower, upper = space.box
        folded = jnp.where(
            tries < lower, 2 * lower - tries, jnp.where(tries > upper, 2 * upper - tries, tries)
        )
        tries = jnp.where(jnp.isfinite(upper - lower), lower + share * (upper - lower), folded)
        tries = jnp.where(self.known, space.start, tries).astype(space.dtype)
        # Half of the starts are the best of several tries; the rest keep the search wide.
        costs = jnp.nan_to_num(jax.vmap(problem.cost)(tries), nan=jnp.inf, posinf=jnp.inf)
        start = tries[jnp.where(index % 2, jnp.argmin(costs), jnp.argmax(costs < jnp.inf))]
        theta = minimize(problem, start, _EFFORT).theta
        cost = problem.cost(theta)
        return (theta, cost), jnp.isfinite(cost)
