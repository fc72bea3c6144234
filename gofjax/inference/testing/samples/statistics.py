"""How samples differ, as functions of which sample each pooled value is in.

Those of location are studentised, so that their permutation law is right in large samples even if
the samples differ in spread. For two samples they have a sign, and are large if the first is.
"""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.snapshots.program import Program
from gofjax.inference.testing.samples.rearrangements import Rearrangements
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import solve_definite


class Difference(abc.ABC):
    @abc.abstractmethod
    def __call__(self, ways: Rearrangements, places: Array) -> Array: ...


@record
class Own(Difference):
    function: Program
    pooled: Array

    def __call__(self, ways: Rearrangements, places: Array) -> Array:
        moved = jnp.zeros_like(self.pooled).at[places].set(self.pooled)
        return self.function(*jnp.split(moved, np.cumsum(ways.sizes)[:-1])).reshape(())


@record
class Means(Difference):
    """Welch's t as a normal score, or his F as a χ². `pooled` has mean 0 and variance 1.

    Dealing out the values evens their spreads, and so changes the degrees of freedom of t itself.
    """

    pooled: Array

    def __call__(self, ways: Rearrangements, places: Array) -> Array:
        members = _members(ways, places, self.pooled)
        sizes = np.array(ways.sizes, self.pooled.dtype)
        means = self.pooled @ members / sizes
        squares = (self.pooled - members @ means) ** 2 @ members
        # A single value shows no scatter of its own, so it is given that of them all.
        variances = jnp.where(sizes > 1, squares / np.maximum(sizes - 1, 1), 1) / sizes + _floor(
            means
        )
        shares = 1 / variances / jnp.sum(1 / variances)
        count = len(sizes)
        doubt = jnp.sum((1 - shares) ** 2 / np.maximum(sizes - 1, 1)) / (count**2 - 1)
        total = jnp.sum((means - shares @ means) ** 2 / variances) / (1 + 2 * (count - 2) * doubt)
        df = 1 / (3 * doubt)
        chi2 = (df + (count - 3) / 2) * jnp.log1p(total / df)  # Bartlett's approximation
        if count == 2:
            return jnp.sign(means[0] - means[1]) * jnp.sqrt(chi2)
        return chi2


@record
class PairedMeans(Difference):
    """The paired t, or Hotelling's T², of `pooled` less its rows' means."""

    pooled: Array

    def __call__(self, ways: Rearrangements, places: Array) -> Array:
        count = len(ways.sizes)
        rows = ways.sizes[0]
        table = jnp.zeros_like(self.pooled).at[places].set(self.pooled).reshape(count, rows)
        means = table.mean(1)
        gaps = table - means[:, None]
        covariance = gaps @ gaps.T / (rows * max(rows - 1, 1))
        if rows < 2 * count and count > 2:  # too few to show how the samples go together
            return (count - 1) * (means @ means) / (jnp.trace(covariance) + _floor(means))
        return _studentised(means, covariance)


@record
class Ordering:
    """The `order` that sorts the pooled values, and where each run of ties starts and ends."""

    order: Array
    first: Array
    last: Array

    @staticmethod
    def of(pooled: np.ndarray) -> "Ordering":
        order = np.argsort(pooled, kind="stable")
        ends = (np.searchsorted(pooled[order], pooled[order], side) for side in ("left", "right"))
        return Ordering(order, *ends)

    def counts(self, members: Array) -> tuple[Array, Array, Array]:
        """In order: each value's sample, and how many of each lie below it, and up to it."""
        members = members[self.order]
        running = jnp.pad(jnp.cumsum(members, 0), ((1, 0), (0, 0)))
        return members, running[self.first], running[self.last]


@record
class OfRanks(Difference):
    """Brunner and Munzel's (2000) statistic, the Kolmogorov-Smirnov distance, or Scholz and
    Stephens's (1987) Anderson-Darling sum, all with ties counted half.
    """

    name: str = static()
    ordering: Ordering

    def __call__(self, ways: Rearrangements, places: Array) -> Array:
        members, below, up_to = self.ordering.counts(_members(ways, places, jnp.zeros(())))
        sizes = np.array(ways.sizes, members.dtype)
        total = sum(ways.sizes)
        if self.name == "ks":
            return jnp.max(jnp.ptp(up_to / sizes, 1))
        each = (below + up_to) / 2 / sizes
        pooled = (below + up_to).sum(1) / 2 / total
        if self.name == "ad":
            spread = pooled * (1 - pooled) - (up_to - below).sum(1) / (4 * total)
            squares = (each - pooled[:, None]) ** 2 @ sizes
            terms = jnp.where(spread > _floor(spread), squares / spread, 0)
            return jnp.sum(terms) * (total - 1) / total**2
        # How each value moves each sample's mean place among them all.
        moves = members * pooled[:, None] - (members @ sizes / total)[:, None] * each
        moves -= members @ (members.T @ moves / sizes[:, None])
        covariance = (moves.T * (members @ (1 / (sizes * np.maximum(sizes - 1, 1))))) @ moves
        if len(sizes) > 2:
            # One sample apart from the rest has no variance, and must not outweigh all else.
            alike = (np.diag(1 / sizes) - 1 / total) / 12
            covariance += (alike * len(sizes) / total).astype(sizes.dtype)
        return _studentised(pooled @ members / sizes - 0.5, covariance)


