"""What curves, linear models and constraints share: Gaussian scatter about a mean."""

import abc
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from gofjax.core.inputs import describe_rows
from gofjax.core.records import Array, PyTree, is_traced, replace
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.response import Response
from gofjax.likelihoods.weights import Weights, weigh
from gofjax.numerics import random
from gofjax.numerics.counting import LOG_2PI


class Gaussian(Response):
    """Measurements scattered about a mean, by `noise` times the square root of `variance`."""

    noise: Any
    variance: Array
    # If some of the user's `size` rows were left out, the positions of the others.
    kept: Array | None
    size: int

    @abc.abstractmethod
    def mean(self, params: PyTree) -> Array:
        """The expected value of each measurement."""

    def linear_predictor(self, params: PyTree) -> Array:
        return self.noise.whiten(self.mean(params))

    def terms(self, predicted: Array, data: Array) -> Array:
        return self.pull(predicted, data) ** 2 / 2

    def pull(self, predicted: Array, data: Array) -> Array:
        return predicted - self.noise.whiten(data)

    def stiffness(self, predicted: Array) -> None:
        return None

    def log_prob(self, params: PyTree, data: Array) -> Array:
        cost = self.cost(params, data)
        scaled = jnp.where(cost == 0, 0, cost / self.variance)
        return -scaled - self.noise.log_scales - (LOG_2PI + jnp.log(self.variance)) / 2

    def sample(self, key: Array, params: PyTree) -> Array:
        mean = self.mean(params)
        white = random.normal(key, mean.shape).astype(mean.dtype)
        return mean + self.noise.colour(jnp.sqrt(self.variance) * white)

    def residuals(self, params: PyTree, data: Array) -> Array:
        return self.noise.whiten(data - self.mean(params))

    def with_residuals(self, params: PyTree, residuals: Array) -> Array:
        return self.mean(params) + self.noise.colour(residuals)

    def select_cases(self, labels: Array) -> Array:
        return labels[self.kept] if self.kept is not None and len(labels) == self.size else labels

    def new_sigma(self, at_fitted_points: bool) -> Array | None:
        """The error of a new measurement, if the fitted ones say what it is."""
        sigma = self.noise.sigma
        if at_fitted_points:
            return sigma
        return sigma[0] if not is_traced(sigma) and np.all(sigma == sigma[0]) else None

    def magnitude(self, data: Array) -> Array:
        return jnp.sum(self.noise.whiten(data) ** 2)

    def known_errors(self) -> PyTree:
        return self.noise

    def with_variance(self, variance: Array) -> Self:
        return replace(self, variance=variance)

    def cells(self, params: PyTree, data: Array, weights: Weights) -> Cells:
        mean = self.mean(params)
        return Cells.of_measurements(data, mean, self.noise.whiten(data - mean), weights)

    def r_squared(self, params: PyTree, data: Array, weights: Weights) -> Array:
        total = self.total_squares(data, weights)
        return jnp.where(total > 0, 1 - 2 * self.total(params, data, weights) / total, jnp.nan)

    def total_squares(self, data: Array, weights: Weights) -> Array:
        """The weighted sum of squares about the weighted mean."""
        ones, shifted = self.noise.whiten(jnp.ones_like(data)), self.noise.whiten(data - data[0])
        level = jnp.sum(weigh(ones * shifted, weights.factor)) / jnp.sum(
            weigh(ones**2, weights.factor)
        )
        return jnp.sum(weigh((shifted - level * ones) ** 2, weights.factor))

    @property
    def exchangeable(self) -> bool:
        return self.noise.is_independent

    @property
    def separable(self) -> bool:
        return self.noise.is_independent

    def resample(
        self, key: Array, params: PyTree, data: Array, weights: Weights
    ) -> tuple[Array, Weights]:
        if not self.noise.is_independent:
            raise ValueError(
                "Rows with a full covariance are not independent, so they cannot be resampled. "
                'Use kind="parametric".'
            )
        return super().resample(key, params, data, weights)

    def fault(self, params: PyTree, data: Array) -> str | None:
        bad: Array = ~jnp.isfinite(self.mean(params))
        if self.kept is not None:
            bad = np.isin(np.arange(self.size), self.kept[bad])
        return f"the model is not finite in {describe_rows(bad)}" if bad.any() else None
