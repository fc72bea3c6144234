"""Counting replicates where they were computed, so that only the counts need be moved."""

import abc

from gofjax.core.records import Array, PyTree


class Reduction(abc.ABC):
    """A pytree, whose counts add over replicates. It serves for those from the index `first`."""

    first: int

    @abc.abstractmethod
    def __call__(self, results: PyTree, counted: Array) -> Array:
        """Counts over the rows that are `counted`, of NumPy arrays or of JAX's."""
