"""Interval ends from replicates. Each method gives rows of ends and of their Monte Carlo errors."""

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.inference.bootstrap.intervals.ordered import Ordered


def percentile(ordered: Ordered, level: Number) -> tuple[Array, Array]:
    return _at(ordered, _tails(level) + np.zeros((len(ordered.count), 1)), 0.0)


def bca(ordered: Ordered, centre: Array, acceleration: Array, level: Number) -> tuple[Array, Array]:
    """Efron's (1987) bias-corrected and accelerated interval. Ties count half to each side."""
    from gofjax.numerics import normal  # scipy is slow to import

    count = ordered.count[:, None]
    margin = 64 * np.finfo(ordered.dtype).eps * abs(centre)
    below = ordered.below(centre - margin) + ordered.up_to(centre + margin)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = below[:, None] / (2 * count)
        bias = normal.ndtri(share)
        z = bias + normal.ndtri(_tails(level))
        stretch = 1 / (1 - xp.nan_to_num(acceleration)[:, None] * z)
        moved = xp.where(stretch > 0, bias + z * stretch, np.nan)
        # The bias correction is itself a Monte Carlo estimate.
        slope = (1 + stretch**2) * xp.exp((bias**2 - moved**2) / 2)
        return _at(ordered, normal.ndtr(moved), slope**2 * share * (1 - share) / count)


def studentized(
    pivots: Ordered, centre: Array, stderr: Array, level: Number
) -> tuple[Array, Array]:
    """The bootstrap-t interval, from each replicate's departure over its own standard error."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ends, errors = percentile(pivots, level)
        return centre[:, None] - stderr[:, None] * ends[:, ::-1], stderr[:, None] * errors[:, ::-1]


def skew_over_six(influence: Array) -> Array:
    """The acceleration for rows of influence values."""
    influence = xp.nan_to_num(influence)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = influence / abs(influence).max(0)
        return (scaled**3).sum(0) / (6 * (scaled**2).sum(0) ** 1.5)


def _tails(level: Number) -> Array:
    return (1 + level * np.array([-1, 1])) / 2


def _at(ordered: Ordered, shares: Array, extra_variance: Number) -> tuple[Array, Array]:
    """Each quantity's quantiles at its row of `shares`, and their Monte Carlo errors."""
    with np.errstate(invalid="ignore", divide="ignore"):
        wobble = xp.sqrt(shares * (1 - shares) / ordered.count[:, None] + extra_variance)
        wanted = xp.concatenate([shares, shares + 2 * wobble, shares - 2 * wobble], 1)
        ends, above, below = xp.split(ordered.quantiles(wanted), 3, 1)
        return ends, (above - below) / 4
