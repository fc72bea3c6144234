"""Interval ends from replicates. Each method gives rows of ends and of their Monte Carlo errors."""

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number


def percentile(values: Array, level: Number) -> tuple[Array, Array]:
    return _at(values, _tails(level) + np.zeros((values.shape[1], 1)), 0.0)


def bca(values: Array, centre: Array, acceleration: Array, level: Number) -> tuple[Array, Array]:
    """Efron's (1987) bias-corrected and accelerated interval. Ties count half to each side."""
    from gofjax.numerics import normal  # scipy is slow to import

    count = (~xp.isnan(values)).sum(0)[:, None]
    margin = 64 * np.finfo(values.dtype).eps * abs(centre)
    below = (values < centre - margin).sum(0) + (values <= centre + margin).sum(0)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = below[:, None] / (2 * count)
        bias = normal.ndtri(share)
        z = bias + normal.ndtri(_tails(level))
        stretch = 1 / (1 - xp.nan_to_num(acceleration)[:, None] * z)
        moved = xp.where(stretch > 0, bias + z * stretch, np.nan)
        # The bias correction is itself a Monte Carlo estimate.
        slope = (1 + stretch**2) * xp.exp((bias**2 - moved**2) / 2)
        return _at(values, normal.ndtr(moved), slope**2 * share * (1 - share) / count)


def studentized(
    values: Array, centre: Array, stderr: Array, each: Array, level: Number
) -> tuple[Array, Array]:
    """The bootstrap-t interval, from each replicate's own standard error."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ends, errors = percentile((values - centre) / each, level)
        return centre[:, None] - stderr[:, None] * ends[:, ::-1], stderr[:, None] * errors[:, ::-1]


def skew_over_six(influence: Array) -> Array:
    """The acceleration for rows of influence values."""
    influence = xp.nan_to_num(influence)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = influence / abs(influence).max(0)
        return (scaled**3).sum(0) / (6 * (scaled**2).sum(0) ** 1.5)


def _tails(level: Number) -> Array:
    return (1 + level * np.array([-1, 1])) / 2


def _at(values: Array, shares: Array, extra_variance: Number) -> tuple[Array, Array]:
    """Each column's quantiles at its row of `shares`, ignoring NaN."""
    ordered = xp.sort(values.T, axis=1)
    count = (~xp.isnan(values)).sum(0)[:, None]

    def quantile(shares: Array) -> Array:
        last = xp.maximum(count - 1, 0)
        place = xp.clip(xp.nan_to_num(shares), 0, 1) * last
        first = xp.floor(place).astype(int)
        low, high = (xp.take_along_axis(ordered, xp.minimum(first + i, last), 1) for i in (0, 1))
        with np.errstate(invalid="ignore"):
            return (low + (place - first) * (high - low) + 0 * shares).astype(values.dtype)

    with np.errstate(invalid="ignore", divide="ignore"):
        wobble = xp.sqrt(shares * (1 - shares) / count + extra_variance)
        return quantile(shares), (quantile(shares + 2 * wobble) - quantile(shares - 2 * wobble)) / 4
