"""Exact samplers that work on whole arrays. Invalid parameters give NaN.

Small means are drawn by inversion, and large ones by Hörmann's (1993) transformed rejection with
a log-probability that does not cancel.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random
from gofjax.numerics.counting import log_binomial, log_poisson

# The project's own crossovers, from timing: the means below which inversion beats rejection, the
# terms to a pass of its loop, the cells of a multinomial that are drawn in turn, and the draws that
# are placed one by one.
_INVERT_POISSON_BELOW = 64.0
_INVERT_BINOMIAL_BELOW = 16.0
_TERMS_PER_PASS = 4
_CELLS_IN_TURN = 47
_ONE_BY_ONE = 32
# A hypergeometric count is found by a search up to this variance.
SEARCHED_VARIANCE = 1e4
_STREAMS_PER_ROUND = 4
# A resample of up to so many rows is placed one by one. Both are edges of the named lengths.
_MOST_PLACED = 1000
_FEWEST_UNNAMED = 32_000
# A Poisson count of mean 1 passes these with a chance below 2⁻³¹.
_POISSON_COUNTS = np.arange(13)
_FACTORIALS = np.array([math.factorial(k) for k in range(13)], float)
# A search outwards from the mode ends once the chances on both sides are below this.
_NO_CHANCE = 1e-20


def until_accepted(propose: Callable[[Array], tuple[Array, Array]], pending: Array) -> Array:
    """Rejection sampling: `propose(stream)` gives candidates and which of them to accept."""

    def another_round(state: PyTree) -> PyTree:
        stream, draws, pending = state
        candidates, accepted = propose(stream)
        draws = jnp.where(pending, candidates, draws)
        return stream + _STREAMS_PER_ROUND, draws, pending & ~accepted

    start = (_STREAMS_PER_ROUND, jnp.full(pending.shape, jnp.nan, widest_float()), pending)
    return lax.while_loop(lambda state: state[2].any(), another_round, start)[1]


def poisson(key: Array, mean: Number, shape: random.Shape | None = None) -> Array:
    """Poisson counts, as floats."""
    mean = lax.stop_gradient(jnp.asarray(mean, widest_float()))
    if shape is None:
        shape = mean.shape
    small = (mean >= 0) & (mean < _INVERT_POISSON_BELOW)
    large = (mean >= _INVERT_POISSON_BELOW) & (mean < jnp.inf)
    low = jnp.where(small, mean, 0)
    inverted = _invert(key, shape, jnp.exp(-low), lambda k: low / (k + 1), _far_tail(low))

    width = 0.931 + 2.53 * jnp.sqrt(mean)
    curve = 0.02483 * width - 0.059
    height = 1.1239 + 1.1328 / (width - 3.4)

    def propose(stream: Array) -> tuple[Array, Array]:
        count, log_hat = _transformed(key, shape, stream, mean + 0.43, width, curve, height)
        return count, (count >= 0) & (log_hat <= log_poisson(count, mean))

    return jnp.where(small, inverted, until_accepted(propose, jnp.broadcast_to(large, shape)))


def binomial(key: Array, trials: Array, p: Array, shape: random.Shape | None = None) -> Array:
    """Binomial counts, as floats."""
    trials, p = (lax.stop_gradient(jnp.asarray(v, widest_float())) for v in (trials, p))
    if shape is None:
        shape = jnp.broadcast_shapes(trials.shape, p.shape)
    valid = (trials >= 0) & (trials < jnp.inf) & (p >= 0) & (p <= 1)
    rare = jnp.minimum(p, 1 - p)
    mean = trials * rare
    small = valid & (mean < _INVERT_BINOMIAL_BELOW)
    odds = rare / (1 - rare)
    inverted = _invert(
        key,
        shape,
        jnp.exp(trials * jnp.log1p(-rare)),
        lambda k: odds * (trials - k) / (k + 1),
        jnp.where(small, jnp.minimum(_far_tail(mean), trials), 0),
    )

    spread = jnp.sqrt(mean * (1 - rare))
    width = 1.15 + 2.53 * spread
    curve = 0.0248 * width + 0.01 * rare - 0.0873
    height = (2.83 + 5.1 / width) * spread
    peak = log_binomial(jnp.floor(mean + rare), trials, rare)

    def propose(stream: Array) -> tuple[Array, Array]:
        count, log_hat = _transformed(key, shape, stream, mean + 0.5, width, curve, height)
        level = log_binomial(count, trials, rare) - peak
        return count, (count >= 0) & (count <= trials) & (log_hat <= level)

    rejected = until_accepted(propose, jnp.broadcast_to(valid & ~small, shape))
    count = jnp.where(small, jnp.minimum(inverted, trials), rejected)
    return jnp.where(p > 0.5, trials - count, count)


def multinomial(key: Array, total: Number, shares: Array) -> Array:
    """Counts that sum to `total`, with probabilities proportional to the vector `shares`."""
    shares = jnp.asarray(shares, widest_float())
    if shares.size > _CELLS_IN_TURN:
        return _all_cells_at_once(key, jnp.asarray(total, shares.dtype), shares)
    left = lax.cumsum(shares, reverse=True)
    chances = jnp.where(left == 0, 0, jnp.minimum(shares / left, 1))

    def next_cell(remaining: PyTree, cell: tuple[Array, Array]) -> PyTree:
        count = binomial(cell[0], remaining, cell[1])
        return remaining - count, count

    keys = jax.random.split(key, shares.size)
    return lax.scan(next_cell, jnp.asarray(total, shares.dtype), (keys, chances))[1]


def _all_cells_at_once(key: Array, total: Array, shares: Array) -> Array:
    """Poisson counts are multinomial given their sum. So each round places a little less than what
    is left, and is dropped if it overshoots. The last few are placed one by one.
    """
    total, shares = lax.stop_gradient((total, shares))
    below = jnp.cumsum(shares)

    def another_round(state: PyTree) -> PyTree:
        number, counts, left = state
        more = poisson(
            jax.random.fold_in(key, number), (left - 1.5 * jnp.sqrt(left)) / below[-1] * shares
        )
        more = jnp.where(more.sum() > left, 0, more)
        return number + 1, counts + more, left - more.sum()

    start = (np.int32(0), jnp.zeros_like(shares), total)
    _, counts, left = lax.while_loop(lambda state: state[2] > _ONE_BY_ONE, another_round, start)
    last = jnp.where(np.arange(_ONE_BY_ONE) < left, random.uniform(key, (_ONE_BY_ONE,)), 2)
    up_to = jnp.sum(last * below[-1] <= below[:, None], 1, dtype=counts.dtype) * (left > 0)
    counts += jnp.diff(up_to, prepend=0.0)
    valid = (total == 0) | (left >= 0) & (below[-1] > 0) & jnp.all(
        (shares >= 0) & (shares < jnp.inf)
    )
    return jnp.where(valid, counts, jnp.nan)


def log_gamma(key: Array, a: Array, shape: random.Shape) -> Array:
    """The logs of standard gamma draws (Marsaglia and Tsang 2000), which never underflow."""
    a = lax.stop_gradient(jnp.asarray(a, widest_float()))
    centre = jnp.where(a < 1, a + 1, a) - 1 / 3

    def propose(stream: Array) -> tuple[Array, Array]:
        z = random.normal(key, shape, stream)
        root = 1 + z / jnp.sqrt(9 * centre)
        log_cube = 3 * log(root)
        level = z**2 / 2 + centre * (1 - root**3 + log_cube)
        return log_cube, -random.exponential(key, shape, stream + 2) < level

    draws = until_accepted(propose, jnp.broadcast_to((a > 0) & (a < jnp.inf), shape))
    return draws + jnp.log(centre) - jnp.where(a < 1, random.exponential(key, shape) / a, 0)


def hypergeometric(key: Array, good: Array, bad: Array, taken: Array, wide: bool = True) -> Array:
    """How many of `taken` items, drawn without replacement, are good. For scalars.

    A search outwards from the mode takes about a standard deviation of steps. Unless it is known
    not to be `wide`, a wide law is drawn by Stadlober's (1990) ratio of uniforms.
    """
    total = good + bad
    mode = jnp.clip(jnp.floor((taken + 1) * (good + 1) / (total + 2)), taken - bad, taken)
    p = taken / jnp.maximum(total, 1)
    log_pmf = functools.partial(log_binomial, p=p)
    peak = jnp.exp(log_pmf(mode, good) + log_pmf(taken - mode, bad) - log_pmf(taken, total))

    def widen(state: PyTree) -> PyTree:
        step, above, below, left, _ = state
        high = mode + step
        low = mode - step
        above *= (good - high) * (taken - high) / ((high + 1) * (bad - taken + high + 1))
        below *= low * (bad - taken + low) / ((good - low + 1) * (taken - low + 1))
        found = jnp.where(left <= above, high + 1, jnp.where(left <= above + below, low - 1, mode))
        return step + 1, above, below, left - above - below, found

    def searching(state: tuple[Array, ...]) -> Array:
        return (state[3] > 0) & (state[1] + state[2] > _NO_CHANCE)

    variance = p * (1 - p) * good * bad / jnp.maximum(total - 1, 1)
    rejects = (variance > SEARCHED_VARIANCE) & wide
    left = jnp.where(rejects, 0, random.uniform(key, ()) - peak)
    found = lax.while_loop(searching, widen, (jnp.zeros_like(mode), peak, peak, left, mode))[4]
    if not wide:
        return found
    width = 2 * jnp.sqrt(2 / math.e * (variance + 0.5)) + 3 - 2 * (3 / math.e) ** 0.5
    level = log_pmf(mode, good) + log_pmf(taken - mode, bad)

    def propose(stream: Array) -> tuple[Array, Array]:
        u, v = (random.uniform(key, (), stream + i) for i in range(2))
        count = jnp.floor(p * good + 0.5 + width * (v - 0.5) / u)
        return count, 2 * jnp.log(u) <= log_pmf(count, good) + log_pmf(taken - count, bad) - level

    return jnp.where(rejects, until_accepted(propose, rejects), found)


def resample_counts(key: Array, n: int, dtype: Any) -> Array:
    """How often each of n rows appears in a resample of n.

    Placing draws one by one is slow, and Poisson counts are multinomial given their sum. So many
    rows get Poisson counts that fall a little short, and only the rest are placed. The chance that
    they overshoot, or leave more than there is room for, is 2e-9.
    """
    if n <= _MOST_PLACED:
        return jnp.zeros(n, dtype).at[random.indices(key, (n,), n)].add(1, mode="promise_in_bounds")
    room = _twelve_deviations(n)
    mean = 1 - jnp.asarray(room, widest_float()) / (2 * jnp.asarray(n, widest_float()))
    chances = jnp.exp(-mean) * mean**_POISSON_COUNTS / _FACTORIALS
    tails = (lax.cumsum(chances, reverse=True)[1:] * 2.0**31).astype(np.int32)
    draws = random.below_largest_integer(key, (n,), stream=1)
    counts = sum((draws < tail).astype(np.int32) for tail in tails)
    placed = jnp.arange(room) < n - jnp.sum(counts, dtype=np.int32)
    rows = random.indices(key, (room,), n)
    return jnp.asarray(counts, dtype).at[rows].add(placed.astype(dtype), mode="promise_in_bounds")


def _twelve_deviations(n: int) -> int:
    """At least 12 √n. A length that has only a name takes a tangent of that."""
    if n >= _FEWEST_UNNAMED:
        return 12 * (math.isqrt(n) + 1)
    return n // 16 + 577


def _far_tail(mean: Array) -> Array:
    """A count that a Poisson or binomial variable passes with a chance below 1e-17."""
    return mean + 9 * jnp.sqrt(mean) + 20


def _invert(
    key: Array, shape: random.Shape, first: Array, ratio: Callable[[Array], Array], last: Array
) -> Array:
    """Count the cumulative probabilities below a uniform draw; `ratio(k)` is P(k + 1) / P(k).

    Where the parameters are the same in every lane, so is the running sum, and each lane pays
    for one comparison a term.
    """
    u = random.uniform(key, shape)
    last = jnp.max(last, initial=0)

    def add_terms(state: PyTree) -> PyTree:
        k, term, below, count = state
        for _ in range(_TERMS_PER_PASS):
            count += (u > below) & (below + term > below)
            term = term * ratio(k)
            k = k + 1
            below = below + term
        return k, term, below, count

    def unfinished(state: tuple[Array, ...]) -> Array:
        return state[0] < last

    start = (jnp.zeros((), u.dtype), first, first, jnp.zeros(shape, u.dtype))
    return lax.while_loop(unfinished, add_terms, start)[3]


def _transformed(
    key: Array,
    shape: random.Shape,
    stream: Array,
    centre: Array,
    width: Array,
    curve: Array,
    height: Array,
) -> tuple[Array, Array]:
    """A candidate count, and the log of a uniform fraction of the hat function above it."""
    u = random.uniform(key, shape, stream) - 0.5
    margin = 0.5 - jnp.abs(u)
    count = jnp.floor((2 * curve / margin + width) * u + centre)
    return count, log(random.uniform(key, shape, stream + 1) * height / (curve / margin**2 + width))
