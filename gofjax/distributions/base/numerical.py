"""Quantiles and expectations for any family, from its density and tails alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import tolerances

# Enough steps of a search for bisection alone to reach the last digit, and the whole numbers that a
# sum covers. Past a few draws, quantiles are interpolated between knots that are even in the log
# odds.
_MOST_STEPS = 200
_LATTICE = 2048
_TABULATED_FROM = 48
_KNOTS = 1025
_MOST_ODDS = 20.0
# The tanh-sinh rule for probabilities from 0 to 1/2.
_STEP = 0.125
_T = np.arange(-4.5, 3.2, _STEP)
_SHARE = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_WEIGHT = _STEP * np.pi / 2 * np.cosh(_T) * _SHARE / (1 + np.exp(np.pi * np.sinh(_T)))
# Newton's step is trusted to polish a root only from within this error.
_POLISHABLE = 1e-2


def is_open(end: Number) -> bool:
    """Whether an end of a support is at infinity."""
    return isinstance(end, float) and math.isinf(end)


def from_line(t: Number, low: Number, high: Number) -> Array:
    """A smooth map from the real line onto a support, exponential towards each end."""
    if is_open(low):
        if is_open(high):
            return jnp.sinh(t)
        return high - jnp.exp(-t)
    return low + (jnp.exp(t) if is_open(high) else (high - low) * jax.nn.sigmoid(t))


def to_line(x: Array, low: Number, high: Number) -> Array:
    if is_open(low):
        if is_open(high):
            return jnp.arcsinh(x)
        return -jnp.log(high - x)
    return jnp.log(x - low) - (0 if is_open(high) else jnp.log(high - x))


def reach(dtype: Any) -> float:
    """How far along the line `from_line` stays within the range of floats."""
    return -math.log(np.finfo(dtype).tiny) - 1


def continuous_quantile(
    family: Any, below: Array, above: Array, p: dict[str, Array], near: Array | None = None
) -> Array:
    """Newton's method on the log-odds from `near`, in a bracket that bisection falls back on."""
    goal = jnp.log(below) - jnp.log(above) + 0 * sum(p.values())

    def error_and_slope(
        x: Array, family: Any, p: dict[str, Array], goal: Array
    ) -> tuple[Array, Array]:
        lower, upper = family.masked_tails(x, p)
        return lower - upper - goal, jnp.exp(family.masked_density(x, p) - lower - upper)

    still = lax.stop_gradient((family, p, goal))
    support = [end if is_open(end) else lax.stop_gradient(end) for end in family.support(p)]

    def narrow(state: PyTree) -> PyTree:
        count, t, left, right, last, done = state
        x, stretch = jax.jvp(lambda t: from_line(t, *support), (t,), (jnp.ones_like(t),))
        error, slope = error_and_slope(x, *still)
        left = jnp.where(error < 0, t, left)
        right = jnp.where(error < 0, right, t)
        newton = t - error / (slope * stretch)
        good = (newton >= left) & (newton <= right) & (jnp.abs(newton - t) < last / 2)
        moved = jnp.where(done, t, jnp.where(good, newton, (left + right) / 2))
        settled = (
            good & (jnp.abs(error) < epsilon(t) ** tolerances.NEAR)
            | (moved == t)
            | jnp.isnan(error)
        )
        change = jnp.where(good, jnp.abs(moved - t), right - left)
        return count + 1, moved, left, right, change, settled

    far = jnp.full_like(still[2], reach(goal.dtype))
    first = 0 if near is None else to_line(lax.stop_gradient(near), *support).clip(-far, far)
    start = (0, jnp.zeros_like(far) + first, -far, far, far, jnp.zeros(far.shape, bool))
    t = lax.while_loop(lambda s: (s[0] < _MOST_STEPS) & ~s[5].all(), narrow, start)[1]

    def polish(_: int, x: Array) -> Array:
        """Two steps of this also carry the first three derivatives of the root."""
        error, slope = error_and_slope(x, family, p, goal)
        usable = (jnp.abs(error) < _POLISHABLE) & (slope > 0) & (slope < jnp.inf)
        return x - jnp.where(usable, error, 0) / jnp.where(usable, slope, 1)

    return lax.fori_loop(0, 2, polish, from_line(t, *support)) + 0 * goal


