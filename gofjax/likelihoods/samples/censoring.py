"""A censored sample in order, with estimates of its law and of how it came to be censored.

Values may be censored on the right, on the left, or on both if every left limit is below every
right one. Censoring is taken to be independent of the values, as the likelihood takes it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.distributions.base.product_limit import censored_cdf, product_limit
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
        return jnp.asarray(product_limit(ends, jnp.ones_like(self.times)))

    def shares(self) -> tuple[Array, Array]:
        """Of the values, and of those left in view: from the start and after each time."""
        mirror = self.mirrored()
        cdf = censored_cdf(self.kinds == LEFT, self.kinds == RIGHT, jnp.ones_like(self.times))
        watched = (
            self.surviving(self.kinds == RIGHT) * mirror.surviving(mirror.kinds == RIGHT)[::-1]
        )
        return jnp.asarray(cdf), watched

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
