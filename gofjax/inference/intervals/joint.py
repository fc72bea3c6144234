"""The one Δχ² that bounds a region or a scan's contour: the default test's, at the estimate."""

import dataclasses
import functools

import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import inspects
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.wilks import WilksConditions, is_scatter, scatter_law
from gofjax.inference.intervals.batches import of_each
from gofjax.inference.intervals.budget import toy_count
from gofjax.inference.intervals.thresholds import RAISED, table_thresholds
from gofjax.inference.intervals.ways import (
    BY_FORMULA,
    Way,
    by_toys,
    choose_way,
    factor_without_toys,
    factors_without_toys,
    ratios_of_toys,
    tail_judged,
    toys_at,
)
from gofjax.inference.profile.holds import Pinned
from gofjax.inputs.arrays import require_level


@dataclasses.dataclass(frozen=True)
class JointThreshold:
    """For the entries `where` of theta, at any level. One run of toys serves all levels."""

    fit: Fit
    where: tuple[int, ...]
    run: RunOptions

    def at(self, level: float) -> Number:
        """The Δχ². For a batch of fits, it is the highest that a formula gives any of them."""
        require_level(level)
        fit = self.fit
        if fit.batch_shape:
            return xp.nanmax(of_each(_of_one, fit, fit.batch_shape, (self.where, level), self.run))
        if (found := _as_tested(fit, self, level)) is not None:
            return found
        factor = factors_without_toys(fit, self._rows[None], self._is_tested[None])[0]
        exponential, steep = self._exponential(level)
        return xp.where(exponential, steep, self._table(level) * factor)

    def with_facts(self, level: float) -> tuple[float, dict[str, str]]:
        """The Δχ² for one fit whose values can be seen, and what a printout should say of it."""
        exponential, steep = self._exponential(level)
        if exponential:
            return float(steep), {"calibration": RAISED}
        law, objection, _ = self._way
        plain = float(Law(len(self.where), self.fit.error_df).threshold(level))
        if law is not None:
            found = float(law.threshold(level))
            return found, {"calibration": BY_FORMULA} if found != plain else {}
        facts = {"calibration": by_toys(self._toy_count, objection, "the estimate")}
        if not self._toy_count:
            factor = factor_without_toys(self._conditions, self._rows, self._is_tested)
            return float(self._table(level) * factor), facts
        judged = 1 - tail_judged(level, self._toy_count)
        nominal = Law(len(self.where)).threshold(judged)
        # Toys only raise it, since the estimate may be on a bound that is far from the edge.
        return plain * float(np.fmax(np.nanquantile(self._ratios, judged) / nominal, 1)), facts

    def _table(self, level: float) -> Number:
        """With the F that allows for a fitted scatter, if there is one and it is left free."""
        plain = Law(len(self.where), self.fit.error_df)
        law = scatter_law(self.fit, plain)
        if law is None or np.any(self._is_tested & is_scatter(self.fit)):
            return plain.threshold(level)
        return law.threshold(level)

    def _exponential(self, level: float) -> tuple[Array | bool, Number]:
        """Whether a lone parameter's likelihood falls exponentially, and its interval's Δχ²."""
        if len(self.where) > 1:
            return False, np.nan
        known = table_thresholds(self.fit, level, self._rows, calibrated=True)
        return known.exponential[0], known.values[0]

    @property
    def _rows(self) -> np.ndarray:
        return np.eye(self.fit.space.size, dtype=self.fit.theta.dtype)[list(self.where)]

    @property
    def _is_tested(self) -> np.ndarray:
        return np.isin(np.arange(self.fit.space.size), self.where)

    @functools.cached_property
    def _conditions(self) -> WilksConditions:
        return WilksConditions(self.fit, self.fit.theta)

    @functools.cached_property
    def _excess(self) -> float:
        return float(self._conditions.rough_excess(self._rows))

    @functools.cached_property
    def _way(self) -> Way:
        return choose_way(self._conditions, self._rows, self.where, self._excess)

    @property
    def _hold(self) -> Pinned:
        return Pinned(self._is_tested, self.fit.theta)

    @functools.cached_property
    def _toy_count(self) -> int:
        fit = self.fit
        return toy_count(fit, 1, self._excess, lambda: toys_at(fit, self._hold, fit.theta))

    @functools.cached_property
    def _ratios(self) -> np.ndarray:
        fit = self.fit
        plan = Plan.of(None, for_step(self.run), fit)
        at_estimate = np.zeros((), fit.theta.dtype)
        found = ratios_of_toys(fit, self._hold, fit.theta, self._toy_count, plan, at_estimate)
        return np.asarray(found.null_distribution)


@inspects(otherwise=None)
def _as_tested(fit: Fit, threshold: JointThreshold, level: float) -> float:
    """With any toys that the test would draw, for which the values of `fit` must be seen."""
    return threshold.with_facts(level)[0]


def _of_one(fit: Fit, where: tuple[int, ...], level: float) -> Number:
    return xp.where(fit.success, JointThreshold(fit, where, {}).at(level), np.nan)
