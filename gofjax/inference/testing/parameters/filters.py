"""Matched filters: for a model of the mean, the score test at every point of a grid at once."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, record
from gofjax.engine.compilation import compiled
from gofjax.likelihoods.common.response import Response
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import column_basis

# The most numbers that a bank may hold.
MOST_ENTRIES = 2**25


@record
class Filters:
    """`bank` has a unit row for each point and tested parameter. It only ranks, so is float32."""

    bank: Array
    # For each tested parameter, the way that a bound lets it move, or 0 for either.
    inward: Array

    def statistics(self, problem: Problem, null_theta: Array) -> Array:
        pulls = jnp.concatenate([at.model.pulls(at) for at in problem.each(Response, null_theta)])
        scores = self.bank @ pulls.astype(self.bank.dtype)
        return jnp.sum(jnp.where(scores * self.inward < 0, 0, scores) ** 2, 1)


@compiled
def filters_for(
    problem: Problem,
    null_theta: Array,
    grid: Array,
    *,
    tested: tuple[int, ...],
    lost: tuple[int, ...],
) -> Filters:
    def roots(theta: Array) -> Array:
        points = problem.each(Response, theta)
        own = (
            weigh(Response.information_roots(at.model, at)[:, 0].T, at.observed.mask)
            for at in points
        )
        return jnp.concatenate(list(own), 1)

    others = np.setdiff1d(np.arange(len(null_theta)), tested + lost)
    if len(others):
        nuisance = column_basis(roots(null_theta)[others].T, epsilon(null_theta)).T
    else:
        nuisance = None

    def filters(values: Array) -> Array:
        rows = roots(jnp.asarray(null_theta).at[np.array(lost)].set(values))[np.array(tested)]
        if nuisance is not None:
            rows = rows - rows @ nuisance.T @ nuisance
        done: list[Array] = []
        for row in rows:  # Gram and Schmidt's way keeps each one's sign
            row -= sum(row @ earlier * earlier for earlier in done)
            done.append(jnp.nan_to_num(row / jnp.linalg.norm(row), posinf=0, neginf=0))
        return jnp.stack(done).astype(np.float32)

    lower, upper = problem.space.box
    inward = 1.0 * (null_theta <= lower) - (null_theta >= upper)
    return Filters(
        lax.map(filters, grid, batch_size=256), inward[np.array(tested)].astype(np.float32)
    )
