"""CLs, observed and expected, from the asymptotic formulas or from toys.

The statistic here is the root of q̃.
"""

from typing import NamedTuple

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.inference.calibration.simulation import tie_margin

# The usual bands of an expected limit.
SIGMAS = (-2, -1, 0, 1, 2)
# A tail with fewer of the signal's toys than this is not counted from them.
_FEW_TOYS = 25
# What is allowed for reweighting's being approximate among nuisances.
_LEAST_ERROR = 0.1


class Ratios(NamedTuple):
    """CLs and CLb, observed and then expected at each of `SIGMAS`."""

    cls: np.ndarray
    clb: np.ndarray
    # Of the observed CLs: its relative Monte Carlo error, and whether it is by reweighting.
    error: float = 0.0
    reweighted: bool = False


def by_formulas(root: float, gap: float) -> Ratios:
    """For a value `gap` σ above no signal (Cowan, Cranmer, Gross and Vitells 2011)."""
    from scipy.special import log_ndtr

    z = np.append(beyond(root, gap) if gap else 0.0, gap - np.array(SIGMAS))
    return Ratios(np.exp(log_ndtr(-z) - log_ndtr(gap - z)), np.exp(log_ndtr(gap - z)))


def beyond(root: float, gap: float) -> float:
    """How far the unbounded estimate must be for the bounded ratio to reach root²."""
    if root <= gap:
        return root
    if gap:
        return (root**2 + gap**2) / (2 * gap)
    return np.inf


def by_toys(root: float, signal: Array, background: Array) -> Ratios:
    """From the sorted statistics of toys under each hypothesis.

    After a deficit few of the signal's toys reach the data, or none. But there exp(-q̃ / 2) is the
    likelihood ratio of the two hypotheses, and CLs is its mean over the background's tail.
    """
    from scipy.special import ndtr

    typical = np.quantile(background, ndtr(-np.array(SIGMAS)), method="inverted_cdf")
    cuts = np.append(root, typical)
    reached = at_least(signal, cuts)
    tail = at_least(background, cuts)
    clb = np.maximum(tail, 1) / len(background)
    counted = reached / len(signal) / clb
    # With no toy in the tail the cut stands for it, which gives the most that the mean can be.
    tails = (
        background[len(background) - k :] if k else cut for k, cut in zip(tail, cuts, strict=True)
    )
    weights = [np.exp(-(own**2) / 2) for own in tails]
    means = np.array([own.mean() for own in weights])
    few = reached < _FEW_TOYS
    # Past the median a tail has excesses too, whose ratios are higher than that.
    reweighted = few & ((cuts >= typical[2]) | (means > counted))
    if reweighted[0]:
        error = np.hypot(
            weights[0].std() / max(means[0], 1e-300) / weights[0].size ** 0.5, _LEAST_ERROR
        )
    else:
        error = np.sqrt(
            1 / max(reached[0], 1) - 1 / len(signal) + (1 / clb[0] - 1) / len(background)
        )
    return Ratios(
        np.where(reweighted, means, counted).clip(max=1), clb, float(error), bool(reweighted[0])
    )


def at_least(draws: Array, cuts: Array) -> np.ndarray:
    """How many of the sorted draws reach each cut."""
    return len(draws) - np.searchsorted(draws, cuts - tie_margin(cuts))
