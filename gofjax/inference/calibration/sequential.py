"""Toys in rounds, which stop once the p-value is settled (after Besag and Clifford 1991).

The p-value is (1 + k) / (1 + B) wherever they stop. Stopping once k is large keeps that valid at
every level: a run that stops before it could show a level has a p-value above that level.
"""

import math
from collections.abc import Callable

import numpy as np

from gofjax.batch.budget import affordable
from gofjax.batch.replicate import Run
from gofjax.engine.backends.job import Job
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import Calibration

# Each is one short of a multiple of 200, so that the 5% and the 0.5% levels are met exactly.
ROUNDS = (199, 399, 799, 1599, 3199, 6399, 9999)
# The rest are the project's own. With so many toys as extreme as the data, p is good to 10%.
_ENOUGH_EXTREME = 100
# Toys that take under this share of the work are not worth sparing.
_FREE_SHARE = 0.05
# No round would reach a p-value below this, once so many toys have shown the tail.
_OUT_OF_REACH = 1e-6
_ENOUGH_FOR_A_TAIL = 799
# However costly the toys, a p-value below this gets the second round.
_PLAINLY_LARGE = 0.15


def settled_toys(
    job: Job, request: Request, judged: Callable[[np.ndarray], Calibration]
) -> np.ndarray:
    """A row for each, NaN if it failed. `judged` finds the p-value from the rows so far."""
    paid_for = affordable(job, request.share)
    first = _last_round_within(_FREE_SHARE * paid_for)
    most = _last_round_within(paid_for)
    run = Run(job, most, request.plan, "toys")
    row = run.runner.workload.row[0]
    rows = np.empty((ROUNDS[-1], *row.shape), np.result_type(row.dtype, np.nan))
    drawn = 0
    for count in ROUNDS[ROUNDS.index(first) :]:
        for (start, stop), (values, success) in run.between(drawn, count):
            rows[start:stop] = values
            rows[start:stop][~success] = np.nan
        drawn = count
        if is_settled(judged(rows[:drawn]), most):
            break
    return rows[:drawn].copy()


def is_settled(found: Calibration, most: int) -> bool:
    """Whether to stop, if the work pays for so many toys at `most`."""
    assert found.n_extreme is not None and found.count is not None
    above, below = found.n_extreme
    if not np.isfinite(found.log_upper):
        return True
    if found.log_upper < math.log(_OUT_OF_REACH):
        return found.count >= min(_ENOUGH_FOR_A_TAIL, most)
    if found.count >= most:
        return found.count >= ROUNDS[1] or bool(found.log_upper > math.log(_PLAINLY_LARGE))
    # A fit that no toy has matched may be too good, which only more of them can show.
    wanted_below = _ENOUGH_EXTREME if found.both_sides else 1
    return bool(above >= _ENOUGH_EXTREME and below >= wanted_below)


def _last_round_within(count: float) -> int:
    return max((own for own in ROUNDS if own <= count), default=ROUNDS[0])
