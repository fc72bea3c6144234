"""A careful solve's factorisations by Cholesky's method, wherever that is seen to be accurate.

Under a caller's `vmap`, a library takes a QR or a singular value decomposition one lane at a time,
at many times the cost of the model. Here those run only if some lane is ill-conditioned.
"""

import jax
import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, replace
from gofjax.engine.graph.marks import where_needed
from gofjax.model.capabilities.curvature import expand, is_factored
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import Spectrum, well_conditioned
from gofjax.solvers import steps


def expanded(problem: Problem, theta: Array) -> Expansion:
    """A stable `expand`."""
    if not is_factored(problem):
        return expand(problem, theta, stable=True)
    local = expand(problem, theta, stable=False)
    root = jnp.linalg.cholesky(local.curvature, upper=True, symmetrize_input=False)
    pivots = jnp.diag(root) ** 2 / jnp.diag(local.curvature)
    accurate = jnp.all(pivots > epsilon(theta) ** tolerances.ROUGH)
    return where_needed(
        ~accurate & jnp.isfinite(local.value),
        lambda own: expand(problem, own, stable=True),
        theta,
        replace(local, root=root),
    )


def step(
    local: Expansion, gradient: Array, scale: Array, moving: Array, damping: Number
) -> steps.Step:
    """A stable step."""
    dampings = jnp.array([damping, 0], scale.dtype)
    both = jax.vmap(lambda own: steps.direct(local, gradient, scale, moving, own))(dampings)
    plain = jax.tree.map(lambda pair: pair[1], both)
    accurate = plain.least_pivot > epsilon(scale) ** tolerances.NEAR
    along_step = plain.decrement / jnp.sum((plain.delta * scale) ** 2)
    softest = jnp.fmin(along_step, plain.least_pivot)
    found: list[Array] = [both.delta[0], plain.decrement, softest]

    def stably(scale: Array) -> list[Array]:
        own = steps.stable(local, gradient, scale, moving, damping)
        return [own.delta, own.decrement, own.softest]

    return steps.Step(*where_needed(~accurate & local.finite, stably, scale, found))


def spectral(local: Expansion, scale: Array, moving: Array) -> Spectrum:
    """A stable spectrum's rank and whitener. Its vectors are conjugate, and not orthogonal."""
    units = jnp.where(scale > 0, scale, 1)
    scaled = jnp.where(moving & moving[:, None], local.curvature / units / units[:, None], 0)
    accurate, factor = well_conditioned(scaled + jnp.diag(~moving))
    identity = jnp.eye(len(scale), dtype=scale.dtype)
    vectors = jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T
    return where_needed(
        ~accurate,
        lambda own: steps.spectral(local, own, moving),
        scale,
        Spectrum(moving.astype(scale.dtype), vectors, units, moving),
    )
