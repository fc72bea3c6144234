"""The numbers that describe a solved problem, computed in the same program as the solve."""

import jax.numpy as jnp

from gofjax.core.records import Array, record
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import epsilon


@record
class Summary:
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


def summarise(problem: Problem, theta: Array, rank: Array, scale: Array | None) -> Summary:
    """`scale` is the root of the curvature in each parameter, if that is known."""
    likelihood, data, weights = problem.likelihood, problem.data, problem.weights
    params, dtype = problem.space.unpack(theta), theta.dtype
    cost, cells, rows = problem.cost(theta), problem.cells(theta), problem.rows
    chi2 = jnp.nan if cells is None else jnp.sum(cells.contributions("pearson"))
    df = (rows if cells is None else cells.freedom) - rank
    dispersion, exact = jnp.ones((), dtype), jnp.zeros((), bool)
    if likelihood.estimates_scale:
        size = likelihood.magnitude(data) + (0 if scale is None else jnp.sum((theta * scale) ** 2))
        exact = 2 * cost <= (4 * epsilon(theta)) ** 2 * size
        dispersion = jnp.where(df > 0, problem.dispersion(cost, rank), jnp.nan)
        likelihood = likelihood.with_variance(2 * cost / rows)
    lower, upper = problem.confined().space.box
    return Summary(
        cost,
        jnp.full((), jnp.nan, dtype)
        if likelihood.weighted_events
        else likelihood.log_likelihood(params, data, weights),
        jnp.asarray(chi2, dtype),
        _whole(df),
        _whole(rows),
        jnp.asarray(likelihood.sample_size(data, weights), dtype),
        rank,
        dispersion,
        jnp.asarray(likelihood.r_squared(params, data, weights), dtype),
        exact,
        theta == lower,
        theta == upper,
    )


def _whole(count: Array) -> Array:
    return jnp.round(count).astype(int)
