"""Passes over some replicates with a job's compiled kernels."""

import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.backends.device_rows import DeviceRows
from gofjax.engine.backends.interface import Batch, Indices, Schedule
from gofjax.engine.backends.job import Reduction, Replicate
from gofjax.engine.backends.workload import Workload
from gofjax.engine.backends.xla import pools
from gofjax.engine.backends.xla.kernel import Kernel, placement
from gofjax.engine.base import blas, devices
from gofjax.engine.base.machine import keep_freed_memory, thread_count
from gofjax.engine.base.program_cache import remember, signature
from gofjax.engine.base.records import Array
from gofjax.engine.base.settings import settings

T = TypeVar("T")

# Nothing can stop a call once it has begun, so this is how long an interrupt may have to wait.
_SECONDS_PER_CALL = 0.5
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)
# Each thread gets several spans, so that none is left waiting for another's last.
_SPANS_PER_THREAD = 6
# Several devices, or an accelerator, need only so many threads to keep them fed.
_FEEDERS = 3


class XlaBatch(Batch):
    """A job's kernels, with its data on the devices."""

    def __init__(self, workload: Workload) -> None:
        job = workload.job
        self._workload = workload
        leaves, self._structure = jax.tree.flatten(job)
        self._operands = list(map(_canonical, (workload.words, *leaves)))
        self._placed: dict[bool, list[Array]] = {}
        self.devices = devices.local_devices()
        device = devices.described(self.devices[0])
        size = pools.size_on(device, job)
        uneven = workload.staged(careful=False).trace.has_uneven_loop
        self._demand = pools.Demand(size, job.parameters, workload.row_bytes, uneven)
        self._key = (Kernel, self._structure, signature(self._operands), settings(), self.devices)
        self._share = math.ceil(workload.count / len(self.devices))
        self.platform = device.platform
        if workload.lanes:
            lanes = min(int(workload.lanes), self._share)
        else:
            lanes = pools.lane_count(size, self._share, device, job.shared)
        # The most lanes for each pass. One that runs out of memory shrinks, and the other does not.
        self._lanes = {False: lanes, True: lanes}
        self._shape = self.kernel(False, workload.count).shape
        keep_freed_memory()

    def schedule(self, checkpointed: bool) -> Schedule:
        chunk = self._shape.lanes * len(self.devices)
        capacity = chunk * self._shape.chunks
        alone = self.platform == "cpu" and len(self.devices) == 1
        threads = thread_count() if alone else _FEEDERS
        rounds = _SPANS_PER_THREAD
        if not checkpointed:  # each span ends with some lanes idle
            rounds = min(rounds, math.ceil(self._workload.count / (threads * capacity // 2 + 1)))
        grain = chunk if alone else capacity
        return Schedule(threads=threads, spans=threads * rounds, grain=grain, longest=capacity)

    def prepare(self, careful: bool) -> None:
        self.kernel(careful, self._workload.count).compiled()

    def kernel(self, careful: bool, count: int) -> Kernel:
        """The one for a pass that has so many replicates still to run."""
        share = math.ceil(count / len(self.devices)) if careful else self._share
        shape = self._demand.shape(self._lanes[careful], share, careful, self.platform)

        def build() -> Kernel:
            return Kernel(self._structure, self._operands, careful, shape, self.devices)

        return remember((*self._key, careful, shape), build)

    def run(
        self, indices: Indices, careful: bool, share: float, abandoned: threading.Event | None
    ) -> Replicate:
        parts = self._in_calls(indices, careful, abandoned, _fetched)
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def count(
        self, span: range, reduction: Reduction, share: float, abandoned: threading.Event | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """They are counted on the device."""

        def read(outcome: Replicate, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
            totals, complete = jax.device_get(_counted(reduction, outcome, shares))
            failed = np.flatnonzero([] if complete else ~_fetched(outcome[1], shares))
            return totals, failed, shares.sum()

        with jax.enable_x64(self._workload.x64):
            calls = self._in_calls(span, False, abandoned, read)
        totals, failed, lengths = zip(*calls, strict=True)
        firsts = np.cumsum([0, *lengths[:-1]])
        places = [own + first for own, first in zip(failed, firsts, strict=True)]
        return np.array(totals, np.int64).sum(0), np.concatenate(places)

    def keep(
        self, span: range, rows: DeviceRows, share: float, abandoned: threading.Event | None
    ) -> np.ndarray:
        """Only the successes come to the host, and those only if some failed."""
        first = span.start

        def read(outcome: Replicate, shares: np.ndarray) -> np.ndarray:
            nonlocal first
            complete = _is_complete(outcome[1], shares)
            success = np.ones(shares.sum(), bool) if complete else _fetched(outcome[1], shares)
            rows.write_ranges(outcome[0], first, shares)
            first += len(success)
            return success

        return np.concatenate(self._in_calls(span, False, abandoned, read))

    def _in_calls(
        self,
        indices: Indices,
        careful: bool,
        abandoned: threading.Event | None,
        read: Callable[[Replicate, np.ndarray], T],
    ) -> list[T]:
        """What `read` makes of each call's outcome, given how many of each device's rows count."""
        parts = []
        count = len(indices)
        while len(indices):
            if abandoned is not None and abandoned.is_set():
                raise CancelledError
            kernel = self.kernel(careful, count)
            lanes = kernel.shape.lanes
            some = indices[: lanes * kernel.pace * len(self.devices)]
            try:
                parts.append(read(*self._call(kernel, some)))
                indices = indices[len(some) :]
            # JAX raises the first on a program's first call, and the second on later ones.
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if not _OUT_OF_MEMORY.search(str(error)) or lanes == 1:
                    raise
                self._lanes[careful] = lanes // 2
        return parts

    def _on_devices(self, careful: bool) -> list[Array]:
        """The operands of a pass. Those that it never reads are left where they are."""
        with self._workload.setting_up():
            if careful not in self._placed:
                *leaves, words, _ = self._workload.read_by(careful)
                read = [i for i, leaf in enumerate((words, *leaves)) if leaf is not None]
                placed = jax.device_put([self._operands[i] for i in read], placement(self.devices))
                for i, operand in zip(read, placed, strict=True):
                    self._operands[i] = operand
                self._placed[careful] = list(self._operands)
            return self._placed[careful]

    def _call(self, kernel: Kernel, indices: Indices) -> tuple[Replicate, np.ndarray]:
        call = kernel.compiled()
        operands = self._on_devices(kernel.careful)
        shape = kernel.shape
        width = len(self.devices)
        ends = np.arange(width + 1) * len(indices) // width
        shares = np.diff(ends)
        if isinstance(indices, range):
            listed = kernel.in_order
            firsts = indices.start + ends[:-1]
        else:
            places = ends[:-1, None] + np.arange(shape.capacity)
            listed = indices.take(places.ravel(), mode="clip")
            firsts = 0 * shares
        extents = np.stack([firsts, shares], 1).astype(np.int32)
        began = time.perf_counter()
        with blas.one_thread():  # since each core has a call of its own
            outcome = call(listed, extents, *operands)
            outcome[1].block_until_ready()
        each = (time.perf_counter() - began) / -(-shares[-1] // shape.lanes)
        # Rounded up, or a call that mostly waits for its slowest lane would never be given more.
        kernel.pace = min(math.ceil(_SECONDS_PER_CALL / each), shape.chunks)
        return outcome, shares


def _fetched(outcome: Any, shares: np.ndarray) -> Any:
    def used(rows: np.ndarray) -> np.ndarray:
        if len(shares) == 1:
            return rows[: shares[0]]
        pairs = zip(np.split(rows, len(shares)), shares, strict=True)
        return np.concatenate([own[:count] for own, count in pairs])

    return jax.tree.map(used, devices.fetched(outcome))


@jax.jit
def _counted(reduction: Reduction, outcome: Replicate, shares: Array) -> tuple[Array, Array]:
    results, success = outcome
    return reduction(results, success & _used(success, shares)), _is_complete(success, shares)


@jax.jit
def _is_complete(success: Array, shares: Array) -> Array:
    return jnp.all(success | ~_used(success, shares))


def _used(rows: Array, shares: Array) -> Array:
    return (jnp.arange(len(rows) // len(shares)) < shares[:, None]).reshape(-1)


def _canonical(leaf: Any) -> Array:
    array = leaf if devices.is_resident(leaf) else np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
