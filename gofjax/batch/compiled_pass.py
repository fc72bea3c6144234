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

from gofjax.batch import resources
from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.program import Devices, Program, placement
from gofjax.batch.reduction import Reduction
from gofjax.core.engine import settings
from gofjax.core.program_cache import remember, signature
from gofjax.core.records import Array

Indices = np.ndarray | range
T = TypeVar("T")

# Nothing can stop a call once it has begun, so this is how long an interrupt may have to wait.
_SECONDS_PER_CALL = 0.5
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)


class Kernels:
    """A job's programs, with its data on the devices. A replicate's result takes `row_bytes`."""

    def __init__(
        self, job: Job, words: Array, count: int, batch: int | None, row_bytes: int
    ) -> None:
        leaves, self._structure = jax.tree.flatten(job)
        operands = [np.asarray(leaf) for leaf in (words, *leaves)]
        operands = [o.astype(jax.dtypes.canonicalize_dtype(o.dtype), copy=False) for o in operands]
        self.devices = _devices()
        self._demand = resources.Demand(job.size, job.parameters, row_bytes)
        self._key = (Program, self._structure, signature(operands), settings(), self.devices)
        self._operands = jax.device_put(operands, placement(self.devices))
        self._share = -(-count // len(self.devices))
        device = resources.planned_for(self.devices)
        usual, self.platform = resources.lane_count(job.size, self._share, device), device.platform
        lanes = min(int(batch), self._share) if batch else usual
        # The most lanes for each pass. One that runs out of memory shrinks, and the other does not.
        self._lanes = {False: lanes, True: lanes}
        self._shape = self.program(False, count).shape
        resources.keep_freed_memory()

    @property
    def grain(self) -> int:
        """The replicates in one chunk on every device."""
        return self._shape.lanes * len(self.devices)

    @property
    def capacity(self) -> int:
        return self.grain * self._shape.chunks

    def program(self, careful: bool, count: int) -> Program:
        """The one for a pass that has so many replicates still to run."""
        share = -(-count // len(self.devices)) if careful else self._share
        shape = self._demand.shape(self._lanes[careful], share, careful, self.platform)
        own = (self._structure, self._operands, careful, shape, self.devices)
        return remember((*self._key, careful, shape), lambda: Program(*own))

    def __call__(
        self, indices: Indices, careful: bool, abandoned: threading.Event | None
    ) -> Outcome:
        """Arrays that may be read-only."""
        parts = self._in_calls(indices, careful, abandoned, _fetched)
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def reduced(
        self, indices: range, reduction: Reduction, abandoned: threading.Event | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The quick pass's counts, and the places of its failures."""

        def count(outcome: Outcome, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
            totals, complete = jax.device_get(_counted(reduction, outcome, shares))
            failed = np.flatnonzero([] if complete else ~_fetched(outcome[1], shares))
            return totals, failed, shares.sum()

        totals, failed, lengths = zip(
            *self._in_calls(indices, False, abandoned, count), strict=True
        )
        pairs = zip(failed, np.cumsum([0, *lengths]), strict=False)
        return np.array(totals, np.int64).sum(0), np.concatenate(
            [own + first for own, first in pairs]
        )

    def _in_calls(
        self,
        indices: Indices,
        careful: bool,
        abandoned: threading.Event | None,
        read: Callable[[Outcome, np.ndarray], T],
    ) -> list[T]:
        """What `read` makes of each call's outcome, given how many of each device's rows count."""
        parts, count = [], len(indices)
        while len(indices):
            if abandoned is not None and abandoned.is_set():
                raise CancelledError
            program = self.program(careful, count)
            lanes = program.shape.lanes
            some = indices[: lanes * program.pace * len(self.devices)]
            try:
                parts.append(read(*self._call(program, some)))
                indices = indices[len(some) :]
            # JAX raises the first on a program's first call, and the second on later ones.
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if not _OUT_OF_MEMORY.search(str(error)) or lanes == 1:
                    raise
                self._lanes[careful] = lanes // 2
        return parts

    def _call(self, program: Program, indices: Indices) -> tuple[Outcome, np.ndarray]:
        kernel, shape, width = program.compiled(), program.shape, len(self.devices)
        ends = np.arange(width + 1) * len(indices) // width
        shares = np.diff(ends)
        if isinstance(indices, range):
            listed, firsts = program.in_order, indices.start + ends[:-1]
        else:
            places = ends[:-1, None] + np.arange(shape.capacity)
            listed, firsts = indices.take(places.ravel(), mode="clip"), 0 * shares
        extents, began = np.stack([firsts, shares], 1).astype(np.int32), time.perf_counter()
        outcome = kernel(listed, extents, *self._operands)
        outcome[1].block_until_ready()
        each = (time.perf_counter() - began) / -(-shares[-1] // shape.lanes)
        # Rounded up, or a call that mostly waits for its slowest lane would never be given more.
        program.pace = min(math.ceil(_SECONDS_PER_CALL / each), shape.chunks)
        return outcome, shares


def _fetched(outcome: Any, shares: np.ndarray) -> Any:
    def used(rows: np.ndarray) -> np.ndarray:
        if len(shares) == 1:
            return rows[: shares[0]]
        pairs = zip(np.split(rows, len(shares)), shares, strict=True)
        return np.concatenate([own[:count] for own, count in pairs])

    return jax.tree.map(used, jax.device_get(jax.tree.map(_pinned, outcome)))


def _pinned(rows: Any) -> Any:
    """A GPU copies to pinned memory some 25 times as fast as to any other."""
    if next(iter(rows.devices())).platform != "gpu":
        return rows
    return jax.device_put(rows, rows.sharding.with_memory_kind("pinned_host"))


@jax.jit
def _counted(reduction: Reduction, outcome: Outcome, shares: Array) -> tuple[Array, Array]:
    results, success = outcome
    used = (jnp.arange(len(success) // len(shares)) < shares[:, None]).reshape(-1)
    return reduction(results, success & used), jnp.all(success | ~used)


def _devices() -> Devices:
    """Every local device, unless `jax.default_device` has picked one."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)
