"""Kaplan and Meier's estimate of a distribution, and of how its values came to be censored.

Values may be censored on the right, on the left, or on both if every left limit is below every
right one. Censoring is taken to be independent of the values, as the likelihood takes it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.records import Array

# How a value is censored.
LEFT = -1
EXACT = 0
RIGHT = 1


class Ordered(NamedTuple):
    """Sorted times with their kinds. At one time, a value is seen before any is censored above."""

    times: Array
    kinds: Array

    @staticmethod
    def of(values: tuple[Array, Array], discrete: bool) -> "Ordered":
        return Ordered(*lax.sort(_times_and_kinds(values, discrete), num_keys=2))

    @staticmethod
    def order(values: tuple[Array, Array], discrete: bool) -> Array:
        """The rows, in the order in which `of` has them."""
        return jnp.lexsort(_times_and_kinds(values, discrete)[::-1])

    def mirrored(self) -> "Ordered":
        return Ordered(-self.times[::-1], -self.kinds[::-1])

    def surviving(self, ends: Array) -> Array:
        """The share that has not met one of these `ends`, from the start and after each time."""
        at_risk = jnp.cumsum(jnp.ones_like(self.times))[::-1]
        return jnp.append(1, jnp.cumprod(1 - ends / at_risk))

    def shares(self) -> tuple[Array, Array]:
        """Of the values, and of those left in view: from the start and after each time."""
        mirror = self.mirrored()
        upwards = 1 - self.surviving(self.kinds != RIGHT)
        downwards = mirror.surviving(mirror.kinds != RIGHT)[::-1]
        # Each of those is the plain share where only the other has anything to correct.
        plain = jnp.append(0, jnp.cumsum(jnp.ones_like(self.times))) / self.times.shape[0]
        watched = (
            self.surviving(self.kinds == RIGHT) * mirror.surviving(mirror.kinds == RIGHT)[::-1]
        )
        return upwards + downwards - plain, watched

    def right_limits(self, u: Array) -> Array:
        """A limit for each row, from uniform draws: its own, or one that it did not reach.

        This is the conditional bootstrap of Hjort (1985). A common limit stays what it is.
        """
        left = self.surviving(self.kinds == RIGHT)
        # Row k's limit is where the chance of no censoring first falls below its share of its own.
        place = jnp.searchsorted(-left[1:], -u * left[:-1], side="right")
        drawn = jnp.append(self.times, jnp.inf)[place]
        return jnp.where(self.kinds == RIGHT, self.times, drawn)


def _times_and_kinds(values: tuple[Array, Array], discrete: bool) -> tuple[jax.Array, jax.Array]:
    """A whole number's limit, which it may equal, is put half a step beyond."""
    low, high = values
    kinds = jnp.where(high == jnp.inf, RIGHT, jnp.where(low == -jnp.inf, LEFT, EXACT))
    times = jnp.where(kinds == LEFT, high, low) - (kinds / 2 * discrete).astype(low.dtype)
    return times, kinds.astype(jnp.int8)
