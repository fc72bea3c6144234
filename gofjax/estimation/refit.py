"""Repeating a fit on other data: the one step that every replicated analysis shares."""

import jax
import jax.numpy as jnp

from gofjax.core.compilation import compiled
from gofjax.core.records import Array, is_traced, record, replace, static, to_host, under_transform
from gofjax.core.tracing import unguarded
from gofjax.estimation.estimators import Estimator
from gofjax.estimation.fit import Fit
from gofjax.likelihoods.base import NO_LAW_OF_WEIGHTS, SUMMED
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import UNROLLED
from gofjax.solvers.solution import Effort, Solution

_ROWS_EACH = 100
_LARGEST_SHARE = 0.03


@record
class Refit:
    """The part of a `Fit` that a replicate needs."""

    problem: Problem
    estimator: Estimator
    theta: Array
    rank: Array
    plain: bool = static()

    @staticmethod
    def of(fit: Fit) -> "Refit":
        require_usable(fit)
        return Refit(fit.problem, fit.estimator.for_replicates(), fit.theta, fit.rank, fit.plain)

    def for_simulation(self, raw: bool = False) -> "Refit":
        """Ready to draw parametric replicates; with `raw`, one row for each observation."""
        raw = raw or self.estimator.needs_rows
        return replace(self, problem=self.problem.for_simulation(self.theta, raw))

    def anchored(self) -> "Refit":
        """With the fit's own curvature for every step, where replicates' curvatures are all near
        it.

        That is so when no row holds much of the information, and then no resample can lose a
        direction either. It pays where a curvature costs far more than a gradient.
        """
        problem = self.problem
        large = problem.space.size > UNROLLED and problem.units >= _ROWS_EACH * problem.space.size
        plain = (
            self.estimator.maximises and self.estimator.dense and not problem.likelihood.quadratic
        )
        if (
            not (large and plain and problem.likelihood.separable)
            or is_traced(self)
            or under_transform()
        ):
            return self
        curvature, share = to_host(_largest_share(problem, self.theta))
        return (
            replace(self, problem=replace(problem, anchor=curvature))
            if share < _LARGEST_SHARE
            else self
        )

    @property
    def size(self) -> int:
        return self.problem.units

    def solve(
        self, problem: Problem, careful: bool, tolerance: float = 1e-2, start: Array = None
    ) -> Solution:
        """Estimate from `problem` as the original fit did, starting from its answer."""
        problem = unguarded(problem) if self.plain and not careful else problem
        return self.estimator.solve(
            problem,
            self.theta if start is None else start,
            Effort.for_replicate(careful, tolerance),
        )

    def determined(self, solution: Solution) -> Array:
        """Whether a replicate converged and pins down as much as the original did.

        A parameter on a bound is known, and may rightly switch others off.
        """
        on_bound = jnp.any(self.problem.space.on_bound(solution.theta))
        return solution.success & ((solution.rank >= self.rank) | on_bound)


@compiled
def _largest_share(problem: Problem, theta: Array) -> tuple[Array, Array]:
    """The curvature, and the most of it that one row holds: the largest leverage."""

    def curvature(factors: Array) -> Array:
        return problem.reweighted(factors).expand(theta, False).curvature

    matrix, pull_back = jax.vjp(
        curvature, jnp.ones(problem.likelihood.cases(problem.data), theta.dtype)
    )
    return matrix, jnp.max(jnp.abs(pull_back(jnp.linalg.inv(matrix))[0]))


def require_usable(fit: Fit, name: str = "fit") -> None:
    """Refuse anything but one fit that converged."""
    if not isinstance(fit, Fit):
        raise TypeError(f"{name} must be a Fit, as from gj.curve_fit; got {type(fit).__name__}.")
    if fit.batch_shape:
        raise ValueError(f"{name} is a batch of fits. Pass one, or call this inside jax.vmap.")
    if not is_traced(fit.status) and not fit.success:
        raise ValueError(f"{name} did not converge, so there is nothing to analyse: {fit.message}.")


def require_likelihood(fit: Fit) -> None:
    """Refuse a fit whose errors do not come from the shape of its likelihood."""
    require_maximum(fit)
    require_unweighted(fit)
    if not fit.estimator.model_based:
        raise ValueError(
            "This takes the likelihood at its word, so it would ignore the fit's sandwich errors. "
            "Use Wald intervals and tests or the bootstrap, or pass the fit from before gj.robust."
        )


def require_observations(fit: Fit) -> None:
    """Refuse a fit that cannot tell its observations apart."""
    if fit.problem.likelihood.summed:
        raise ValueError(SUMMED)


def require_unweighted(fit: Fit) -> None:
    if fit.problem.likelihood.weighted_events:
        raise ValueError(NO_LAW_OF_WEIGHTS)


def require_maximum(fit: Fit, name: str = "fit") -> None:
    """Refuse a fit that is not at the maximum of its likelihood."""
    require_usable(fit, name)
    if not fit.estimator.maximises:
        raise ValueError(
            f"This needs the maximum of the likelihood, but {name} is by {fit.estimator.name}. "
            'Fit with method="mle".'
        )
