"""A p-value by simulation: the share of replicates that are as extreme as the data."""

from collections.abc import Callable

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import Run, replicate
from gofjax.batch.runner import Totals
from gofjax.engine.backends.job import Job, Reduction
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace
from gofjax.engine.base.shell import inspects, is_direct
from gofjax.inference.calibration.far_tails import PowerTail, Tail
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import Calibration
from gofjax.inference.calibration.sequential import ROUNDS, settled_toys
from gofjax.inputs.arrays import as_count

# A result keeps so many of the simulated statistics, for its picture.
DRAWS_KEPT = 1_000_000
_UNKNOWN_TAIL = PowerTail()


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
    *,
    tail: Tail = _UNKNOWN_TAIL,
    both_sides: bool = False,
) -> Calibration:
    """p = (1 + k) / (1 + B) over the B replicates that succeed, ties counting as extreme.

    With `both_sides` it is twice the smaller tail. Unless their number was stated, the replicates
    stop once that is settled, and a statistic beyond them all gets its p-value from their `tail`.
    """
    if margin is None:
        margin = tie_margin(observed)
    if not stops_early(request, job, observed):
        found = in_full(job, observed, request, why, margin)
        return on_both_sides(found) if both_sides else found

    def judged(draws: np.ndarray) -> Calibration:
        return from_draws(observed, draws, margin, why, tail, both_sides)

    return with_source(judged(settled_toys(job, request, judged)), job, request.plan)


def stops_early(request: Request, *operands: PyTree) -> bool:
    """Whether the toys may stop: not if they are a range of a longer run, or cannot be seen."""
    plan = request.plan
    return request.n_resamples is None and not plan.is_range and is_direct(operands, plan.key)


def in_full(
    job: Job,
    observed: Array,
    request: Request,
    why: str,
    margin: Array,
    reduce: Callable[[Array], Array] | None = None,
) -> Calibration:
    """From a fixed number of replicates. `reduce` is a pytree that makes their rows statistics.

    Only counts and the first draws are kept, so memory does not grow with `n_resamples`.
    """
    stated = request.n_resamples
    count = ROUNDS[-1] if stated is None else as_count("n_resamples", stated)
    plan = request.plan
    reduction = _Extremes(
        observed - margin, observed + margin, reduce, int(plan.first) + DRAWS_KEPT
    )
    counts: Array = np.zeros(3, int)
    kept = {}
    for (first, _), outcome in Run(job, count, plan, "toys", reduction):
        counts = counts + (outcome.counts if isinstance(outcome, Totals) else reduction(*outcome))
        if first < DRAWS_KEPT:
            values = reduce(outcome[0]) if reduce else outcome[0]
            kept[first] = xp.where(outcome[1], values, np.nan)[: DRAWS_KEPT - first]
    draws = xp.concatenate([kept[first] for first in sorted(kept)])
    found = from_counts(observed, counts[:2], counts[2], count, why)
    return with_source(replace(found, null_distribution=draws), job, plan)


def from_draws(
    observed: Array,
    draws: np.ndarray,
    margin: Array,
    why: str,
    tail: Tail,
    both_sides: bool = False,
) -> Calibration:
    """From the statistics of toys, NaN where one failed, and past the last of them their `tail`."""
    counts = _Extremes(observed - margin, observed + margin, None, 0)(draws, ~np.isnan(draws))
    found = from_counts(observed, counts[:2], counts[2], len(draws), why)
    found = replace(found, null_distribution=draws)
    above, below, _ = counts
    if not above and (far := tail.beyond(float(observed), draws)):
        log_upper = np.minimum(far.log_pvalue, found.log_upper)
        found = replace(found, log_upper=log_upper, log_error=far.log_error)
    if both_sides and not below and (far := tail.beyond(-float(observed), -draws)):
        log_lower = np.minimum(far.log_pvalue, found.log_lower)
        found = replace(found, log_lower=log_lower, log_error=far.log_error)
    return on_both_sides(found) if both_sides else found


def with_source(found: Calibration, job: Job, plan: Plan) -> Calibration:
    """With what `gj.merge` must know: which replicates these are, and of what."""
    assert found.count is not None
    return replace(found, ranges=plan.range_of(found.count), origin=_origin(job, found))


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
