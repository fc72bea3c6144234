"""Running a span of replicates in this process: a quick pass, then a careful one for the rest."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from gofjax.engine.backends.device_rows import DeviceRows
from gofjax.engine.backends.interface import Backend, Batch, Declined, Indices
from gofjax.engine.backends.job import Job, Reduction, Replicate
from gofjax.engine.backends.workload import ALONE, Series, Workload
from gofjax.engine.base.records import Array
from gofjax.engine.choice import backends

T = TypeVar("T")


class Totals(NamedTuple):
    """What a span gives in place of its outcome, once a reduction serves."""

    counts: np.ndarray


class Runner:
    """A job, ready to run any range of its `count` replicates from any thread.

    Each pass goes to the first back end that does not decline it.
    """

    def __init__(
        self,
        job: Job,
        words: Array,
        count: int,
        batch: int | None,
        reduction: Reduction | None = None,
        series: Series = ALONE,
    ) -> None:
        self.workload = Workload(job, words, count, batch, series)
        self._reduction = reduction
        self._backends = backends()
        self._batches: dict[Backend, Batch] = {}

    @property
    def preferred(self) -> Batch:
        """The one that expects to run the quick pass."""
        return next(batch for batch in map(self._batch, self._backends) if batch.accepted)

    @property
    def compiles(self) -> bool:
        """Whether that is the last resort."""
        return not any(self._batch(backend).accepted for backend in self._backends[:-1])

    @property
    def last_resort(self) -> Batch:
        """The one that never declines, and that long runs end on."""
        return self._batch(self._backends[-1])

    def __call__(self, start: int, stop: int, abandoned: threading.Event | None = None) -> Any:
        """The span's `Replicate`, or its `Totals`."""
        span = range(start, stop)
        reduction = self._reduction
        if reduction is None or start < reduction.first:
            return self.at(span, abandoned)
        share = len(span) / self.workload.count
        counts, failed = self._offer(lambda batch: batch.count(span, reduction, share, abandoned))
        if self.workload.job.retries and len(failed):
            counts = counts + reduction(*self._retry(span, failed, abandoned))
        return Totals(counts)

    def at(self, indices: Indices, abandoned: threading.Event | None = None) -> Replicate:
        """The outcomes of these replicates."""
        share = len(indices) / self.workload.count
        outcome = self._offer(lambda batch: batch.run(indices, False, share, abandoned))
        success = outcome[1]
        if not self.workload.job.retries or success.all():
            return outcome
        failed = np.flatnonzero(~success)
        again = self._retry(indices, failed, abandoned)
        outcome = jax.tree.map(np.array, outcome)
        for whole, part in zip(jax.tree.leaves(outcome), jax.tree.leaves(again), strict=True):
            whole[failed] = part
        return outcome

    def keep(
        self, rows: DeviceRows, start: int, stop: int, abandoned: threading.Event | None = None
    ) -> np.ndarray:
        """Write the span's results into `rows`, and give its successes."""
        span = range(start, stop)
        share = len(span) / self.workload.count
        with jax.enable_x64(self.workload.x64):
            success = np.array(self._offer(lambda batch: batch.keep(span, rows, share, abandoned)))
            failed = np.flatnonzero(~success)
            if self.workload.job.retries and len(failed):
                results, success[failed] = self._retry(span, failed, abandoned)
                rows.write(results, start + failed)
        return success

    def _retry(
        self, indices: Indices, places: np.ndarray, abandoned: threading.Event | None
    ) -> Replicate:
        share = len(indices) / self.workload.count
        if isinstance(indices, range):
            failed = (indices.start + places).astype(np.int32)
        else:
            failed = indices[places]
        return self._offer(lambda batch: batch.run(failed, True, share, abandoned))

    def _offer(self, work: Callable[[Batch], T]) -> T:
        for backend in self._backends[:-1]:
            with contextlib.suppress(Declined):
                return work(self._batch(backend))
        return work(self.last_resort)

    def _batch(self, backend: Backend) -> Batch:
        if backend not in self._batches:
            with self.workload.setting_up():
                if backend not in self._batches:
                    self._batches[backend] = backend.batch(self.workload)
        return self._batches[backend]
