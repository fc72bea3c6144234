"""How the Δχ² of the default test is found, for the end of an interval or the edge of a region.

The ways are tried in turn: the test's own table; a first-order factor, where that is as good as
toys; toys; and where those would take too long, the first-order factor after all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gofjax.batch.plan import Plan
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys
from gofjax.inference.calibration.laws import BartlettLaw, Law
from gofjax.inference.calibration.policy import Request, choose_route
from gofjax.inference.calibration.result import Calibration
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import WilksConditions, is_scatter, scatter_law
from gofjax.inference.intervals.budget import EXCESS_LEFT_TO_FORMULA
from gofjax.inference.profile.holds import Releasable
from gofjax.inference.profile.ratio import NestedRatio
from gofjax.inference.profile.rays import without_derivatives
from gofjax.model.capabilities.drawing import Drawing, for_simulation
from gofjax.numerics.jacobians import in_batches

# What a printout says of a threshold that was changed with no toys.
BY_FORMULA = "Bartlett's correction, for a small sample"
# Toys judge the smallest tail that so many of them reach, and the table carries that further.
_FEWEST_IN_TAIL = 20


class Way(NamedTuple):
    """A `law` to look the threshold up in; or with none, the `objection` that calls for toys."""

    law: Law | None
    objection: str | None = None
    # Whether it is much the same at any null nearby, so that it need not be judged again.
    steady: bool = False


def choose_way(
    conditions: WilksConditions,
    rows: Array,
    tested: Sequence[int],
    excess: Number,
    on_bound: bool = False,
) -> Way:
    """For a test with this rough `excess`, whose null may have a parameter `on_bound`."""
    fit = conditions.fit
    plain = Law(len(rows), fit.error_df)
    law, objection = conditions.judge_ratio(plain, rows, tested).for_method("auto", plain)
    if not choose_route("auto", objection, fit.problem.offers(Drawing)).simulate:
        return Way(law)
    smooth = conditions.is_smooth(tested) and not on_bound
    if smooth and excess <= EXCESS_LEFT_TO_FORMULA:
        return Way(BartlettLaw(plain.df, plain.error_df, factor=1 + excess), steady=True)
    return Way(None, objection, steady=smooth)


def factor_without_toys(conditions: WilksConditions, rows: Array, is_tested: Array) -> Number:
    """On the table's Δχ², as well as formulas give it. It runs under any transform."""
    fit = conditions.fit
    if fit.error_df is not None or not fit.problem.offers(Drawing):
        return 1.0  # F allows for a small sample, and a test that cannot draw toys has the table
    factor = conditions.first_order_factor(rows, is_tested)
    if scatter_law(fit, Law(len(rows))):  # which is an F too, unless the scatter is tested
        return xp.where(xp.any(rows[:, is_scatter(fit)] != 0), factor, 1)
    return factor


@compiled
def factors_without_toys(fit: Fit, rows: Array, is_tested: Array) -> Array:
    """The same at the estimate, for several tests that lie along the first axis."""
    fit, rows = without_derivatives((fit, rows))

    def of_test(i: Array) -> Array:
        factor = factor_without_toys(WilksConditions(fit, fit.theta), rows[i], is_tested[i])
        return xp.asarray(factor, fit.theta.dtype)

    return in_batches(of_test, np.arange(len(rows)))


def ratios_of_toys(
    fit: Fit,
    hold: Releasable,
    truth: Array,
    count: int,
    plan: Plan,
    observed: Array,
    margin: Array | None = None,
) -> Calibration:
    """The first `count` of the toys that `gj.lr_test` would draw at `truth`."""
    request = Request("simulate", count, plan)
    return by_simulation(toys_at(fit, hold, truth), observed, request, "", margin)


def toys_at(fit: Fit, hold: Releasable, truth: Array) -> Toys:
    return Toys(for_simulation(fit.problem, truth), truth, NestedRatio(hold, None, fit.rank))


def tail_judged(level: float, count: int) -> float:
    """The tail at which so many toys judge the table: 1 - `level`, if enough of them reach it."""
    return max(1 - level, _FEWEST_IN_TAIL / count)


def by_toys(count: int, objection: str | None, where: str) -> str:
    """What a printout says where toys were called for. `count` is 0 if they cost too much."""
    if count:
        return f"{count:,} toys at {where}, since {objection}"
    return f"unchecked: {objection}, and toys would take too long"
