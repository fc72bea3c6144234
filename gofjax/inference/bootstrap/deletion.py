"""Estimates with each row or cluster left out, where a formula spares refitting."""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled
from gofjax.fitting.errors.leverage import Clusters, Leverage
from gofjax.model.problem import Problem


@compiled
def of_linear_fit(problem: Problem, theta: Array, clusters: Clusters | None) -> tuple[Array, Array]:
    """By Woodbury's identity. Also whether the others still determine as much."""
    leverage = Leverage.of(problem, theta, clusters, jnp.zeros_like(theta))
    blocks = leverage.blocks
    whitener = leverage.whitener
    pulls = [block.scores @ whitener for block in blocks]
    pulls = [own + block.restored(own, 1) for own, block in zip(pulls, blocks, strict=True)]
    thetas = theta - jnp.concatenate(pulls) @ whitener.T
    determined = ~jnp.concatenate([block.alone.any(1) for block in blocks])
    if clusters is None:
        return thetas, determined
    return clusters.in_order([thetas]), clusters.in_order([determined])


def of_total(groups: Array, deletions: np.ndarray, mean: bool) -> Array:
    """The sum or the mean. `groups` has an axis for them, and one for the rows within each."""
    sums = groups.sum(1).reshape(len(groups), -1) * 1.0
    # Subtracting from the whole would lose the others' digits to an outlier.
    rest = np.setdiff1d(np.arange(len(sums)), deletions)
    parts = sums[deletions].sum(1)
    none = xp.zeros_like(parts[:1])
    before = xp.concatenate([none, xp.cumsum(parts[:-1], 0)])
    after = xp.concatenate([xp.cumsum(parts[:0:-1], 0)[::-1], none])
    rows = (len(groups) - deletions.shape[1]) * groups.shape[1]
    return (before + after + sums[rest].sum(0)) / (rows if mean else 1)


def of_order_statistic(name: str, values: Array, left_out: np.ndarray) -> Array:
    """The median, min or max of some `values`, without each of those rows in turn."""
    last = len(values) - 2
    order = xp.argsort(values)
    places = np.array({"min": [0], "max": [last], "median": [last // 2, (last + 1) // 2]}[name])
    return values[order][places + (xp.argsort(order)[left_out, None] <= places)].mean(
        1, keepdims=True
    )
