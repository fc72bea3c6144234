"""Estimators other than maximum likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.snapshots.program import Program
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood, settled
from gofjax.fitting.errors.covariance import Errors, invert_information
from gofjax.likelihoods.common.response import Response
from gofjax.model.capabilities.curvature import expand, magnitude_of
from gofjax.model.capabilities.drawing import raw_data, redrawn
from gofjax.model.capabilities.expectation import expected_information
from gofjax.model.capabilities.moments import moments_at
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.expansion import Expansion
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import weighted
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort, Solution

# The errors of a user's estimator come from this many simulated data sets, if they are small.
_SIMULATIONS = (200, 4000)
_SIMULATED_VALUES = 40_000_000
# The equations of the moments count as solved below this cost.
_SOLVED = 1e-4


class Mismatch(Response):
    """Half a sum of squares, so that the one solver can drive `mean` towards zero."""

    separable = exchangeable = False

    def loss(self, predicted: Array, values: Array) -> Array:
        return predicted**2 / 2

    def loss_slope(self, predicted: Array, values: Array) -> Array:
        return predicted

    def working_weights(self, predicted: Array) -> None:
        return None

    def log_prob(self, params: PyTree, values: Array) -> Array:
        return -self.costs(params, values)

    def magnitude(self, observed: Observations) -> Array:
        return jnp.sum(observed.values)

    def over(self, space: Space, magnitude: Array) -> Problem:
        return Problem.of(self, Observations(jnp.reshape(magnitude, 1)), space)


def theta_of(problem: Problem, params: PyTree) -> Array:
    return problem.space.restrict(problem.space.layout.flatten(params, problem.space.dtype))


@record
class _PearsonResiduals(Mismatch):
    of: Problem

    def mean(self, params: PyTree) -> Array:
        cells = cells_at(self.of, theta_of(self.of, params))
        assert cells is not None
        return jnp.where(cells.expected < 0, jnp.nan, cells.residuals * jnp.sqrt(cells.weight))


@record
class MinimumChi2(Estimator):
    name = "minimum χ²"
    convention = "expected information"

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        residuals = _PearsonResiduals(problem).over(problem.space, magnitude_of(problem))
        found = MaximumLikelihood().solve(residuals, start, effort)
        return replace(found, cost=problem.cost(found.theta), expansion=None)

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        return invert_information(problem, theta, observed=False)


@record
class _MomentResiduals(Mismatch):
    """Each moment's mismatch, roughly in standard errors."""

    of: Problem
    seen: Array
    units_of: Array
    orders: tuple[int, ...] = static()

    def mean(self, params: PyTree) -> Array:
        model = moments_at(self.of, theta_of(self.of, params))[0]
        return (jnp.stack([model[k - 1] for k in self.orders]) - self.seen) / self.units_of


@record
class Moments(Estimator):
    """Matches the mean and the central moments of these orders."""

    orders: tuple[int, ...] = static()
    # A parameter that must exceed the highest order for that moment to exist, by position.
    tail: int | None = static()
    name = "the method of moments"
    convention = "sandwich"
    efficient = False

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        equations, size, *_ = self._equations(problem, start)
        residuals = equations.over(problem.space, size)
        if self.tail is not None:
            least = max(self.orders)
            start = jnp.asarray(start)
            tail = start[self.tail]
            start = start.at[self.tail].set(jnp.where(tail > least, tail, least + 1))
        found = MaximumLikelihood().solve(residuals, jnp.clip(start, *problem.space.box), effort)
        solved = (found.cost < _SOLVED) | jnp.any(problem.space.on_bound(found.theta))
        status = jnp.where(found.success & solved, Status.CONVERGED, Status.NO_SOLUTION)
        cost = problem.cost(found.theta)
        return replace(found, cost=cost, status=status.astype(jnp.int32), expansion=None)

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        """The sandwich: the spread of the moments' influence values, through the equations."""
        equations, size, influence, squares = self._equations(problem, theta)
        slopes = jax.jacfwd(lambda t: equations.mean(problem.space.unpack(t)))(theta)
        moved = jnp.linalg.solve(slopes, influence / equations.units_of[:, None])
        return Errors.given(weigh(moved, squares) @ moved.T / size)

    def _equations(
        self, problem: Problem, theta: Array
    ) -> tuple[_MomentResiduals, Array, Array, Array]:
        observed = moments_at(problem, theta)[1]
        x = observed.values
        shares = weighted.shares(x, observed.factor)
        squares = shares if observed.events is None else shares * observed.events
        size = jnp.asarray(
            x.shape[0] if observed.factor is None else jnp.sum(observed.factor), x.dtype
        )
        mean = weighted.mean(x, shares)
        gap = x - mean
        central = [jnp.sum(shares * gap**k) for k in range(5)]
        seen = jnp.stack([mean if k == 1 else central[k] for k in self.orders])
        influence = jnp.stack(
            [gap**k - central[k] - (k > 1) * k * central[k - 1] * gap for k in self.orders]
        )
        spread = lax.stop_gradient(jnp.sqrt(jnp.where(central[2] > 0, central[2], 1)))
        units = jnp.stack([spread**k for k in self.orders]) / jnp.sqrt(size)
        return _MomentResiduals(problem, seen, units, self.orders), size, influence, squares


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
        theta = self.function(raw_data(problem, self.count))
        lower, upper = problem.space.box
        valid = jnp.all(jnp.isfinite(theta) & (theta >= lower) & (theta <= upper))
        return settled(theta, problem.cost(theta), valid, Status.NO_SOLUTION)

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        def again(key: Array) -> Array:
            drawn = redrawn(self.simulated, key, theta)
            return self.function(raw_data(drawn, self.count))

        keys = jax.random.split(typed_key(as_key(0)), self._simulations)
        thetas = lax.map(again, keys, batch_size=8)
        shares = weighted.shares(thetas, jnp.isfinite(thetas).all(1).astype(thetas.dtype))
        gaps = jnp.where(shares > 0, (thetas - theta).T, 0)
        gaps -= (gaps @ shares)[:, None]
        return Errors.given((gaps * shares) @ gaps.T)

    @property
    def convention(self) -> str:
        return f"the spread of {self._simulations:,} simulated estimates"

    @property
    def _simulations(self) -> int:
        return 8 * int(np.clip(_SIMULATED_VALUES // self.simulated.units, *_SIMULATIONS) // 8)


@record
class OneStep(Estimator):
    """One step of Fisher scoring from another estimate."""

    first: Estimator

    convention = "expected information"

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

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        return Errors.given(self._inverse(problem, theta))

    def _inverse(self, problem: Problem, theta: Array) -> Array:
        matrix = expected_information(problem, theta)
        if matrix is None:
            matrix = expand(problem, theta, stable=False).curvature
        scale = jnp.sqrt(jnp.outer(jnp.diag(matrix), jnp.diag(matrix)))
        return jnp.linalg.inv(matrix / scale) / scale
