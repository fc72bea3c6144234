"""Repeating a fit on other data: the one step that every replicated analysis shares."""

import jax
import jax.numpy as jnp

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import unguarded
from gofjax.fitting.core.estimators import Estimator
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.likelihoods.extended.random_size import RandomSize
from gofjax.model.capabilities.cases import case_count, is_separable, reweighted
from gofjax.model.capabilities.curvature import (
    expand,
    has_costly_curvature,
    has_stiff_penalty,
    is_quadratic,
)
from gofjax.model.capabilities.drawing import for_simulation
from gofjax.model.capabilities.shortcuts import restated
from gofjax.model.problem import Problem
from gofjax.solvers.solution import REPLICATE_TOLERANCE, Effort, Solution

# A curvature is steady between replicates only with so many rows for each parameter.
_ROWS_EACH = 100
# With fewer rows times parameters, finding a fixed curvature would take longer than it saved.
_WORTH_CHECKING = 4000
_LARGEST_SHARE = 0.03


@record
class Refit:
    """The part of a `Fit` that a replicate needs."""

    problem: Problem
    estimator: Estimator
    theta: Array
    rank: Array
    unguarded: bool = static()

    @staticmethod
    def of(fit: Fit, finite: bool = True) -> "Refit":
        require_usable(fit, finite=finite)
        estimator = fit.estimator.for_replicates()
        return Refit(fit.problem, estimator, fit.theta, fit.rank, fit.unguarded)

    def for_simulation(self, raw: bool = False) -> "Refit":
        """Ready to draw parametric replicates; with `raw`, one row for each observation."""
        raw = raw or self.estimator.needs_rows
        return replace(self, problem=for_simulation(self.problem, self.theta, raw))

    def with_fixed_curvature(self) -> "Refit":
        """For the chord method, which steps by the fit's own curvature, if replicates' are near.

        That is so when no row holds much of the information, and then no resample can lose a
        direction either. It pays where a curvature costs far more than a gradient.
        """
        problem = self.problem
        estimator = self.estimator
        size = problem.space.size
        events = problem.offers(RandomSize, auxiliary=False)
        pays = size > MOST_UNROLLED or (
            size > 1 and size * problem.units >= _WORTH_CHECKING and has_costly_curvature(problem)
        )
        searches = estimator.maximises and estimator.dense and not is_quadratic(problem)
        searches = searches and not has_stiff_penalty(problem)
        if not (pays and searches and problem.units >= _ROWS_EACH * size):
            return self
        if not (events or is_separable(problem)):
            return self
        return replace(
            self, problem=replace(problem, fixed_curvature=_fixed_curvature(problem, self.theta))
        )

    def without_data(self) -> "Refit":
        """For a job that holds the problem already, and passes it to `solve`."""
        return replace(self, problem=Problem((), self.problem.space))

    def for_pass(self, problem: Problem, careful: bool) -> Problem:
        """In a quick pass, derivatives go unguarded if the fit's own were finite so."""
        if self.unguarded and not careful:
            return unguarded(problem)
        return problem

    def solve(
        self, problem: Problem, careful: bool, tolerance: float = REPLICATE_TOLERANCE
    ) -> Solution:
        """Estimate from `problem` as the original fit did, starting from its answer."""
        effort = Effort.for_replicate(careful, tolerance)
        return self.estimator.solve(self.for_pass(problem, careful), self.theta, effort)

    def determined(self, solution: Solution) -> Array:
        """Whether a replicate converged and pins down as much as the original did.

        A parameter on a bound is known, and may rightly switch others off.
        """
        on_bound = jnp.any(self.problem.space.on_bound(solution.theta))
        return solution.success & ((solution.rank >= self.rank) | on_bound)


@inspects(otherwise=None)
def _fixed_curvature(problem: Problem, theta: Array) -> Array | None:
    curvature, share = to_host(_largest_share(problem, theta))
    if share < _LARGEST_SHARE:
        return curvature
    return None


@compiled
def _largest_share(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """The curvature, and the most of it that one row holds: the largest leverage."""
    if (easier := restated(problem)) is not None:  # which is where the steps are taken
        problem = easier.problem
        theta = easier.there(theta)

    def curvature(factors: Array) -> Array:
        return expand(reweighted(problem, factors), theta, stable=False).curvature

    matrix, pull_back = jax.vjp(curvature, jnp.ones(case_count(problem), theta.dtype))
    return matrix, jnp.max(jnp.abs(pull_back(jnp.linalg.inv(matrix))[0]))
