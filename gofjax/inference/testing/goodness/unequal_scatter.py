"""Lack of fit where the scatter differs from one group of repeats to another.

The sum of squares between the groups is then a weighted sum of χ², which Box (1954) matches to an F
by its first two moments, as Brunner, Dette and Munk (1997) do for factorial designs. A row with no
repeat takes its variance from a trend in the fitted value.
"""

import dataclasses
import functools

import numpy as np

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.residuals import Residuals, residuals_at
from gofjax.model.problem import Problem
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.linalg import column_basis
from gofjax.numerics.tails import chi2_log_sf, f_log_sf

# The scatter is taken to differ if the p-value of Bartlett's test, or of a trend, is below these.
# The first is the usual level for pooling, since that test is weak in small groups.
_DOUBT = 0.25
_DOUBT_OF_TREND = 0.05
# Or if, as it stands, it would inflate the usual F by this factor. Small groups decide that, and
# no test has the power to show their scatter to differ.
_INFLATION = 1.2
# The trend is carried no further from the middle of the repeats than this many times their range.
_REACH = 2.0
# A group is large if it has this share of the largest one's degrees of freedom.
_LARGE_SHARE = 1 / 3
# Below this share, F takes a group's variance mostly from larger ones. With four times the scatter
# in one group of 2 among groups of 4, it then rejected 14% of true lines at the 5% level.
_SMALL_SHARE = 1 / 2
# A p-value above this rejects at no level in use, so nothing is gained by raising it.
_LOOSEST_LEVEL = 0.2
_SCORING_STEPS = 25


