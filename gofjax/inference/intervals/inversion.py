"""The default interval, as the inverse of the default test.

An end lies where the likelihood-ratio test of its value has a p-value of 1 - level. Each ray is
followed to the table's Δχ², the test is judged there as `gj.lr_test` judges it, and the Δχ² is
moved until the two agree. Under a transform the values cannot be judged, nor toys kept to a budget,
so the Δχ² is corrected by formula alone.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job
from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import inspects
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.laws import FittedScatterLaw, Law
from gofjax.inference.calibration.simulation import tie_margin
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.intervals.budget import (
    MOST_TOYS,
    POOLED_ENDS,
    POOLED_TOYS,
    are_too_many,
    toy_count,
)
from gofjax.inference.intervals.thresholds import Thresholds, table_thresholds
from gofjax.inference.intervals.ways import (
    BY_FORMULA,
    by_toys,
    choose_way,
    factor_without_toys,
    factors_without_toys,
    ratios_of_toys,
    tail_judged,
    toys_at,
)
from gofjax.inference.profile.holds import Releasable
from gofjax.inference.profile.ray_search import End
from gofjax.model.capabilities.drawing import Drawing, draws_whole_numbers
from gofjax.numerics import tolerances

# A table that would hold on half the data is taken to hold all through an interval.
_MARGIN = 2.0
# Each end is judged by itself while there are so few, and their rows times squared parameters are
# so few in all. Beyond that, the judgement at the estimate stands for both ends.
_MOST_ENDS_JUDGED = 100
_MOST_WORK_JUDGED = 2e7
# A corrected table gains more than a digit in each round.
_MOST_ROUNDS = 10
# An end stays once its p-value is within so many Monte Carlo errors, so that the interval is the
# table's wherever toys cannot fault that.
_ERRORS_ALLOWED = 1.5
# With continuous data, a move in Δχ² by less than this share leaves too little for toys to see.
_MOVE_TRUSTED = 0.15
# The p-value of counts jumps, and the search for the jump ends at this relative width in Δχ².
_JUMP_WIDTH = 0.03


class Profiles(abc.ABC):
    """Two rays, down and then up, for each of some quantities. It is a pytree."""

    fit: Fit
    # Of each quantity, at the estimate.
    gradients: Array

    @abc.abstractmethod
    def follow(self, thresholds: Array, run: RunOptions) -> Any:
        """Where each ray reaches its Δχ²: a `theta` and an `end` for each, among other things."""

    @abc.abstractmethod
    def hold_at(self, ends: Any, ray: int, delta: float) -> Releasable:
        """The null hypothesis that a quantity has its value at the end of a ray, at this Δχ²."""

    def gradients_at(self, theta: Array) -> Array:
        return self.gradients

    def tested(self, ray: int) -> Sequence[int]:
        """The entry of theta that a ray holds, if it holds one."""
        return ()

    def is_tested(self, ray: int) -> np.ndarray:
        """The same, as a mask."""
        return np.isin(np.arange(self.fit.space.size), self.tested(ray))


def interval_ends(
    profiles: Profiles, level: float, calibrated: bool, run: RunOptions
) -> tuple[Any, Thresholds]:
    """The ends, and the Δχ² of each. Unless `calibrated`, that is the table's."""
    if calibrated and (found := _inverted(profiles, level, run)):
        return found
    thresholds = table_thresholds(profiles.fit, level, profiles.gradients, calibrated)
    if calibrated:
        thresholds = _corrected(profiles, thresholds)
    return profiles.follow(thresholds.values, run), thresholds


def _corrected(profiles: Profiles, table: Thresholds) -> Thresholds:
    rows = profiles.gradients[:, None]
    is_tested = np.stack([profiles.is_tested(2 * i) for i in range(len(rows))])
    factors = factors_without_toys(profiles.fit, rows, is_tested)
    factors = xp.where(table.exponential, 1, factors)
    return table.moved_to(table.values * xp.repeat(factors, 2), None)


@inspects(otherwise=None)
def _inverted(profiles: Profiles, level: float, run: RunOptions) -> tuple[Any, Thresholds]:
    fit = profiles.fit
    start = table_thresholds(fit, level, profiles.gradients, calibrated=True)
    ends = profiles.follow(start.values, run)
    if not (fit.problem.offers(Drawing) or fit.traits.coefficients):  # nothing could correct it
        return ends, start
    later = for_step(run)
    inversion = _Inversion(profiles, level, start, later)
    searches = {ray: _Search(float(start.values[ray])) for ray in inversion.doubted(ends)}
    values = np.array(start.values, float)
    for _ in range(_MOST_ROUNDS):
        inversion.advance(searches, ends)
        moved = {ray: own.delta for ray, own in searches.items() if own.delta != values[ray]}
        if not moved:
            break
        values[list(moved)] = list(moved.values())
        ends = profiles.follow(values, later)
    return ends, inversion.described(values)


