"""The bootstrap and the jackknife, of a fit or of a statistic of data."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.base.shell import holds, require_direct, warns
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_observations, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.sharing import once_for
from gofjax.inference.bootstrap.degenerate import with_degenerate
from gofjax.inference.bootstrap.designs import Design
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.bootstrap.refits import Refits, design_for
from gofjax.inference.bootstrap.resampling import Resampling, resample
from gofjax.inference.bootstrap.statistic import Statistic
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.intervals.wald import BoundsMap, reach
from gofjax.inputs.arrays import require_choice
from gofjax.inputs.memory import require_room
from gofjax.model.capabilities.cases import case_count, case_weights, is_separable
from gofjax.results.formatting import percent


@record
class Jackknife(Draws):
    """`samples` are the leave-one-out estimates. Intervals are the estimate ± t standard errors."""

    def intervals(self, level: float, method: str = "auto", **run: Unpack[RunOptions]) -> Intervals:
        """Leave-one-out estimates give no other method than "t"."""
        require_choice("method", method, ("auto", "t"))
        half = reach(level, self.success.sum() - 1) * self.flat_stderr
        ends = self.centre + half * np.array([[-1], [1]])
        if self.limits is not None:  # a bound that no estimate reaches may be no value at all
            walls = self.limits.T
            values = self.values[:, None]
            passed = xp.stack([ends[0] < walls[0], ends[1] > walls[1]])
            ends = BoundsMap(self.centre, walls, passed & ~(values == walls).any(0))(ends)
        return Intervals(
            ends.T, self.centre, self.layout, level, ("t",), errors=xp.zeros_like(ends.T)
        )

    def _facts(self, found: Intervals) -> dict[str, str]:
        return super()._facts(found) | {"intervals": f"{percent(found.level)}, t"}

    def _moments(self) -> tuple[Array, Array]:
        shift, spread = super()._moments()
        count = self.success.sum(-1)[..., None]
        return (count - 1) * shift, (count - 1) * spread / count**0.5


@warns
def bootstrap(
    fit: Fit | Any,
    n_resamples: int = 9999,
    *,
    kind: str | None = None,
    statistic: Callable[[PyTree], PyTree] | str | None = None,
    clusters: Any = None,
    strata: Any = None,
    block: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Draws:
    """Refit `n_resamples` replicates of the data, and keep the parameters or `statistic(params)`.

    `"cases"` resamples the observations, and is the default where they are exchangeable.
    `"parametric"` draws from the fitted model, `"residuals"` resamples a curve's residuals, and
    `"wild"` flips their signs. `clusters` and `strata` give a label for each row; `block` is the
    length of the runs of rows to keep together. Given data in place of a fit, it resamples them
    for `statistic(data)`, as `bootstrap_statistic` does.
    """
    if not isinstance(fit, Fit) and statistic is not None:
        require_choice("kind", kind, (None, "cases"))
        plain, arrays = Statistic.of(statistic, fit, True, clusters, strata, block)
        return resample(plain, n_resamples, Plan.of(key, run, arrays), run)
    require_usable(fit)
    plan = Plan.of(key, run, fit.problem)
    design = design_for(fit, clusters, strata, block)
    if kind in ("parametric", "residuals") and clusters is None and design.clusters is not None:
        design = Design(case_count(fit.problem))  # those were a robust fit's own
    wald = None if statistic else fit.full_cov
    job = once_for(fit, (kind, design), lambda: Refits.of(fit, kind, design).sharing_work())
    job = job.keeping(statistic, fit)
    draws = with_degenerate(resample(job, n_resamples, plan, run, wald), job, plan, run)
    if job.scheme.kind == "parametric":
        return replace(draws, misfit=misfit(fit))
    return draws


@warns
def bootstrap_statistic(
    statistic: Callable[..., PyTree] | str,
    data: Any,
    n_resamples: int = 9999,
    *,
    paired: bool = True,
    clusters: Any = None,
    strata: Any = None,
    block: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Draws:
    """Bootstrap a JAX function of the data, or "mean", "median", "std", "var" or "correlation".

    A tuple of arrays is passed as separate arguments. They are resampled together by rows, or
    with `paired=False`, as independent samples. "std" and "var" divide by n, as NumPy's do.
    """
    job, arrays = Statistic.of(statistic, data, paired, clusters, strata, block)
    return resample(job, n_resamples, Plan.of(key, run, arrays), run)


@warns
def jackknife(
    fit: Fit | Any,
    *,
    statistic: Callable[[PyTree], PyTree] | str | None = None,
    clusters: Any = None,
    **run: Unpack[RunOptions],
) -> Jackknife:
    """Refit with each observation, or each cluster, left out in turn.

    Given data in place of a fit, it does so for `statistic(data)`. A median, or any other
    estimate that is not smooth, is refused, since its errors would be wrong.
    """
    job: Resampling
    held = None
    if not isinstance(fit, Fit) and statistic is not None:
        job, _ = Statistic.of(statistic, fit, True, clusters, None, None)
    else:
        require_observations(fit)
        if not is_separable(fit.problem):
            raise ValueError("The jackknife needs independent rows to leave out. Use gj.bootstrap.")
        design = design_for(fit, clusters, None, None)
        job = Refits.of(fit, "cases", design).keeping(statistic, fit)
        held = case_weights(fit.problem) if job.samples[0].clusters is None else None
    smooth = job.smooth(run)
    if holds(~xp.all(smooth)):
        raise ValueError(
            "The jackknife's errors do not hold for an estimate that jumps from row to row, as a "
            "median, a quantile or an extreme does. Use gj.bootstrap."
        )
    design = job.samples[0]
    values, success = job.left_out(0, design.deletions(None), Plan.of(0, run))
    if held is not None:  # each observation in a row leaves the same estimate
        require_direct("The jackknife of masked rows or frequencies", held)
        size = int(held.sum()) * values[0].nbytes
        require_room(size, "The jackknife of so many values", "Use gj.bootstrap.")
        values, success = (np.repeat(a, np.round(held).astype(int), 0) for a in (values, success))
    title = f"Jackknife{design.label}"
    return Jackknife(values, success, job.estimate(), job.layout, title, limits=job.limits())
