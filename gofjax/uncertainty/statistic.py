"""A statistic of data with no model, as the bootstrap resamples it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.core.alignment import require_aligned
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_array, label_codes, require_finite, with_promoted, without_masked
from gofjax.core.layout import Layout
from gofjax.core.records import (
    Array,
    Number,
    namespace,
    record,
    replace,
    static,
    to_host,
    widest_float,
)
from gofjax.core.shell import holds
from gofjax.core.tracing import Program
from gofjax.uncertainty.designs import Design
from gofjax.uncertainty.named_statistics import FromMoments, prepared
from gofjax.uncertainty.quantity import trace_flat
from gofjax.uncertainty.resampling import Resampling

# A replicate's own standard error comes from this many resamples of it.
_INNER_RESAMPLES = 100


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
class Statistic(Resampling):
    """There is one design for all the arrays, or one for each."""

    program: Program
    arrays: list[Array]
    designs: list[Design]
    # If the statistic comes from sums, the one array numbers the rows, and a pick is its value.
    sums: FromMoments | None
    layout: Layout = static()
    title: str = static()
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

        if isinstance(statistic, str) and not paired and several:
            raise ValueError(f"The {statistic} is of one sample. For several, pass a function.")

        def snapshot(arrays: list[Array]) -> Statistic:
            function, arrays = prepared(statistic, arrays)
            program, layout = trace_flat(function, widest_float(), *arrays, name="statistic")
            grouped = [_grouped(array, designs[0]) for array in arrays]
            by_row = paired and clusters is None
            sums = function if isinstance(function, FromMoments) and by_row else None
            title = f"Bootstrap{designs[0].label}"
            return Statistic(program, grouped, designs, sums, layout, title)

        return with_promoted("data", arrays, None, snapshot), arrays

    @property
    def samples(self) -> list[Design]:
        return self.designs

    def estimate(self) -> Array:
        centre = to_host(_whole(self))
        if holds(~namespace(centre).isfinite(centre)):
            raise ValueError(
                "statistic is NaN or infinite on the data themselves, so there is nothing to "
                "bootstrap."
            )
        return centre

    def left_out(self, sample: int, deletions: np.ndarray, plan: Plan) -> Outcome:
        if self.sums is not None:
            values = self.sums.without(deletions)
            return values, namespace(values).isfinite(values).all(1)
        order = np.append(deletions, np.setdiff1d(self.everything[sample], deletions))
        job = _LeftOut(self, order.astype(np.int32), deletions.shape[1], sample)
        shorter = self.program.for_arguments(*jax.eval_shape(self.rows, job.picks(0)))
        return replicate(
            replace(job, job=replace(self, program=shorter)), len(deletions), plan, "deletions"
        )

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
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

    def inputs(self) -> list[Array]:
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

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        values = self.job.evaluate(self.picks(index))
        return values, jnp.isfinite(values).all()

    def inputs(self) -> list[Array]:
        return self.job.inputs()

    @property
    def size(self) -> int:
        return self.job.size
