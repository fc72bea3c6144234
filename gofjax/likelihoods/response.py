"""Models that predict one number for each observation: curves and counts."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp

from gofjax.core.records import Array, PyTree, replace
from gofjax.likelihoods import expansion
from gofjax.likelihoods.capabilities.cases import Cases
from gofjax.likelihoods.capabilities.curvature import Curvature
from gofjax.likelihoods.capabilities.expectation import Expectation
from gofjax.likelihoods.expansion import Expansion
from gofjax.likelihoods.model import Bound, Point
from gofjax.likelihoods.observations import weigh


class Response(Curvature, Expectation, Cases):
    """Fitted by Fisher scoring, which for Gaussian errors is the Gauss-Newton method."""

    factored = True

    @abc.abstractmethod
    def mean(self, params: PyTree) -> Array:
        """The expected data."""

    def linear_predictor(self, params: PyTree) -> Array:
        """The prediction for each unit, on the scale that the next three take."""
        return self.mean(params)

    def predicted(self, params: PyTree, values: PyTree) -> Array:
        """The same, where that depends on the data too."""
        return self.linear_predictor(params)

    @abc.abstractmethod
    def loss(self, predicted: Array, values: Array) -> Array:
        """The cost of each unit."""

    @abc.abstractmethod
    def loss_slope(self, predicted: Array, values: Array) -> Array:
        """Its derivative in the prediction."""

    @abc.abstractmethod
    def working_weights(self, predicted: Array) -> Array | None:
        """Its expected second derivative, or None for 1."""

    def costs(self, params: PyTree, values: Array) -> Array:
        return self.loss(self.predicted(params, values), values)

    def expand(self, at: Point, stable: bool) -> Expansion:
        differentiate = expansion.jacobian if stable else expansion.columns
        factor = at.observed.factor
        predicted, slopes = differentiate(self._predict(at), at.theta)
        value = jnp.sum(weigh(self.loss(predicted, at.values), factor))
        first = weigh(self.loss_slope(predicted, at.values), factor)
        return expansion.gauss_newton(value, slopes, first, self._weights(at, predicted), stable)

    def asimov(self, at: Point) -> Bound:
        return self, replace(at.observed, values=self.mean(at.params))

    def expected_information(self, at: Point) -> Array:
        predicted, slopes = expansion.jacobian(self._predict(at), at.theta)
        weights = self._weights(at, predicted)
        return (slopes if weights is None else slopes * weights) @ slopes.T

    def expected_product(self, at: Point, vector: Array) -> Array:
        predicted, forward = jax.linearize(self._predict(at), at.theta)
        weights, change = self._weights(at, predicted), forward(vector)
        backward = jax.linear_transpose(forward, at.theta)
        return backward(change if weights is None else change * weights)[0]

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        predicted, slopes = expansion.jacobian(self._predict(at), at.theta)
        return -(slopes * self.loss_slope(predicted, at.values)).T, at.observed.count

    def information_roots(self, at: Point) -> Array:
        predicted, slopes = expansion.jacobian(self._predict(at), at.theta)
        weights = self.working_weights(predicted)
        return (slopes if weights is None else slopes * jnp.sqrt(weights)).T[:, None]

    def pulls(self, at: Point) -> Array:
        """Pearson's residuals, which `information_roots` turn into the score."""
        predicted = self._predict(at)(at.theta)
        weights, slopes = self.working_weights(predicted), self.loss_slope(predicted, at.values)
        if weights is not None:
            slopes = jnp.where(weights > 0, slopes / jnp.sqrt(weights), 0)
        return -weigh(slopes, at.observed.factor)

    def _predict(self, at: Point) -> Callable[[Array], Array]:
        """A masked unit is made a constant, since the model need not be finite there."""

        def predict(theta: Array) -> Array:
            predicted, mask = self.predicted(at.space.unpack(theta), at.values), at.observed.mask
            return predicted if mask is None else jnp.where(mask > 0, predicted, 1)

        return predict

    def _weights(self, at: Point, predicted: Array) -> Array | None:
        own = self.working_weights(predicted)
        return at.observed.factor if own is None else weigh(own, at.observed.factor)
