"""The bootstrap of a plain statistic, with no model."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.alignment import require_aligned
from gofjax.core.compilation import compiled
from gofjax.core.inputs import (
    as_array,
    as_count,
    as_key,
    label_codes,
    require_finite,
    with_promoted,
    without_masked,
)
from gofjax.core.records import (
    Array,
    PyTree,
    is_traced,
    namespace,
    record,
    replace,
    static,
    to_host,
    widest_float,
)
from gofjax.core.tracing import Program
from gofjax.uncertainty.designs import Design
from gofjax.uncertainty.draws import Draws, Source
from gofjax.uncertainty.named_statistics import FromMoments, prepared
from gofjax.uncertainty.quantiles import skew_over_six
from gofjax.uncertainty.quantity import trace_flat

# A replicate's own standard error comes from this many resamples of it.
_INNER_RESAMPLES = 100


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
    count = as_count("n_resamples", n_resamples, 2)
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
    plan, lengths = Plan.of(key, run, arrays), [len(array) for array in arrays]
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
        raise ValueError(
            f"The {statistic} is of one sample. For independent samples, pass a function."
        )

    def snapshot(arrays: list[Array]) -> tuple[_Resample, Any, Array]:
        function, arrays = prepared(statistic, arrays)
        program, layout = trace_flat(function, widest_float(), *arrays, name="statistic")
        numbered = isinstance(function, FromMoments) and paired and clusters is None
        job = _Resample(
            program, [_grouped(array, designs[0]) for array in arrays], designs, numbered
        )
        deletions = designs[0].deletions()
        return (
            job,
            layout,
            function.without(deletions) if isinstance(function, FromMoments) and numbered else None,
        )

    job, layout, left_out = with_promoted("data", arrays, None, snapshot)
    centre = to_host(_whole(job))
    if not is_traced(centre) and not np.isfinite(centre).all():
        raise ValueError(
            "statistic is NaN or infinite on the data themselves, so there is nothing to bootstrap."
        )
    values, success = replicate(job, count, plan)
    source = _StatisticSource(job, as_key(plan.key), plan.first, left_out)
    return Draws(
        values,
        success,
        centre,
        layout,
        f"Bootstrap{designs[0].label}",
        source,
        plan.range_of(count),
    ).announced()


def _grouped(array: Array, design: Design) -> Array:
    """The rows with an axis for the groups, and one for the rows within each."""
    if design.clusters is None:
        return array[:, None]
    if np.ptp(np.bincount(design.clusters)):
        raise ValueError(
            "A compiled statistic needs resamples of one size, so clusters must be equally large. "
            'For unequal ones, bootstrap a fit: gj.bootstrap(gj.ols("y ~ 1", table), clusters=...).'
        )
    return array[np.argsort(design.clusters, kind="stable")].reshape(
        design.count, -1, *array.shape[1:]
    )


@record
class _Resample(Job):
    """There is one design for all the arrays, or one for each."""

    program: Program
    arrays: list[Array]
    designs: list[Design]
    # Whether the one array just numbers the rows, so that a pick is its own value.
    numbered: bool = static(default=False)
    errors: bool = static(default=False)
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        picks = self.draw(key)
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
        if self.numbered:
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
def _whole(job: _Resample) -> Array:
    return job.evaluate(job.everything)


@record
class _LeftOut(Job):
    """`job` has a program for the shorter data. `order` lists the deletions, then the rest."""

    job: _Resample
    order: Array
    width: int = static()
    sample: int = static()
    retries = False

    def picks(self, index: Array) -> list[Array]:
        places = np.arange(len(self.order) - self.width, dtype=np.int32)
        picks = self.job.everything
        picks[self.sample] = self.order[places + self.width * (places >= index * self.width)]
        return picks

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        return self.job.evaluate(self.picks(index)), jnp.ones((), bool)

    @property
    def size(self) -> int:
        return self.job.size


@record
class _StatisticSource(Source):
    job: _Resample
    key: Array
    first: int = static()
    # The jackknife's values, where they came cheaply.
    left_out: Array | None
    repeats_rows = True

    def origin(self) -> Origin:
        return Origin.of(self.job)

    def acceleration(self) -> Array:
        influence = []
        for i, design in enumerate(self.job.designs):
            deletions = design.deletions()
            values = self._jackknife(i, deletions) if self.left_out is None else self.left_out
            influence.append(design.influence(values, deletions, namespace(values)))
        return skew_over_six(namespace(influence).concatenate(influence))

    def _jackknife(self, sample: int, deletions: np.ndarray) -> Array:
        job = self.job
        order = np.append(deletions, np.setdiff1d(job.everything[sample], deletions))
        left_out = _LeftOut(job, order.astype(np.int32), deletions.shape[1], sample)
        shorter = job.program.for_arguments(*jax.eval_shape(job.rows, left_out.picks(0)))
        left_out = replace(left_out, job=replace(job, program=shorter))
        return replicate(left_out, len(deletions), Plan(), "deletions")[0]

    def standard_errors(self, count: int) -> tuple[None, Array]:
        return None, replicate(
            replace(self.job, errors=True), count, Plan(self.key, first=self.first)
        )[0]
