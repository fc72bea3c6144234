"""Residuals of measurements. A sum has those of its data sets, end to end."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.compilation import compiled
from gofjax.model.capabilities.curvature import auxiliary_information
from gofjax.model.capabilities.drawing import redraw_term
from gofjax.model.capabilities.scale import Scale
from gofjax.model.model import Model, Point
from gofjax.model.noise import Noise
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem
from gofjax.numerics import linalg
from gofjax.numerics.jacobians import jacobian

RESIDUAL_KINDS = ("quantile", "pearson", "deviance", "response")


class Residuals(Scale):
    absent = "This needs residuals, which only curves and linear fits have."

    # The errors that came with the data. Fits are comparable only if they share them.
    noise: Noise

    @abc.abstractmethod
    def mean(self, params: PyTree) -> Array:
        """The expected value of each measurement."""

    def noise_at(self, params: PyTree) -> Noise:
        return self.noise

    def observed_y(self, values: PyTree) -> Array:
        return values

    def departures(self, params: PyTree, values: PyTree) -> Array:
        """Observed less predicted, in units of sigma."""
        return self.noise_at(params).whiten(values - self.mean(params))

    def with_departures(self, at: Point, pulls: Array) -> PyTree:
        """The values that would have these."""
        return self.mean(at.params) + self.noise_at(at.params).colour(pulls)

    @abc.abstractmethod
    def total_squares(self, observed: Observations) -> Array:
        """The sum of squares that R² is a share of."""


class RowDiagnostics(Model):
    """Its rows each have a law of their own, of any family, that moves with a linear predictor."""

    @abc.abstractmethod
    def linear_predictor(self, at: Point) -> Array: ...

    @abc.abstractmethod
    def residuals_of_kind(self, at: Point, kind: str, uniforms: Array) -> Array:
        """One of `RESIDUAL_KINDS`. `uniforms` place quantile residuals within their ranges."""

    @abc.abstractmethod
    def row_influence(self, at: Point) -> tuple[Array, Array, Array, Array]:
        """Each row's deviance residual; its leverage; and the χ² of the move that its score makes.

        Last is the dispersion that residuals leave out, as in R.
        """


def residuals_at(problem: Problem, theta: Array) -> Array:
    """Observed less predicted, in units of sigma. Their squares sum to twice the data's cost."""

    def own(at: Point[Residuals]) -> Array:
        pulls = at.model.departures(at.params, at.values)
        factor = at.observed.factor
        if factor is None:
            return pulls
        return pulls * jnp.sqrt(factor)

    return jnp.concatenate([own(at) for at in problem.each(Residuals, theta, auxiliary=False)])


def with_residuals(problem: Problem, key: Array, theta: Array, residuals: Array) -> Problem:
    """The problem whose data would have these residuals. Constraints are redrawn."""
    observed = []
    for i, at in enumerate(problem.at(theta), 1):
        if (own := at.offering(Residuals)) and not at.model.auxiliary:
            values = own.model.with_departures(at, residuals[: at.units])
            observed.append(replace(at.observed, values=values))
            residuals = residuals[at.units :]
        else:
            observed.append(redraw_term(jax.random.fold_in(key, i), at))
    return problem.given(observed)


@compiled
def leverage_at(problem: Problem, theta: Array) -> Array:
    """The diagonal of the hat matrix. Constraints and priors take their share of the fit."""
    slopes = jacobian(lambda t: residuals_at(problem, t), theta, reverse=False)[1].T
    if len(problem.data_terms) == len(problem.terms):
        return linalg.leverage(slopes)
    known = linalg.covariance_root(auxiliary_information(problem, theta)).T
    return linalg.leverage(jnp.concatenate([slopes, known]))[: slopes.shape[0]]


def r_squared_at(problem: Problem, theta: Array) -> Number:
    if not problem.sole_offers(Residuals):
        return np.nan
    at = problem.sole(Residuals, theta)
    squares = at.model.total_squares(at.observed)
    return jnp.where(squares > 0, 1 - 2 * at.cost(theta) / squares, jnp.nan)
