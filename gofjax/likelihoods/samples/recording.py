"""Continuous values that were rounded when recorded, and so have ties.

Ties inflate any distance between a sample and a smooth CDF. A simulated test stays valid if its
replicates are tied in the same way.
"""

import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.records import Array, record
from gofjax.engine.base.shell import inspects
from gofjax.numerics.elementary import sort

# A grid's step is sought among the smallest gap over 1, 2, and so on up to this.
_FINEST_DIVISION = 20
# Rounding explains up to so many times the tied pairs that it would lead one to expect, and the
# second more. Values lie on a grid if they are within the third, in its steps.
_MORE_TIES = 3
_SPARE_TIES = 10
_ON_THE_GRID = 1e-3


@record
class Rounding:
    """Either a grid (origin, step, least, most), or for each rank the rank that it ties with."""

    grid: Array | None
    ranks: Array | None

    def apply(self, x: Array) -> Array:
        if self.grid is None:
            return sort(x)[self.ranks]
        origin, step, least, most = self.grid
        return jnp.clip(origin + step * jnp.round((x - origin) / step), least, most)

    def __str__(self) -> str:
        if self.grid is None:
            return "tied like the data"
        return f"rounded to {float(self.grid[1]):.6g} like the data"


@inspects(otherwise=None)
def detect(family: Family, p: Params, x: np.ndarray) -> Rounding | None:
    """How the values were recorded, or None if none are tied."""
    values, counts = np.unique(x.astype(float), return_counts=True)
    if len(values) in (1, len(x)):
        return None
    step = _step(values)
    tied_pairs = np.sum(counts * (counts - 1)) / 2
    if (
        step
        and tied_pairs < _MORE_TIES * len(x) * step * np.sum(family.pdf(x, p)) / 2 + _SPARE_TIES
    ):
        # A value that would round to a fixed end of the support takes the next one inside.
        support = zip(family.support(p), family.edges, strict=True)
        ends = (np.nan if edge else float(end) for end, edge in support)
        low, high = ((end - values[0]) / step for end in ends)
        least = np.nan_to_num(min(np.floor(low + 1e-6) + 1, 0), nan=-np.inf)
        most = np.nan_to_num(np.ceil(high - 1e-6) - 1, nan=np.inf)
        with np.errstate(over="ignore"):
            reach = (values[0] + step * least, max(values[0] + step * most, values[-1]))
            return Rounding(np.array([values[0], step, *reach], x.dtype), None)
    return Rounding(None, np.repeat(np.cumsum(counts) - counts // 2 - 1, counts).astype(np.int32))


def _step(values: np.ndarray) -> float | None:
    """The coarsest grid that all the values lie on."""
    offsets = values - values[0]
    gap = np.diff(values).min()
    for division in range(1, _FINEST_DIVISION + 1):
        step = offsets[-1] / np.round(offsets[-1] / gap * division)
        if np.abs(offsets / step - np.round(offsets / step)).max() < _ON_THE_GRID:
            return float(step)
    return None
