"""Whether a statistic responds a little to every row, as a mean does and a median does not."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, record
from gofjax.engine.base.shell import holds
from gofjax.inference.bootstrap.named_statistics import JUMPY
from gofjax.numerics import random

if TYPE_CHECKING:
    from gofjax.inference.bootstrap.statistic import Statistic

# A statistic jumps if leaving out any of this share of the rows has the same effect.
_JUMPY_SHARE = 0.27
# Unless, when a tenth of the rows are drawn afresh, and at least so many, their effects add up to
# all but this share of the change's variance. An area under the ROC curve leaves a few hundredths.
_LEAST_REDRAWN = 10
_UNEXPLAINED = 0.12
_LINEARITY_RESAMPLES = 400
# Or, for many rows, the jackknife's variance is within this share of the bootstrap's.
_JACKKNIFE_SLACK = 0.3


def effects_of(job: "Statistic", run: RunOptions) -> tuple[Array | bool, list[Array]]:
    """Whether it is smooth; and for a user's function, the effects of each sample's groups.

    Leaving out each row in turn gives an order statistic only a few distinct values. So it
    does a share of hits. But that is a sum of the rows' effects, as a median is not.
    """
    if job.name:
        return job.name not in JUMPY, []
    varied: Array = np.ones(job.layout.size, bool)
    effects = []
    for i, design in enumerate(job.designs):
        deletions = design.deletions()
        values, _ = job.left_out(i, deletions, Plan.of(0, for_step(run, f"jackknife-{i}")))
        own = job.arrays if len(job.designs) == 1 else [job.arrays[i]]
        rows = xp.concatenate([a[deletions].reshape(len(deletions), -1) for a in own], 1)
        alike = _largest_tie(rows @ np.cos(np.arange(rows.shape[1]))[:, None])
        tied = _largest_tie(values)
        idle = (xp.ptp(values, axis=0) == 0) & (len(job.designs) > 1)
        varied &= (tied <= alike) | (tied < _JUMPY_SHARE * len(values)) | idle
        effects.append(design.influence(values, deletions))
    return varied if holds(varied.all()) else varied | _adds_up(job, effects, run), effects


def _adds_up(job: "Statistic", effects: list[Array], run: RunOptions) -> Array:
    """Whether some replicates are the estimate plus the `effects` of the groups they draw."""
    plan = Plan.of(0, for_step(run, "linearity"))
    singly = [len(own) for own in effects] == [design.count for design in job.designs]
    beside = _BesideItsTangent(job, effects if singly else [])
    (values, linear), ok = replicate(beside, _LINEARITY_RESAMPLES, plan)

    def variance(values: Array) -> Array:
        gaps = xp.where(ok[:, None], values, 0)
        gaps = xp.where(ok[:, None], gaps - gaps.sum(0) / xp.maximum(ok.sum(), 1), 0)
        return (gaps**2).sum(0) / xp.maximum(ok.sum(), 1)

    if singly:
        return variance(values - linear) < _UNEXPLAINED * variance(values)
    # Many rows were left out together, so only the sum of the effects' squares is known.
    by_jackknife = sum((own**2).sum(0) for own in effects)
    return abs(by_jackknife - variance(values)) < _JACKKNIFE_SLACK * variance(values)


def _largest_tie(values: Array) -> Array:
    """The most entries of each column that are equal."""
    ordered = xp.sort(values, axis=0)
    places = np.arange(1, len(values))[:, None]
    firsts = xp.maximum.accumulate(xp.where(ordered[1:] != ordered[:-1], places, 0), axis=0)
    return (places - firsts).max(0, initial=0) + 1


def satterthwaite(effects: list[Array]) -> Number:
    """The degrees of freedom of a sum of squared effects, which are few if a few rows rule it."""
    if not effects:
        return np.inf
    squares = [xp.nan_to_num(own) ** 2 for own in effects]
    total = sum(own.sum(0) for own in squares)
    with np.errstate(invalid="ignore", divide="ignore"):
        doubt = sum(len(own) * xp.var(own / total, 0) for own in squares)
        return xp.where(doubt > 0, 2 / doubt, np.inf)


def _mostly_kept(key: Array, drawn: Array) -> Array:
    """Each group in its own place, except that a few are as `drawn`."""
    share = np.clip(_LEAST_REDRAWN / len(drawn), 0.1, 0.5)
    redrawn = random.uniform(key, drawn.shape, 2) < share
    return jnp.where(redrawn, drawn, np.arange(len(drawn), dtype=drawn.dtype))


@record
class _BesideItsTangent(Job):
    """A replicate, and the sum of the `effects` of the groups that it draws.

    Where those are known, few groups are drawn afresh, so that a smooth statistic barely bends.
    """

    job: "Statistic"
    effects: list[Array]

    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        picks = self.job.draw(key)
        if self.effects:
            picks = [_mostly_kept(key, drawn) for drawn in picks]
        values = self.job.evaluate(picks)
        sums = (jnp.asarray(own)[p].sum(0) for own, p in zip(self.effects, picks, strict=False))
        return (values, sum(sums, jnp.zeros_like(values))), jnp.isfinite(values).all()

    @property
    def size(self) -> int:
        return self.job.size
