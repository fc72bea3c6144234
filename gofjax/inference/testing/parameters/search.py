"""Searching over parameters that vanish under the null, such as the position of a peak.

The data and every toy get the same search, which is what accounts for having looked elsewhere.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.compilation import compiled
from gofjax.inference.testing.parameters.filters import MOST_ENTRIES, Filters, filters_for
from gofjax.likelihoods.common.response import Response
from gofjax.model.capabilities.curvature import expand
from gofjax.model.capabilities.expectation import expected_information
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.problem import Problem
from gofjax.numerics.jacobians import in_batches
from gofjax.solvers import steps
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import REPLICATE_TOLERANCE, Effort
from gofjax.solvers.steps import predicted_fall

# Filters rank a grid far sooner than Newton's steps do, so it can then have more points.
_MOST_POINTS = 2048
_MOST_FILTERED = 2**17
_PEAKS = 5
# With no bounds, the search covers wherever a signal would be at least this visible.
_VISIBLE = 0.1
# The fit from each peak, which then clears the grid for so many steps round it.
_FROM_A_PEAK = Effort(careful=False, tolerance=REPLICATE_TOLERANCE, iterations=20, damping=1e-3)
_PEAK_WIDTH = 2.5


@record
class Search:
    """`grid` has a row of values for the entries `lost` of theta, within `lower` and `upper`."""

    grid: Array
    spacing: Array
    lower: Array
    upper: Array
    filters: Filters | None
    lost: tuple[int, ...] = static()
    shape: tuple[int, ...] = static()

    def least_cost(self, problem: Problem, null_theta: Array) -> Array:
        """Rank the grid by what one Newton step would gain, and fit from the best few peaks."""
        lower = problem.space.fill(self.lower, problem.space.lower)
        upper = problem.space.fill(self.upper, problem.space.upper)
        problem = problem.within(replace(problem.space, lower=lower, upper=upper, bounded=True))
        where = np.array(self.lost)

        def first_step(values: Array) -> Array:
            theta = jnp.asarray(null_theta).at[where].set(values)
            local = expand(problem, theta, stable=False)
            scale = jnp.where(np.isin(np.arange(len(theta)), where), 0, steps.natural_scale(local))
            trial, _ = steps.propose(problem.space, theta, local, scale, 0.0, steps.direct)
            return jnp.nan_to_num(predicted_fall(local, trial - theta), nan=0.0)

        if self.filters is None:
            promise = lax.map(first_step, self.grid, batch_size=8)
        else:
            promise = self.filters.statistics(problem, null_theta)
        promise = jnp.where(
            promise >= _highest_near(promise.reshape(self.shape)).ravel(), promise, -1
        )

        def next_peak(promise: jax.Array, _: None) -> tuple[jax.Array, Array]:
            best = jnp.argmax(promise)
            start = jnp.asarray(null_theta).at[where].set(jnp.asarray(self.grid)[best])
            found = minimize(problem, start, _FROM_A_PEAK)
            nearby = jnp.all(jnp.abs(self.grid - self.grid[best]) < _PEAK_WIDTH * self.spacing, 1)
            return jnp.where(nearby, -1, promise), problem.cost(found.theta)

        return jnp.nanmin(
            jnp.append(lax.scan(next_peak, promise, length=_PEAKS)[1], problem.cost(null_theta))
        )


def _highest_near(heights: Array) -> Array:
    """The most of each point and those that touch it."""
    for axis in range(heights.ndim):
        rows = jnp.moveaxis(heights, axis, 0)
        sides = jnp.concatenate([rows[:1], rows[:-1]]), jnp.concatenate([rows[1:], rows[-1:]])
        heights = jnp.moveaxis(jnp.maximum(rows, jnp.maximum(*sides)), 0, axis)
    return heights


def plan_search(
    problem: Problem,
    best: Array,
    null_theta: Array,
    tested: tuple[int, ...],
    lost: tuple[int, ...],
    fineness: float,
) -> Search:
    """A grid with `fineness` points to each change of one σ in a signal of one σ."""
    lower, upper = (np.array(end) for end in problem.space.box)
    start = np.where(np.isin(np.arange(len(best)), lost), best, null_theta)

    def along(i: int, values: Array) -> tuple[Array, Array]:
        thetas = np.where(np.arange(len(best)) == i, values[:, None], start).astype(best.dtype)
        visibility, sharpness = to_host(_responses(problem, thetas, tested=tested[0]))
        return np.nan_to_num(visibility), sharpness[:, i]

    room = MOST_ENTRIES // (len(tested) * problem.units)
    filtered = problem.offers(Response) and room >= _MOST_POINTS
    counts = []
    most = min(room, _MOST_FILTERED) if filtered else _MOST_POINTS
    for i in lost:
        if not np.isfinite([lower[i], upper[i]]).all():
            offsets = (abs(best[i]) or 1.0) * 1.15 ** np.arange(-100, 60)
            values = np.clip(best[i] + np.append(-offsets[::-1], offsets), lower[i], upper[i])
            visibility = along(i, values)[0]
            seen = np.flatnonzero(visibility >= _VISIBLE * visibility[len(offsets)])
            if (seen[0] == 0 and np.isinf(lower[i])) or (
                seen[-1] == len(values) - 1 and np.isinf(upper[i])
            ):
                raise ValueError(
                    f"{problem.space.names[i]} has no meaning under the null, so the p-value "
                    "depends on how widely it was searched. Give the fit bounds for it."
                )
            lower[i], upper[i] = values[np.clip([seen[0] - 1, seen[-1] + 1], 0, len(values) - 1)]
        sharpness = np.nanquantile(along(i, np.linspace(lower[i], upper[i], 320))[1], 0.75)
        counts.append(np.clip(fineness * (upper - lower)[i] * np.nan_to_num(sharpness), 4, most))
    shrink = min(1.0, most / np.prod(counts)) ** (1 / len(lost))
    counts = [4 * int(np.ceil(count * shrink / 4)) for count in counts]
    spacing = np.array([(upper[i] - lower[i]) / n for i, n in zip(lost, counts, strict=True)])
    axes = [
        lower[i] + step * (np.arange(count) + 0.5)
        for i, count, step in zip(lost, counts, spacing, strict=True)
    ]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(lost))
    grid = grid.astype(best.dtype)
    spacing = spacing.astype(best.dtype)
    filters = filters_for(problem, null_theta, grid, tested=tested, lost=lost) if filtered else None
    return Search(grid, spacing, lower, upper, filters, lost, tuple(counts))


@compiled
def _responses(problem: Problem, thetas: Array, *, tested: int) -> tuple[Array, Array]:
    """At each point: 1 / σ of the signal, and of every parameter once a one-σ signal is there."""

    def roots(theta: Array) -> Array:
        matrix = expected_information(problem, theta)
        return jnp.sqrt(
            jnp.abs(
                jnp.diag(
                    expand(problem, theta, stable=False).curvature if matrix is None else matrix
                )
            )
        )

    def respond(theta: Any) -> tuple[Array, Array]:
        unit = jnp.sqrt(dispersion_of(problem, problem.cost(theta), 0))
        visibility = roots(theta)[tested] / unit
        inward = jnp.where(theta[tested] < problem.space.box[1][tested], 1, -1)
        return visibility, roots(theta.at[tested].add(inward / visibility)) / unit

    return in_batches(respond, thetas)
