"""The bootstrap interval that covers best, chosen for each quantity from how it behaves.

Where each replicate has an error of its own, that is the studentised interval. Without, it is BCa;
and for a statistic that jumps or replicates that pile up on a bound, the percentile interval.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds
from gofjax.inference.bootstrap.intervals import quantiles
from gofjax.inference.bootstrap.intervals.ordered import (
    Ordered,
    log_pivots_of,
    pivots_of,
    without_errors,
)
from gofjax.inference.bootstrap.intervals.sources import Behaviour
from gofjax.inference.profile.critical import threshold

METHODS = ("percentile", "basic", "bca", "studentized")
# More than this share of replicates on a bound, or with no error, spoils a method that needs them.
_SPOILT = 0.02
# With fewer units, replicates are often all of one sign by chance.
_ENOUGH_TO_GUESS = 6
# From so many degrees of freedom, t is within 5% of the normal.
_FEW_DF = 30

Ends = tuple[Array, Array]


def best_interval(
    values: Array,
    ordered: Ordered,
    centre: Array,
    level: float,
    limits: Array | None,
    behaviour: Behaviour,
    acceleration: Callable[[], Array],
) -> tuple[Array, Array, Array]:
    """Rows of ends and of their Monte Carlo errors, and each one's place in `METHODS`.

    `limits` has a row of the least and the most that each quantity can be, where that is known.
    """

    def share(count: Array) -> Array:
        return count / xp.maximum(ordered.count, 1)

    # Hesterberg's (2015) expansion: a resample's variance divides by n, and its error is itself
    # uncertain, which only studentising allows for.
    studentized_level, wider = (_expanded(level, behaviour, t) for t in (False, True))
    found = quantiles.percentile(ordered, wider)
    code = xp.zeros(len(centre), int)
    regular = behaviour.smooth & xp.isfinite(found[0]).all(1) & (found[0][:, 0] < found[0][:, 1])
    if limits is not None:
        least, most = limits.T
        regular &= share(ordered.equal_to(least) + ordered.equal_to(most)) < _SPOILT
        # The data rule out where the replicates fall, as for the end of a support.
        reflected = share(ordered.below(least) + ordered.above(most)) > 0.5 * _SPOILT
        basic = (2 * centre[:, None] - found[0][:, ::-1], found[1][:, ::-1])
        found = _either(reflected[:, None], basic, found)
        code = 1 * reflected
        regular = regular & ~reflected
    walls = _guessed(ordered, centre, behaviour) if limits is None else limits

    pivoted = found
    usable = xp.zeros_like(found[0], bool)
    if behaviour.stderr is not None and behaviour.each is not None:
        pivoted = _studentized(values, ordered, centre, behaviour, studentized_level, walls)
        known = (behaviour.stderr > 0) & (share(without_errors(values, behaviour.each)) < _SPOILT)
        usable = (regular & known)[:, None] & xp.isfinite(pivoted[0])
        # So few units are often resampled all alike, which has no error. Student's t stands in.
        few = regular & (behaviour.stderr > 0) & (behaviour.units < _ENOUGH_TO_GUESS)
        if not holds((usable | ~few[:, None]).all()):
            half = threshold(level, 1, xp.maximum(behaviour.df, 1)) ** 0.5 * behaviour.stderr
            student = centre[:, None] + half[:, None] * np.array([-1, 1])
            pivoted = _either(usable, pivoted, (student, xp.zeros_like(student)))
            usable |= few[:, None] & xp.isfinite(student)
    if not holds((usable | ~regular[:, None]).all()):
        corrected = quantiles.bca(ordered, centre, acceleration(), wider)
        defined = regular & xp.isfinite(corrected[0]).all(1)
        found = _either(defined[:, None], corrected, found)
        code = xp.where(defined, 2, code)
    ends, errors = _either(usable, pivoted, found)
    if behaviour.stderr is not None and behaviour.each is None:
        ends = _as_wide_as_t(ends, centre, level, behaviour, walls)
    if limits is not None:
        ends = xp.clip(ends, limits[:, :1], limits[:, 1:])
    # A share with no misses, or no hits, is the same in every resample, and yet is not known.
    unknown = (ordered.equal_to(centre) == ordered.count).all() & ((centre == 0) | (centre == 1))
    walled = np.zeros(2, bool) if limits is None else ends == limits
    ends = xp.where(unknown[:, None] & ~walled, np.nan, ends)
    return ends.astype(values.dtype), errors.astype(values.dtype), xp.where(usable.any(1), 3, code)


def _as_wide_as_t(
    ends: Array, centre: Array, level: float, behaviour: Behaviour, walls: Array
) -> Array:
    """Small strata have so few distinct resamples that none lies as far out as the truth may."""
    assert behaviour.stderr is not None
    half = threshold(level, 1, xp.maximum(behaviour.df, 1)) ** 0.5 * behaviour.stderr
    low = xp.maximum(centre - half, walls[:, 0])
    high = xp.minimum(centre + half, walls[:, 1])
    wide = xp.stack([xp.fmin(ends[:, 0], low), xp.fmax(ends[:, 1], high)], 1)
    return xp.where(behaviour.df < _FEW_DF, wide, ends)


def _expanded(level: float, behaviour: Behaviour, by_t: bool) -> Number:
    units = behaviour.units
    df = behaviour.df
    finite = xp.asarray(units < np.inf)
    units = xp.where(finite, units, 1.0)
    df = xp.where(finite, xp.maximum(df, 1), 1.0)
    error_df = xp.minimum(df, xp.reshape(behaviour.error_df, (-1, 1)))
    squared = threshold(level, 1, error_df if by_t else None) * units / df
    from gofjax.numerics import normal  # scipy is slow to import

    wider = normal.erf(xp.sqrt(squared / 2))
    return xp.where(finite, xp.minimum(wider, 1 - 1e-6), level)


def _studentized(
    values: Array,
    ordered: Ordered,
    centre: Array,
    behaviour: Behaviour,
    level: Number,
    walls: Array,
) -> Ends:
    """An end that would pass a wall which no replicate reaches is found on a log scale from it."""
    stderr = behaviour.stderr
    each = behaviour.each
    assert stderr is not None and each is not None
    found = quantiles.studentized(pivots_of(values, centre, each), centre, stderr, level)
    for side, sign in enumerate((1, -1)):
        wall = walls[:, side]
        own = np.arange(2) == side
        passes = sign * (found[0][:, side] - wall) <= 0
        if holds(~passes.any()):
            continue
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            gap = sign * (centre - wall)
            pivots = log_pivots_of(values, centre, each, wall, sign)
            ends, errors = quantiles.studentized(pivots, sign * xp.log(gap), stderr / gap, level)
            away = xp.exp(sign * ends)
            bent = xp.where(ordered.equal_to(wall)[:, None] > 0, 0, away)
            found = _either(
                passes[:, None] & own, (wall[:, None] + sign * bent, errors * bent), found
            )
    return found


def _guessed(ordered: Ordered, centre: Array, behaviour: Behaviour) -> Array:
    """The limits of a variance, a share or a correlation, where every replicate keeps to them."""

    def lower(values: Array) -> Array:
        inside = xp.where((xp.abs(values) > 1).any(0), -np.inf, -1.0)
        return xp.where((values < 0).any(0), inside, 0.0)

    seen = xp.concatenate([ordered.extremes().T, centre[None]])
    walls = xp.stack([lower(seen), -lower(-seen)], 1)
    return xp.where(behaviour.units >= _ENOUGH_TO_GUESS, walls, np.array([-np.inf, np.inf]))


def _either(chosen: Any, first: Ends, second: Ends) -> Ends:
    return xp.where(chosen, first[0], second[0]), xp.where(chosen, first[1], second[1])
