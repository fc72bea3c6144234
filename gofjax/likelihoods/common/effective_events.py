"""How precise a cell's sum of weights is, judged from its neighbours."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled
from gofjax.model.cells import merging_groups

# A cell's scale comes from neighbours that hold at least this many effective events, (Σw)² / Σw².
_EVENTS_FOR_A_SCALE = 100
# Its variance, where weights cancel, comes from at least this many neighbours that have events.
_CELLS_FOR_A_VARIANCE = 4
# A cell with this many times the root of all the effective events can go by its own figures,
# and its neighbours must hold as many. With fewer, rare large weights could all be absent.
_SELF_SUFFICIENT = 10
# A tested cell expects at least this many effective events, and twice the root of them all.
_EVENTS_FOR_A_TEST = 25
# Positive weights have a squared sum of at least their sum of squares, but for this much rounding
# in a file.
_ROUNDED = 1e-3


class Totals(NamedTuple):
    sums: Array
    variances: Array


def effective_events(sums: Array, variances: Array) -> Array:
    """How many unweighted events would be as precise."""
    return sums**2 / jnp.where(variances > 0, variances, jnp.inf)


def testable_groups(totals: Totals, expected: Array) -> Array:
    """Groups of neighbouring cells, each large enough for its sum to be near normal.

    A cell's own variance is not used: cells where it is low by chance would then stand alone.
    """
    events = np.abs(expected) / to_host(_typical_weights(totals))
    return merging_groups(events, max(_EVENTS_FOR_A_TEST, 2 * events.sum() ** 0.5))


@compiled
def cell_scales(totals: Totals) -> tuple[Array, Array]:
    """Each cell's scale, and whether any weights cancel.

    A scale that moved with the cell's own sum would bias the fit, so it comes from its neighbours.
    """
    sums, variances = totals = jax.lax.stop_gradient(totals)
    signed = jnp.any((sums < 0) | (sums**2 < (1 - _ROUNDED) * variances))
    columns = jnp.stack([variances, jnp.ones_like(sums), (variances > 0).astype(sums.dtype)])
    squares, cells, _ = _neighbours(columns, lambda near: near[2] >= _CELLS_FOR_A_VARIANCE)
    typical = jnp.where(_stands_alone(totals) | (squares == 0), variances, squares / cells)
    return jnp.where(signed, typical, _typical_weights(totals)), signed


@compiled
def _typical_weights(totals: Totals) -> Array:
    """Σw² / Σw about each cell."""
    own = jnp.stack([*totals, effective_events(*totals)])
    wanted = jnp.maximum(_EVENTS_FOR_A_SCALE, _SELF_SUFFICIENT * jnp.sum(own[2]) ** 0.5)
    near = _neighbours(own, lambda near: near[2] >= wanted)
    sums, variances, _ = jnp.where(_stands_alone(totals) | (near[1] == 0), own, near)
    return variances / jnp.maximum(jnp.abs(sums), variances**0.5)


def _stands_alone(totals: Totals) -> Array:
    events = effective_events(*totals)
    return events >= _SELF_SUFFICIENT * jnp.sum(events) ** 0.5


def _neighbours(columns: Array, enough: Any) -> Array:
    """Each row summed over the nearest other cells: 1, 2, 4, ... on each side, until `enough`."""
    size = columns.shape[1]

    def shifted(rows: Array, by: int) -> Array:
        return jnp.pad(rows, ((0, 0), (size, size)))[:, size - by : 2 * size - by]

    left = shifted(columns, 1)
    right = shifted(columns, -1)
    reach = 1
    near = left + right
    while reach < size - 1:
        left = left + shifted(left, reach)
        right = right + shifted(right, -reach)
        reach = 2 * reach
        near = jnp.where(enough(near), near, left + right)
    return near
