"""The data of one term, with a field for each reason not to count a unit once."""

from typing import Any

import jax
import jax.numpy as jnp

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, by_row, length, record, replace


@record
class Observations:
    """The arrays beside `values` have an entry for each unit; None means all ones."""

    values: PyTree = by_row()
    # 0 for a unit that is missing or is padding. The model is still evaluated there.
    mask: Array | None = None
    # How many independent observations had the unit's value; for expected data, on average.
    frequencies: Array | None = None
    # What one observation stands for, which may be negative. It makes no more observations.
    events: Array | None = None
    # Where the values are sums of event weights, the sums of their squares.
    variances: Array | None = None
    # How many times a replicate of the bootstrap or the jackknife takes the unit.
    resampled: Array | None = None
    # If some of the user's `given` rows were left out, the positions of the others.
    cases: Array | None = None
    given: int = length(default=0)

    @property
    def count(self) -> Array | None:
        """The number of observations in each unit."""
        return _times(_times(self.mask, self.frequencies), self.resampled)

    @property
    def factor(self) -> Array | None:
        """What each unit's cost is multiplied by."""
        return _times(self.count, self.events)

    @property
    def weighted(self) -> bool:
        """Whether events have weights. The cost is then no log-likelihood."""
        return self.events is not None or self.variances is not None

    def times(self, field: str, change: Array) -> "Observations":
        return replace(self, **{field: _times(getattr(self, field), change)})

    def share(self, values: PyTree, rows: Array, size: int, dtype: Any) -> "Observations":
        """The `values` at some `rows`, standing for all `size` of them."""
        weights = (self.mask, self.frequencies, self.events)
        mask, frequencies, events = jax.tree.map(lambda w: xp.take(w, rows, 0), weights)
        times = xp.full(len(rows), size / len(rows), dtype)
        return Observations(values, mask, frequencies, events, resampled=times)


def weigh(terms: Array, factor: Array | None) -> Array:
    """Each term times its factor. A term whose factor is 0 is absent, even if it is not finite."""
    if factor is None:
        return terms
    return jnp.where(factor != 0, factor * terms, 0)


def _times(a: Array | None, b: Array | None) -> Array | None:
    if a is None:
        return b
    return a if b is None else a * b
