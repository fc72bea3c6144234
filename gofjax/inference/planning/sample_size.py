"""How much data a test needs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import PyTree
from gofjax.engine.base.shell import require_direct
from gofjax.engine.base.warning import warn
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.result import Fit
from gofjax.inference.planning.experiments import (
    Experiment,
    require_simulated,
    why_not_simulated,
)
from gofjax.inference.planning.noncentral import has_expected_data, is_exact
from gofjax.inference.planning.power import true_points
from gofjax.inference.planning.rejections import MOST_TOYS, Rate, Rejections
from gofjax.inference.testing.parameters.tests import PARAMETER_TESTS
from gofjax.inputs.arrays import as_count, require_choice, require_level
from gofjax.model.capabilities.drawing import (
    Drawing,
)

# Where the search for a size begins, and where it gives up.
_FIRST_SIZE = 32
_LARGEST_SAMPLE = 10_000_000
# Below this size the noncentral law can miss a power of 80% by 2%, and for a variance by far more.
_LARGE_SAMPLE = 500
# About the Monte Carlo error of a size that is found with the default number of toys.
_SIMULATED_PRECISION = 0.02
# A step of under this share adds less error than the toys have, and needs no check.
_STEP_TRUSTED = 0.15
# A short run faults the asymptotic size if its power is out by so many errors. The search that
# follows has at least so many toys at each size.
_ERRORS_ALLOWED = 2
_FEWEST_IN_A_SEARCH = 3199


def sample_size(
    model: Experiment,
    null: Mapping[str, Any],
    truth: Mapping[str, Any],
    wanted: float = 0.8,
    *,
    test: Any = "lr",
    method: str = "auto",
    alpha: float = 0.05,
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> int:
    """The least size at which `test` has the `wanted` power.

    Parameters
    ----------
    model, null, truth, alpha, bounds, fixed, n_resamples, key, **run
        As for `gj.power`, with one true value for each parameter.
    wanted
        The power.
    test
        One of the tests that `gj.power` takes.
    method
        `"auto"` is asymptotic where that is exact or the size is large, and otherwise simulates.
        Where toys are slow, the asymptotic size stands unless a short run of them faults it. A
        simulated search stops once the size is known to its Monte Carlo error.

    Returns
    -------
    int
        A number of observations; for a fit, of rows like its own.

    Examples
    --------
    >>> gj.sample_size("normal", {"loc": 0}, {"loc": 0.5, "scale": 1})
    34
    """
    require_level(wanted, "wanted")
    require_level(alpha, "alpha")
    require_choice("method", method, ("auto", "simulate", "table", "asymptotic"))
    require_direct("A sample size")
    points, plan = true_points(truth, key, run)
    if len(points) > 1:
        raise ValueError("truth must have one value for each parameter. gj.power takes several.")
    stated = None if n_resamples is None else as_count("n_resamples", n_resamples, 100)
    rejections = Rejections(model, null, [test], alpha, bounds, fixed)
    search = _Search(rejections, points[0], wanted, stated, plan)
    if method == "auto":
        size = search.by_default()
    elif method == "asymptotic":
        size = search.by_law()
    else:
        require_simulated(model)
        size = search.by_toys(_FIRST_SIZE, by_table=method == "table")
    for doubt in misfit(model) if isinstance(model, Fit) else ():
        warn(doubt)
    return size


@dataclasses.dataclass(frozen=True)
class _Search:
    """For the size at which the one test has the `wanted` power, with any `stated` toys."""

    rejections: Rejections
    truth: Mapping[str, Any]
    wanted: float
    stated: int | None
    plan: Plan

    def by_default(self) -> int:
        model = self.rejections.model
        if why_not_simulated(model):
            return self.by_law()
        is_pilot = isinstance(model, Fit)
        problem, held = self.rejections.posed(self.truth, None if is_pilot else _FIRST_SIZE)
        has_law = is_pilot or has_expected_data(problem, held)
        if not (has_law and str(self.rejections.tests[0]).split()[0] in PARAMETER_TESTS):
            return self.by_toys(_FIRST_SIZE)
        size = self.by_law()
        if size >= _LARGE_SAMPLE or is_exact(problem, held) or not problem.offers(Drawing):
            return size
        if self.stated is None and self._stands_a_short_run(size):
            return size
        return self.by_toys(size)

    def by_law(self) -> int:
        def power_at(size: int) -> float:
            return self.rejections.by_laws(self.truth, size)[0].power

        return self._least(power_at, _FIRST_SIZE, precision=0)

    def by_toys(self, first: int, by_table: bool = False) -> int:
        count = self.stated or max(self._toy_count(first), _FEWEST_IN_A_SEARCH)
        precision = _SIMULATED_PRECISION * (MOST_TOYS / min(count, MOST_TOYS)) ** 0.5
        return self._least(lambda size: self._rate(size, count, by_table).power, first, precision)

    def _stands_a_short_run(self, size: int) -> bool:
        """Whether a search would be slow, and the toys that are quick find the power as wanted."""
        count = self._toy_count(size)
        if count == MOST_TOYS:
            return False
        rate = self._rate(size, count, self.rejections.table_holds(self.truth, size))
        return abs(rate.power - self.wanted) <= _ERRORS_ALLOWED * rate.error

    def _toy_count(self, size: int) -> int:
        return self.rejections.toy_count(self.truth, size, runs=2)

    def _rate(self, size: int, count: int, by_table: bool) -> Rate:
        """Every size has the same keys, and none is a sign that more will come."""
        plan = dataclasses.replace(self.plan, follows=True)
        plans = [plan.part(0)] if by_table else [plan.part(0), plan.part(1)]
        return self.rejections.by_toys(self.truth, size, count, plans)[0]

    def _least(self, power_at: Callable[[int], float], first: int, precision: float) -> int:
        alpha = self.rejections.alpha
        return _least_size(power_at, self.wanted, alpha, len(self.truth), first, precision)


def _least_size(
    power_at: Callable[[int], float],
    wanted: float,
    alpha: float,
    short: int,
    size: int,
    precision: float,
) -> int:
    """By a search from `size`. `short` is known to be too few, and `precision` is relative."""
    from scipy.special import ndtri

    floor = ndtri(alpha)
    enough = np.inf
    while enough - short > max(1, precision * short):
        if size > _LARGEST_SAMPLE:
            raise ValueError(
                f"No sample up to {_LARGEST_SAMPLE:,} has that power: the test may be "
                "inconsistent here, or one-sided and facing away from the truth."
            )
        reached = power_at(size)
        short, enough = (short, size) if reached >= wanted else (size, enough)
        # On the probit scale, power grows with the root of the size.
        ratio = (ndtri(wanted) - floor) / max(ndtri(min(reached, 1 - 1e-9)) - floor, 1e-3)
        guess = np.ceil(size * min(ratio**2, 100))
        if precision * size > 1 and abs(guess / size - 1) < _STEP_TRUSTED:
            return int(guess)
        size = int(np.clip(guess, short + 1, max(enough - 1, short + 1)))
    return int(enough)