def many_quantiles(family: Any, u: Array, p: dict[str, Array]) -> Array:
    """For many probabilities and one distribution, by cubics through a table in the log-odds.

    It is used only where it is seen to be right to about 1e-7 of the distribution's local scale.
    """
    if u.size < _TABULATED_FROM or any(map(jnp.ndim, p.values())):
        return family.invert(u, 1 - u, p)
    odds = np.linspace(-_MOST_ODDS, _MOST_ODDS, _KNOTS)
    below = (1 / (1 + np.exp(-odds))).astype(u.dtype)
    step = odds[1] - odds[0]
    x = family.invert(below, below[::-1], p)
    rise = step * below * below[::-1] * jnp.exp(-family.masked_density(x, p))
    # With every other knot left out, the error would be 16 times as large.
    between = (x[:-2:2] + x[2::2]) / 2 + (rise[:-2:2] - rise[2::2]) / 4
    allowed = 3e-5 * rise[1::2] + 100 * epsilon(x) * jnp.abs(x[1::2])
    place = (log(u / (1 - u)) + _MOST_ODDS) / step

    def interpolated() -> Array:
        i = jnp.floor(place).astype(np.int32)
        t = place - i
        gap = jnp.diff(x)[i]
        first = rise[i]
        last = rise[i + 1]
        return x[i] + t * (gap + (1 - t) * ((1 - t) * (first - gap) - t * (last - gap)))

    usable = jnp.all(jnp.abs(between - x[1::2]) <= allowed) & jnp.all(
        (place > 0) & (place < _KNOTS - 1)
    )
    return lax.cond(usable, interpolated, lambda: family.invert(u, 1 - u, p).astype(x.dtype))


def discrete_quantile(family: Any, below: Array, above: Array, p: dict[str, Array]) -> Array:
    """The least whole number whose CDF reaches `below`: double the step, then halve it."""
    family, below, above, p = lax.stop_gradient((family, below, above, p))
    slack = 64 * epsilon(jnp.asarray(below))

    def search(state: PyTree) -> PyTree:
        count, short, step, growing = state
        lower, upper = family.masked_tails(short + step, p)
        reached = jnp.where(
            below < above, lower >= jnp.log(below) - slack, upper <= jnp.log(above) + slack
        )
        growing &= ~reached
        next_step = jnp.where(growing, 2 * step, jnp.floor(step / 2))
        return count + 1, jnp.where(reached, short, short + step), next_step, growing

    short = family.support(p)[0] - 1 + jnp.zeros_like(below + sum(p.values()))
    start = (0, short, jnp.ones_like(short), jnp.ones(short.shape, bool))
    return lax.while_loop(lambda s: (s[0] < _MOST_STEPS) & (s[2] > 0).any(), search, start)[1] + 1


def nodes(family: Any, p: dict[str, Array]) -> tuple[Array, Array]:
    """Points and weights that give expectations under the family."""
    dtype = jnp.result_type(*p.values())
    if family.discrete:
        ends = jnp.array([1e-17, 1.0], dtype)
        first, last = family.masked_inverse(ends, ends[::-1], p)
        span = last - first + 1
        steps = jnp.arange(_LATTICE + 1, dtype=dtype)
        # Cells are of one width about a peak. From the start of the support, where a heavy tail has
        # most of its mass, they are single values at first and then grow geometrically.
        half = _LATTICE // 2
        growing = jnp.maximum(jnp.floor(half * (span / half) ** (steps / half - 1) + 0.5), steps)
        from_start = (first <= family.support(p)[0]) & (span > _LATTICE)
        edges = jnp.where(
            from_start, jnp.where(steps > half, growing, steps), steps * jnp.ceil(span / _LATTICE)
        )
        widths = jnp.diff(edges)
        x = first + edges[:-1] + jnp.floor(widths / 2)
        weights = widths * jnp.exp(family.masked_density(x, p))
        return x, weights / weights.sum()
    kept = _SHARE > np.finfo(dtype).tiny ** 0.5
    tail = _SHARE[kept].astype(dtype) / 2
    weight = _WEIGHT[kept].astype(dtype)
    x = family.invert(np.append(tail, 1 - tail), np.append(1 - tail, tail), p)
    return x, jnp.tile(weight, 2)
