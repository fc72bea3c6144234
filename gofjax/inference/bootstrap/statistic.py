"""A statistic of data with no model, as the bootstrap resamples it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.provenance import Observed
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import to_host, widest_float, xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program
from gofjax.inference.bootstrap.deletion import of_order_statistic, of_total
from gofjax.inference.bootstrap.designs import Design
from gofjax.inference.bootstrap.intervals.sources import Behaviour, within_strata
from gofjax.inference.bootstrap.named_statistics import (
    JUMPY,
    LIMITS,
    FromMoments,
    MedianOfRanks,
    name_of,
    prepared,
)
from gofjax.inference.bootstrap.resampling import Resampling
from gofjax.inference.bootstrap.smoothness import effects_of, satterthwaite
from gofjax.inference.profile.quantity import trace_flat
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    as_array,
    label_codes,
    require_finite,
    with_promoted,
    without_masked,
)
from gofjax.inputs.layout import Layout

# A replicate's own standard error comes from this many resamples of it.
_INNER_RESAMPLES = 100
# The default interval jackknifes each replicate of a few groups; and of more, up to a limit, if
# that works on no more than so many values.
_FEW_GROUPS = 25
_MOST_GROUPS = 100
_MOST_VALUES = 12_500


def _grouped(array: Array, design: Design) -> Array:
    """The rows with an axis for the groups, and one for the rows within each."""
    if design.clusters is None:
        return array[:, None]
    if np.ptp(np.bincount(design.clusters)):
        raise ValueError(
            "A compiled statistic needs resamples of one size, so clusters must be equally large. "
            'For unequal ones, bootstrap a fit: gj.bootstrap(gj.ols("y ~ 1", table), clusters=...).'
        )
    order = np.argsort(design.clusters, kind="stable")
    return array[order].reshape(design.count, -1, *array.shape[1:])


@record
class Statistic(Resampling, Observed):
    """There is one design for all the arrays, or one for each."""

    program: Program
    arrays: list[Array]
    designs: list[Design]
    # If the statistic comes from sums, the one array numbers the rows, and a pick is its value.
    sums: FromMoments | None
    # If the array holds ranks, the values in that order.
    ordered: Array | None
    layout: Layout = static()
    title: str = static()
    name: str = static()
    errors: bool = static(default=False)
    retries = False

    @staticmethod
    def of(
        statistic: Any, data: Any, paired: bool, clusters: Any, strata: Any, block: int | None
    ) -> tuple["Statistic", list[Array]]:
        """The job, and the data as arrays."""
        several = isinstance(data, tuple) and all(np.ndim(entry) for entry in data)
        if paired:
            require_aligned(data=data, clusters=clusters, strata=strata)
            data, clusters, strata = without_masked((data, clusters, strata))
        else:
            data = tuple(map(without_masked, data)) if several else without_masked(data)
        named = {f"data[{i}]": v for i, v in enumerate(data)} if several else {"data": data}
        arrays = [as_array(name, values) for name, values in named.items()]
        for name, array in zip(named, arrays, strict=True):
            if array.ndim == 0 or len(array) < 2:
                raise ValueError(f"{name} must have at least two rows to resample.")
            require_finite(name, array)
        lengths = [len(array) for array in arrays]
        if paired and len(set(lengths)) > 1:
            raise ValueError(
                f"The arrays have lengths {lengths}. For independent samples, pass paired=False."
            )
        if not paired and not (clusters is None and strata is None and block is None):
            raise ValueError(
                "clusters, strata and block label one set of rows, so they need paired=True."
            )
        labels = {"clusters": clusters, "strata": strata}
        codes = [None if v is None else label_codes(k, v, lengths[0]) for k, v in labels.items()]
        designs = [
            Design.of(n, codes[0], codes[1], block) for n in (lengths[:1] if paired else lengths)
        ]

        designs[0].require_scatter()
        if isinstance(statistic, str) and not paired and several:
            raise ValueError(f"The {statistic} is of one sample. For several, pass a function.")

        def snapshot(arrays: list[Array]) -> Statistic:
            name = name_of(statistic, arrays)
            function, arrays = prepared(statistic, arrays)
            program, layout = trace_flat(
                function, widest_float(), *arrays, name="statistic", parameters=0
            )
            grouped = [_grouped(array, designs[0]) for array in arrays]
            by_row = paired and clusters is None
            sums = function if isinstance(function, FromMoments) and by_row else None
            ordered = function.ordered if isinstance(function, MedianOfRanks) else None
            title = f"Bootstrap{designs[0].label}"
            return Statistic(program, grouped, designs, sums, ordered, layout, title, name)

        return with_promoted("data", arrays, None, snapshot), arrays

    @property
    def samples(self) -> list[Design]:
        return self.designs

    def estimate(self) -> Array:
        centre = to_host(_whole(self))
        if holds(~xp.isfinite(centre)):
            raise ValueError(
                "statistic is NaN or infinite on the data themselves, so there is nothing to "
                "bootstrap."
            )
        return centre

    def left_out(self, sample: int, deletions: np.ndarray, plan: Plan) -> Replicate:
        if (values := self._by_formula(deletions)) is not None:
            return values, xp.isfinite(values).all(1)
        order = np.append(deletions, np.setdiff1d(self.everything[sample], deletions))
        job = _LeftOut(self, order.astype(np.int32), deletions.shape[1], sample)
        shorter = self.program.for_arguments(*jax.eval_shape(self.rows, job.picks(0)))
        return replicate(
            replace(job, job=replace(self, program=shorter)), len(deletions), plan, "deletions"
        )

    def _by_formula(self, deletions: np.ndarray) -> Array | None:
        groups = self.arrays[0]
        if self.sums is not None:
            return self.sums.without(deletions)
        if self.name in ("mean", "sum"):
            return of_total(groups, deletions, self.name == "mean")
        if self.name in JUMPY and groups.shape[1:] == deletions.shape[1:] == (1,):
            if self.ordered is None:
                values = groups[:, 0]
            else:
                values = self.ordered[groups[:, 0].astype(int)]
            return of_order_statistic(self.name, values, deletions[:, 0])
        return None

    def limits(self) -> Array | None:
        if self.name in LIMITS:
            return np.tile(LIMITS[self.name], (self.layout.size, 1)) * 1.0
        return None

    def behaviour(self, values: Array, plan: Plan, run: RunOptions) -> Behaviour:
        least = min(self.designs, key=lambda design: design.count)
        smooth, effects = effects_of(self, run)
        # Within strata, the bootknife has given resamples their whole variance.
        units = least.units if least.strata is None else least.df
        found = Behaviour(units, least.df, smooth, error_df=satterthwaite(effects))
        if least.strata is not None:
            return within_strata(found, values)
        if (job := _Jackknifed.of(self)) is None or holds(~xp.any(smooth)):
            return found
        each, _ = replicate(job, len(values), plan, "errors", resident=True)
        return replace(found, stderr=to_host(_own_errors(job)), each=each)

    def smooth(self, run: RunOptions) -> Array | bool:
        return effects_of(self, run)[0]

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        picks = self.draw(key)
        values: Array
        if self.errors:

            def inner(key: Array) -> Array:
                return self.evaluate([p[q] for p, q in zip(picks, self.draw(key), strict=True)])

            keys = jax.random.split(jax.random.fold_in(key, 1), _INNER_RESAMPLES)
            values = jnp.nanstd(lax.map(inner, keys), 0, ddof=1)
        else:
            values = self.evaluate(picks)
        ok = jnp.isfinite(values).all()
        return jnp.where(ok, values, jnp.nan), ok

    def observations(self) -> list[Array]:
        return [*self.arrays, *self.program.constants]

    def draw(self, key: Array) -> list[Array]:
        keys = [key] if len(self.designs) == 1 else jax.random.split(key, len(self.designs))
        return [design.draw(own) for design, own in zip(self.designs, keys, strict=True)]

    def rows(self, picks: list[Array]) -> list[Array]:
        if self.sums is not None:
            return picks
        each = picks * (len(self.arrays) // len(picks))
        taken = [
            jnp.asarray(a).at[p].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for a, p in zip(self.arrays, each, strict=True)
        ]
        return [array.reshape(-1, *array.shape[2:]) for array in taken]

    def evaluate(self, picks: list[Array]) -> Array:
        return self.program(*self.rows(picks))

    @property
    def everything(self) -> list[Array]:
        return [np.arange(design.count, dtype=np.int32) for design in self.designs]

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays) // 4


@compiled
def _whole(job: Statistic) -> Array:
    return job.evaluate(job.everything)


@record
class _Jackknifed(Job):
    """A replicate's jackknife errors. `shorter` has a job for each sample less a group."""

    job: Statistic
    shorter: list[Statistic]

    retries = False

    @staticmethod
    def of(job: Statistic) -> "_Jackknifed | None":
        groups = sum(design.count for design in job.designs)
        if job.designs[0].block > 1 or min(design.count for design in job.designs) < 2:
            return None
        if job.sums is not None or job.name in ("mean", "sum"):
            return _Jackknifed(job, [])
        if groups > _MOST_GROUPS or (groups > _FEW_GROUPS and groups * job.size > _MOST_VALUES):
            return None

        def without_one(sample: int) -> Statistic:
            picks = [p[: len(p) - (i == sample)] for i, p in enumerate(job.everything)]
            return replace(job, program=job.program.for_arguments(*jax.eval_shape(job.rows, picks)))

        return _Jackknifed(job, list(map(without_one, range(len(job.designs)))))

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        return self.errors(self.job.draw(key)), jnp.ones((), bool)

    def errors(self, picks: list[Array]) -> Array:
        job = self.job
        if job.sums is not None:
            return job.sums.stderr(picks[0])
        if not self.shorter:
            groups = jnp.asarray(job.arrays[0])[picks[0]].sum(1).reshape(len(picks[0]), -1)
            rows = job.arrays[0].shape[0] * job.arrays[0].shape[1] if job.name == "mean" else 1
            # Less the first, equal values have no scatter at all.
            return jnp.std(groups - groups[0], 0, ddof=1) * len(groups) ** 0.5 / rows

        def variance(sample: int) -> Array:
            places = np.arange(len(picks[sample]) - 1, dtype=np.int32)

            def without(i: Array) -> Array:
                own = jnp.asarray(picks[sample])[places + (places >= i)]
                return self.shorter[sample].evaluate([*picks[:sample], own, *picks[sample + 1 :]])

            values = lax.map(without, np.arange(len(places) + 1, dtype=np.int32))
            return len(places) * jnp.var(values - values[0], 0)

        return jnp.sqrt(sum(map(variance, range(len(picks)))))

    @property
    def size(self) -> int:
        return self.job.size


@compiled
def _own_errors(job: _Jackknifed) -> Array:
    return job.errors(job.job.everything)


@record
class _LeftOut(Job):
    """`job` has a program for the shorter data. `order` lists the deletions, then the rest."""

    job: Statistic
    order: Array
    width: int = static()
    sample: int = static()

    random = retries = False

    def picks(self, index: Number) -> list[Array]:
        places = np.arange(len(self.order) - self.width, dtype=np.int32)
        picks = self.job.everything
        picks[self.sample] = self.order[places + self.width * (places >= index * self.width)]
        return picks

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        values = self.job.evaluate(self.picks(index))
        return values, jnp.isfinite(values).all()

    @property
    def size(self) -> int:
        return self.job.size
