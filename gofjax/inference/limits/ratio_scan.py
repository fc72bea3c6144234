"""The likelihood-ratio test at each of some values of a parameter, as limits and CLs need it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import for_each
from gofjax.fitting.core.interest import position
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys
from gofjax.inference.calibration.policy import METHODS, choose_route
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.limits.cls_tails import SIGMAS, at_least, beyond, by_formulas, by_toys
from gofjax.inference.limits.expected import expected_distances
from gofjax.inference.profile.null import Null, holding, holding_each
from gofjax.inference.testing.parameters.statistics import Ratio
from gofjax.inference.testing.parameters.tests import observed
from gofjax.inputs.arrays import as_count, require_choice
from gofjax.model.capabilities.curvature import is_low_rank
from gofjax.model.capabilities.drawing import UNCHECKED, for_simulation
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.scale import estimates_scale
from gofjax.results.status import Status

# By default each point gets about this many values' worth of toys, within these numbers of toys.
_TOY_VALUES = 1_000_000
_TOYS = (10_000, 400_000)
# With many constrained parameters, this many of their products with the values.
_WIDE_VALUES = 200_000_000
_WIDE_TOYS = (2000, 10_000)
# A bound this many σ away has no effect, and nor has one that the model cannot come near.
_FAR = 1e3
# Failed toys are left out, which could move a tail of 5% once they are this share of all.
_MANY_FAILED = 0.005


class Tested(NamedTuple):
    """One value: the data's statistic, and the null that holds the parameter there."""

    statistic: float
    ratio: Ratio
    null: Null