@record
class LogRank(Difference):
    """Failures less those expected, over their hypergeometric variance. `failed` is in order."""

    ordering: Ordering
    failed: Array
    # At each value's time: how many are at risk, and how many of them fail.
    at_risk: Array
    failing: Array

    def __call__(self, ways: Rearrangements, places: Array) -> Array:
        members, below, _ = self.ordering.counts(_members(ways, places, self.failed))
        shares = (np.array(ways.sizes, members.dtype) - below) / self.at_risk[:, None]
        weights = self.failed * (self.at_risk - self.failing) / jnp.maximum(self.at_risk - 1, 1)
        covariance = jnp.diag(weights @ shares) - (shares.T * weights) @ shares
        # Where all that are left fail at once, the terms would cancel only to rounding.
        return _studentised((self.failed * (weights > 0)) @ (shares - members), covariance)


def _members(ways: Rearrangements, places: Array, like: Array) -> Array:
    return (ways.labels(places)[:, None] == np.arange(len(ways.sizes))).astype(like.dtype)


def _studentised(effects: Array, covariance: Array) -> Array:
    """Of effects that are tied by one constraint, so that the last says nothing new."""
    effects = effects[:-1]
    covariance = covariance[:-1, :-1]
    covariance += _floor(effects) * jnp.eye(len(effects), dtype=effects.dtype)
    if len(effects) == 1:
        return effects[0] / jnp.sqrt(covariance[0, 0])
    return effects @ solve_definite(covariance, effects)[0]


def _floor(like: Array) -> float:
    """A variance that stands in for none at all, so that such samples still rank by their gap."""
    return epsilon(like) ** tolerances.SINGULAR_VALUE


class Samples(NamedTuple):
    """What a built-in statistic is prepared for. `censored` has a flag for each pooled value."""

    arrays: list[np.ndarray]
    censored: np.ndarray | None
    paired: bool

    @property
    def pooled(self) -> np.ndarray:
        return np.concatenate(self.arrays)


def _means(samples: Samples) -> Difference:
    if samples.paired:
        return _paired_means(np.stack(samples.arrays))
    pooled = samples.pooled
    return Means(_standardised(pooled - np.median(pooled)))


def _ranks(samples: Samples) -> Difference:
    if not samples.paired:
        return _of_ranks("ranks", samples)
    # Wilcoxon's signed ranks for two samples, and Friedman's ranks within rows for more.
    table = np.stack(samples.arrays)
    ranks = np.sign(table[:, None] - table).sum(1)
    if len(table) == 2:
        ranks = ranks * _midranks(_sizes_of_gaps(table))
    return _paired_means(ranks)


def _of_ranks(name: str, samples: Samples) -> OfRanks:
    return OfRanks(name, Ordering.of(samples.pooled))


def _paired_means(table: np.ndarray) -> PairedMeans:
    gaps = table - table[0]
    return PairedMeans(_standardised((gaps - gaps.mean(0)).ravel()))


def _log_rank(samples: Samples) -> LogRank:
    pooled = samples.pooled
    censored = samples.censored
    ordering = Ordering.of(pooled)
    failed = np.ones_like(pooled) if censored is None else (~censored).astype(pooled.dtype)
    failed = failed[ordering.order]
    so_far = np.append(0, np.cumsum(failed))
    at_risk = len(pooled) - ordering.first
    columns = (failed, at_risk, so_far[ordering.last] - so_far[ordering.first])
    return LogRank(ordering, *np.array(columns, pooled.dtype))


def _sizes_of_gaps(table: np.ndarray) -> np.ndarray:
    """Rounded, so that gaps which differ only in their last bits tie."""
    unit = epsilon(table) ** tolerances.LAST_DIGITS * np.max(
        np.abs(table), initial=np.finfo(table.dtype).tiny ** 0.5
    )
    return np.round(np.abs(table[0] - table[1]) / unit)


def _midranks(values: np.ndarray) -> np.ndarray:
    """Among those that are not zero."""
    ordered = np.sort(values[values > 0])
    ends = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ((ends + 1) / 2).astype(values.dtype)


def _standardised(values: np.ndarray) -> np.ndarray:
    values = values / (np.max(np.abs(values)) or 1)  # so that no square overflows
    return (values - values.mean()) / (values.std() or 1)


class BuiltIn(NamedTuple):
    """A statistic that is asked for by name. It has a sign for up to `signed_up_to` samples."""

    title: str
    prepare: Callable[[Samples], Difference]
    signed_up_to: int


BUILT_IN = {
    "mean": BuiltIn("studentised means", _means, signed_up_to=2),
    "ranks": BuiltIn("studentised ranks", _ranks, signed_up_to=2),
    "ks": BuiltIn(
        "the Kolmogorov-Smirnov distance", functools.partial(_of_ranks, "ks"), signed_up_to=0
    ),
    "ad": BuiltIn(
        "the Anderson-Darling distance", functools.partial(_of_ranks, "ad"), signed_up_to=0
    ),
    "logrank": BuiltIn("the log-rank statistic", _log_rank, signed_up_to=2),
}
