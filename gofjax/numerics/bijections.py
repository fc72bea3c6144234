"""Maps between bounded parameters and the whole line, for samplers."""

import jax
import jax.numpy as jnp

from gofjax.engine.base.records import Array


def constrain(u: Array, lower: Array, upper: Array) -> Array:
    """From the whole line to the inside of the bounds."""
    has_lower = jnp.isfinite(lower)
    has_upper = jnp.isfinite(upper)
    low = jnp.where(has_lower, lower, 0)
    high = jnp.where(has_upper, upper, 0)
    grown = jnp.exp(jnp.where(has_lower ^ has_upper, u, 0))
    between = low + (high - low) * jax.nn.sigmoid(u)
    return jnp.where(
        has_lower, jnp.where(has_upper, between, low + grown), jnp.where(has_upper, high - grown, u)
    )


def unconstrain(theta: Array, lower: Array, upper: Array) -> Array:
    has_lower = jnp.isfinite(lower)
    has_upper = jnp.isfinite(upper)
    above = jnp.log(theta - lower)
    below = jnp.log(upper - theta)
    return jnp.where(
        has_lower, jnp.where(has_upper, above - below, above), jnp.where(has_upper, below, theta)
    )
