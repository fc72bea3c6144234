"""A p-value beyond the last toy, by extrapolating from the largest ones.

The toys give the chance of reaching an anchor. Past it the statistic is put on a scale where its
tail is exponential or lighter. The unit of that scale is estimated from m toys, and allowing for
its error turns exp(-gap) into (1 + gap / m) ** -m, which is exact for an exponential tail
(Rényi 1953) and errs high for a lighter one.
"""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from gofjax.inference.calibration.laws import Law

# The anchor is reached by this share of the toys, and by at least so many. The project's own.
_SHARE_PAST_ANCHOR = 0.02
_FEWEST_PAST_ANCHOR = 30
# With fewer distinct steps than this past the anchor, the toys show no slope.
_FEWEST_STEPS = 3


class Gap(NamedTuple):
    """From the anchor to the statistic, in a unit that rests on so many `toys`."""

    size: float
    toys: float


class Extrapolated(NamedTuple):
    """The logarithm of a p-value, and the Monte Carlo error of that logarithm."""

    log_pvalue: float
    log_error: float


class Tail(abc.ABC):
    """What is known of a statistic's law past its toys."""

    def beyond(self, observed: float, draws: np.ndarray) -> Extrapolated | None:
        """For a statistic above all the `draws`. It is None if they show too little of the tail."""
        ordered = np.sort(draws[~np.isnan(draws)]).astype(float)
        wanted = max(int(_SHARE_PAST_ANCHOR * len(ordered)), _FEWEST_PAST_ANCHOR)
        if len(ordered) <= 2 * wanted or not np.isfinite([observed, ordered[-1]]).all():
            return None
        anchor = ordered[-wanted - 1]
        gap = self.gap(observed, anchor, ordered)
        if gap is None:
            return None
        reached = np.count_nonzero(ordered >= anchor)
        fall = gap.toys * math.log1p(gap.size / gap.toys)
        slope = gap.size / (1 + gap.size / gap.toys)
        error = math.sqrt(1 / reached + slope**2 / gap.toys)
        return Extrapolated(math.log(reached / (len(ordered) + 1)) - fall, error)

    @abc.abstractmethod
    def gap(self, observed: float, anchor: float, ordered: np.ndarray) -> Gap | None:
        """How far the statistic is past the anchor, which is one of the `ordered` toys."""


class ExponentialTail(Tail):
    """For a statistic whose tail is no heavier than a χ²'s, such as a distance or a deviance."""

    def gap(self, observed: float, anchor: float, ordered: np.ndarray) -> Gap | None:
        return _in_mean_excesses(observed - anchor, ordered[ordered > anchor] - anchor)


class PowerTail(Tail):
    """For a statistic whose tail may be as heavy as a power, by Hill's (1975) estimator."""

    def gap(self, observed: float, anchor: float, ordered: np.ndarray) -> Gap | None:
        middle = np.median(ordered)
        if anchor <= middle:
            return None
        *excesses, own = np.log(
            (np.append(ordered[ordered > anchor], observed) - middle) / (anchor - middle)
        )
        return _in_mean_excesses(own, np.array(excesses))


@dataclasses.dataclass(frozen=True)
class TableTail(Tail):
    """For a likelihood ratio: that of its table, with Bartlett's factor from the toys' mean."""

    law: Law

    def gap(self, observed: float, anchor: float, ordered: np.ndarray) -> Gap | None:
        law = self.law
        power = 2 if law.side else 1
        # The table's mean, where the ratio is not held at 0 by a bound.
        mean = 1.0 if law.side or law.error_df is not None else float(law.df)
        positive = ordered[ordered > 0]
        if not len(positive):
            return None
        # A factor below 1 is the coarseness of counts, which does not last into the tail.
        factor = max(np.mean(positive**power) / mean, 1.0) ** (1 / power)
        near, far = law.calibration(np.array([anchor, observed]) / factor, "").log_upper
        return Gap(float(near - far), len(positive) * float(law.df) / 2)


def _in_mean_excesses(distance: float, excesses: np.ndarray) -> Gap | None:
    if len(np.unique(excesses.astype(np.float32))) < _FEWEST_STEPS:
        return None
    return Gap(distance / excesses.mean(), len(excesses))
