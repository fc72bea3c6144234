"""Estimators other than maximum likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.core.inputs import as_key, typed_key
from gofjax.core.records import Array, PyTree, record, replace, static
from gofjax.core.status import Status
from gofjax.core.tracing import Program
from gofjax.estimation.errors import Errors, invert_information
from gofjax.estimation.estimators import Estimator, MaximumLikelihood, settled
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.response import Response
from gofjax.likelihoods.weights import ONCE, Weights, weigh
from gofjax.numerics import weighted
from gofjax.solvers.solution import Effort, Solution

# The errors of a user's estimator come from this many simulated data sets, if they are small.
_SIMULATIONS = (200, 4000)
_SIMULATED_VALUES = 40_000_000


class _Residuals(Response):
    """Half a sum of squares, so that the one solver can drive residuals towards zero."""

    def terms(self, predicted: Array, data: Array) -> Array:
        return predicted**2 / 2

    def pull(self, predicted: Array, data: Array) -> Array:
        return predicted

    def stiffness(self, predicted: Array) -> None:
        return None

    def log_prob(self, params: PyTree, data: Array) -> Array:
        return -self.cost(params, data)

    def magnitude(self, data: Array) -> Array:
        return jnp.sum(data)


@record
class _PearsonResiduals(_Residuals):
    of: Problem

    def linear_predictor(self, params: PyTree) -> Array:
        cells = self.of.likelihood.cells(params, self.of.data, self.of.weights)
        assert cells is not None
        return jnp.where(cells.expected < 0, jnp.nan, cells.residuals * jnp.sqrt(cells.weight))


@record
class MinimumChi2(Estimator):
    name = "minimum χ²"

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        size = jnp.reshape(problem.likelihood.magnitude(problem.data), 1)
        residuals = Problem(_PearsonResiduals(problem), size, ONCE, problem.space)
        found = MaximumLikelihood().solve(residuals, start, effort)
        return replace(found, cost=problem.cost(found.theta), expansion=None)

    def errors(self, problem: Problem, solution: Solution) -> Errors:
        return invert_information(problem, solution.theta, observed=False)

    def convention(self, likelihood: Likelihood) -> str:
        return "expected information"


@record
class _MomentResiduals(_Residuals):
    """Each moment's mismatch, roughly in standard errors."""

    of: Problem
    seen: Array
    units_of: Array
    orders: tuple[int, ...] = static()

    def linear_predictor(self, params: PyTree) -> Array:
        model = self.of.likelihood.moments(params, self.of.data, self.of.weights)[0]
        return (jnp.stack([model[k - 1] for k in self.orders]) - self.seen) / self.units_of


@record
class Moments(Estimator):
    """Matches the mean and the central moments of these orders."""

    orders: tuple[int, ...] = static()
    # A parameter that must exceed the highest order for that moment to exist, by position.
    tail: int | None = static()
    name = "the method of moments"
    efficient = False

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        residuals = self._equations(problem, start)[0]
        if self.tail is not None:
            least = max(self.orders)
            start = jnp.asarray(start)
            start = start.at[self.tail].set(
                jnp.where(start[self.tail] > least, start[self.tail], least + 1)
            )
        found = MaximumLikelihood().solve(residuals, jnp.clip(start, *problem.space.box), effort)
        solved = (found.cost < 1e-4) | jnp.any(problem.space.on_bound(found.theta))
        status = jnp.where(found.success & solved, Status.CONVERGED, Status.NO_SOLUTION)
        cost = problem.cost(found.theta)
        return replace(found, cost=cost, status=status.astype(jnp.int32), expansion=None)

    def errors(self, problem: Problem, solution: Solution) -> Errors:
        """The sandwich: the spread of the moments' influence values, through the equations."""
        residuals, influence, squares = self._equations(problem, solution.theta)
        likelihood, unpack = residuals.likelihood, problem.space.unpack
        assert isinstance(likelihood, _MomentResiduals)
        slopes = jax.jacfwd(lambda t: likelihood.linear_predictor(unpack(t)))(solution.theta)
        moved = jnp.linalg.solve(slopes, influence / likelihood.units_of[:, None])
        return Errors.given(weigh(moved, squares) @ moved.T / residuals.data[0])

    def convention(self, likelihood: Likelihood) -> str:
        return "sandwich"

    def _equations(self, problem: Problem, theta: Array) -> tuple[Problem, Array, Array]:
        params = problem.space.unpack(theta)
        _, x, weights = problem.likelihood.moments(params, problem.data, problem.weights)
        shares = weighted.shares(x, weights.factor)
        squares = shares if weights.events is None else shares * weights.events
        size = jnp.asarray(len(x) if weights.factor is None else jnp.sum(weights.factor), x.dtype)
        mean = weighted.mean(x, shares)
        gap = x - mean
        central = [jnp.sum(shares * gap**k) for k in range(5)]
        seen = jnp.stack([mean if k == 1 else central[k] for k in self.orders])
        influence = jnp.stack(
            [gap**k - central[k] - (k > 1) * k * central[k - 1] * gap for k in self.orders]
        )
        spread = lax.stop_gradient(jnp.sqrt(jnp.where(central[2] > 0, central[2], 1)))
        units = jnp.stack([spread**k for k in self.orders]) / jnp.sqrt(size)
        likelihood = _MomentResiduals(problem, seen, units, self.orders)
        return Problem(likelihood, size.reshape(1), ONCE, problem.space), influence, squares


