"""Counts against simulated templates, with the templates' true contents profiled out.

As in Barlow and Beeston (1993), each bin has one multiplier t. Half its deviance is the maximum of
n log(1 - t) + Σ a log(1 + p t), for simulated counts a that each give p events. Each template has a
multiplier too, which holds its true total, whose error would otherwise pass into the yield. It
turns the 1 in that logarithm into a `base`, which is negative where a yield is well above the data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree
from gofjax.numerics import tolerances
from gofjax.numerics.elementary import log1p
from gofjax.numerics.linalg import solve_definite

# Far more than the inner searches need. It only ends one that has met NaN.
_MOST_STEPS = 200
# A step's effect is judged from this share of it. One more finishes a search that is so many σ off.
_NUDGE = 1e-3
_CLOSE = 0.01


class Bins(NamedTuple):
    """The observed counts; and with a column for each template, its effective counts, the share
    of the template that one of those is, and the events that one gives.
    """

    observed: Array
    simulated: Array
    shares: Array
    strengths: Array


def half_deviances(bins: Bins) -> Array:
    return _terms(bins, _holding_totals(bins))


def fitted_contents(bins: Bins) -> Array:
    """The true contents of the templates that best explain the counts."""
    n = bins.observed
    a = bins.simulated
    p = bins.strengths
    base = 1 + _holding_totals(bins) * bins.shares
    t = _multipliers(n, a, p, base)
    contents = a / jnp.where(a > 0, base + p * t[:, None], 1)
    # Events that no simulated one explains go to the strongest template, even if it has none here.
    left = jnp.where(n > 0, n / jnp.where(n > 0, 1 - t, 1) - jnp.sum(p * contents, 1), 0)
    strongest = jnp.arange(p.shape[1]) == jnp.argmax(_poles(p, base), 1)[:, None]
    more = jnp.where(strongest & (a == 0) & (p > 0), left[:, None] / jnp.where(p > 0, p, 1), 0)
    return contents + jnp.maximum(more, 0)


def _terms(bins: Bins, held: Array) -> Array:
    n = bins.observed
    a = bins.simulated
    p = bins.strengths
    moved = held * bins.shares
    t = _multipliers(n, a, p, 1 + moved)
    own = a * (log1p(jnp.where(a > 0, moved + p * t[:, None], 0)) - moved)
    return n * log1p(jnp.where(n > 0, -t, 0)) + own.sum(1)


def _poles(p: Array, base: Array) -> Array:
    """The t at which each template's fitted content would be infinite."""
    return jnp.where(p > 0, -base / jnp.where(p > 0, p, 1), -jnp.inf)


def _multipliers(n: Array, a: Array, p: Array, base: Array) -> Array:
    """Where the fitted count, Σ a p / (base + p t), is n / (1 - t); or as low as t may go."""

    def excess_and_fall(t: Array, n: Array, a: Array, p: Array, base: Array) -> tuple[Array, Array]:
        inverse = 1 / jnp.where(a > 0, base + p * t[:, None], 1)
        fall = jnp.sum(a * p * (base + p) * inverse**2, 1)
        return (1 - t) * jnp.sum(a * p * inverse, 1) - n, jnp.where(fall > 0, fall, 1)

    still = lax.stop_gradient((n, a, p, base))
    lowest = jnp.max(jnp.where(n[:, None] > 0, _poles(p, base), -1), 1)

    def rise(state: PyTree) -> PyTree:
        count, t, _ = state
        excess, fall = excess_and_fall(t, *still)
        return (
            count + 1,
            t + jnp.maximum(excess, 0) / fall,
            jnp.any(excess > epsilon(t) ** tolerances.AGREEMENT * (1 + still[0])),
        )

    # The excess is convex, so Newton's method rises surely from any one template's own root.
    roots = (a * p - n[:, None] * base) / (p * (a + n[:, None]))
    first = lax.stop_gradient(jnp.maximum(jnp.where(a * p > 0, roots, -jnp.inf).max(1), lowest))
    t = lax.while_loop(lambda s: s[2] & (s[0] < _MOST_STEPS), rise, (0, first, True))[1]
    # One more step carries the root's derivative, and so three of the maximum's.
    excess, fall = excess_and_fall(t, n, a, p, base)
    return jnp.where(n > 0, jnp.where(t > lowest, t + excess / lax.stop_gradient(fall), lowest), 1)


def _holding_totals(bins: Bins) -> Array:
    """The templates' multipliers, which maximise a concave sum of logarithms; NaN if not found."""

    def slope(held: Array, bins: Bins) -> Array:
        return jax.grad(lambda h: _terms(bins, h).sum())(held)

    still = lax.stop_gradient(bins)
    count = bins.shares.shape[1]
    n, a, shares, p = still

    def arguments(held: Array) -> Array:
        """Of the logarithms. With no simulated event there is none, but the limit of its range."""
        base = 1 + held * shares
        return base + p * jnp.where(a > 0, _multipliers(n, a, p, base)[:, None], 1)

    def climb(state: PyTree) -> PyTree:
        steps, held, _, _ = state
        hessian, gradient = jax.jacfwd(lambda h: (slope(h, still),) * 2, has_aux=True)(held)
        step = solve_definite(-hessian, gradient)[0]
        distance = jnp.sqrt(jnp.abs(step @ gradient))
        reach = jnp.max(jnp.abs(arguments(held + _NUDGE * step) / arguments(held) - 1)) / _NUDGE
        room = jnp.max(-step * shares / (1 + held * shares + p))
        damping = jnp.maximum(jnp.fmin(distance, 2 * reach), 2 * room)
        return steps + 1, held + step / (1 + damping), -hessian, distance

    def far(state: PyTree) -> Array:
        return (state[3] > epsilon(shares) ** tolerances.NEAR) & (state[0] < _MOST_STEPS)

    start = (0, _first_totals(still), jnp.eye(count, dtype=a.dtype), jnp.ones((), a.dtype))
    _, held, curvature, distance = lax.while_loop(far, climb, start)
    held = jnp.where(distance < _CLOSE, held, jnp.nan)
    return held + solve_definite(curvature, slope(held, bins))[0]


def _first_totals(bins: Bins) -> Array:
    """The multipliers that would be right if the data had the templates' own shape."""
    n, a, shares, p = bins
    expected = jnp.sum(a * p)
    weighs = shares > 0
    t = 1 - n.sum() / jnp.where(expected > 0, expected, 1)
    each = 1 / jnp.where(weighs, shares, 1)
    least = -jnp.min(jnp.where(weighs, (1 / 2 + p) * each, jnp.inf), 0)
    return jnp.maximum(-t * jnp.max(p * each, 0), least)
