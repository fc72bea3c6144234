"""The one bootstrap, which knows nothing of whether it resamples a fit or a statistic."""

import abc

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan, RunOptions, RunSite, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.keys import as_key
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import inspects
from gofjax.fitting.core.job import FitJob
from gofjax.inference.bootstrap.designs import Design
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.bootstrap.intervals.quantiles import skew_over_six
from gofjax.inference.bootstrap.intervals.sources import Behaviour
from gofjax.inputs.arrays import as_count
from gofjax.inputs.layout import Layout


class Resampling(FitJob):
    """An estimate, made afresh from each resample."""

    # Whether `run` gives each replicate's standard errors in place of its values.
    errors: bool
    title: str
    layout: Layout

    @property
    @abc.abstractmethod
    def samples(self) -> list[Design]:
        """How each independent sample is resampled; none, if replicates do not repeat rows."""

    @abc.abstractmethod
    def estimate(self) -> Array:
        """The values for the data themselves."""

    @abc.abstractmethod
    def left_out(self, sample: int, deletions: np.ndarray, plan: Plan) -> Replicate:
        """The values without each row of `deletions`, which are groups of that sample."""

    @abc.abstractmethod
    def behaviour(self, values: Array, plan: Plan, run: RunOptions) -> Behaviour:
        """For the replicates that `plan` made, which gave these `values`."""

    @abc.abstractmethod
    def limits(self) -> Array | None:
        """A row for each quantity, of the least and the most that it can be, if that is known."""

    @abc.abstractmethod
    def smooth(self, run: RunOptions) -> Array | bool:
        """Whether each quantity responds a little to every row, as a median does not."""

    def stderr(self) -> Array | None:
        """The estimate's own standard errors, if it has any."""
        return None

    def acceleration(self, key: Array, run: RunOptions) -> Array:
        """BCa's, from the jackknife."""
        influence = []
        for i, design in enumerate(self.samples):
            deletions = design.deletions()
            plan = Plan.of(0, for_step(run, f"jackknife-{i}"))
            values, _ = self.left_out(i, deletions, plan)
            influence.append(design.influence(values, deletions))
        return skew_over_six(xp.concatenate(influence))


def resample(
    job: Resampling, count: int, plan: Plan, run: RunOptions, wald: Array | None = None
) -> Draws:
    """`wald` is the covariance that the estimate claims for itself."""
    count = as_count("n_resamples", count, 2)
    centre = job.estimate()
    values, success = replicate(job, count, plan)
    source = _Bootstrap(job, as_key(plan.key), plan.first, RunSite(run))
    known = (plan.range_of(count), wald, job.limits())
    return Draws(values, success, centre, job.layout, job.title, source, *known)


@record
class _Bootstrap:
    job: Resampling
    key: Array
    first: int = static()
    site: RunSite = static()

    @property
    def repeats_rows(self) -> bool:
        return bool(self.job.samples)

    def origin(self) -> Origin:
        return Origin.of(self.job)

    def acceleration(self, run: RunOptions) -> Array:
        return self.job.acceleration(self.key, self._options(run))

    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]:
        """The estimate's standard error, or None for the draws' own, and each replicate's."""
        plan = self._again(run, "errors")
        return self.job.stderr(), replicate(replace(self.job, errors=True), count, plan)[0]

    def behaviour(self, values: Array, run: RunOptions) -> Behaviour:
        return self.job.behaviour(values, self._again(run, "pivots"), self._options(run))

    def _again(self, run: RunOptions, name: str) -> Plan:
        """The plan that draws the same resamples once more."""
        return Plan.of(self.key, for_step(self._options(run), name) | {"first": self.first})

    def _options(self, run: RunOptions) -> RunOptions:
        return (_if_direct(self) or RunOptions()) | run


@inspects(otherwise=None)
def _if_direct(source: _Bootstrap) -> RunOptions:
    return source.site.usable_options()