@dataclasses.dataclass
class RatioScan:
    """With `cls` the test is one-sided. The background is fitted at the value `nearest`."""

    fit: Fit
    name: str
    nearest: float
    asked: str
    n_resamples: int | None
    plan: Plan
    cls: bool

    def __post_init__(self) -> None:
        fit = self.fit
        method = self.asked
        require_choice("method", method, METHODS)
        self.i = position(fit, self.name)
        self.floor, self.ceiling = (float(end[self.i]) for end in fit.space.box)
        self.wide = is_low_rank(fit.problem)
        self.count = toy_count(fit, self.n_resamples)
        self.runs = self.drawn = self.failed = 0
        # The relative Monte Carlo error of the observed CLs, at each value that has had toys.
        self.scatter: dict[float, float] = {}
        self.background = holding(fit, {self.name: self.nearest}).theta(fit)
        if np.isnan(self.background).any():  # the data rule that value out, so keep the others
            self.background = np.where(np.arange(len(fit.theta)) == self.i, self.nearest, fit.theta)
        objection = objection_to_formulas(fit, self.i, self.background)
        self.route = choose_route(method, objection, objection != UNCHECKED, "which hold here")
        self.toys = self.route.simulate

    def calibration(self, where: str) -> str:
        """How p-values are found, and why. Toys are drawn `where`."""
        how = f"{self.count:,} toys {where}" if self.toys else "asymptotic formulas"
        return f"{how}, {self.route.why}"

    @property
    def cautions(self) -> tuple[str, ...]:
        found = []
        if self.route.doubt:
            found.append(
                f"The asymptotic formulas may not hold, since {self.route.doubt}. "
                'method="auto" would use toys.'
            )
        if self.failed > _MANY_FAILED * self.drawn:
            found.append(
                f"{self.failed:,} of {self.drawn:,} toys could not be fitted, and were left out."
            )
        return (*found, *misfit(self.fit))

    def tested(self, grid: np.ndarray) -> dict[int, Tested]:
        """By their places in the grid, those values at which the data are possible."""
        fit = self.fit
        nulls = holding_each(fit, [{self.name: value} for value in grid])
        pairs = {
            i: (Ratio(own.fit.space.at(own.fit.theta), 1, fit.rank, own.tested, -self.cls), own)
            for i, own in enumerate(nulls)
            if own.fit.status != Status.NOT_FINITE
        }
        calls = [(ratio, fit.problem, null.theta(fit), fit.theta) for ratio, null in pairs.values()]
        seen = np.maximum(for_each(observed, calls), 0).tolist()
        return {i: Tested(value, *pairs[i]) for i, value in zip(pairs, seen, strict=True)}

    def pvalues(self, grid: np.ndarray, count: int) -> np.ndarray:
        """A row for each value: the p-value, and for CLs those expected at each of `SIGMAS`.

        With a `count` of 0 they are from the formulas.
        """
        rows = np.zeros((len(grid), 1 + self.cls * len(SIGMAS)))
        tests = self.tested(grid)
        rows[grid == self.floor] = self.cls  # which stands if the data are impossible there
        if count:
            for i, test in tests.items():
                rows[i] = self._by_toys(test, grid[i], count)
            return rows
        bounds = (self.floor,) if self.cls else (self.floor, self.ceiling)
        gaps = np.transpose([self.gaps(bound, grid[list(tests)]) for bound in bounds])
        for (i, test), own in zip(tests.items(), gaps.tolist(), strict=True):
            if self.cls:
                rows[i] = by_formulas(test.statistic, *own).cls
            else:
                rows[i] = _two_sided(test.statistic, own)
        return rows

    def toys_of(self, test: Tested, truth: Array) -> Toys:
        problem = test.null.fit.problem.within(self.fit.space)
        return Toys(for_simulation(problem, truth), truth, test.ratio)

    def draws(self, test: Tested, truth: Array, count: int) -> Array:
        """The statistic of toys from `truth`, in order."""
        self.runs += 1
        job = self.toys_of(test, truth)
        # The same key at every value makes the p-values vary smoothly along the grid.
        plan = self.plan.part(self.runs, same_key=True)
        values, ok = replicate(job, count, dataclasses.replace(plan, follows=self.runs > 1), "toys")
        self.drawn = self.drawn + count
        self.failed = self.failed + int(np.sum(~ok))
        if not ok.any():
            raise ValueError(
                f"No toy at {self.name} = {truth[self.i]:g} could be fitted. Give the fit a "
                "bound at which the model still exists."
            )
        return np.sort(np.maximum(values[ok], 0))

    def _by_toys(self, test: Tested, grid_value: float, count: int) -> Array:
        theta = test.null.theta(self.fit)
        if not self.cls:
            draws = self.draws(test, theta, count)
            return at_least(draws, np.array([test.statistic])) / len(draws)
        background, signal = (self.draws(test, truth, count) for truth in (self.background, theta))
        ratios = by_toys(test.statistic, signal, background)
        self.scatter[grid_value] = ratios.error
        return ratios.cls

    def gaps(self, bound: float, values: np.ndarray) -> np.ndarray:
        """How many σ each value is from a bound."""
        gaps = np.where(np.isinf(bound) | (values == bound), abs(bound - values), np.nan)
        # The model may not exist on the bound itself, as at a scale of 0.
        for share in (0, 1e-6):
            unknown = np.flatnonzero(np.isnan(gaps))
            truths = np.tile(self.background, (len(unknown), 1))
            truths[:, self.i] = bound + share * (values[unknown] - bound)
            distances = expected_distances(self.fit, truths, self.name, values[unknown])
            gaps[unknown] = np.minimum(distances**0.5 / self.fit.scale, _FAR)
        return np.where(np.isnan(gaps), _FAR, gaps)


def toy_count(fit: Fit, given: int | None) -> int:
    if given is not None:
        return as_count("n_resamples", given, 100)
    if is_low_rank(fit.problem):
        return int(np.clip(_WIDE_VALUES // (fit.problem.units * fit.space.size), *_WIDE_TOYS))
    return int(np.clip(_TOY_VALUES // fit.problem.units, *_TOYS))


def objection_to_formulas(fit: Fit, i: int, background: Array) -> str | None:
    if estimates_scale(fit.problem):
        return "the scale was estimated"
    objection = WilksConditions(fit, background).objection(np.eye(fit.space.size)[[i]], [i])
    if not fit.problem.offers(Expectation) and np.isfinite([e[i] for e in fit.space.box]).any():
        return objection or "the formulas need expected data, which this likelihood lacks"
    return objection


def _two_sided(statistic: float, gaps: list[float]) -> float:
    from scipy.special import ndtr

    return sum(ndtr(-beyond(statistic**0.5, gap)) for gap in gaps)
