"""Judging a step by its gain ratio, and adapting the damping to that.

The thresholds on the ratio are the usual ones for a trust region (Nocedal and Wright 2006,
chapter 4; Moré 1978). The factors are the project's own, set on NIST's problems.
"""

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number
from gofjax.model.expansion import Expansion
from gofjax.solvers.resolution import ROUNDINGS, Resolution
from gofjax.solvers.steps import predicted_fall

# A step is accepted if it gains this share of what was promised. The model is poor below the
# second, and good above the third.
ACCEPTABLE_GAIN = 1e-4
_POOR_GAIN = 0.25
_GOOD_GAIN = 0.75
# What the damping is multiplied by after a poor step, and after a good one.
_TIGHTENING = 2
_EASING = 0.2
# After a rejection it is multiplied by the first, and by more each time in a row, up to the second.
_FIRST_INCREASE = 3
_MOST_INCREASE = 16


def gain_ratio(
    old: Expansion, new: Expansion, step: Array, allowance: Number, resolution: Resolution
) -> Array:
    """The fall in the cost, with any `allowance` for going uphill, over that which was predicted.

    Near the optimum the difference of two costs is rounding error. The mean of the two gradients
    gives the same fall without cancelling, which is what carries the last digits.
    """
    predicted = predicted_fall(old, step)
    fall = old.value - new.value
    size = jnp.abs(old.value)
    noise = ROUNDINGS * (epsilon(step) * size + jnp.sqrt(resolution.rounding * size))
    noise += resolution.close_enough
    by_slopes = -jnp.sum((old.gradient + new.gradient) * step) / 2
    fall = jnp.where((predicted < noise) & (jnp.abs(fall) < noise), by_slopes, fall + allowance)
    return jnp.where(predicted > 0, fall / predicted, -1)


def after_acceptance(damping: Array, ratio: Array, gradually: bool) -> Array:
    """The damping for the next step. Unless it eases `gradually`, one good step removes it all."""
    eased = damping * (_EASING if gradually else 0.0)
    kept = damping * jnp.where(ratio < _POOR_GAIN, _TIGHTENING, 1)
    return jnp.where(ratio > _GOOD_GAIN, eased, kept)


def if_rejected(damping: Array, last: Array, accepted: Array, softest: Array) -> Array:
    """The damping to use should the next step fail. Less than the `softest` curvature is idle."""
    in_a_row = jnp.clip(2 * damping / last, _FIRST_INCREASE, _MOST_INCREASE)
    factor = jnp.where(accepted, _FIRST_INCREASE, in_a_row)
    return jnp.maximum(damping * factor, softest / 2)