@dataclasses.dataclass
class _Search:
    """For the Δχ² of one end: the present guess, and those known to be too low and too high."""

    delta: float
    inside: float = 0.0
    outside: float = math.inf
    settled: bool = False

    def move_to(self, wanted: float, width: float) -> None:
        """A step that is safeguarded by bisection. It settles on a bracket of this `width`."""
        if wanted > self.delta:
            self.inside = self.delta
        else:
            self.outside = self.delta
        if self.outside <= self.inside * (1 + width):
            self.delta = self.outside
            self.settled = True
        elif self.inside < wanted < self.outside:
            self.delta = wanted
        else:
            self.delta = (self.inside + self.outside) / 2


class _Inversion:
    """What the searches of one call share."""

    def __init__(
        self, profiles: Profiles, level: float, start: Thresholds, run: RunOptions
    ) -> None:
        self._profiles = profiles
        self._fit = fit = profiles.fit
        self._level = level
        self._start = start
        self._run = run
        self._plain = Law(1, fit.error_df)
        self._at_estimate = WilksConditions(fit, fit.theta)
        # The toys for each end, once that is decided, and the first objection that called for them.
        self._count: int | None = None
        self._objection: str | None = None
        self._has_drawn = False
        # The toys that all the ends shared, if they did.
        self._pooled = 0

    def doubted(self, ends: Any) -> list[int]:
        """The rays at whose ends the table that they were followed to might not hold."""
        fit = self._fit
        strictly = WilksConditions(fit, fit.theta, _MARGIN)
        found = []
        for i, row in enumerate(self._profiles.gradients):
            rays = [ray for ray in (2 * i, 2 * i + 1) if ends.end[ray] == End.CROSSED]
            if self._start.exponential[i] or not rays or not np.isfinite(row).all():
                continue
            objection, remedy = strictly.judge_ratio(
                self._plain, row[None], self._profiles.tested(rays[0])
            )
            if objection and not isinstance(remedy, FittedScatterLaw):
                found += rays
            else:
                found += [ray for ray in rays if self._on_bound(ends, ray)]
        return found

    def advance(self, searches: dict[int, _Search], ends: Any) -> None:
        """One round: test each end that is not settled, and move its Δχ²."""
        work = len(searches) * self._fit.problem.units * self._fit.space.size**2
        singly = len(searches) <= _MOST_ENDS_JUDGED and work <= _MOST_WORK_JUDGED
        # Whether the ratio's law is smooth, for each ray that needs toys.
        for_toys: dict[int, bool] = {}
        for ray, search in searches.items():
            search.settled |= ends.end[ray] != End.CROSSED
            if search.settled:
                continue
            conditions, row = self._conditions(ray, ends.theta[ray] if singly else None)
            tested = self._profiles.tested(ray)
            on_bound = self._on_bound(ends, ray)
            way = choose_way(conditions, row, tested, self._rough_excess(ray), on_bound)
            if way.law is not None:
                self._by_table(search, way.law.threshold(self._level), way.steady or not singly)
            else:
                self._objection = self._objection or way.objection
                for_toys[ray] = way.steady
        if for_toys and self._count is None:
            self._count = self._toy_count(list(for_toys), ends)
            is_chi2 = all(for_toys.values()) and self._fit.error_df is None
            if self._count and is_chi2 and self._are_too_many(list(for_toys), ends):
                self._by_one_factor({ray: searches[ray] for ray in for_toys}, ends)
                return
        for ray, smooth in for_toys.items():
            if not self._count:
                self._by_table(searches[ray], self._without_toys(ray), once=True)
            elif ray % 2 and smooth and for_toys.get(ray - 1) and self._barely_moved(searches, ray):
                searches[ray] = _Search(searches[ray - 1].delta, settled=True)
            else:
                self._by_toys(searches[ray], ends, ray, self._count)

    def described(self, values: np.ndarray) -> Thresholds:
        """The final thresholds, with what to say of them."""
        if self._pooled:
            how = f"Bartlett's factor from {self._pooled:,} toys, since {self._objection}"
            return self._start.moved_to(values, how)
        if self._count is not None:
            return self._start.moved_to(values, by_toys(self._count, self._objection, "each end"))
        if np.array_equal(values, self._start.values):
            return self._start
        return self._start.moved_to(values, BY_FORMULA)

    def _barely_moved(self, searches: dict[int, _Search], ray: int) -> bool:
        """Whether toys left the other, lower end near the table's, so that they serve for both."""
        return abs(searches[ray - 1].delta / float(self._start.values[ray]) - 1) < _MOVE_TRUSTED

    def _on_bound(self, ends: Any, ray: int) -> bool:
        return bool(self._fit.space.on_bound(ends.theta[ray]).any())

    def _conditions(self, ray: int, theta: Array | None) -> tuple[WilksConditions, Array]:
        """With the quantity's gradient as a row: at this point, or with none at the estimate."""
        conditions = self._at_estimate
        row = self._profiles.gradients[ray // 2]
        if theta is not None and np.isfinite(own := self._profiles.gradients_at(theta)).all():
            conditions = WilksConditions(self._fit, theta)
            row = own[ray // 2]
        return conditions, row[None]

    def _by_table(self, search: _Search, threshold: Number, once: bool) -> None:
        wanted = float(threshold)
        rounding = epsilon(self._fit.theta) ** tolerances.NEAR
        if abs(wanted - search.delta) <= rounding * wanted:
            search.settled = True
        elif once:
            search.delta = wanted
            search.settled = True
        else:
            search.move_to(wanted, rounding)

    def _by_toys(self, search: _Search, ends: Any, ray: int, count: int) -> None:
        """The toys are the same in each round."""
        fit = self._fit
        truth = ends.theta[ray]
        hold = self._profiles.hold_at(ends, ray, search.delta)
        alpha = tail_judged(self._level, count)
        nominal = Law(1).threshold(1 - alpha)
        value = np.asarray(search.delta * nominal / Law(1).threshold(self._level), truth.dtype)
        margin = tie_margin(value)
        whole_numbers = draws_whole_numbers(fit.problem)
        if whole_numbers:  # a toy may be the very data
            margin = margin + hold.accuracy * value
        plan = self._plan()
        pvalue = math.exp(ratios_of_toys(fit, hold, truth, count, plan, value, margin).log_upper)
        error = math.sqrt(alpha * (1 - alpha) / count)
        if not abs(pvalue - alpha) > _ERRORS_ALLOWED * error:
            search.settled = True
            return
        # As if the ratio were a multiple of a χ², which a later round checks if there is time.
        seen = Law(1).threshold(1 - min(pvalue, (1 + alpha) / 2))
        factor = float(nominal / seen)
        search.move_to(search.delta * factor, _JUMP_WIDTH)
        trusted = abs(factor - 1) < _MOVE_TRUSTED and not whole_numbers
        search.settled |= trusted or count < MOST_TOYS

    def _toy_count(self, rays: list[int], ends: Any) -> int:
        """For each of these ends, or 0 if even the fewest would take too long."""
        excess = max(map(self._rough_excess, rays))
        return toy_count(self._fit, len(rays), excess, lambda: self._toys(rays[0], ends))

    def _are_too_many(self, rays: list[int], ends: Any) -> bool:
        return are_too_many(len(rays), self._toys(rays[0], ends))

    def _by_one_factor(self, searches: dict[int, _Search], ends: Any) -> None:
        """The ratio's mean at a few of the ends fixes the scale of all their rough excesses."""
        excesses = {ray: self._rough_excess(ray) for ray in searches}
        in_order = sorted(excesses, key=excesses.__getitem__)
        chosen = [
            in_order[(2 * i + 1) * len(in_order) // (2 * POOLED_ENDS)] for i in range(POOLED_ENDS)
        ]
        seen = 0.0
        for part, ray in enumerate(chosen):
            plan = self._plan().part(part)
            ratios, ok = replicate(self._toys(ray, ends), POOLED_TOYS, plan, "toys")
            seen += ratios[ok].mean() - 1 if ok.any() else excesses[ray]
        scale = max(seen, 0) / sum(excesses[ray] for ray in chosen)
        self._pooled = POOLED_ENDS * POOLED_TOYS
        for ray, search in searches.items():
            self._by_table(search, self._start.values[ray] * (1 + scale * excesses[ray]), once=True)

    def _toys(self, ray: int, ends: Any) -> Job:
        hold = self._profiles.hold_at(ends, ray, float(self._start.values[ray]))
        return toys_at(self._fit, hold, ends.theta[ray])

    def _plan(self) -> Plan:
        plan = dataclasses.replace(Plan.of(None, self._run, self._fit), follows=self._has_drawn)
        self._has_drawn = True
        return plan

    def _without_toys(self, ray: int) -> Number:
        row = self._profiles.gradients[ray // 2, None]
        factor = factor_without_toys(self._at_estimate, row, self._profiles.is_tested(ray))
        return self._start.values[ray] * factor

    def _rough_excess(self, ray: int) -> float:
        return float(self._at_estimate.rough_excess(self._profiles.gradients[ray // 2, None]))
