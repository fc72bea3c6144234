"""Recognising early that a search is running off along a valley with no bottom.

There the model tends to a limit, as a sigmoid does to a step or a line. The determinant of the
information falls for ever, and the cost by less and less, though each step promises a real gain.
A search that crawls back from such a limit is as slow, but its determinant rises. An optimum that
lies at infinity, as with separated data, is another matter: `infinite_optimum.py` finds that.
"""

from typing import NamedTuple

import jax.numpy as jnp

from gofjax.engine.base.arrays import select
from gofjax.engine.base.records import Array, Number
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem

# Progress is judged after every so many steps.
_STEPS = 8
# The fade is the fall in the log of the determinant's root. For each unit of it, the cost of a
# sound search falls by at least this many variances.
_LEAST_GAIN_PER_FADE = 2e-2
# Or else it falls by at least this share of what the step promised.
_LEAST_SHARE_OF_PROMISE = 0.1
# Fading faster than this, a search reaches the limit itself, where the verdict is certain.
_FASTEST_FADE = 2.0
# Once one search has run off, a later one counts as fading at least this fast.
_FADE_EXPECTED = 0.3
# The `runaway_mode` of a search that must go on regardless, of an ordinary one, and of one that
# follows a search that ran off. Each is also the factor on `_FADE_EXPECTED`, for the least fade.
NEVER = -1.0
POSSIBLE = 0.0
EXPECTED = 1.0
# Noise alone promises a χ² of less than twice the parameters and this much more.
_NOISE_MARGIN = 8
# A search that is promised a smaller χ² than this has converged.
NO_GAIN = 1e-6


class Progress(NamedTuple):
    """Where a search stood when it was last judged, and whether it was running off."""

    theta: Array
    cost: Array
    log_volume: Array
    diverging: Array

    @staticmethod
    def before(start: Array) -> "Progress":
        far = jnp.full((), jnp.inf, start.dtype)
        return Progress(theta=start, cost=far, log_volume=far, diverging=jnp.zeros((), bool))


def updated(
    problem: Problem,
    last: Progress,
    theta: Array,
    local: Expansion,
    decrement: Array,
    iterations: Array,
    runaway_mode: Number,
) -> Progress:
    """The latest record."""
    assert local.root is not None
    log_volume = jnp.sum(jnp.log(jnp.abs(jnp.diag(local.root)) + jnp.finfo(theta.dtype).tiny))
    fall = last.cost - local.value
    fade = last.log_volume - log_volume
    # A score test: on a plateau far from the data, what is promised is more than noise could give.
    variance = dispersion_of(problem, local.value - decrement / 2, len(theta))
    within_noise = decrement < (2 * len(theta) + _NOISE_MARGIN) * variance
    noise = within_noise & (decrement > NO_GAIN * variance)
    assumed_fade = jnp.clip(fade, _FADE_EXPECTED * runaway_mode, 1)
    spent = fall < _LEAST_GAIN_PER_FADE * variance * assumed_fade
    disappointed = fall < _LEAST_SHARE_OF_PROMISE * decrement
    diverging = noise & spent & disappointed & (fade < _FASTEST_FADE) & (runaway_mode != NEVER)
    if problem.space.bounded:
        diverging &= ~_nears_bound(problem, last.theta, theta)
    return select(
        iterations % _STEPS == 0,
        Progress(theta=theta, cost=local.value, log_volume=log_volume, diverging=diverging),
        last,
    )


def _nears_bound(problem: Problem, old: Array, new: Array) -> Array:
    """Whether a bound will stop one of the parameters that are changing most."""
    lower, upper = problem.space.box
    change = jnp.where(new == old, 0, jnp.abs(new - old) / (jnp.abs(new) + jnp.abs(old)))
    ahead = jnp.where(new > old, upper, lower)
    return jnp.any((change > jnp.max(change) / 4) & jnp.isfinite(ahead))
