"""A p-value by simulation: the share of replicates that are as extreme as the data."""

from collections.abc import Callable

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import Run, replicate
from gofjax.batch.runner import Totals
from gofjax.engine.backends.job import Job, Reduction
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.engine.base.shell import inspects
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import Calibration
from gofjax.inputs.arrays import as_count

# A result keeps so many of the simulated statistics, for its picture.
DRAWS_KEPT = 1_000_000


def tie_margin(statistic: Array) -> Array:
    """How far below the observed statistic a replicate's may fall and still tie with it.

    Refits stop just short of their optimum, so equal data give nearly equal statistics.
    """
    size = xp.where(xp.isfinite(statistic), xp.abs(statistic), 0)
    return xp.minimum(1e-4 * size, 1e-3) + 100 * np.finfo(size.dtype).eps * (1 + size)


def by_simulation(
    job: Job,
    observed: Array,
    request: Request,
    why: str,
    margin: Array | None = None,
    reduce: Callable[[Array], Array] | None = None,
) -> Calibration:
    """p = (1 + k) / (1 + B) over the B replicates that succeed, ties counting as extreme.

    Only counts and the first draws are kept, so memory does not grow with `n_resamples`. `reduce`
    is a pytree that turns rows of the job's results into statistics.
    """
    count = as_count("n_resamples", request.n_resamples)
    plan = request.plan
    if margin is None:
        margin = tie_margin(observed)
    reduction = _Extremes(
        observed - margin, observed + margin, reduce, int(plan.first) + DRAWS_KEPT
    )
    counts: Array = np.zeros(3, int)
    kept = {}
    for (first, _), outcome in Run(job, count, plan, reduction=reduction):
        counts = counts + (outcome.counts if isinstance(outcome, Totals) else reduction(*outcome))
        if first < DRAWS_KEPT:
            values = reduce(outcome[0]) if reduce else outcome[0]
            kept[first] = xp.where(outcome[1], values, np.nan)[: DRAWS_KEPT - first]
    draws = xp.concatenate([kept[first] for first in sorted(kept)])
    found = from_counts(observed, counts[:2], counts[2], count, why)
    ranges = plan.range_of(count)
    origin = _origin(job, found)
    return replace(found, null_distribution=draws, ranges=ranges, origin=origin)


def by_enumeration(
    job: Job, count: int, observed: Array, plan: Plan, label: str, margin: Array
) -> Calibration:
    """The exact p-value, where the job's `count` replicates are all the equally likely outcomes."""
    values, ok = replicate(job, count, plan, label)
    above, below, valid = _Extremes(observed - margin, observed + margin, None, 0)(values, ok)
    how = f"exact, over all {count:,} {label}"
    if valid < count:
        how += f" but the {count - valid:,} whose statistic is NaN"
    return Calibration(np.log(above / valid), np.log(below / valid), how, values[:DRAWS_KEPT])


@record
class _Extremes(Reduction):
    """How many statistics are at least `low`, how many at most `high`, and how many there are."""

    low: Array
    high: Array
    reduce: Callable[[Array], Array] | None
    first: int

    def __call__(self, results: Array, counted: Array) -> Array:
        values = self.reduce(results) if self.reduce else results
        flags = (counted & (values >= self.low), counted & (values <= self.high), counted)
        return xp.stack([xp.count_nonzero(own) for own in flags])


def on_both_sides(calibration: Calibration) -> Calibration:
    """Twice the smaller tail, for a statistic with a sign."""
    smaller = xp.minimum(calibration.log_upper, calibration.log_lower)
    return replace(calibration, log_upper=xp.minimum(smaller + np.log(2), 0), both_sides=True)


@inspects(otherwise=None)
def _origin(job: Job, calibration: Calibration) -> Origin:
    return Origin.of(job)


def from_counts(
    observed: Array, extreme: Array, valid: Number, count: int, why: str
) -> Calibration:
    """`extreme` is how many replicates are at or above the statistic, and at or below it."""
    known = (valid > 0) & ~xp.isnan(observed)
    upper, lower = xp.where(known, xp.log((1 + extreme) / (1 + valid)), np.nan)
    upper = xp.where(observed == np.inf, -np.inf, upper)[()]  # the data are impossible
    return Calibration(upper, lower, why, None, valid, count - valid, extreme, count=count)
