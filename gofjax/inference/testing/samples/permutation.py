"""Do two or more samples differ? A test that assumes no family."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import require_direct, warns
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import trace
from gofjax.inference.calibration.far_tails import ExponentialTail, PowerTail
from gofjax.inference.calibration.policy import SIDES, Request
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.calibration.sequential import ROUNDS
from gofjax.inference.calibration.simulation import (
    by_enumeration,
    by_simulation,
    on_both_sides,
)
from gofjax.inference.testing.samples.rearrangements import Rearrangements
from gofjax.inference.testing.samples.statistics import BUILT_IN, Difference, Own, Samples
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    as_column,
    as_count,
    as_flags,
    as_floats,
    require_choice,
    require_finite,
    without_masked,
)
from gofjax.numerics import tolerances

# The work of a replicate grows with the square of their number.
_MOST_SAMPLES = 100
# So many rearrangements, by a fixed key, show the statistic's scale. That only sets what is a tie.
_PILOT_DRAWS = 5


@warns
def permutation_test(
    statistic: str | Callable[..., Array],
    samples: Sequence[Any],
    *,
    paired: bool = False,
    censored: Sequence[Any] | None = None,
    alternative: str = "two-sided",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> TestResult:
    """Test whether some samples differ, by dealing their values out again.

    `statistic` is "mean" or "ranks", which are studentised so that unequal spreads do no harm; "ks"
    or "ad", which see any difference; or a JAX function of the samples. With `censored`, which says
    for each sample where a value is only a lower limit, it is "logrank". If `paired`, values move
    only within their row. "greater" is that the first of two samples is the larger. The p-value is
    exact if there are at most `n_resamples` ways to deal, or by default 9,999.

    "ranks" is the Brunner-Munzel test. If `paired`, it is Wilcoxon's signed-rank test of two
    samples, and uses Friedman's ranks for more.
    """
    require_direct("A permutation test", samples)
    require_choice("alternative", alternative, SIDES)
    arrays, flags = _checked(samples, censored, paired, callable(statistic))
    ways = Rearrangements(tuple(map(len, arrays)), bool(paired))
    difference, name = _difference(statistic, arrays, flags, ways)
    signed = callable(statistic) or len(arrays) <= BUILT_IN[statistic].signed_up_to
    if (side := SIDES[alternative]) and not signed:
        raise ValueError('A distance, or a test of several samples, has no side. Use "two-sided".')
    plan = Plan.of(key, run, (arrays, flags))
    count = ROUNDS[-1] if n_resamples is None else as_count("n_resamples", n_resamples)
    # A user's statistic may be centred anywhere, so it gets twice its smaller tail.
    both = callable(statistic) and not side
    job = _Permutations(difference, ways, 1 if both else side, ways.count(count))
    value, others = to_host(_observed(job))
    if np.isnan(value):
        raise ValueError("statistic is NaN on the samples themselves, so there is nothing to test.")
    # The same values in another order differ by rounding, at the scale of the statistic's spread.
    sizes = np.abs([value, np.median(np.nan_to_num(np.abs(others)))])
    margin = epsilon(value) ** tolerances.NEGLIGIBLE * np.max(
        sizes, where=np.isfinite(sizes), initial=0
    )
    if job.count is None:
        why = "each dealing the values out at random"
        # Ranks that hardly overlap have next to no variance to be divided by.
        tail = PowerTail() if callable(statistic) or statistic == "ranks" else ExponentialTail()
        request = Request("simulate", n_resamples, plan)
        calibration = by_simulation(job, value, request, why, margin, tail=tail, both_sides=both)
        if calibration.log_error is not None:  # the data are one of the ways to deal
            least = np.maximum(calibration.log_upper, -ways.log_count)
            calibration = replace(calibration, log_upper=least)
    else:
        calibration = by_enumeration(job, job.count, value, plan, "rearrangements", margin)
        if both:
            calibration = on_both_sides(calibration)
    title = f"{'Paired p' if paired else 'P'}ermutation test of {name}"
    if side:
        title += f" against {alternative}"
    result = TestResult(value * (side or 1), None, calibration, title)
    return replace(result, two_sided=signed and not side, reference="", side=side)


def _checked(
    samples: Sequence[Any], censored: Sequence[Any] | None, paired: bool, custom: bool
) -> tuple[list[np.ndarray], np.ndarray | None]:
    if not isinstance(samples, tuple | list) or len(samples) < 2 or not all(map(np.ndim, samples)):
        raise ValueError("samples must be two or more arrays of values, as in (a, b).")
    if len(samples) > _MOST_SAMPLES:
        raise ValueError(f"There are {len(samples):,} samples, and the limit is {_MOST_SAMPLES}.")
    if censored is not None and (len(censored) != len(samples) or not all(map(np.ndim, censored))):
        raise ValueError("censored must have an array of true and false for each of the samples.")
    pairs = list(zip(samples, [None] * len(samples) if censored is None else censored, strict=True))
    for values, flags in pairs:
        require_aligned(samples=values, censored=flags)
    if paired:
        if len(lengths := {len(values) for values in samples}) > 1:
            raise ValueError(f"Paired samples must be equally long; got lengths {sorted(lengths)}.")
        require_aligned(samples=tuple(samples))
    pairs = list(without_masked(tuple(pairs)) if paired else map(without_masked, pairs))
    arrays = []
    marks = []
    for i, (values, flags) in enumerate(pairs):
        arrays.append(
            np.asarray((as_floats if custom else as_column)(f"samples[{i}]", values, None))
        )
        require_finite(f"samples[{i}]", arrays[-1])
        if not len(arrays[-1]) or arrays[-1].shape[1:] != arrays[0].shape[1:]:
            raise ValueError(f"samples[{i}] is empty, or its rows are not shaped like the first's.")
        if flags is not None:
            marks.append(
                as_flags(name := f"censored[{i}]", as_column(name, flags, None, len(values)))
            )
    return arrays, np.concatenate(marks) if marks else None


def _difference(
    statistic: Any, arrays: list[np.ndarray], censored: np.ndarray | None, ways: Rearrangements
) -> tuple[Difference, str]:
    if censored is not None and statistic not in ("ranks", "logrank"):
        raise ValueError('Censored values can be compared only by their order. Use "logrank".')
    if callable(statistic):
        program = trace(statistic, *arrays, name="statistic", parameters=0)
        if getattr(program.code.output_shapes, "size", None) != 1:
            raise ValueError("statistic must return one number, given an array for each sample.")
        name = getattr(statistic, "__name__", "<lambda>").replace("<lambda>", "a statistic")
        return Own(program, np.concatenate(arrays)), name
    require_choice("statistic", statistic, BUILT_IN)
    if censored is not None:
        statistic = "logrank"
    chosen = BUILT_IN[statistic]
    return chosen.prepare(Samples(arrays, censored, ways.paired)), chosen.title


@record
class _Permutations(Job):
    """With a `count`, replicate i is the rearrangement of that number, and otherwise is random.

    With no `side` it gives the statistic's size. Each tail alone is skewed by any unequal spread.
    """

    difference: Difference
    ways: Rearrangements
    side: int = static()
    count: int | None = static()

    retries = False

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.count is None

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        ways = self.ways
        value = self.of(ways.drawn(key) if self.count is None else ways.numbered(index, self.count))
        return value, ~jnp.isnan(value)

    def of(self, places: Array) -> Array:
        value = self.difference(self.ways, places).astype(float)
        if self.side:
            return self.side * value
        return jnp.abs(value)

    @property
    def size(self) -> int:
        return sum(self.ways.sizes) * len(self.ways.sizes)


@compiled
def _observed(job: _Permutations) -> tuple[Array, Array]:
    """The statistic of the samples as they are, and of a few rearrangements."""
    drawn = jax.vmap(job.ways.drawn)(jax.random.split(typed_key(as_key(0)), _PILOT_DRAWS))
    values = jax.vmap(job.of)(jnp.concatenate([jnp.arange(drawn.shape[1])[None], drawn]))
    return values[0], values[1:]
