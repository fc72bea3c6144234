"""Turning a statistic into a p-value: from a table, or by simulation."""

from collections.abc import Callable

import numpy as np

from gofjax.batch.kernel import Job
from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import Run
from gofjax.core.inputs import as_count
from gofjax.core.records import Array, is_traced, namespace, replace
from gofjax.hypotheses.result import Calibration
from gofjax.numerics.tails import chi2_log_sf

DRAWS_KEPT = 1_000_000
METHODS = ("auto", "asymptotic", "simulate")
# The objection to any table under a transform.
HIDDEN = "the values cannot be inspected under jit or vmap"


def from_table(log_upper: Array, method: str) -> Calibration:
    xp = namespace(log_upper)
    with np.errstate(divide="ignore"):
        return Calibration(log_upper, xp.log(-xp.expm1(log_upper)), method)


def from_chi2(statistic: Array, df: Array, why: str) -> Calibration:
    return from_table(chi2_log_sf(statistic, df), f"asymptotic χ² table, {why}")


def tie_margin(statistic: Array) -> Array:
    """How far below the observed statistic a replicate's may fall and still tie with it.

    Refits stop just short of their optimum, so equal data give nearly equal statistics.
    """
    xp = namespace(statistic)
    size = xp.where(xp.isfinite(statistic), xp.abs(statistic), 0)
    return xp.minimum(1e-4 * size, 1e-3) + 100 * np.finfo(size.dtype).eps * (1 + size)


def by_simulation(job: Job, observed: Array, n_resamples: int, plan: Plan, why: str) -> Calibration:
    """p = (1 + k) / (1 + B) over the B replicates that succeed, ties counting as extreme.

    Only counts and the first draws are kept, so memory does not grow with `n_resamples`.
    """
    count = as_count("n_resamples", n_resamples)
    margin = tie_margin(observed)
    above = below = valid = 0
    kept = {}
    for (first, _), (values, ok) in Run(job, count, plan):
        above += (ok & (values >= observed - margin)).sum()
        below += (ok & (values <= observed + margin)).sum()
        valid += ok.sum()
        if first < DRAWS_KEPT:
            kept[first] = namespace(values).where(ok, values, np.nan)[: DRAWS_KEPT - first]
    draws = namespace(above).concatenate([kept[first] for first in sorted(kept)])
    found = from_counts(observed, above, below, valid, count, why, draws, plan.range_of(count))
    return found if is_traced(job, found) else replace(found, origin=Origin.of(job))


def from_counts(
    observed: Array,
    above: Array,
    below: Array,
    valid: Array,
    count: int,
    why: str,
    draws: Array,
    ranges: Array,
) -> Calibration:
    xp = namespace(observed, above)
    extreme = xp.stack([above, below])
    upper, lower = xp.where(
        (valid > 0) & ~xp.isnan(observed), xp.log((1 + extreme) / (1 + valid)), np.nan
    )
    upper = xp.where(observed == np.inf, -np.inf, upper)[()]  # the data are impossible
    return Calibration(
        upper,
        lower,
        f"simulated, {count:,} replicates, {why}",
        draws,
        valid,
        count - valid,
        extreme,
        ranges,
    )


def calibrate(
    method: str,
    objection: str | None,
    table: Callable[[str], Calibration],
    simulation: Callable[[str], Calibration],
    can_simulate: bool = True,
) -> tuple[Calibration, tuple[str, ...]]:
    """Use the table unless there is an `objection` to it or `method` says otherwise.

    Both calibrations take the reason for their use. Also returns any caution to the user.
    """
    if method == "simulate" or (method == "auto" and objection and can_simulate):
        return simulation(f"since {objection}" if method == "auto" else "as requested"), ()
    if not objection:
        return table("which holds here"), ()
    why = "since the model cannot be simulated" if method == "auto" else "as requested"
    remedy = 'method="auto" would simulate.' if can_simulate else "Toys need a sampler."
    caution = f"The table may not hold, since {objection}. {remedy}"
    return table(why), () if objection == HIDDEN else (caution,)
