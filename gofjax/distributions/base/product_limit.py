"""The product-limit estimate of Kaplan and Meier (1958).

Each argument has a count for each time, in rising order. An estimate has one entry more: it holds
before the first time, and after each.
"""

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array


def still_at_risk(leaving: Array) -> Array:
    """How many are left just before each time."""
    return xp.cumsum(leaving[::-1])[::-1]


def product_limit(events: Array, leaving: Array) -> Array:
    """The share that has had no event. Those `leaving` had one, or were censored."""
    at_risk = still_at_risk(leaving)
    hazard = events / xp.where(at_risk > 0, at_risk, 1)
    return xp.concatenate([xp.ones_like(hazard[:1]), xp.cumprod(1 - hazard)])


def censored_cdf(left: Array, right: Array, leaving: Array) -> Array:
    """With values censored on the `left`, which all come before those censored on the `right`."""
    upwards = 1 - product_limit(leaving - right, leaving)
    downwards = product_limit((leaving - left)[::-1], leaving[::-1])[::-1]
    # Each of those is the plain share where only the other has anything to correct.
    so_far = xp.concatenate([xp.zeros_like(leaving[:1]), xp.cumsum(leaving)])
    return upwards + downwards - so_far / so_far[-1]
