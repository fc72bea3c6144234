"""The curvature that Gauss-Newton and scoring steps leave out, learnt from the gradients.

With large residuals or few counts those steps converge slowly. Near the optimum they give way to
BFGS updates for as long as they mispredict, much as in Fletcher and Xu (1987). Steps by the
chord method, which have no curvature of their own, always do.
"""

import jax.numpy as jnp

from gofjax.engine.base.records import Array, replace
from gofjax.model.expansion import Expansion

# A curvature mispredicts if it is out by this share along the last step.
_MISFIT = 0.1
# The share for a curvature that is to be corrected at every step.
ALWAYS = 0.0


def corrected(
    old: Expansion, new: Expansion, step: Array, near: Array, misfit: float = _MISFIT
) -> Expansion:
    """`new`, with the curvature to step by. `step` led to it, and was taken by `old`'s."""
    change = new.gradient - old.gradient
    image = jnp.sum(old.curvature * step, 1)
    seen = jnp.sum(change * step)
    own = jnp.sum(new.curvature * step * step[:, None])
    learnt = old.curvature - image * (image / jnp.sum(image * step))[:, None]
    learnt += change * (change / seen)[:, None]
    wrong = near & (seen > 0) & (jnp.abs(own - seen) > misfit * seen)
    return replace(new, curvature=jnp.where(wrong, learnt, new.curvature))
