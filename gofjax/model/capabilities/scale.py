"""Scatter whose size is not known beforehand. Only a lone data set's can be left out of the fit."""

import abc
from typing import Self

import jax.numpy as jnp

from gofjax.engine.base.records import Array, Number
from gofjax.model.model import Bound, Model, Point
from gofjax.model.problem import Problem

NO_LIKELIHOOD = (
    "A quasi family gives only a mean and a variance, so it has no likelihood and cannot draw "
    'data. Use "negative_binomial" for counts, or Wald and ratio tests and the cases bootstrap.'
)


class Scale(Model):
    """A cost that is a log-likelihood only once it is divided by a variance."""

    # Whether the fit must estimate that variance.
    estimates_scale: bool
    # Whether it is not even then a log-likelihood.
    quasi: bool = False

    def with_variance(self, variance: Array) -> Self:
        """The model with that estimate in `log_prob` and `sample`. The cost ignores it."""
        return self

    def squares(self, at: Point) -> Array:
        """The sum of squares that the variance is estimated from."""
        return 2 * at.cost(at.theta)

    def collapses(self, at: Point) -> Array | bool:
        """Whether the data have no scatter for its free parameters to fit, but rounding error."""
        return False


class FittedScatter(Model):
    """The scatter is among the parameters, and maximum likelihood leaves it too small."""

    @property
    @abc.abstractmethod
    def scatter_parameters(self) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def squares(self, at: Point) -> Array:
        """The residuals' sum of squares, in units of the fitted scatter."""


class ExponentialDispersion(FittedScatter):
    """Its cost is linear in the data once the scatter is held, as for a normal or gamma mean."""

    @property
    @abc.abstractmethod
    def is_normal_linear(self) -> bool:
        """Whether it is a linear mean under normal errors, whose F laws hold at any size."""

    @abc.abstractmethod
    def mean_data(self, at: Point) -> Bound:
        """Data that equal their means, which serve as Asimov data while the scatter is held."""

    @abc.abstractmethod
    def unbiased_scatter(self, at: Point, df: Number) -> Array:
        """The scatter's parameter as Pearson's sum on so many degrees of freedom gives it."""


def estimates_scale(problem: Problem) -> bool:
    return any(isinstance(t.model, Scale) and t.model.estimates_scale for t in problem.terms)


def is_quasi(problem: Problem) -> bool:
    return any(isinstance(t.model, Scale) and t.model.quasi for t in problem.terms)


def collapses(problem: Problem, theta: Array) -> Array:
    each = [at.model.collapses(at) for at in problem.offering(Scale, theta)]
    return jnp.any(jnp.array(each, bool))


def dispersion_of(problem: Problem, cost: Array, rank: Number, theta: Array | None = None) -> Array:
    """The rise in twice the cost that one standard error makes: 1, or the fitted variance.

    A quasi family's is only rough without the `theta` that has this cost.
    """
    if not estimates_scale(problem):
        return jnp.ones_like(cost)
    squares = 2 * cost
    if is_quasi(problem) and theta is not None:
        at = problem.sole(Scale, theta)
        squares = at.model.squares(at)
    return squares / jnp.maximum(problem.rows - rank, 1).astype(cost.dtype)


def with_variance(problem: Problem, variance: Array) -> Problem:
    if not estimates_scale(problem):
        return problem
    return problem.changed(Scale, lambda at: (at.model.with_variance(variance), at.observed))


def log_likelihood_at(problem: Problem, theta: Array) -> Array:
    """The log-likelihood, with any unknown scale at its best for `theta`."""
    if estimates_scale(problem):
        problem = with_variance(problem, 2 * problem.cost(theta) / problem.rows)
    return problem.log_likelihood(theta)


def scatter_of(problem: Problem) -> list[str]:
    """The free parameters that are a scatter. As in R, they take no degrees of freedom."""
    terms = [(t.model, t.names) for t in problem.terms if isinstance(t.model, FittedScatter)]
    found = {names.outer(name) for model, names in terms for name in model.scatter_parameters}
    if found:
        return [name for name in problem.space.names if name in found]
    return []


def fitted_scatter(problem: Problem) -> list[str]:
    """The same, where they set the size of all the errors of a lone data set."""
    if len(problem.terms) == 1 and problem.offers(FittedScatter):
        return scatter_of(problem)
    return []
