"""Derivatives of an optimum, from the implicit function theorem and not from the iterations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.derivatives import jvp_of_perturbed
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.engine.graph.marks import where_needed
from gofjax.model.capabilities.cases import scores_at
from gofjax.model.capabilities.curvature import has_kinks
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.expansion import exact
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import (
    MOST_DENSE,
    Spectrum,
    conjugate_gradients,
    solve_definite,
    well_conditioned,
)


@jax.custom_jvp
@intrinsic("as_optimum")
def as_optimum(problem: Problem, theta: Array) -> Array:
    """`theta`, moving as the problem's optimum does when anything in the problem changes.

    At an optimum that lies on a kink, as a median does, its derivatives are NaN.
    """
    return theta


@in_full_precision
def _optimum_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    problem = primals[0]
    theta = as_optimum(*primals)
    lower, upper = problem.space.box
    at_lower = theta <= lower
    at_upper = theta >= upper

    def pinned(problem: Problem) -> tuple[Array, Array]:
        """A parameter on a bound follows that bound, and the others feel it do so."""
        lower, upper = problem.space.box
        point = jnp.where(at_lower, lower, jnp.where(at_upper, upper, theta))
        return point, jax.grad(problem.cost)(point)

    carried, imbalance = jvp_of_perturbed(pinned, (problem,), tangents[:1])[1]
    solve = _dense_solve if len(theta) <= MOST_DENSE else _iterative_solve
    free = ~(at_lower | at_upper)
    change = carried - solve(problem, theta, free, jnp.where(free, imbalance, 0))
    if solve is _dense_solve and has_kinks(problem):
        # The gradient may not respond to the data at all there, but the cost does.
        rise = jvp_of_perturbed(lambda own: own.cost(theta), (problem,), tangents[:1])[1]
        on_kink = is_on_a_kink(*lax.stop_gradient((problem, theta)))
        change += jnp.where(on_kink, jnp.nan, 0).astype(theta.dtype) * rise
    return theta, change


as_optimum.defjvp(_optimum_jvp, symbolic_zeros=True)


def is_on_a_kink(problem: Problem, theta: Array) -> Array:
    """The theorem needs a gradient that vanishes, and a curvature wherever the rows have slopes."""
    local = exact(problem.cost, theta)
    curvatures = jnp.abs(jnp.diag(local.curvature))
    converged = epsilon(theta) ** tolerances.NEAR * dispersion_of(problem, local.value, len(theta))
    rounding = (100 * epsilon(theta) * theta) ** 2 * curvatures
    slopes = local.gradient**2 > (converged + rounding) * curvatures
    straight = (curvatures == 0) & jnp.any(scores_at(problem, theta)[0] != 0, 0)
    return jnp.any(~problem.space.on_bound(theta) & (slopes | straight))


def _dense_solve(problem: Problem, theta: Array, free: Array, vector: Array) -> Array:
    hessian = jnp.where(free & free[:, None], exact(problem.cost, theta).curvature, 0)
    still = lax.stop_gradient(hessian)
    scale = jnp.sqrt(jnp.abs(jnp.diag(still)))
    scale = jnp.where((scale > 0) & (scale < jnp.inf), scale, 1)
    held: Array = jnp.diag(~free).astype(theta.dtype)
    regular, _ = well_conditioned(still / scale / scale[:, None] + held)

    def null_projection(matrix: Array) -> Array:
        null = Spectrum.of(matrix, None, scale, free).null_vectors
        return null @ null.T

    # Filling in the null space leaves what the data determine with its true derivative.
    filling = where_needed(~regular, null_projection, still, held)
    scaled = hessian / scale / scale[:, None] + filling
    if len(theta) <= MOST_UNROLLED:
        inverse, _ = solve_definite(scaled, jnp.eye(len(theta), dtype=theta.dtype))
    else:
        inverse = jnp.linalg.inv(scaled)
    return inverse @ (vector / scale) / scale


def _iterative_solve(problem: Problem, theta: Array, free: Array, vector: Array) -> Array:
    def product(v: Array) -> Array:
        curved = jax.jvp(jax.grad(problem.cost), (theta,), (jnp.where(free, v, 0),))[1]
        return jnp.where(free, curved, v)

    def solve(product: Callable[[Array], Array], vector: Array) -> Array:
        x, definite, converged = conjugate_gradients(
            product, vector, epsilon(theta) ** tolerances.RESIDUAL
        )
        return jnp.where(definite & converged, x, jnp.nan)

    return lax.custom_linear_solve(product, vector, solve, symmetric=True)
