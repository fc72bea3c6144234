"""The numbers that describe a solved problem, computed in the same program as the solve."""

import dataclasses

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, record
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.model.capabilities.curvature import (
    convention_of,
    is_factored,
    is_quadratic,
    magnitude_of,
)
from gofjax.model.capabilities.reporting import coefficients_of, sample_size_of
from gofjax.model.capabilities.residuals import r_squared_at
from gofjax.model.capabilities.scale import (
    estimates_scale,
    fitted_scatter,
    is_quasi,
    log_likelihood_at,
    scatter_of,
)
from gofjax.model.capabilities.support import confined
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.problem import Problem
from gofjax.results.result import Stored


@record
class Summary(Stored):
    """`dispersion` is the estimated variance, or 1. `exact` marks residuals that are all zero."""

    cost: Array
    loglik: Array
    chi2: Array
    df: Array
    n: Array
    sample_size: Array
    rank: Array
    dispersion: Array
    r_squared: Array
    exact: Array
    at_lower: Array
    at_upper: Array


@dataclasses.dataclass(frozen=True)
class Traits(Stored):
    """What must be known of a fit's model and estimator to read its figures."""

    method: str
    convention: str
    error_df: int | None
    dense: bool
    estimates_scale: bool
    linear: bool
    factored: bool
    weighted: bool
    assumed: bool
    robust: bool = False
    own_df: bool = False
    # The parameters that are tested against 0 in the printout, besides those of a linear fit.
    coefficients: tuple[str, ...] = ()

    @staticmethod
    def of(problem: Problem, estimator: Estimator) -> "Traits":
        convention = estimator.convention or convention_of(problem)
        plain = estimator.maximises and not estimator.convention
        rescaled = plain and bool(fitted_scatter(problem))
        weighted = plain and problem.weighted and estimator.dense and problem.space.size > 0
        if rescaled:
            convention += ", with the scatter from Pearson's sum, so t applies"
        own = (estimator.name, convention, estimator.error_df, estimator.dense)
        kind = (estimates_scale(problem), is_quadratic(problem), is_factored(problem))
        return Traits(
            *own,
            *kind,
            problem.weighted,
            estimator.assumed,
            not estimator.model_based,
            estimator.own_df or rescaled or weighted,
            coefficients_of(problem),
        )


def summarise(
    problem: Problem,
    theta: Array,
    rank: Array,
    scale: Array | None,
    estimator: Estimator | None = None,
) -> Summary:
    """`scale` is the root of the curvature in each parameter, if that is known."""
    dtype = theta.dtype
    estimator = estimator or MaximumLikelihood()
    no_likelihood = problem.weighted or is_quasi(problem) or estimator.resists_outliers
    cost = problem.cost(theta)
    cells = cells_at(problem, theta)
    rows = problem.rows
    chi2 = jnp.nan if cells is None else jnp.sum(cells.contributions("pearson"))
    df = (rows if cells is None else cells.freedom) - rank + len(scatter_of(problem))
    dispersion = jnp.ones((), dtype)
    exact = jnp.zeros((), bool)
    if estimates_scale(problem):
        size = magnitude_of(problem) + (0 if scale is None else jnp.sum((theta * scale) ** 2))
        exact = jnp.asarray(2 * cost <= (4 * epsilon(theta)) ** 2 * size)
        exact |= estimator.sees_no_scatter(problem, theta)
        dispersion = jnp.where(df > 0, estimator.dispersion(problem, theta, rank), jnp.nan)

    lower, upper = confined(problem).space.box
    return Summary(
        cost,
        jnp.full((), jnp.nan, dtype) if no_likelihood else log_likelihood_at(problem, theta),
        jnp.asarray(chi2, dtype),
        _whole(df),
        _whole(rows),
        jnp.asarray(sample_size_of(problem), dtype),
        rank,
        dispersion,
        jnp.asarray(r_squared_at(problem, theta), dtype),
        exact,
        theta == lower,
        theta == upper,
    )


def _whole(count: Number) -> Array:
    return jnp.round(count).astype(int)