@record
class FromFunction(Estimator):
    """A user's JAX function from the data to `theta`. `count` is the number of observations."""

    function: Program
    # The problem in the form that simulates, for the errors.
    simulated: Problem
    count: int = static()
    label: str = static()
    efficient = False
    needs_rows = True

    @property
    def name(self) -> str:
        return f"the estimator {self.label}"

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        theta = self._apply(problem.likelihood, problem.data, problem.weights)
        lower, upper = problem.space.box
        valid = jnp.all(jnp.isfinite(theta) & (theta >= lower) & (theta <= upper))
        return settled(theta, problem.cost(theta), valid, Status.NO_SOLUTION)

    def errors(self, problem: Problem, solution: Solution) -> Errors:
        def again(key: Array) -> Array:
            drawn = self.simulated.redrawn(key, solution.theta)
            return self._apply(drawn.likelihood, drawn.data, drawn.weights)

        keys = jax.random.split(typed_key(as_key(0)), self._simulations)
        thetas = lax.map(again, keys, batch_size=8)
        shares = weighted.shares(thetas, jnp.isfinite(thetas).all(1).astype(thetas.dtype))
        gaps = jnp.where(shares > 0, (thetas - solution.theta).T, 0)
        gaps -= (gaps @ shares)[:, None]
        return Errors.given((gaps * shares) @ gaps.T)

    def convention(self, likelihood: Likelihood) -> str:
        return f"the spread of {self._simulations:,} simulated estimates"

    @property
    def _simulations(self) -> int:
        return 8 * int(np.clip(_SIMULATED_VALUES // self.simulated.units, *_SIMULATIONS) // 8)

    def _apply(self, likelihood: Likelihood, data: PyTree, weights: Weights) -> Array:
        return self.function(likelihood.raw(data, weights, self.count))


@record
class OneStep(Estimator):
    """One step of Fisher scoring from another estimate."""

    first: Estimator

    @property
    def name(self) -> str:
        return f"one scoring step from {self.first.name}"

    @property
    def needs_rows(self) -> bool:
        return self.first.needs_rows

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        found = self.first.solve(problem, start, effort)
        step = self._inverse(problem, found.theta) @ jax.grad(problem.cost)(found.theta)
        theta = jnp.clip(found.theta - step, *problem.space.box)
        cost = problem.cost(theta)
        return settled(theta, cost, found.success & jnp.isfinite(cost), Status.NO_SOLUTION)

    def errors(self, problem: Problem, solution: Solution) -> Errors:
        return Errors.given(self._inverse(problem, solution.theta))

    def convention(self, likelihood: Likelihood) -> str:
        return "expected information"

    def _inverse(self, problem: Problem, theta: Array) -> Array:
        matrix = problem.expected_information(theta)
        matrix = problem.expand(theta, False).curvature if matrix is None else matrix
        scale = jnp.sqrt(jnp.outer(jnp.diag(matrix), jnp.diag(matrix)))
        return jnp.linalg.inv(matrix / scale) / scale
