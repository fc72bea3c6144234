"""A likelihood, its data and a parameter space: the thing that gets minimised."""

import jax
import jax.numpy as jnp

from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, record, replace
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.expansion import Expansion
from gofjax.likelihoods.weights import Weights


@record
class Problem:
    """The cost as a function of the free vector `theta`."""

    likelihood: Likelihood
    data: PyTree
    weights: Weights
    space: Space
    # If present, quick solves step by this matrix and compute only gradients.
    anchor: Array | None = None

    @property
    def units(self) -> int:
        return self.likelihood.units(self.data)

    @property
    def rows(self) -> Array:
        """The number of observations."""
        return self.likelihood.rows(self.data, self.weights)

    def given(self, data: PyTree, weights: Weights) -> "Problem":
        """The same model with other data."""
        return replace(self, data=data, weights=weights)

    def within(self, space: Space) -> "Problem":
        return replace(self, space=space)

    def confined(self) -> "Problem":
        return self.within(self.likelihood.confine(self.space, self.data, self.weights))

    def guess(self) -> Array:
        return self.likelihood.guess(self.space, self.data, self.weights)

    def for_simulation(self, theta: Array, raw: bool = False) -> "Problem":
        """The problem in the form that `redrawn` needs."""
        params = self.space.unpack(theta)
        parts = self.likelihood.for_simulation(params, self.data, self.weights, raw)
        return Problem(*parts, self.space)

    def asimov(self, theta: Array) -> "Problem":
        return Problem(
            *self.likelihood.asimov(self.space.unpack(theta), self.data, self.weights), self.space
        )

    def log_likelihood(self, theta: Array) -> Array:
        return self.likelihood.log_likelihood(self.space.unpack(theta), self.data, self.weights)

    def expected_information(self, theta: Array) -> Array | None:
        return self.likelihood.expected_information(
            self.space.unpack, theta, self.data, self.weights
        )

    def cost(self, theta: Array) -> Array:
        return self.likelihood.total(self.space.unpack(theta), self.data, self.weights)

    def expand(self, theta: Array, stable: bool = True) -> Expansion:
        if self.anchor is not None and not stable:
            return Expansion(*jax.value_and_grad(self.cost)(theta), self.anchor)
        return self.likelihood.expand(self.space.unpack, theta, self.data, self.weights, stable)

    def information(self, theta: Array) -> Array | None:
        return self.likelihood.information(self.space.unpack, theta, self.data, self.weights)

    def curvature_product(self, theta: Array, vector: Array, expected: bool = True) -> Array:
        """The expected information times a vector if that can be had, or else the Hessian."""
        given = (self.space.unpack, theta, self.data, self.weights)
        product = self.likelihood.expected_product(*given, vector) if expected else None
        return jax.jvp(jax.grad(self.cost), (theta,), (vector,))[1] if product is None else product

    def residuals(self, theta: Array) -> Array:
        """Their squares sum to twice the cost."""
        plain = self.likelihood.residuals(self.space.unpack(theta), self.data)
        return plain if (factor := self.weights.factor) is None else plain * jnp.sqrt(factor)

    def reweighted(self, factors: Array) -> "Problem":
        """The problem with each case taken so many times."""
        return self._times(Weights(resampled=factors.astype(self.space.dtype)))

    def masked(self, present: Array) -> "Problem":
        return self._times(Weights(mask=present.astype(self.space.dtype)))

    def _times(self, change: Weights) -> "Problem":
        return self.given(self.data, self.likelihood.reweighted(self.data, self.weights, change))

    def observations(self) -> list[Array]:
        """The data and their weights as plain arrays, by which data sets are told apart."""
        return jax.tree.leaves((self.data, [weights.factor for weights in self.all_weights]))

    @property
    def all_weights(self) -> list[Weights]:
        """The weights of each term of a sum."""
        return jax.tree.leaves(self.weights, is_leaf=lambda node: isinstance(node, Weights))

    def score_variance(self, theta: Array) -> Array | None:
        return self.likelihood.score_variance(self.space.unpack, theta, self.data, self.weights)

    def scores(self, theta: Array) -> tuple[Array, Array | None]:
        return self.likelihood.scores(self.space.unpack, theta, self.data, self.weights)

    def cells(self, theta: Array) -> Cells | None:
        return self.likelihood.cells(self.space.unpack(theta), self.data, self.weights)

    def dispersion(self, cost: Array, rank: Array) -> Array:
        """The rise in twice the cost that one standard error makes: 1, or the fitted variance."""
        if not self.likelihood.estimates_scale:
            return jnp.ones_like(cost)
        return 2 * cost / jnp.maximum(self.rows - rank, 1).astype(cost.dtype)

    def redrawn(self, key: Array, theta: Array) -> "Problem":
        """The problem with data drawn from the model at `theta`."""
        return self.given(*self.likelihood.redraw(key, self.space.unpack(theta), self.weights))

    def resampled(self, key: Array, theta: Array) -> "Problem":
        """The problem with its observations resampled."""
        params = self.space.unpack(theta)
        return self.given(*self.likelihood.resample(key, params, self.data, self.weights))


def observations_in(tree: PyTree) -> list[Array]:
    """The observations of the problems in a tree, or if it has none, all its arrays."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Problem))
    problems = [node for node in nodes if isinstance(node, Problem)]
    return (
        [array for problem in problems for array in problem.observations()] if problems else nodes
    )
