"""The likelihood-ratio, score and Wald statistics, as functions of a data set."""

import abc

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array, Number, record, static
from gofjax.estimation.estimators import Estimator, MaximumLikelihood
from gofjax.hypotheses.search import Search
from gofjax.likelihoods.capabilities.cases import Cases, scores_at
from gofjax.likelihoods.capabilities.curvature import expand, is_low_rank
from gofjax.likelihoods.capabilities.expectation import expected_information
from gofjax.likelihoods.capabilities.scale import dispersion_of, estimates_scale
from gofjax.likelihoods.expansion import outer_sum
from gofjax.likelihoods.problem import Problem
from gofjax.model.parameters import Space
from gofjax.numerics.linalg import Spectrum
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort, Solution

SIDES = {"two-sided": 0, "greater": 1, "less": -1}
_TOLERANCE = 1e-2


@record
class Contrast(abc.ABC):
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
        return self.of_fits(problem, Effort.for_replicate(careful, _TOLERANCE))

    @abc.abstractmethod
    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        """The statistic, given both estimates as points of the alternative."""

    def fit_null(self, problem: Problem, effort: Effort) -> tuple[Array, Solution]:
        space = self.null_space
        found = MaximumLikelihood().solve(problem.within(space), space.start, effort)
        return problem.space.restrict(self.null_space.fill(found.theta)), found

    def scaled(self, problem: Problem, chi2: Array, dispersion: Array, move: Array) -> Array:
        """From Δχ² in the cost's units, the alternative's dispersion, and how theta moved."""
        value = jnp.maximum(chi2, 0) / dispersion
        if self.side:
            return self.side * jnp.sign(self.rows(problem)[0] @ move) * jnp.sqrt(value)
        return value / self.df if estimates_scale(problem) else value

    def rows(self, problem: Problem) -> np.ndarray:
        return problem.space.tested_by(self.null_space)


@record
class Ratio(Contrast):
    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        if self.search is None and not self.null_space.ties and is_low_rank(problem):
            return self._by_one_solver(problem, effort)
        null, found = self.fit_null(problem, effort)
        if self.search is not None:
            cost = self.search.least_cost(problem, null)
            return self._from_costs(problem, problem.cost(null), cost, null, None), found.stationary
        best = MaximumLikelihood().solve(problem, null, effort)
        value = self._from_costs(problem, found.cost, best.cost, null, best.theta)
        return value, found.is_answer(self.null_space) & best.is_answer(problem.space)

    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        if self.search is None:
            return self._from_costs(problem, problem.cost(null), problem.cost(best), null, best)
        cost = jnp.minimum(problem.cost(best), self.search.least_cost(problem, null))
        return self._from_costs(problem, problem.cost(null), cost, null, None)

    def _by_one_solver(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        """The null is held by bounds and then freed, which leaves half as much to compile."""
        space = problem.space
        tested = np.isin(np.arange(space.size), self.tested)

        def fitted(start: Array, chosen: Array) -> tuple[Array, tuple[Array, Array, Array]]:
            within = space.pinned(chosen, start)
            found = MaximumLikelihood().solve(problem.within(within), start, effort)
            return found.theta, (found.theta, found.cost, found.is_answer(within))

        start: Array = space.restrict(self.null_space.values)
        thetas, costs, ok = lax.scan(fitted, start, np.array([tested, tested & False]))[1]
        return self._from_costs(problem, costs[0], costs[1], thetas[0], thetas[1]), jnp.all(ok)

    def _from_costs(
        self, problem: Problem, null_cost: Array, cost: Array, null: Array, best: Array | None
    ) -> Array:
        """A search gives no `best`, and is never one-sided."""
        chi2 = 2 * (null_cost - cost)
        dispersion = dispersion_of(problem, cost, self.rank, best)
        if best is None:
            return self.scaled(problem, chi2, dispersion, null)
        moved = jnp.any(self.rows(problem) @ (best - null) != 0)
        return self.scaled(problem, jnp.where(moved, chi2, 0), dispersion, best - null)


@record
class Score(Contrast):
    def of_fits(self, problem: Problem, effort: Effort) -> tuple[Array, Array]:
        null, found = self.fit_null(problem, effort)
        value = self.at(problem, null, null)
        return value, found.stationary & ~jnp.isnan(value)

    def at(self, problem: Problem, null: Array, best: Array) -> Array:
        local = expand(problem, null, stable=True)
        matrix = expected_information(problem, null)
        matrix = _definite_information(problem, null, local.curvature) if matrix is None else matrix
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
class Wald(Contrast):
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
