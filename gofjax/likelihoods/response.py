"""Likelihoods that predict one number for each observation: curves and counts."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp

from gofjax.core.records import Array, PyTree
from gofjax.likelihoods import expansion
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.expansion import Expansion, Unpack
from gofjax.likelihoods.weights import Weights, weigh


class Response(Likelihood):
    """Fitted by Fisher scoring, which for Gaussian errors is the Gauss-Newton method."""

    @abc.abstractmethod
    def linear_predictor(self, params: PyTree) -> Array:
        """The prediction for each unit, on the scale that `terms` and `slopes` take."""

    @abc.abstractmethod
    def terms(self, predicted: Array, data: Array) -> Array:
        """The cost of each unit."""

    @abc.abstractmethod
    def pull(self, predicted: Array, data: Array) -> Array:
        """The derivative of each term in its prediction."""

    @abc.abstractmethod
    def stiffness(self, predicted: Array) -> Array | None:
        """The expected second derivative of each term, or None for 1."""

    def mean(self, params: PyTree) -> Array:
        """The expected data."""
        return self.linear_predictor(params)

    def asimov(
        self, params: PyTree, data: Array, weights: Weights
    ) -> tuple[Likelihood, Array, Weights]:
        return self, self.mean(params), weights

    @property
    def factored(self) -> bool:
        return True

    def cost(self, params: PyTree, data: Array) -> Array:
        return self.terms(self.linear_predictor(params), data)

    def expand(
        self, unpack: Unpack, theta: Array, data: Array, weights: Weights, stable: bool
    ) -> Expansion:
        differentiate = expansion.jacobian if stable else expansion.columns
        predicted, slopes = differentiate(self._predictor(unpack, weights), theta)
        value = jnp.sum(weigh(self.terms(predicted, data), weights.factor))
        pull = weigh(self.pull(predicted, data), weights.factor)
        return expansion.gauss_newton(value, slopes, pull, self._weight(predicted, weights), stable)

    def expected_information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> Array:
        predicted, slopes = self._jacobian(unpack, theta, weights)
        weight = self._weight(predicted, weights)
        return (slopes if weight is None else slopes * weight) @ slopes.T

    def expected_product(
        self, unpack: Unpack, theta: Array, data: Array, weights: Weights, vector: Array
    ) -> Array:
        predicted, forward = jax.linearize(self._predictor(unpack, weights), theta)
        weight, change = self._weight(predicted, weights), forward(vector)
        return jax.linear_transpose(forward, theta)(change if weight is None else change * weight)[
            0
        ]

    def scores(
        self, unpack: Unpack, theta: Array, data: Array, weights: Weights
    ) -> tuple[Array, Array | None]:
        predicted, slopes = self._jacobian(unpack, theta, weights)
        return -(slopes * self.pull(predicted, data)).T, weights.count

    def _predictor(self, unpack: Unpack, weights: Weights) -> Callable[[Array], Array]:
        """A masked unit is made a constant, since the model need not be finite there."""

        def predict(theta: Array) -> Array:
            predicted = self.linear_predictor(unpack(theta))
            return predicted if weights.mask is None else jnp.where(weights.mask > 0, predicted, 1)

        return predict

    def _jacobian(self, unpack: Unpack, theta: Array, weights: Weights) -> tuple[Array, Array]:
        return expansion.jacobian(self._predictor(unpack, weights), theta)

    def _weight(self, predicted: Array, weights: Weights) -> Array | None:
        stiffness = self.stiffness(predicted)
        return weights.factor if stiffness is None else weigh(stiffness, weights.factor)
