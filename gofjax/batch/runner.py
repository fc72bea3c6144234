"""Running a span of replicates in this process: a quick pass, then a careful one for the rest."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from gofjax.batch.compiled_pass import Indices, Kernels
from gofjax.batch.host_pass import HostPass, is_outgrown
from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.reduction import Reduction
from gofjax.core.records import Array, widest_float


class Totals(NamedTuple):
    """What a span gives in place of its outcome, once a reduction serves."""

    counts: np.ndarray


class Runner:
    """A job, ready to run any range of its `count` replicates from any thread.

    Each pass is made with NumPy if that looks quicker than compiling it.
    """

    def __init__(
        self,
        job: Job,
        words: Array,
        count: int,
        batch: int | None,
        reduction: Reduction | None = None,
    ) -> None:
        self._reduction = reduction
        self._job, self._count, self._run = job, count, (job, words, count, batch)
        self._x64 = widest_float() == np.float64
        self._device = getattr(jax.config, "jax_default_device", None)
        self._lock = threading.Lock()
        self._kernels: Kernels | None = None
        self._on_host = {False: HostPass(job, words, count, batch, False)}
        # The shapes and types of one replicate's outcome.
        self.row = self._on_host[False].interpretation.results
        self.row_bytes = sum(r.size * r.dtype.itemsize for r in jax.tree.leaves(self.row))

    @property
    def host_lanes(self) -> int | None:
        """How many replicates NumPy takes at once, or None if the run is compiled."""
        quick = self._on_host[False]
        return quick.lanes if quick.in_use else None

    @property
    def retries_compiled(self) -> bool:
        """Whether an earlier run like this one had enough failures to compile its careful pass."""
        return is_outgrown(*self._run[:2], True)

    @property
    def kernels(self) -> Kernels:
        if self._kernels is None:
            with self._as_at_the_start():
                self._kernels = self._kernels or Kernels(*self._run, self.row_bytes)
        return self._kernels

    def __call__(self, start: int, stop: int, abandoned: threading.Event | None = None) -> Any:
        """The span's `Outcome`, or its `Totals`."""
        span, reduction = range(start, stop), self._reduction
        if reduction is None or start < reduction.first:
            return self.at(span, abandoned)
        if self.host_lanes:
            return Totals(np.asarray(reduction(*self.at(span, abandoned))))
        with jax.enable_x64(self._x64):
            counts, failed = self.kernels.reduced(span, reduction, abandoned)
        if self._job.retries and len(failed):
            share = len(span) / self._count
            counts = counts + reduction(*self._pass(_picked(span, failed), share, True, abandoned))
        return Totals(counts)

    def at(self, indices: Indices, abandoned: threading.Event | None = None) -> Outcome:
        share = len(indices) / self._count
        outcome = self._pass(indices, share, False, abandoned)
        if not self._job.retries or outcome[1].all():
            return outcome
        failed, outcome = np.flatnonzero(~outcome[1]), jax.tree.map(np.array, outcome)
        again = self._pass(_picked(indices, failed), share, True, abandoned)
        for whole, part in zip(jax.tree.leaves(outcome), jax.tree.leaves(again), strict=True):
            whole[failed] = part
        return outcome

    def _pass(
        self, indices: Indices, share: float, careful: bool, abandoned: threading.Event | None
    ) -> Outcome:
        if careful not in self._on_host:
            with self._as_at_the_start():
                if careful not in self._on_host:
                    self._on_host[careful] = HostPass(*self._run, careful)
        host = self._on_host[careful]
        outcome = (
            host(_picked(indices, np.arange(len(indices))), share, abandoned)
            if host.in_use
            else None
        )
        return outcome or self.kernels(indices, careful, abandoned)

    @contextlib.contextmanager
    def _as_at_the_start(self) -> Iterator[None]:
        """These settings can be made for one thread, and this may be another."""
        with self._lock, jax.enable_x64(self._x64), jax.default_device(self._device):
            yield


def _picked(indices: Indices, places: np.ndarray) -> np.ndarray:
    return (
        (indices.start + places).astype(np.int32) if isinstance(indices, range) else indices[places]
    )