@dataclasses.dataclass(frozen=True)
class Scatter:
    """Each array has an entry for each group of repeats, in units of the stated errors."""

    # The mean residual, times the root of the group's weight; and its slopes in the parameters.
    departures: np.ndarray
    slopes: np.ndarray
    squares: np.ndarray
    df: np.ndarray
    levels: np.ndarray

    @staticmethod
    def of(fit: Fit, groups: np.ndarray) -> "Scatter":
        residuals, slopes, weights, fitted = _by_row(fit.problem, fit.theta)

        def by_group(values: Array) -> np.ndarray:
            totals = np.zeros((groups.max() + 1, *values.shape[1:]))
            np.add.at(totals, groups, values)
            return totals

        shares = weights / np.sqrt(by_group(weights**2))[groups]
        departures = by_group(shares * residuals)
        counts = np.bincount(groups)
        squares = by_group((residuals - shares * departures[groups]) ** 2)
        slopes = by_group(shares[:, None] * slopes.T)
        return Scatter(departures, slopes, squares, counts - 1, by_group(fitted) / counts)

    @property
    def is_unequal(self) -> bool:
        """By its effect on F, by Bartlett's test, or by the likelihood ratio for a trend."""
        repeated = self.df > 0
        if repeated.sum() < 2:
            return False
        if np.average(self._variances, weights=1 - self._leverage) > _INFLATION * self._pooled:
            return True
        alike = self._deviance(np.full(len(self.df), self._pooled))
        count = repeated.sum() - 1
        correction = 1 + (np.sum(1 / self.df[repeated]) - 1 / self.df.sum()) / (3 * count)
        trend = (alike - self._deviance(self._trend)) / (1 + 2 / self.df.sum())
        differs = chi2_log_sf(alike / correction, count) < np.log(_DOUBT)
        return bool(differs or chi2_log_sf(max(trend, 0), 1) < np.log(_DOUBT_OF_TREND))

    def log_pvalue(self) -> Array:
        """The small groups' doubtful variances can hide what the large ones show by themselves.

        So those are tested apart too, with Bonferroni's allowance.
        """
        large = self.df >= self.df.max() * _LARGE_SHARE
        apart = self._only(large)
        if large.all() or apart._misfit_df == 0:
            return self._log_tail()
        return np.minimum(np.log(2) + np.minimum(self._log_tail(), apart._log_tail()), 0)

    def least_log_pvalue(self) -> Array:
        """What is left of the evidence if the furthest small group is merely noisier.

        A few noisy rows often agree by chance, and then neither F nor Box's approximation doubts
        them. So that group takes Student's t on its own degrees of freedom, as in Hsu's (1938)
        bound for unequal variances, and Fisher's method joins it to the test of the rest.
        """
        freedom = 1 - self._leverage
        is_small = (self.df > 0) & (self.df < self.df.max() * _SMALL_SHARE)
        suspects = np.flatnonzero(is_small & (freedom > epsilon(freedom) ** 0.5))
        if not suspects.size:
            return np.asarray(-np.inf)
        furthest = suspects[np.argmax(self._left[suspects] ** 2 / freedom[suspects])]
        is_furthest = np.arange(len(self.df)) == furthest
        contrast = is_furthest - self._basis @ self._basis[furthest]
        t_squared = self._left[furthest] ** 2 / (contrast**2 @ self._variances)
        log_pvalue = f_log_sf(t_squared, 1, self.df[furthest])
        rest = self._only(~is_furthest)
        if rest._misfit_df > 0 and rest.squares.any():
            of_rest = rest.log_pvalue() if rest.is_unequal else rest._pooled_log_tail()
            log_pvalue = chi2_log_sf(-2 * (log_pvalue + of_rest), 4)
        # What the larger groups show by themselves stands, as in `log_pvalue`.
        larger = self._only((self.df > 0) & ~is_small)
        if larger._misfit_df > 0 and larger.squares.any():
            log_pvalue = np.minimum(log_pvalue, np.log(2) + larger._log_tail())
        return np.minimum(log_pvalue, np.log(_LOOSEST_LEVEL))

    def _only(self, chosen: np.ndarray) -> "Scatter":
        return Scatter(*(values[chosen] for values in dataclasses.astuple(self)))

    def _pooled_log_tail(self) -> Array:
        ratio = self._left @ self._left / self._misfit_df / self._pooled
        return f_log_sf(ratio, self._misfit_df, self.df.sum())

    def _log_tail(self) -> Array:
        basis = self._basis
        variances = self._variances
        repeated = self.df > 0
        left = self._left
        shares = (1 - self._leverage) * variances
        mean = shares.sum()
        overlap = (basis.T * variances) @ basis
        square = np.sum(variances**2 * (1 - 2 * self._leverage)) + np.sum(overlap**2)
        # Each group's variance enters the mean for itself, and by the trend for the lone rows.
        through_trend = self._inverse_information @ (shares[~repeated] @ self._design[~repeated])
        reliance = (shares + self.df * (self._design @ through_trend))[repeated]
        doubt = np.sum(reliance**2 / self.df[repeated])
        return f_log_sf(left @ left / mean, mean**2 / square, mean**2 / doubt)

    @functools.cached_property
    def _basis(self) -> Array:
        return column_basis(self.slopes, epsilon(self.slopes))

    @property
    def _left(self) -> np.ndarray:
        """The departures, less what the parameters can take up."""
        return self.departures - self._basis @ (self._basis.T @ self.departures)

    @property
    def _misfit_df(self) -> int:
        return len(self.df) - round(self._leverage.sum())

    @property
    def _leverage(self) -> np.ndarray:
        return np.minimum(np.sum(self._basis**2, 1), 1)

    @property
    def _variances(self) -> np.ndarray:
        return np.where(self.df > 0, self._squares / np.maximum(self.df, 1), self._trend)

    @property
    def _pooled(self) -> float:
        return self.squares.sum() / self.df.sum()

    @functools.cached_property
    def _design(self) -> np.ndarray:
        """The trend is in the rank of the fitted value, so that no far group decides it."""
        ranks = np.unique(self.levels, return_inverse=True)[1]
        seen = ranks[self.df > 0]
        places = (ranks - seen.mean()) / max(np.ptp(seen), 1)
        places = np.clip(places, -_REACH, _REACH) * (np.ptp(seen) > 0)
        return np.column_stack([np.ones(len(places)), places])

    @functools.cached_property
    def _trend(self) -> np.ndarray:
        """A gamma regression of the variances, with a log link, by Fisher's scoring."""
        design = self._design
        coefficients = np.array([np.log(self._pooled), 0.0])
        for _ in range(_SCORING_STEPS):
            score = design.T @ (self._squares / np.exp(design @ coefficients) - self.df)
            coefficients += np.clip(self._inverse_information @ score, -1, 1)
        return np.exp(design @ coefficients)

    @property
    def _inverse_information(self) -> np.ndarray:
        return np.linalg.pinv((self._design.T * self.df) @ self._design)

    @property
    def _squares(self) -> np.ndarray:
        """Repeats that are equal were rounded, and do not show that there is no scatter."""
        least = self.squares[self.squares > 0].min() / 4
        return np.where(self.df > 0, np.maximum(self.squares, least), 0)

    def _deviance(self, variances: np.ndarray) -> float:
        repeated = self.df > 0
        ratios = (self._squares / variances)[repeated] / self.df[repeated]
        return float(self.df[repeated] @ (ratios - 1 - np.log(ratios)))


@compiled
def _by_row(problem: Problem, theta: Array) -> tuple[Array, Array, Array, Array]:
    """The residuals, their slopes, the roots of their weights, and the fitted values."""
    at = problem.sole(Residuals, theta)
    residuals, slopes = jacobian(lambda own: residuals_at(problem, own), theta)
    return residuals, slopes, at.model.noise.whitener, at.model.mean(at.params)
