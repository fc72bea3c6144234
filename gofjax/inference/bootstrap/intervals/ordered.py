"""Replicates in order, which is all that an interval needs of them.

They are sorted once, where they lie, and only the few numbers that are asked for leave that place.
"""

import numpy as np

from gofjax.engine.base.arrays import beside_its_operands, xp
from gofjax.engine.base.records import Array, record


@record
class Ordered:
    """A sorted row for each quantity. The first `count` are numbers, and the rest NaN."""

    rows: Array
    count: Array

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    @beside_its_operands
    def below(self, limits: Array) -> Array:
        """How many of each quantity's replicates are less than its limit."""
        return (self.rows < limits[:, None]).sum(1)

    @beside_its_operands
    def up_to(self, limits: Array) -> Array:
        """How many are no more than it."""
        return (self.rows <= limits[:, None]).sum(1)

    def equal_to(self, limits: Array) -> Array:
        return self.up_to(limits) - self.below(limits)

    def above(self, limits: Array) -> Array:
        return self.count - self.up_to(limits)

    @beside_its_operands
    def extremes(self) -> Array:
        """A row of the least and the most, for each quantity."""
        return xp.take_along_axis(self.rows, self._last * np.arange(2), 1)

    @beside_its_operands
    def quantiles(self, shares: Array) -> Array:
        """At each quantity's row of `shares`, by linear interpolation."""
        last = self._last
        place = xp.clip(xp.nan_to_num(shares), 0, 1) * last
        first = xp.floor(place).astype(int)
        low, high = (xp.take_along_axis(self.rows, xp.minimum(first + i, last), 1) for i in (0, 1))
        with np.errstate(invalid="ignore"):
            return (low + (place - first) * (high - low) + 0 * shares).astype(self.dtype)

    @property
    def _last(self) -> Array:
        return xp.maximum(self.count - 1, 0)[:, None]


@beside_its_operands
def in_order(values: Array) -> Ordered:
    """From a row for each replicate."""
    rows = xp.sort(values.T.reshape(-1).reshape(values.shape[::-1]), axis=1)  # each is contiguous
    return Ordered(rows, (~xp.isnan(rows)).sum(1))


@beside_its_operands
def pivots_of(values: Array, centre: Array, each: Array) -> Ordered:
    """Each replicate's departure, in its own standard errors. Those at the end may have none."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return in_order((values[: len(each)] - centre) / each)


@beside_its_operands
def log_pivots_of(values: Array, centre: Array, each: Array, wall: Array, sign: int) -> Ordered:
    """The same for the logarithm of the distance from a wall, with the `sign` of that side."""
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = sign * (values[: len(each)] - wall)
        return pivots_of(sign * xp.log(gaps), sign * xp.log(sign * (centre - wall)), each / gaps)


@beside_its_operands
def without_errors(values: Array, each: Array) -> Array:
    """How many replicates of each quantity have a value, and no standard error."""
    known = ~xp.isnan(values[: len(each)]) & ~xp.isnan(each)
    return (~xp.isnan(values)).sum(0) - known.sum(0)
