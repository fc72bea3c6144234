"""The statistics that `bootstrap_statistic` knows by name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import is_visible
from gofjax.inputs.arrays import require_choice

_MOMENTS = ("var", "std", "correlation")
_NAMES = (*_MOMENTS, "mean", "sum", "median", "min", "max")
JUMPY = ("median", "min", "max")
LIMITS = {"var": (0, np.inf), "std": (0, np.inf), "correlation": (-1, 1)}
_ALIASES = {"variance": "var", "sd": "std", "corr": "correlation", "pearson": "correlation"}
# A variance within so many roundings of the mean square is none. Below the second, ranks are exact
# in float32.
_ROUNDINGS = 64
_MOST_RANKS = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class MedianOfRanks:
    """The median from resampled ranks, by bisection: counting is far cheaper than sorting."""

    # The values in order, with a column for each variable if there are several.
    ordered: Array

    def __call__(self, ranks: Array) -> Array:
        if ranks.ndim > 1:
            return jax.vmap(self._of_column, 1)(ranks, self.ordered)
        return self._of_column(ranks, self.ordered)

    def _of_column(self, ranks: Array, ordered: Array) -> Array:
        needed = (len(ranks) + 1) // 2
        bits = len(self.ordered).bit_length()
        ranks = ranks.astype(np.float32)  # which sums in the widest vectors

        def narrow(bit: Array, low: Array) -> Array:
            trial = low + jnp.left_shift(1, bits - 1 - bit).astype(np.float32)
            return jnp.where(jnp.sum(ranks < trial, dtype=np.float32) < needed, trial, low)

        lower = upper = lax.fori_loop(0, bits, narrow, np.float32(0))
        if len(ranks) % 2 == 0:
            repeated = jnp.sum(ranks <= lower, dtype=np.float32) > needed
            upper = jnp.where(repeated, lower, jnp.min(jnp.where(ranks > lower, ranks, np.inf)))
        ordered = jnp.asarray(ordered)
        return (ordered[lower.astype(int)] + ordered[upper.astype(int)]) / 2


@record
class FromMoments:
    """A statistic of resampled row numbers: how often each occurs, times a table of powers."""

    name: str = static()
    powers: Array

    def __call__(self, rows: Array) -> Array:
        return self._finish(jnp.tensordot(self._counts(rows), self.powers, 1)[None], len(rows))[0]

    def without(self, deleted: Array) -> Array:
        """The statistic with each row of row numbers left out, by subtraction."""
        sums = self.powers.sum(0) - self.powers[deleted].sum(1)
        with np.errstate(invalid="ignore", divide="ignore"):
            return self._finish(sums, len(self.powers) - deleted.shape[1]).reshape(len(sums), -1)

    def stderr(self, rows: Array) -> Array:
        """The jackknife's, for the resample of these row numbers."""
        counts = self._counts(rows)
        sums = jnp.tensordot(counts, self.powers, 1) - self.powers
        left_out = self._finish(sums, len(rows) - 1).reshape(len(counts), -1)
        left_out = jnp.where(counts[:, None] > 0, left_out, 0)
        gaps = left_out - counts @ left_out / len(rows)
        return jnp.sqrt(counts @ gaps**2 * (len(rows) - 1) / len(rows))

    def _counts(self, rows: Array) -> Array:
        counts = jnp.zeros(len(self.powers), self.powers.dtype)
        return counts.at[rows].add(1, mode="promise_in_bounds", wrap_negative_indices=False)

    def _finish(self, sums: Array, count: int) -> Array:
        mean = sums[:, 0] / count
        square = sums[:, 1] / count
        variance = square - mean**2
        variance = xp.where(variance > _ROUNDINGS * np.finfo(mean.dtype).eps * square, variance, 0)
        if self.name != "correlation":
            if self.name == "var":
                return variance
            return xp.sqrt(variance)
        ratio = (sums[:, 2, 0] / count - mean.prod(1)) / xp.sqrt(variance.prod(1))
        return xp.where(variance.all(1), xp.clip(ratio, -1, 1), np.nan)


def name_of(statistic: Any, arrays: list[Array]) -> str:
    """That of a statistic which is known, and otherwise empty."""
    if callable(statistic):
        known = [k for k in _NAMES for m in (np, jnp) if getattr(m, k, None) is statistic]
        if known and [a.ndim for a in arrays] == [1]:
            return known[0]
        return ""
    require_choice("statistic", name := _ALIASES.get(statistic, statistic), _NAMES)
    return name


def prepared(statistic: Any, arrays: list[Array]) -> tuple[Callable[..., Any], list[Array]]:
    """The function to trace, and the arrays to resample for it."""
    if not name_of(statistic, arrays):
        return statistic, arrays
    statistic = name_of(statistic, arrays)
    pair = [a.ndim for a in arrays] == [1, 1] or [a.shape[1:] for a in arrays] == [(2,)]
    if not (pair if statistic == "correlation" else len(arrays) == 1):
        if statistic == "correlation":
            wanted = "two columns"
        else:
            wanted = "one array; for more, pass a function"
        raise ValueError(f"The {statistic} takes {wanted}.")
    rankable = arrays[0].ndim <= 2 and len(arrays[0]) < _MOST_RANKS
    if statistic == "median" and rankable and is_visible(arrays):
        values = to_host(arrays[0])
        order = np.argsort(values, 0)
        ranks = np.argsort(order, 0).astype(np.float32)
        return MedianOfRanks(np.take_along_axis(values, order, 0)), [ranks]
    if statistic not in _MOMENTS:
        return functools.partial(getattr(jnp, statistic), axis=0), arrays
    values = xp.column_stack(arrays) if statistic == "correlation" else arrays[0]
    # About the median, a resample that lacks an outlier keeps its digits.
    gaps = values - xp.median(values, axis=0)
    powers = [gaps, gaps**2]
    powers += [gaps * gaps[:, ::-1]] if statistic == "correlation" else []
    return FromMoments(statistic, xp.stack(powers, 1)), [np.arange(len(values), dtype=np.int32)]
