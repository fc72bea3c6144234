"""Intervals for each of a batch of fits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.base.shell import inspects
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.budget import MOST_INTERVALS_SINGLY
from gofjax.inference.intervals.thresholds import described
from gofjax.results.status import Status


class BatchIntervals(NamedTuple):
    """As in `Intervals`."""

    ends: Array
    methods: tuple[str, ...]
    facts: tuple[tuple[str, str], ...]


def profiles_of_batch(
    profile: Callable[..., tuple[Array, Array]],
    batch: PyTree,
    fits: Fit,
    count: int,
    options: tuple[Any, ...],
    calibrated: bool,
    run: RunOptions,
) -> BatchIntervals:
    """`profile(member, *options, **run)` gives `count` intervals, and the factors on their Δχ².

    The batch has a member for each of the `fits`. If `calibrated`, a small one gets just what its
    members would alone. A large one runs as one program, with formulas in place of toys.
    """
    few = count * math.prod(fits.batch_shape) <= MOST_INTERVALS_SINGLY
    if calibrated and few and (found := _singly(profile, batch, fits, count, options, run)):
        how = "that of each fit alone"
    else:
        found = of_each(profile, batch, fits.batch_shape, options, run)
        how = "by formula where a sample is small; toys for so many fits would take too long"
    ends, factors = found
    ends = xp.where(_has_profile(fits)[..., None, None], ends, np.nan)
    factors = xp.where(_has_profile(fits)[..., None], factors, 1)
    methods, facts = described(factors, how if calibrated else None) or (("profile",), {})
    return BatchIntervals(ends, methods, tuple(facts.items()))


def _has_profile(fits: Fit) -> Array:
    return fits.success | (fits.status == Status.NO_FINITE_OPTIMUM.value)


@inspects(otherwise=None)
def _singly(
    profile: Callable[..., tuple[Array, Array]],
    batch: PyTree,
    fits: Fit,
    count: int,
    options: tuple[Any, ...],
    run: RunOptions,
) -> tuple[Array, Array]:
    ends = np.full((*fits.batch_shape, count, 2), np.nan, fits.theta.dtype)
    factors = np.ones((*fits.batch_shape, 2 * count))
    for place in map(tuple, np.argwhere(_has_profile(fits))):
        own_run = for_step(run, "fit-" + "-".join(map(str, place)))
        ends[place], factors[place] = profile(batch[place], *options, **own_run)
    return ends, factors


def of_each(
    function: Callable[..., PyTree],
    batch: PyTree,
    shape: tuple[int, ...],
    options: tuple[Any, ...],
    run: RunOptions,
) -> PyTree:
    """`function(member, *options)` for each member of a batch, which holds fits."""
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(shape) :]), batch)
    found, _ = replicate(_Each(flat, function, options), math.prod(shape), Plan.of(0, run), "fits")
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), found)


@record
class _Each(Job):
    batch: PyTree
    function: Callable[..., PyTree] = static()
    options: tuple[Any, ...] = static()

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        member = jax.tree.map(lambda leaf: leaf[index], self.batch)
        return self.function(member, *self.options), jnp.ones((), bool)

    @property
    def size(self) -> int:
        return 16 * max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(self.batch))
