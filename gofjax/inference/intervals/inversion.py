"""The default interval and region, as the inverse of the default test.

An end lies where the likelihood-ratio test of its value has a p-value of 1 - level. Each ray is
followed to the table's Δχ², the test is judged there as `gj.lr_test` judges it, and the Δχ² is
moved until the two agree.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import inspects
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys
from gofjax.inference.calibration.laws import BartlettLaw, FittedScatterLaw, Law
from gofjax.inference.calibration.policy import Request, choose_route
from gofjax.inference.calibration.simulation import by_simulation, tie_margin
from gofjax.inference.calibration.wilks import EXCESS_ALLOWED, WilksConditions, scatter_law
from gofjax.inference.intervals.budget import EXCESS_LEFT_TO_FORMULA, MOST_TOYS, toy_count
from gofjax.inference.intervals.levels import Levels, table_levels
from gofjax.inference.profile.holds import Pinned, Releasable
from gofjax.inference.profile.ratio import NestedRatio
from gofjax.inference.profile.rays import End
from gofjax.model.capabilities.drawing import Drawing, draws_whole_numbers, for_simulation
from gofjax.numerics import tolerances

# A table that would hold on half the data is taken to hold all through an interval.
_MARGIN = 2.0
# Each end is judged by itself while there are so few, and their rows times squared parameters are
# so few in all. Beyond that, the judgement at the estimate stands for both ends.
_MOST_ENDS_JUDGED = 100
_MOST_WORK_JUDGED = 2e7
# A corrected table gains more than a digit in each round.
_MOST_ROUNDS = 10
# Without toys a first-order factor stands in, up to this excess, past which it says little.
_MOST_ROUGH_EXCESS = 0.5
# An end stays once its p-value is within so many Monte Carlo errors, so that the interval is the
# table's wherever toys cannot fault that.
_ERRORS_ALLOWED = 1.5
# With continuous data, a move in Δχ² by less than this share leaves too little for toys to see.
_MOVE_TRUSTED = 0.15
# The p-value of counts jumps, and the search for the jump ends at this relative width in Δχ².
_JUMP_WIDTH = 0.03
# Toys judge the smallest tail that so many of them reach, and the table carries that further.
_FEWEST_IN_TAIL = 20


class Profiles(abc.ABC):
    """Two rays, down and then up, for each of some quantities. It is a pytree."""

    fit: Fit
    # Of each quantity, at the estimate.
    gradients: Array

    @abc.abstractmethod
    def follow(self, levels: Array, run: RunOptions) -> Any:
        """Where each ray reaches its Δχ²: a `theta` and an `end` for each, among other things."""

    @abc.abstractmethod
    def hold_at(self, ends: Any, ray: int, delta: float) -> Releasable:
        """The null hypothesis that a quantity has its value at the end of a ray, at this Δχ²."""

    def gradients_at(self, theta: Array) -> Array:
        return self.gradients

    def tested(self, ray: int) -> Sequence[int]:
        """The entry of theta that a ray holds, if it holds one."""
        return ()


def interval_ends(
    profiles: Profiles, level: float, by_default: bool, run: RunOptions
) -> tuple[Any, Levels]:
    """The ends, and the Δχ² of each. Under a transform, as for `"profile"`, that is the table's."""
    levels = table_levels(profiles.fit, level, profiles.gradients, by_default)
    ends = profiles.follow(levels.values, run)
    inverted = _inverted(profiles, level, ends, levels, for_step(run)) if by_default else None
    return inverted or (ends, levels)


