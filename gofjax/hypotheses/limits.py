"""Intervals and upper limits by inverting a test along a scan."""

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.compilation import for_each
from gofjax.core.formatting import number, percent, rounded_like
from gofjax.core.inputs import as_count, require_choice, require_level
from gofjax.core.records import Array, record, static
from gofjax.core.report import Report
from gofjax.core.result import Result
from gofjax.core.shell import require_direct, warns
from gofjax.core.status import Status
from gofjax.estimation.misfit import misfit
from gofjax.estimation.requirements import require_likelihood
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import METHODS, tie_margin
from gofjax.hypotheses.composite import Toys, observed
from gofjax.hypotheses.contrasts import Ratio
from gofjax.hypotheses.null import Null, holding, holding_each
from gofjax.hypotheses.power import expected_distance
from gofjax.hypotheses.wilks import wilks_objection
from gofjax.likelihoods.capabilities.drawing import UNCHECKED, for_simulation
from gofjax.likelihoods.capabilities.expectation import Expectation
from gofjax.likelihoods.capabilities.scale import estimates_scale
from gofjax.numerics.roots import root_between
from gofjax.uncertainty.profile import follow, guide

SIGMAS = (-2, -1, 0, 1, 2)
_COARSE, _FINE = 21, 5
_DOUBLINGS = 8
# By default each point gets about this many values' worth of toys, within these numbers of toys.
_TOY_VALUES, _TOYS = 1_000_000, (10_000, 400_000)
# A bound this many σ away has no effect, and nor has one that the model cannot come near.
_FAR = 1e3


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
            facts["expected"] = ", ".join(
                f"{number(v, 3)} ({f'{k:+d}σ' if k else 'median'})"
                for k, v in self.expected.items()
            )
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
    return _Inversion(fit, name, level, method, n_resamples, Plan.of(key, run, fit), False).limits()


