"""Residuals of measurements. A sum has those of its data sets, end to end."""

import abc
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.compilation import compiled
from gofjax.core.records import Array, Number, PyTree, replace
from gofjax.likelihoods.capabilities.curvature import auxiliary_information
from gofjax.likelihoods.capabilities.drawing import redraw_term
from gofjax.likelihoods.model import Model, Point
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.problem import Problem
from gofjax.numerics import linalg


class Residuals(Model):
    absent = "This needs residuals, which only curves and linear fits have."

    # Whether the cost is half a sum of squares whose variance the fit must estimate.
    estimates_scale: bool
    # The errors that came with the data. Fits are comparable only if they share them.
    noise: Noise

    @abc.abstractmethod
    def mean(self, params: PyTree) -> Array:
        """The expected value of each measurement."""

    @abc.abstractmethod
    def total_squares(self, observed: Observations) -> Array:
        """The sum of squares that R² is a share of."""

    @abc.abstractmethod
    def with_variance(self, variance: Array) -> Self:
        """The model with that estimate in `log_prob` and `sample`. The cost ignores it."""


def estimates_scale(problem: Problem) -> bool:
    return any(isinstance(t.model, Residuals) and t.model.estimates_scale for t in problem.terms)


def dispersion_of(problem: Problem, cost: Array, rank: Number) -> Array:
    """The rise in twice the cost that one standard error makes: 1, or the fitted variance."""
    if not estimates_scale(problem):
        return jnp.ones_like(cost)
    return 2 * cost / jnp.maximum(problem.rows - rank, 1).astype(cost.dtype)


def with_variance(problem: Problem, variance: Array) -> Problem:
    if not estimates_scale(problem):
        return problem
    return problem.changed(Residuals, lambda at: (at.model.with_variance(variance), at.observed))


def log_likelihood_at(problem: Problem, theta: Array) -> Array:
    """The log-likelihood, with any unknown scale at its best for `theta`."""
    if estimates_scale(problem):
        problem = with_variance(problem, 2 * problem.cost(theta) / problem.rows)
    return problem.log_likelihood(theta)


def residuals_at(problem: Problem, theta: Array) -> Array:
    """Observed less predicted, in units of sigma. Their squares sum to twice the data's cost."""

    def own(at: Point[Residuals]) -> Array:
        pulls = at.model.noise.whiten(at.values - at.model.mean(at.params))
        factor = at.observed.factor
        return pulls if factor is None else pulls * jnp.sqrt(factor)

    return jnp.concatenate([own(at) for at in problem.each(Residuals, theta, auxiliary=False)])


def with_residuals(problem: Problem, key: Array, theta: Array, residuals: Array) -> Problem:
    """The problem whose data would have these residuals. Constraints are redrawn."""
    observed = []
    for i, at in enumerate(problem.at(theta), 1):
        if (own := at.offering(Residuals)) and not at.model.auxiliary:
            values = own.model.mean(at.params) + own.model.noise.colour(residuals[: at.units])
            observed.append(replace(at.observed, values=values))
            residuals = residuals[at.units :]
        else:
            observed.append(redraw_term(jax.random.fold_in(key, i), at))
    return problem.given(observed)


@compiled
def leverage_at(problem: Problem, theta: Array) -> Array:
    """The diagonal of the hat matrix. Constraints and priors take their share of the fit."""
    slopes = jax.jacfwd(lambda t: residuals_at(problem, t))(theta)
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
