"""The likelihood-ratio, score and Wald statistics, as functions of a data set."""

import abc

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, Number, record, static
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.core.toys import ToyStatistic
from gofjax.inference.profile.holds import Eliminated, Hold, Pinned, held_fit
from gofjax.inference.profile.ratio import delta_chi2, nested_fits
from gofjax.inference.testing.parameters.search import Search
from gofjax.model.capabilities.cases import Cases, scores_at
from gofjax.model.capabilities.curvature import expand, is_low_rank
from gofjax.model.capabilities.expectation import expected_information
from gofjax.model.capabilities.scale import dispersion_of, estimates_scale
from gofjax.model.expansion import outer_sum
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import Spectrum
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort


@record
class ParameterStatistic(ToyStatistic):
    """The entries `tested` of theta are held in `null_space`, whose start is the null's estimate.

    Two-sided, the statistic is χ², or F where a scale is estimated. One-sided, it is the signed
    root of that, large in the direction of `side`.
    """

    null_space: Space
    # The degrees of freedom, and the rank of the alternative.
    df: Number
    rank: Number
    tested: tuple[int, ...] = static()
    side: int = static(default=0)
    search: Search | None = None
    estimator: Estimator = MaximumLikelihood()

    def __call__(self, problem: Problem, careful: bool) -> tuple[Array, Array]:
        """The statistic for a replicate, and whether its fits succeeded."""
        return self.of_fits(problem, Effort.for_replicate(careful))

    @abc.abstractmethod
    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        """The statistic, given both estimates as points of the alternative."""

    def scaled(self, problem: Problem, chi2: Array, dispersion: Array, move: Array) -> Array:
        """From Δχ² in the cost's units, the alternative's dispersion, and how theta moved."""
        value = jnp.maximum(chi2, 0) / dispersion
        if self.side:
            return self.side * jnp.sign(self.rows(problem)[0] @ move) * jnp.sqrt(value)
        if estimates_scale(problem):
            return value / self.df
        return value

    def rows(self, problem: Problem) -> np.ndarray:
        return problem.space.tested_by(self.null_space)


@record
class Ratio(ParameterStatistic):
    """Wilks's statistic: twice the log of the likelihood ratio."""

    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        if self.search is not None:
            null = held_fit(problem, Eliminated(self.null_space), effort)
            cost = self.search.least_cost(problem, null.theta)
            value = self._from_costs(problem, problem.cost(null.theta), cost, null.theta, None)
            return value, null.stationary
        null, best = nested_fits(problem, self._hold(problem), effort)
        value = self._from_costs(problem, null.cost, best.cost, null.theta, best.theta)
        return value, null.is_answer & best.is_answer

    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        if self.search is None:
            return self._from_costs(problem, problem.cost(null), problem.cost(best), null, best)
        cost = jnp.minimum(problem.cost(best), self.search.least_cost(problem, null))
        return self._from_costs(problem, problem.cost(null), cost, null, None)

    def _hold(self, problem: Problem) -> Hold:
        """Among many constraints a solver is slow to compile, and pinning needs only one."""
        if self.null_space.ties or not is_low_rank(problem):
            return Eliminated(self.null_space)
        chosen = np.isin(np.arange(problem.space.size), self.tested)
        return Pinned(chosen, problem.space.restrict(self.null_space.values))

    def _from_costs(
        self, problem: Problem, null_cost: Array, cost: Array, null: Array, best: Array | None
    ) -> Array:
        """A search gives no `best`, and is never one-sided."""
        chi2 = delta_chi2(null_cost, cost)
        dispersion = dispersion_of(problem, cost, self.rank, best)
        if best is None:
            return self.scaled(problem, chi2, dispersion, null)
        moved = jnp.any(self.rows(problem) @ (best - null) != 0)
        return self.scaled(problem, jnp.where(moved, chi2, 0), dispersion, best - null)


@record
class Score(ParameterStatistic):
    """Rao's statistic: the score at the null, against its information."""

    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        found = held_fit(problem, Eliminated(self.null_space), effort)
        value = self.at(problem, found.theta, found.theta)
        return value, found.stationary & ~jnp.isnan(value)

    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        local = expand(problem, null, stable=True)
        matrix = expected_information(problem, null)
        if matrix is None:
            matrix = _definite_information(problem, null, local.curvature)
        is_tested = np.isin(np.arange(len(null)), self.tested)

        def newton(used: Array) -> tuple[Array, Array]:
            whitener = Spectrum.of(matrix, local.root, jnp.sqrt(jnp.diag(matrix)), used).whitener
            pulls = -jnp.where(used, local.gradient, 0) @ whitener
            return jnp.sum(pulls**2), whitener @ pulls

        used = is_tested | ~problem.space.on_bound(null)
        chi2, step = newton(used)
        if problem.space.bounded and not self.side:  # a pull out through a bound is no evidence
            lower, upper = problem.space.box
            used &= ~((null <= lower) & (step < 0) | (null >= upper) & (step > 0))
            chi2 = jnp.where(jnp.any(used & is_tested), newton(used)[0], 0)
        return self.scaled(
            problem, chi2, dispersion_of(problem, local.value - chi2 / 2, self.rank, null), step
        )


@record
class Wald(ParameterStatistic):
    """Wald's statistic: the distance to the null, in the estimate's own errors."""

    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        null = problem.space.restrict(self.null_space.values)
        best = self.estimator.solve(problem, null, effort)
        value = self.at(problem, null, best.theta)
        # As an estimate runs off, its error grows the faster (Hauck and Donner 1977).
        runs_off = best.status == Status.NO_FINITE_OPTIMUM
        value = jnp.where(runs_off & jnp.isnan(value), 0, value)
        return value, (best.success | runs_off) & ~jnp.isnan(value)

    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        errors = self.estimator.errors(problem, best)
        rows = self.rows(problem)
        shift = rows @ (best - null)
        block = rows @ errors.inverse @ rows.T
        scale = jnp.sqrt(jnp.diag(block))
        chi2 = (shift / scale) @ jnp.linalg.solve(block / scale / scale[:, None], shift / scale)
        unknown = (errors.undetermined | errors.unavailable)[rows.any(0)].any()
        chi2 = jnp.where(unknown, jnp.nan, chi2)
        chi2 = jnp.where(jnp.any(shift != 0), chi2, 0)
        return self.scaled(
            problem, chi2, self.estimator.dispersion(problem, best, self.rank), best - null
        )


def _definite_information(problem: Problem, theta: Array, observed: Array) -> Array:
    """The observed information, or the empirical where that is not positive definite."""
    empirical = outer_sum(*scores_at(problem, theta)) if problem.offers(Cases, False) else jnp.nan
    return jnp.where(jnp.isfinite(jnp.linalg.cholesky(observed)).all(), observed, empirical)
