"""The score and the Fisher information, by automatic differentiation."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, PyTree, record
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.requirements import (
    require_observations,
    require_single,
    require_unweighted,
)
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.inputs.arrays import as_count, require_choice
from gofjax.model.capabilities.cases import scores_at
from gofjax.model.capabilities.curvature import expand
from gofjax.model.capabilities.drawing import for_simulation
from gofjax.model.capabilities.expectation import expected_information
from gofjax.model.expansion import exact, outer_sum
from gofjax.model.problem import Problem
from gofjax.numerics.jacobians import hessian


def score(fit: Fit, params: PyTree = None) -> Array:
    """The gradient of the log-likelihood in `fit.names`, at the estimate or at `params`."""
    require_single(fit)
    return -to_host(_gradient(fit.problem, point(fit, params))) / fit.summary.dispersion


def fisher_information(
    fit: Fit,
    kind: str = "observed",
    params: PyTree = None,
    *,
    n_resamples: int = 2000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Array:
    """The total information matrix in `fit.names`, at the estimate or at `params`.

    `"observed"` is minus the Hessian of the log-likelihood, and `"empirical"` the sum of the outer
    products of the observations' scores. `"expected"` is exact where the likelihood allows, and
    otherwise the mean Hessian of `n_resamples` simulated data sets.
    """
    require_choice("kind", kind, ("observed", "expected", "empirical"))
    require_unweighted(fit)
    problem = fit.problem
    theta = point(fit, params)
    dispersion = fit.summary.dispersion
    if kind == "observed":
        return to_host(_observed(problem, theta)) / dispersion
    if kind == "empirical":
        require_observations(fit)
        return to_host(outer_scores(problem, theta)) / dispersion**2
    return expected_at(problem, theta, n_resamples, key, run) / dispersion


def scores(fit: Fit, params: PyTree = None) -> Array:
    """Each observation's score, as a row. For a table of frequencies, that of one in each cell."""
    require_observations(fit)
    return to_host(compiled(scores_at)(fit.problem, point(fit, params)))[0] / fit.summary.dispersion


def point(fit: Fit, params: PyTree) -> Array:
    """The fit's `theta`, with the free entries that `params` names replaced."""
    if params is None:
        return fit.theta
    moved = fit.space.at(fit.theta).holding(*fit.space.entries("params", params))
    return fit.space.restrict(moved.values)


def expected_at(
    problem: Problem, theta: Array, n_resamples: int, key: Any, run: RunOptions
) -> Array:
    exact = compiled(expected_information)(problem, theta)
    if exact is not None:
        return to_host(exact)
    count = as_count("n_resamples", n_resamples)
    job = Toys(for_simulation(problem, theta), theta, _Hessian(theta))
    matrices, _ = replicate(job, count, Plan.of(key, run, problem), "Hessians")
    return matrices.mean(0)


@compiled
def _gradient(problem: Problem, theta: Array) -> Array:
    return jax.grad(problem.cost)(theta)


@compiled
def _observed(problem: Problem, theta: Array) -> Array:
    if len(theta) > MOST_UNROLLED:
        return hessian(problem.cost, theta)
    return jax.jacfwd(lambda t: expand(problem, t, stable=False).gradient)(theta)


@compiled
def outer_scores(problem: Problem, theta: Array) -> Array:
    return outer_sum(*scores_at(problem, theta))


@record
class _Hessian(ToyStatistic):
    theta: Array

    retries = False

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        matrix = exact(problem.cost, self.theta).curvature
        return matrix, jnp.isfinite(matrix).all()

    def working_size(self, problem: Problem) -> int:
        return problem.units * len(self.theta)
