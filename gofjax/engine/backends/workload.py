"""A run of a job, as every back end is given it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from gofjax.engine.backends.job import Job, run_lane
from gofjax.engine.backends.staging import Source, Staged
from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.program_cache import recall, remember, signature
from gofjax.engine.base.records import Array
from gofjax.engine.base.settings import settings

# A smaller array is moved in less time than it takes to find out whether it is read.
_LARGE = 2**16


class Series(NamedTuple):
    """A run's place in an analysis that makes about so many `runs` like it.

    One that `follows` another is no sign that more calls will come.
    """

    follows: bool = False
    runs: int = 1


ALONE = Series()


class Workload:
    """`count` replicates of a job, from the key `words`, with at most so many `lanes` if stated."""

    def __init__(
        self, job: Job, words: Array, count: int, lanes: int | None, series: Series = ALONE
    ) -> None:
        self.job = job
        self.words = words
        self.count = count
        self.lanes = lanes
        self.series = series
        self.x64 = widest_float() == np.float64
        self._device = getattr(jax.config, "jax_default_device", None)
        self._lock = threading.RLock()
        # The arguments of `run_lane`, whose last is the index.
        self._arguments = (job, words, np.int32(0))
        self.leaves, structure = jax.tree.flatten(self._arguments)
        self._key = (Workload, structure, signature(self.leaves), settings())
        # The shapes and types of one replicate's outcome.
        self.row = self.staged(careful=False).results
        self.row_bytes = sum(r.size * r.dtype.itemsize for r in jax.tree.leaves(self.row))

    def staged(self, careful: bool) -> Staged:
        """One replicate of the quick pass, or of the careful one."""
        source = Source(run_lane, (("careful", careful),))
        return remember((*self._key, careful), lambda: Staged(source, self._arguments))

    def read_by(self, careful: bool) -> list[Array | None]:
        """The leaves, with None for any large one that a pass never reads, and so need not move."""
        if all(np.size(leaf) < _LARGE for leaf in self.leaves):
            return self.leaves
        pairs = zip(self.leaves, self.staged(careful).trace.inputs_read, strict=True)
        return [leaf if read or np.size(leaf) < _LARGE else None for leaf, read in pairs]

    def staged_before(self, careful: bool) -> Staged | None:
        """The same, only if an earlier run like this one has traced it."""
        return recall((*self._key, careful))

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """One thread at a time, with JAX's settings as they were where the run began."""
        with self._lock, jax.enable_x64(self.x64), jax.default_device(self._device):
            yield