@inspects(otherwise=None)
def _inverted(
    profiles: Profiles, level: float, ends: Any, start: Levels, run: RunOptions
) -> tuple[Any, Levels] | None:
    fit = profiles.fit
    if not (fit.problem.offers(Drawing) or fit.traits.coefficients):  # nothing could correct it
        return None
    inversion = _Inversion(profiles, level, start, run)
    searches = {ray: _Search(float(start.values[ray])) for ray in inversion.doubted(ends)}
    values = np.array(start.values, float)
    for _ in range(_MOST_ROUNDS):
        inversion.advance(searches, ends)
        moved = {ray: own.delta for ray, own in searches.items() if own.delta != values[ray]}
        if not moved:
            break
        values[list(moved)] = list(moved.values())
        ends = profiles.follow(values, run)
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

    def __init__(self, profiles: Profiles, level: float, start: Levels, run: RunOptions) -> None:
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

    def doubted(self, ends: Any) -> list[int]:
        """The rays at whose ends the table that they were followed to might not hold."""
        fit = self._fit
        strictly = WilksConditions(fit, fit.theta, _MARGIN)
        found = []
        for i, row in enumerate(self._profiles.gradients):
            rays = [ray for ray in (2 * i, 2 * i + 1) if ends.end[ray] == End.CROSSED]
            exact = self._start.exponential is not None and self._start.exponential[i]
            if exact or not rays or not np.isfinite(row).all():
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
            judgement = conditions.judge_ratio(self._plain, row, tested)
            law, objection = judgement.for_method("auto", self._plain)
            if not choose_route("auto", objection, self._fit.problem.offers(Drawing)).simulate:
                self._by_table(search, law, once=not singly)
                continue
            excess = self._rough_excess(ray)
            smooth = conditions.is_smooth(tested) and not self._on_bound(ends, ray)
            if smooth and excess <= EXCESS_LEFT_TO_FORMULA:
                self._by_table(search, self._bartlett(excess), once=True)
            else:
                self._objection = self._objection or objection
                for_toys[ray] = smooth
        if for_toys and self._count is None:
            self._count = self._toy_count(list(for_toys))
        for ray, smooth in for_toys.items():
            if not self._count:
                self._by_table(searches[ray], self._rough_law(ray), once=True)
            elif ray % 2 and smooth and for_toys.get(ray - 1) and self._barely_moved(searches, ray):
                searches[ray] = _Search(searches[ray - 1].delta, settled=True)
            else:
                self._by_toys(searches[ray], ends, ray, self._count)

    def described(self, values: np.ndarray) -> Levels:
        """The final levels, with what to say of them."""
        factors = values / self._start.values
        changed = (factors != 1).reshape(-1, 2).any(1)
        methods = tuple("calibrated profile" if own else "profile" for own in changed)
        facts = dict(self._start.facts)
        if self._count:
            facts["calibration"] = f"{self._count:,} toys at each end, since {self._objection}"
        elif self._count == 0:
            facts["calibration"] = f"unchecked: {self._objection}, and toys would take too long"
        elif changed.any():
            facts["calibration"] = "Bartlett's correction, for a small sample"
        if changed.any():
            least = factors[factors != 1].min()
            most = factors[factors != 1].max()
            facts["Δχ²"] = f"{least:.2f} to {most:.2f} times the table's"
        return Levels(values, methods if changed.any() else ("profile",), tuple(facts.items()))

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

    def _by_table(self, search: _Search, law: Law, once: bool) -> None:
        wanted = float(law.threshold(self._level))
        rounding = epsilon(self._fit.theta) ** tolerances.NEAR
        if abs(wanted - search.delta) <= rounding * wanted:
            search.settled = True
        elif once:
            search.delta = wanted
            search.settled = True
        else:
            search.move_to(wanted, rounding)

    def _by_toys(self, search: _Search, ends: Any, ray: int, count: int) -> None:
        """They are the first of those that `gj.lr_test` would draw, and the same in each round."""
        fit = self._fit
        truth = ends.theta[ray]
        hold = self._profiles.hold_at(ends, ray, search.delta)
        job = Toys(for_simulation(fit.problem, truth), truth, NestedRatio(hold, None, fit.rank))
        alpha = max(1 - self._level, _FEWEST_IN_TAIL / count)
        nominal = Law(1).threshold(1 - alpha)
        value = np.asarray(search.delta * nominal / Law(1).threshold(self._level), truth.dtype)
        margin = tie_margin(value)
        whole_numbers = draws_whole_numbers(fit.problem)
        if whole_numbers:  # a toy may be the very data
            margin = margin + hold.accuracy * value
        plan = dataclasses.replace(Plan.of(None, self._run, fit), follows=self._has_drawn)
        request = Request("simulate", count, plan)
        self._has_drawn = True
        pvalue = math.exp(by_simulation(job, value, request, "", margin).log_upper)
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

    def _toy_count(self, rays: list[int]) -> int:
        """For each of these ends, or 0 if even the fewest would take too long."""
        return toy_count(self._fit, len(rays), max(map(self._rough_excess, rays)))

    def _rough_law(self, ray: int) -> Law:
        """The best that can be done with no toys."""
        excess = self._rough_excess(ray)
        regular = not self._at_estimate.irregularity(self._profiles.tested(ray))
        if regular and excess > EXCESS_ALLOWED:
            return self._bartlett(min(excess, _MOST_ROUGH_EXCESS))
        return scatter_law(self._fit, self._plain) or self._plain

    def _bartlett(self, excess: float) -> Law:
        return BartlettLaw(1, self._fit.error_df, factor=1 + excess)

    def _rough_excess(self, ray: int) -> float:
        return self._at_estimate.rough_excess(self._profiles.gradients[ray // 2, None])


def joint_threshold(fit: Fit, where: np.ndarray, level: float, run: RunOptions) -> float:
    """The Δχ² at which the test of several parameters rejects, as judged at the estimate.

    Toys only raise it, since the estimate may be on a bound that most of the edge is far from.
    """
    plain = Law(len(where), fit.error_df)
    rows = np.eye(fit.space.size)[where]
    conditions = WilksConditions(fit, fit.theta)
    law, objection = conditions.judge_ratio(plain, rows, where.tolist()).for_method("auto", plain)
    table = float(law.threshold(level))
    if not choose_route("auto", objection, fit.problem.offers(Drawing)).simulate:
        return table
    excess = conditions.rough_excess(rows)
    if conditions.is_smooth(where.tolist()) and excess <= EXCESS_LEFT_TO_FORMULA:
        return table * (1 + excess)
    if not (count := toy_count(fit, 1, excess)):
        return table * (1 + min(excess, _MOST_ROUGH_EXCESS))
    ratio = NestedRatio(Pinned(rows.any(0), fit.theta), None, fit.rank)
    job = Toys(for_simulation(fit.problem, fit.theta), fit.theta, ratio)
    request = Request("simulate", count, Plan.of(None, run, fit))
    found = by_simulation(job, np.asarray(table, fit.theta.dtype), request, "")
    judged = 1 - max(1 - level, _FEWEST_IN_TAIL / count)
    factor = np.nanquantile(np.asarray(found.null_distribution), judged) / law.threshold(judged)
    return table * float(np.fmax(factor, 1))