def upper_limit(
    fit: Fit,
    name: str,
    level: float = 0.95,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Limits:
    """The CLs upper limit, with its expected bands. The parameter's lower bound means no signal."""
    return _Inversion(fit, name, level, method, n_resamples, Plan.of(key, run, fit), True).limits()


@dataclasses.dataclass
class _Inversion:
    fit: Fit
    name: str
    level: float
    asked: str
    n_resamples: int | None
    plan: Plan
    cls: bool

    def __post_init__(self) -> None:
        fit, name, level, method, cls = self.fit, self.name, self.level, self.asked, self.cls
        require_likelihood(fit)
        require_direct("A limit", fit)
        require_level(level)
        require_choice("method", method, METHODS)
        where = fit.space.positions("name", name)
        if len(where) != 1:
            raise ValueError(f"name must be one scalar parameter, as in {fit.names[where[0]]!r}.")
        self.i, count = int(where[0]), self.n_resamples
        self.floor, self.ceiling = (float(end[self.i]) for end in fit.space.box)
        if cls and np.isinf(self.floor):
            raise ValueError(
                f"CLs needs the value of {name} that means no signal. Give the fit that as "
                "its lower bound."
            )
        default = int(np.clip(_TOY_VALUES // fit.problem.units, *_TOYS))
        self.count, self.runs = default if count is None else as_count("n_resamples", count, 100), 0
        self.reach = self._reach()
        nearest = self.floor if cls else self.reach[0]
        self.background = holding(fit, {name: nearest}).theta(fit)
        if np.isnan(self.background).any():  # the data rule that value out, so keep the others
            self.background = np.where(np.arange(len(fit.theta)) == self.i, nearest, fit.theta)
        objection = wilks_objection(fit, (self.i,), self.background)
        if estimates_scale(fit.problem):
            objection = "the scale was estimated"
        elif not fit.problem.offers(Expectation) and np.isfinite([self.floor, self.ceiling]).any():
            objection = objection or "the formulas need expected data, which this likelihood lacks"
        doubted = objection not in (None, UNCHECKED)
        self.toys = method == "simulate" or (method == "auto" and doubted)
        why = f"since {objection}" if objection else "which hold here"
        why = why if method == "auto" else "as requested"
        why = "unchecked, since the model cannot be simulated" if objection == UNCHECKED else why
        how = f"{self.count:,} toys at each point near a limit"
        self.method = f"{how}, {why}" if self.toys else f"asymptotic formulas, {why}"
        caution = f"The asymptotic formulas may not hold, since {objection}. "
        caution += 'method="auto" would use toys.'
        self.notes = (caution,) * (doubted and not self.toys) + misfit(fit)

    @warns
    def limits(self) -> Limits:
        alpha, (start, stop) = 1 - self.level, self.reach
        start = self.floor if self.cls else start
        for _ in range(_DOUBLINGS):
            grid = np.linspace(start, stop, _COARSE)
            few = max(self.count // 10, min(self.count, 2000))
            curves = self._pvalues(grid, few)
            if curves[-1].max() < alpha or stop >= self.ceiling:
                break
            stop = min(2 * stop - start, self.ceiling)
        else:
            raise ValueError(
                f"The test rejects no value of {self.name} up to {grid[-1]:.4g}, so there "
                "is no limit."
            )
        high, high_error = self._refine(grid, curves[:, 0])
        low, low_error = (start, 0.0) if self.cls else self._refine(grid[::-1], curves[::-1, 0])
        bands = zip(SIGMAS, curves.T[1:], strict=False)  # which only CLs has
        expected = {k: _crossing(grid, pvalues, alpha) for k, pvalues in bands}
        title = "CLs upper limit" if self.cls else "Feldman-Cousins interval"
        head = (title, self.name, self.level, low, high, (low_error, high_error), self.method)
        return Limits(*head, grid, curves[:, 0], expected, curves[:, 1:], self.notes)

    def _reach(self) -> tuple[float, float]:
        """Where the profile has risen far enough that any test rejects."""
        from scipy.special import ndtri

        fit, covariance = self.fit, guide(self.fit)[self.i]
        directions = np.outer([-1, 1], covariance / np.sqrt(covariance[self.i]))
        chosen = np.tile(np.arange(len(fit.theta)) == self.i, (2, 1))
        levels = np.full(2, (ndtri(self.level) + 2.5) ** 2)
        plan = Plan(batch=self.plan.batch, executor=self.plan.executor)
        ends = follow(fit, chosen, directions, levels, plan)[0][:, self.i]
        if not np.isfinite(ends).all():
            raise ValueError(
                f"The profile of {self.name} never closes, so it has no limit. Bound it."
            )
        return float(ends[0]), float(ends[1])

    def _refine(self, grid: Array, pvalues: Array) -> tuple[float, float]:
        """The last crossing along the grid, from more toys near it; and its Monte Carlo error."""
        alpha = 1 - self.level
        last = np.flatnonzero(pvalues >= alpha).max(initial=0)
        if last == len(grid) - 1:
            return float(grid[-1]), 0.0
        if not self.toys:

            def excess(pvalue: float) -> float:
                return math.log(pvalue / alpha) if pvalue > 0 else -math.inf

            (near, far), values = (own[last : last + 2].tolist() for own in (grid, pvalues))
            root = root_between(
                lambda at: excess(self._pvalues(np.array([at]), 0)[0, 0]),
                (near, far),
                (excess(values[0]), excess(values[1])),
            )
            return root, 0.0
        fine = np.linspace(grid[max(last - 1, 0)], grid[min(last + 2, len(grid) - 1)], _FINE + 2)
        for _ in range(2):
            values = self._pvalues(fine, self.count)[:, 0]
            last = min(np.flatnonzero(values >= alpha).max(initial=0), len(fine) - 2)
            found = _crossing(fine, values, alpha)
            slope = (values[0] - values[-1]) / (fine[-1] - fine[0])
            fine = np.linspace(fine[last], fine[last + 1], _FINE)
        wobble = np.sqrt(alpha * (1 - alpha) / self.count)
        return found, float(wobble / max(abs(slope), 1e-3 / np.ptp(grid)))

    def _pvalues(self, grid: np.ndarray, count: int) -> np.ndarray:
        """A row for each value: the p-value, and for CLs those expected at each of `SIGMAS`."""
        fit, rows = self.fit, np.zeros((len(grid), 1 + self.cls * len(SIGMAS)))
        rows[grid == self.floor] = self.cls  # which stands if the data are impossible there
        nulls = holding_each(fit, [{self.name: value} for value in grid])
        possible = np.flatnonzero([null.fit.status != Status.NOT_FINITE for null in nulls])
        nulls = [nulls[i] for i in possible]
        contrasts = [
            Ratio(null.fit.space.at(null.fit.theta), 1, fit.rank, null.tested, -self.cls)
            for null in nulls
        ]
        pairs = list(zip(contrasts, nulls, strict=True))
        calls = [(contrast, fit.problem, null.theta(fit), fit.theta) for contrast, null in pairs]
        seen = np.maximum(for_each(observed, calls), 0)
        if self.toys:
            for i, statistic, pair in zip(possible, seen, pairs, strict=True):
                rows[i] = self._by_toys(statistic, *pair, count)
            return rows
        bounds = (self.floor,) if self.cls else (self.floor, self.ceiling)
        gaps = np.transpose([self._gaps(bound, grid[possible], contrasts) for bound in bounds])
        for i, statistic, own in zip(possible, seen, gaps, strict=True):
            rows[i] = self._asymptotic(float(statistic), own.tolist())
        return rows

    def _by_toys(self, seen: Array, contrast: Ratio, null: Null, count: int) -> Array:
        from scipy.special import ndtr

        fit, theta = self.fit, null.theta(self.fit)

        def toys(truth: Array) -> Array:
            self.runs += 1
            job = Toys(for_simulation(null.fit.problem.within(fit.space), truth), truth, contrast)
            # The same key at every value makes the p-values vary smoothly along the grid.
            values, ok = replicate(job, count, self.plan.part(self.runs, same_key=True), "toys")
            if not ok.any():
                raise ValueError(
                    f"No toy at {self.name} = {truth[self.i]:g} could be fitted. Give the fit a "
                    "bound at which the model still exists."
                )
            return np.sort(np.maximum(values[ok], 0))

        def tail(draws: Array, cuts: Array) -> Array:
            return 1 - np.searchsorted(draws, cuts - tie_margin(cuts)) / len(draws)

        if not self.cls:
            return tail(toys(theta), np.array([seen]))
        background = toys(self.background)
        shares = ndtr(-np.array(SIGMAS))
        cuts = np.append(seen, np.quantile(background, shares, method="inverted_cdf"))
        return (tail(toys(theta), cuts) / tail(background, cuts).clip(1 / count)).clip(max=1)

    def _gaps(self, bound: float, values: np.ndarray, contrasts: list[Ratio]) -> Array:
        """How many σ each value is from a bound."""
        gaps = np.where(np.isinf(bound) | (values == bound), abs(bound - values), np.nan)
        # The model may not exist on the bound itself, as at a scale of 0.
        for share in (0, 1e-6):
            calls, unknown = [], np.flatnonzero(np.isnan(gaps))
            for i in unknown:
                truth = self.background.copy()
                truth[self.i] = bound + share * (values[i] - bound)
                problem = self.fit.problem.within(self.fit.space.at(truth))
                calls.append((problem, contrasts[i].null_space))
            distances = np.array([found[0] for found in for_each(expected_distance, calls)])
            gaps[unknown] = np.minimum(distances**0.5 / self.fit.scale, _FAR)
        return np.where(np.isnan(gaps), _FAR, gaps)

    def _asymptotic(self, seen: float, gaps: list[float]) -> Array:
        """Cowan, Cranmer, Gross and Vitells (2011), given the gap to each bound that matters."""
        from scipy.special import log_ndtr, ndtr

        def beyond(root: float, gap: float) -> float:
            """How far the unbounded estimate must be for the bounded ratio to reach root²."""
            return root if root <= gap else (root**2 + gap**2) / (2 * gap) if gap else np.inf

        if not self.cls:
            return np.array([sum(ndtr(-beyond(seen**0.5, gap)) for gap in gaps)])
        (distance,) = gaps
        z = np.append(beyond(seen, distance) if distance else 0.0, distance - np.array(SIGMAS))
        return np.exp(log_ndtr(-z) - log_ndtr(distance - z))


def _crossing(grid: Array, pvalues: Array, alpha: float) -> float:
    """The last place where the p-value falls through alpha, interpolated in its logarithm."""
    last = np.flatnonzero(pvalues >= alpha).max(initial=-1)
    if last in (-1, len(grid) - 1):
        return float(grid[max(last, 0)])
    above, below = np.log(np.maximum(pvalues[last : last + 2], alpha / 1e3) / alpha)
    return float(grid[last] + (grid[last + 1] - grid[last]) * above / (above - below))
