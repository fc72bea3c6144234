"""Repeating a fit on other data: the one step that every replicated analysis shares."""

import jax.numpy as jnp

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.engine.snapshots.program import unguarded
from gofjax.fitting.core import sharing
from gofjax.fitting.core.estimators import Estimator
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.drawing import for_simulation
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.problem import FixedCurvature, Problem
from gofjax.solvers.solution import REPLICATE_TOLERANCE, Effort, Solution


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

    @property
    def takes_steps(self) -> bool:
        """Whether its replicates are found by Newton's method, with every parameter determined."""
        size = self.problem.space.size
        searches = self.estimator.maximises and self.estimator.dense and size > 0
        return searches and not holds(self.rank < size)

    def with_fixed_curvature(self, same_design: bool = True, together: int = 1) -> "Refit":
        """For the chord method, which steps by the fit's own curvature, if replicates' are near.

        Unless they have the `same_design`, they draw the rows, so many `together`.
        """
        problem = self.problem
        if not self.takes_steps:
            return self
        fixed: FixedCurvature | None
        only_responses = same_design and problem.offers(Residuals)
        if only_responses and sharing.is_large(problem) and sharing.is_seen_quadratic(problem):
            fixed = to_host(sharing.exact_curvature(problem, self.theta))
        elif only_responses and sharing.has_dense_covariance(problem):
            fixed = to_host(sharing.starting_curvature(problem, self.theta))
        elif sharing.suits_chords(problem) and same_design and sharing.has_like_rows(problem):
            fixed = to_host(sharing.own_curvature(problem, self.theta))
        elif sharing.suits_chords(problem):
            fixed = sharing.steady_curvature(problem, self.theta, together)
        else:
            return self
        return replace(self, problem=replace(problem, fixed_curvature=fixed))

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
