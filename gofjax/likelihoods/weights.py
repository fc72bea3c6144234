"""How much each unit of the data counts, with a field for each reason not to count it once."""

import jax.numpy as jnp

from gofjax.core.records import Array, record


@record
class Weights:
    """Each field has a value for every unit, or is None for all ones."""

    # 0 for a unit that is missing or is padding. The model is still evaluated there.
    mask: Array | None = None
    # How many independent observations had the unit's value; for expected data, on average.
    frequencies: Array | None = None
    # What one observation stands for, which may be negative. It makes no more observations.
    events: Array | None = None
    # How many times a replicate of the bootstrap or the jackknife takes the unit.
    resampled: Array | None = None

    @property
    def count(self) -> Array | None:
        """The number of observations in each unit."""
        return _times(_times(self.mask, self.frequencies), self.resampled)

    @property
    def factor(self) -> Array | None:
        """What each unit's cost is multiplied by."""
        return _times(self.count, self.events)

    def __mul__(self, other: "Weights") -> "Weights":
        return Weights(*map(_times, vars(self).values(), vars(other).values()))


ONCE = Weights()


def weigh(terms: Array, factor: Array | None) -> Array:
    """Each term times its factor. A term whose factor is 0 is absent, even if it is not finite."""
    return terms if factor is None else jnp.where(factor != 0, factor * terms, 0)


def _times(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a * b
