"""Models that predict one number for each observation: curves and counts."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.model import expansion
from gofjax.model.arrow import Grouping
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.curvature import Grouped, Summed, many_groups
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Point
from gofjax.model.observations import weigh
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.low_rank import LowRank


class Response(Summed, Grouped, Expectation, Cases):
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

    def step_weights(self, predicted: Array, values: Array) -> Array | None:
        """Those that a solver steps by."""
        return self.working_weights(predicted)

    def costs(self, params: PyTree, values: Array) -> Array:
        return self.loss(self.predicted(params, values), values)

    def slopes(self, at: Point) -> tuple[Array, Array]:
        """The predictions, and their derivatives with a row for each parameter."""
        return jacobian(self._predict(at), at.theta, reverse=at.observed.mask is None)

    def expand(self, at: Point, stable: bool) -> Expansion:
        if grouping := many_groups(at):
            return grouping.dense(at.space, *self._by_groups(at, grouping), stable)
        few = not stable and len(at.theta) <= MOST_UNROLLED
        slopes: Any
        if few:
            predicted, slopes = expansion.columns(self._predict(at), at.theta)
        else:
            predicted, slopes = self.slopes(at)
        value, first = self._loss_and_slope(at, predicted)
        return expansion.gauss_newton(value, slopes, first, self._stepping(at, predicted), stable)

    def arrow(self, at: Point, grouping: Grouping) -> Expansion:
        return grouping.arrow(at.space, *self._by_groups(at, grouping))

    def _by_groups(self, at: Point, grouping: Grouping) -> tuple[Array, Array, Array]:
        """The cost; and in its group's parameters, each row's root of curvature and its slope."""
        whole = replace(at, space=replace(at.space, held=(), ties=()))
        predicted, slopes = grouping.slopes(self._predict(whole), at.space, at.theta)
        value, first = self._loss_and_slope(at, predicted)
        weights = self._stepping(at, predicted)
        rows = slopes if weights is None else slopes * jnp.sqrt(weights)[:, None]
        return value, rows, slopes * first[:, None]

    def low_rank(self, at: Point) -> Expansion:
        return self.low_rank_of(at, *self.slopes(at))

    def low_rank_of(self, at: Point, predicted: Array, slopes: Array) -> Expansion:
        value, first = self._loss_and_slope(at, predicted)
        weights = self._stepping(at, predicted)
        rows = (slopes if weights is None else slopes * jnp.sqrt(weights)).T
        curvature: Any = LowRank(jnp.zeros_like(at.theta), rows, tuple(range(len(at.theta))))
        return Expansion(value, jnp.sum(slopes * first, 1), curvature)

    def asimov(self, at: Point) -> Bound:
        return self, replace(at.observed, values=self.mean(at.params))

    def expected_information(self, at: Point) -> Array:
        predicted, slopes = self.slopes(at)
        weights = self._weights(at, predicted)
        return (slopes if weights is None else slopes * weights) @ slopes.T

    def expected_product(self, at: Point, vector: Array) -> Array:
        predicted, forward = jax.linearize(self._predict(at), at.theta)
        weights = self._weights(at, predicted)
        change = forward(vector)
        backward = jax.linear_transpose(forward, at.theta)
        return backward(change if weights is None else change * weights)[0]

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        predicted, slopes = self.slopes(at)
        return -(slopes * self.loss_slope(predicted, at.values)).T, at.observed.count

    def score_squares(self, at: Point, directions: Array) -> Array:
        predicted, slopes = self.slopes(at)
        squares = weigh(self.loss_slope(predicted, at.values) ** 2, at.observed.count)
        return (directions @ slopes) ** 2 @ squares

    def information_roots(self, at: Point) -> Array:
        predicted, slopes = self.slopes(at)
        weights = self.working_weights(predicted)
        return (slopes if weights is None else slopes * jnp.sqrt(weights)).T[:, None]

    def pulls(self, at: Point) -> Array:
        """Pearson's residuals, which `information_roots` turn into the score."""
        predicted = self._predict(at)(at.theta)
        weights = self.working_weights(predicted)
        slopes = self.loss_slope(predicted, at.values)
        if weights is not None:
            slopes = jnp.where(weights > 0, slopes / jnp.sqrt(weights), 0)
        return -weigh(slopes, at.observed.factor)

    def _predict(self, at: Point) -> Callable[[Array], Array]:
        """A masked unit is made a constant, since the model need not be finite there."""

        def predict(theta: Array) -> Array:
            predicted = self.predicted(at.space.unpack(theta), at.values)
            mask = at.observed.mask
            if mask is None:
                return predicted
            return jnp.where(mask > 0, predicted, 1)

        return predict

    def _loss_and_slope(self, at: Point, predicted: Array) -> tuple[Array, Array]:
        factor = at.observed.factor
        value = jnp.sum(weigh(self.loss(predicted, at.values), factor))
        return value, weigh(self.loss_slope(predicted, at.values), factor)

    def _stepping(self, at: Point, predicted: Array) -> Array | None:
        own = self.step_weights(predicted, at.values)
        if own is None:
            return at.observed.factor
        return weigh(own, at.observed.factor)

    def _weights(self, at: Point, predicted: Array) -> Array | None:
        own = self.working_weights(predicted)
        if own is None:
            return at.observed.factor
        return weigh(own, at.observed.factor)
