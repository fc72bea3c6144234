"""Intervals and upper limits by inverting a test along a scan."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import warns
from gofjax.fitting.core.interest import as_signal, of_interest, position
from gofjax.fitting.core.result import Fit
from gofjax.inference.limits.cls_tails import SIGMAS
from gofjax.inference.limits.ratio_scan import RatioScan
from gofjax.inference.profile.rays import follow, single_directions, working_covariance
from gofjax.inputs.arrays import require_level
from gofjax.numerics.roots import root_between
from gofjax.results.formatting import number, percent, rounded_like
from gofjax.results.report import Report
from gofjax.results.result import Result

# The points of a first scan and of each refinement, and how often a scan may be doubled.
_COARSE = 21
_FINE = 5
_DOUBLINGS = 8
# About how many full runs of toys a limit takes.
_RUNS = 24
# Where toys are costly, a scan goes out in steps of this ratio.
_OUTWARDS = 1.4
# Toys must have been drawn within this share of a limit, for it to be interpolated.
_NEAR_THE_LIMIT = 0.03


def bands_text(expected: Mapping[int, float]) -> str:
    labels = {k: f"{k:+d}σ" if k else "median" for k in expected}
    return ", ".join(f"{number(expected[k], 3)} ({label})" for k, label in labels.items())


@record
class Limits(Result):
    """The values of `name` that a test does not reject. `pvalues` is the test's at each of `grid`.

    For CLs, `expected` maps -2 to 2 σ to the limit that background alone would give, and
    `expected_pvalues` has a column for each.
    """

    title: str = static()
    name: str = static()
    level: float
    low: float
    high: float
    errors: tuple[float, float]
    method: str = static()
    grid: Array
    pvalues: Array
    expected: dict[int, float]
    expected_pvalues: Array
    notes: tuple[str, ...] = static(default=())

    figures = "name level low high errors method expected grid pvalues"

    def concerns(self) -> list[str]:
        return list(self.notes)

    def report(self) -> Report:
        ends = zip((self.low, self.high), self.errors, strict=True)
        low, high = (rounded_like(end, error) if error else number(end) for end, error in ends)
        facts = {self.name: f"below {high}" if self.expected else f"[{low}, {high}]"}
        if max(self.errors):
            facts[self.name] += f" (Monte Carlo error {max(self.errors):.1g})"
        if self.expected:
            facts["expected"] = bands_text(self.expected)
        facts["calibration"] = self.method
        return Report(f"{percent(self.level)} {self.title}", [], facts, self.concerns())


def feldman_cousins(
    fit: Fit,
    name: str,
    level: float = 0.9,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Limits:
    """The interval from ordering by the likelihood ratio, which respects the parameter's bounds.

    Toys at each value are drawn with the other parameters profiled there.
    """
    name = of_interest(fit, name, "A limit")
    plan = dataclasses.replace(Plan.of(key, run, fit), alike=_RUNS)
    require_level(level)
    reach = _reach(fit, name, level, plan)
    scan = RatioScan(fit, name, reach[0], method, n_resamples, plan, False)
    return _Inversion(scan, level).limits(*reach)


def upper_limit(
    fit: Fit,
    name: str | None = None,
    level: float = 0.95,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Limits:
    """The CLs upper limit, with its expected bands. The parameter's lower bound means no signal.

    For a workspace it is by default the parameter of interest, which is taken to run from 0 up.
    """
    name = of_interest(fit, name, "A limit")
    plan = dataclasses.replace(Plan.of(key, run, fit), alike=_RUNS)
    require_level(level)
    fit, floor = as_signal(fit, name)
    scan = RatioScan(fit, name, floor, method, n_resamples, plan, True)
    # Among many nuisances a careful profile is costly, and the scan can grow from a rough reach.
    rough = fit.theta[scan.i] + _sigmas(level) * np.sqrt(working_covariance(fit)[scan.i, scan.i])
    stop = min(rough, scan.ceiling) if scan.wide else _reach(fit, name, level, plan)[1]
    return _Inversion(scan, level).limits(floor, float(stop))


def _sigmas(level: float) -> float:
    """So far from the estimate, any test rejects."""
    from scipy.special import ndtri

    return ndtri(level) + 2.5


def _reach(fit: Fit, name: str, level: float, plan: Plan) -> tuple[float, float]:
    i = position(fit, name)
    chosen, directions = single_directions(fit, np.array([i]))
    levels = np.full(2, _sigmas(level) ** 2)
    ends = follow(fit, chosen, directions, levels, Plan(batch=plan.batch, executor=plan.executor))
    if not np.isfinite(ends.theta[:, i]).all():
        raise ValueError(f"The profile of {name} never closes, so it has no limit. Bound it.")
    return float(ends.theta[0, i]), float(ends.theta[1, i])


@dataclasses.dataclass
class _Inversion:
    scan: RatioScan
    level: float

    @property
    def alpha(self) -> float:
        return 1 - self.level

    @warns
    def limits(self, start: float, stop: float) -> Limits:
        scan = self.scan
        low = start
        low_error = 0.0
        sparing = scan.toys and scan.wide and scan.cls
        few = max(scan.count // 10, min(scan.count, 2000))
        grid, curves = self._coarse(start, stop, few * (scan.toys and not sparing))
        if sparing:
            grid, curves = self._guided(*self._finer_at_first(grid, curves, 0))
            high, high_error = self._interpolated(grid, curves[:, 0])
        else:
            high, high_error = self._refine(grid, curves[:, 0])
            grid, curves = self._finer_at_first(grid, curves, few * scan.toys)
        if not scan.cls:
            low, low_error = self._refine(grid[::-1], curves[::-1, 0])
        bands = zip(SIGMAS, curves.T[1:], strict=False)  # which only CLs has
        expected = {k: self._expected(k, grid, pvalues) for k, pvalues in bands}
        notes = scan.cautions
        if scan.cls and curves[-1].max() >= self.alpha:
            which = "The limit" if curves[-1, 0] >= self.alpha else "An expected limit"
            notes += (f"{which} is beyond the bound of {grid[-1]:g}, and is shown as that bound.",)
        title = "CLs upper limit" if scan.cls else "Feldman-Cousins interval"
        method = scan.calibration("at each point near a limit")
        head = (title, scan.name, self.level, low, high, (low_error, high_error), method)
        return Limits(*head, grid, curves[:, 0], expected, curves[:, 1:], notes)

    def _coarse(self, start: float, stop: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        points = _COARSE // 2 + 1 if self.scan.wide else _COARSE
        for _ in range(_DOUBLINGS):
            curves = self.scan.pvalues(grid := np.linspace(start, stop, points), count)
            if curves[-1].max() < self.alpha or stop >= self.scan.ceiling:
                return grid, curves
            stop = min(2 * stop - start, self.scan.ceiling)
        raise self._endless(grid[-1])

    def _finer_at_first(
        self, grid: np.ndarray, curves: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """After a large excess, the expected limits all lie in the first steps of the scan."""
        for _ in range(_DOUBLINGS * self.scan.cls):
            if curves[2, 1] >= self.alpha:
                break
            more = grid[0] + (grid[1] - grid[0]) * np.array([0.25, 0.5, 0.75, 1.33, 1.67, 2.5])
            grid, places = np.unique(np.append(grid, more), return_index=True)
            curves = np.vstack([curves, self.scan.pvalues(more, count)])[places]
        return grid, curves

    def _guided(self, grid: np.ndarray, by_formulas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Toys at few values: where the formulas put each limit, and then on until it is passed."""
        scan = self.scan
        floor = self.scan.floor
        rows = {floor: np.ones(by_formulas.shape[1])}
        wanted = {_crossing(grid, curve, self.alpha) for curve in by_formulas.T[1:]}
        for _ in range(2 * _DOUBLINGS):
            values = np.array(sorted(wanted - set(rows)))
            rows |= zip(values.tolist(), scan.pvalues(values, scan.count), strict=True)
            grid = np.array(sorted(rows))
            curves = np.array([rows[value] for value in grid])
            wanted = set()
            if curves[-1].max() >= self.alpha and grid[-1] < scan.ceiling:
                wanted.add(min(floor + (grid[-1] - floor) * _OUTWARDS, scan.ceiling))
            if curves[1].min() < self.alpha and len(grid) < 2 * _DOUBLINGS:
                wanted.add(floor + (grid[1] - floor) / _OUTWARDS)
            if not wanted:
                limit = _crossing(grid, curves[:, 0], self.alpha)
                if np.abs(grid - limit).min() <= _NEAR_THE_LIMIT * (limit - floor):
                    return grid, curves
                wanted.add(limit)
        raise self._endless(grid[-1])

    def _endless(self, last: float) -> ValueError:
        return ValueError(
            f"The test rejects no value of {self.scan.name} up to {last:.4g}, so there is no limit."
        )

    def _interpolated(self, grid: Array, pvalues: Array) -> tuple[float, float]:
        """The crossing, and its Monte Carlo error from the toys at the nearest value."""
        found = _crossing(grid, pvalues, self.alpha)
        nearest = 1 + np.argmin(np.abs(grid[1:] - found))
        # Its slope is taken over a factor of four, so that two close values cannot spoil it.
        ends = [_crossing(grid, pvalues, min(self.alpha * factor, 1)) for factor in (2, 0.5)]
        return found, self.scan.scatter[float(grid[nearest])] * (ends[1] - ends[0]) / math.log(4)

    def _expected(self, sigmas: int, grid: Array, pvalues: Array) -> float:
        from scipy.special import ndtr, ndtri

        scan = self.scan
        last = np.flatnonzero(pvalues >= self.alpha).max(initial=0)
        if scan.toys or last == len(grid) - 1:
            return _crossing(grid, pvalues, self.alpha)

        def gap(pvalue: Any) -> Any:
            return sigmas - ndtri(pvalue * ndtr(sigmas))

        near, far = grid[last : last + 2].tolist()
        at_near, at_far = (gap(pvalues[last : last + 2]) - gap(self.alpha)).tolist()
        return root_between(
            lambda at: scan.gaps(scan.floor, np.array([at]))[0] - gap(self.alpha),
            (near, far),
            (at_near, at_far),
            tolerance=1e-4,
        )

    def _refine(self, grid: Array, pvalues: Array) -> tuple[float, float]:
        """The last crossing along the grid, from more toys near it; and its Monte Carlo error."""
        alpha = self.alpha
        scan = self.scan
        last = np.flatnonzero(pvalues >= alpha).max(initial=0)
        if last == len(grid) - 1:
            return float(grid[-1]), 0.0
        if not scan.toys:

            def excess(pvalue: float) -> float:
                if pvalue > 0:
                    return math.log(pvalue / alpha)
                return -math.inf

            (near, far), values = (own[last : last + 2].tolist() for own in (grid, pvalues))
            root = root_between(
                lambda at: excess(scan.pvalues(np.array([at]), 0)[0, 0]),
                (near, far),
                (excess(values[0]), excess(values[1])),
            )
            return root, 0.0
        fine = np.linspace(grid[max(last - 1, 0)], grid[min(last + 2, len(grid) - 1)], _FINE + 2)
        for _ in range(2):
            values = scan.pvalues(fine, scan.count)[:, 0]
            last = min(np.flatnonzero(values >= alpha).max(initial=0), len(fine) - 2)
            found = _crossing(fine, values, alpha)
            near = fine[last]
            slope = (values[0] - values[-1]) / (fine[-1] - fine[0])
            fine = np.linspace(fine[last], fine[last + 1], _FINE)
        wobble = alpha * scan.scatter.get(float(near), math.sqrt((1 / alpha - 1) / scan.count))
        return found, float(wobble / max(abs(slope), 1e-3 / np.ptp(grid)))


def _crossing(grid: Array, pvalues: Array, alpha: float) -> float:
    """The last place where the p-value falls through alpha, interpolated in its logarithm."""
    last = np.flatnonzero(pvalues >= alpha).max(initial=-1)
    if last in (-1, len(grid) - 1):
        return float(grid[max(last, 0)])
    above, below = np.log(np.maximum(pvalues[last : last + 2], alpha / 1e3) / alpha)
    return float(grid[last] + (grid[last + 1] - grid[last]) * above / (above - below))
