"""Jobs: what a back end runs for each of many indices."""

import abc
from typing import ClassVar

import jax

from gofjax.engine.base.keys import typed_key
from gofjax.engine.base.records import Array, PyTree

# A result, and whether it succeeded.
Replicate = tuple[PyTree, Array]


class Job(abc.ABC):
    """A pure function of a key and an index, as a pytree that holds everything it reads."""

    # Whether a replicate is made from its key, and not looked up by its index.
    random: ClassVar[bool] = True

    @property
    def retries(self) -> bool:
        """Whether a replicate that fails should be run again with `careful`."""
        return True

    @abc.abstractmethod
    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        """One replicate's result, and whether it succeeded."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """Roughly how many numbers one replicate works on, which sizes the chunks."""

    @property
    def straggles(self) -> bool:
        """Whether replicates take such different times that few should share a CPU's core."""
        return False

    @property
    def shared(self) -> int:
        """The size of the largest array that every replicate reads, such as a design matrix."""
        return 0

    @property
    def parameters(self) -> int:
        """The side of the largest matrix that a replicate factorises."""
        return 0


class Reduction(abc.ABC):
    """Counts replicates where they were computed, so that only the counts need be moved.

    It is a pytree, whose counts add over replicates. It serves for those from the index `first`.
    """

    first: int

    @abc.abstractmethod
    def __call__(self, results: PyTree, counted: Array) -> Array:
        """Counts over the rows that are `counted`, of NumPy arrays or of JAX's."""


def run_lane(job: Job, words: Array, index: Array, careful: bool) -> Replicate:
    """A lane's key depends on its index and on nothing else."""
    return job.run(jax.random.fold_in(typed_key(words), index), index, careful)
