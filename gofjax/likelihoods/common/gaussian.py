"""What curves, linear models and constraints share: Gaussian scatter about a mean."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import describe_rows
from gofjax.likelihoods.common.response import Response
from gofjax.model.capabilities.display import Display, Panel, View, agreement_panel
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.prediction import Predicting
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Point
from gofjax.model.observations import Observations, weigh
from gofjax.numerics import random
from gofjax.numerics.counting import LOG_2PI


class Stretch(NamedTuple):
    """Some `rows` at `x`, and what the model needs to predict at the points `smooth`."""

    name: str
    rows: Array | slice
    x: Array
    smooth: Array
    inputs: PyTree
    by: str | None = None
    labels: tuple[str, str] = ("x", "y")


class Gaussian(Response, Residuals, Drawing, Tabulation, Reporting, Display):
    """Measurements scattered about a mean, by `noise` times the square root of `variance`."""

    variance: Array

    fitted_to_cells = True

    def linear_predictor(self, params: PyTree) -> Array:
        return self.noise.whiten(self.mean(params))

    def loss(self, predicted: Array, values: Array) -> Array:
        return self.loss_slope(predicted, values) ** 2 / 2

    def loss_slope(self, predicted: Array, values: Array) -> Array:
        return predicted - self.noise.whiten(values)

    def working_weights(self, predicted: Array) -> None:
        return None

    def log_prob(self, params: PyTree, values: Array) -> Array:
        costs = self.costs(params, values)
        scaled = jnp.where(costs == 0, 0, costs / self.variance)
        return -scaled - self.noise.log_scales - (LOG_2PI + jnp.log(self.variance)) / 2

    def sample(self, key: Array, params: PyTree) -> Array:
        mean = self.mean(params)
        white = random.normal(key, mean.shape).astype(mean.dtype)
        return mean + self.noise_at(params).colour(jnp.sqrt(self.variance) * white)

    def magnitude(self, observed: Observations) -> Array:
        return jnp.sum(self.noise.whiten(self.observed_y(observed.values)) ** 2)

    def with_variance(self, variance: Array) -> Self:
        return replace(self, variance=variance)

    def cells(self, at: Point) -> Cells:
        pulls = self.departures(at.params, at.values)
        cells = Cells.of_pulls(self.observed_y(at.values), self.mean(at.params), pulls)
        return cells.counted(at.observed.count)

    def total_squares(self, observed: Observations) -> Array:
        """The weighted sum of squares about the weighted mean."""
        y = observed.values
        factor = observed.factor
        ones = self.noise.whiten(jnp.ones_like(y))
        shifted = self.noise.whiten(y - y[0])
        level = jnp.sum(weigh(ones * shifted, factor)) / jnp.sum(weigh(ones**2, factor))
        return jnp.sum(weigh((shifted - level * ones) ** 2, factor))

    @property
    def separable(self) -> bool:
        return self.noise.is_independent

    exchangeable = separable

    def resample(self, key: Array, at: Point) -> Observations:
        if not self.noise.is_independent:
            raise ValueError(
                "Rows with a full covariance are not independent, so they cannot be resampled. "
                'Use kind="parametric".'
            )
        return super().resample(key, at)

    def fault(self, at: Point) -> str | None:
        bad: Array = ~np.isfinite(evaluated(lambda: self.mean(at.params)))
        if at.observed.cases is not None:
            bad = np.isin(np.arange(at.observed.given), at.observed.cases[bad])
        if bad.any():
            return f"the model is not finite in {describe_rows(bad)}"
        return None

    def variable(self) -> tuple[Array, Callable[[Array], PyTree]] | None:
        """The one variable that the mean depends on, if any, and the inputs for other values."""
        return None

    def stretches(self, view: View) -> list[Stretch]:
        """The rows of each curve that a picture has, if one variable orders them."""
        if (variable := self.variable()) is None:
            return []
        x, inputs_at = variable
        smooth = view.span(x, 300)
        return [Stretch("fit", slice(None), x, smooth, inputs_at(smooth))]

    def panels(self, at: Point, view: View) -> list[Panel]:
        cells, sigma = evaluated(lambda: (self.cells(at), self.noise_at(at.params).sigma))
        scale = np.sqrt(self.variance) if self.variance > 0 else np.nan
        whole = agreement_panel(cells, None if self.estimates_scale else sigma, scale)

        def of_stretch(own: Stretch) -> Panel:
            assert isinstance(self, Predicting)
            rows = own.rows
            order = np.argsort(own.x)
            bars = None if whole.bars is None else whole.bars[rows]
            line = own.x[order], whole.x[rows][order]
            panel = Panel(own.x, whole.y[rows], bars, whole.pulls[rows], line, own.labels, own.name)
            try:
                predictor = self.predictor(at.params, own.inputs, own.by)
                values = evaluated(lambda: predictor.mean(at.params, predictor.inputs))
                curve = np.ravel(values) + np.zeros_like(own.smooth)
            except (TypeError, ValueError):  # the model is defined only at the fitted points
                return panel
            return panel._replace(line=(own.smooth, curve), inputs=own.inputs, by=own.by)

        return list(map(of_stretch, self.stretches(view))) or [whole]
