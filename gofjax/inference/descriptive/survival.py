"""The Kaplan-Meier estimate of a right-censored sample, with a band for the whole curve."""

import numpy as np

from gofjax.distributions.base.product_limit import product_limit, still_at_risk
from gofjax.numerics.roots import root_between

# A curve that covers this share of the range has Kolmogorov's own band.
_WHOLE_RANGE = 0.999


def kaplan_meier(events: np.ndarray, leaving: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """From how many failed at each time in turn, and how many failed or were censored.

    The errors are Greenwood's. The band is Hall and Wellner's (1980), which without censoring is
    Kolmogorov's. It holds up to the last failure, and says nothing more of what follows.
    """
    at_risk = still_at_risk(leaving)
    size = leaving.sum()
    surviving = product_limit(events, leaving)[1:]
    # The last to fail leaves none to estimate the variance from, so it keeps the width before it.
    ended = at_risk == events
    sums = np.cumsum(events / at_risk / np.where(ended, np.inf, at_risk - events))
    widths = np.where(ended, np.append(1, surviving[:-1]), surviving) * (1 + size * sums)
    # One more failure in view widens it enough for there being few, or none.
    seen = size * sums[-1] + size / max(at_risk[np.flatnonzero(events).max(initial=0)] - 1, 1) ** 2
    margin = _bridge_point(level, 1.0 if ended.any() else seen / (1 + seen)) * widths / size**0.5
    cdf = 1 - surviving
    after = np.arange(len(cdf)) > np.flatnonzero(events).max(initial=-1)
    low = np.maximum(cdf - margin, 0)
    high = np.where(after, 1, np.minimum(cdf + margin, 1))
    band = {"low": np.maximum.accumulate(low), "high": np.minimum.accumulate(high[::-1])[::-1]}
    return {
        "cdf": cdf,
        **band,
        "stderr": surviving * sums**0.5,
        "at_risk": at_risk,
        "events": events,
    }


def _bridge_point(level: float, reach: float) -> float:
    """What a Brownian bridge stays within, with this probability, from 0 up to `reach`."""
    from scipy.special import kolmogi, ndtr

    whole = kolmogi(1 - level)
    if reach > _WHOLE_RANGE:
        return whole

    def excess(point: float) -> float:
        # By reflection in both walls, given where the bridge is at `reach`.
        j = np.arange(-20, 21)
        spread = (reach * (1 - reach)) ** 0.5
        centres = 2 * j * point * (1 - reach)
        inside = ndtr((point - centres) / spread) - ndtr((-point - centres) / spread)
        return float(np.sum((-1.0) ** j * np.exp(-2 * (j * point) ** 2) * inside)) - level

    ends = (0.2 * reach**0.5, 1.001 * whole)
    return root_between(excess, ends, (excess(ends[0]), excess(ends[1])))
