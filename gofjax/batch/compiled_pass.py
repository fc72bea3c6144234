"""A job's compiled kernels, and passes over some replicates with them, on every device."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gofjax.batch import resources
from gofjax.batch.kernel import Job, Outcome, Shape, make_kernel, run_chunk
from gofjax.core.compilation import build_program
from gofjax.core.program_cache import remember, signature
from gofjax.core.records import Array, widest_float

_CHUNKS_PER_CALL = 64
_BYTES_PER_CALL = 2**25
# Nothing can stop a call once it has begun, so this is how long an interrupt may have to wait.
_SECONDS_PER_CALL = 0.5
# Careful lanes finish at very different times, so on a CPU few of them share a chunk.
_CAREFUL_LANES = {"cpu": 4}
_CAREFUL_LANES_ELSEWHERE = 1024
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)


class Program:
    """A job's two kernels, each compiled when first needed. It holds none of the job's data."""

    def __init__(
        self,
        structure: Any,
        operands: list[Array],
        row_bytes: int,
        lanes: int,
        devices: tuple[Any, ...],
    ) -> None:
        self._structure, self.devices = structure, devices
        self._mesh = Mesh(np.array(devices), ("replicates",))
        self.everywhere = (
            NamedSharding(self._mesh, PartitionSpec()) if len(devices) > 1 else devices[0]
        )
        self._operands = [jax.ShapeDtypeStruct(o.shape, o.dtype) for o in operands]
        self._chunks = {careful: self._chunk(careful) for careful in (False, True)}
        self._compiled: dict[bool, Any] = {}
        self._lock = threading.Lock()
        # How many chunks each kernel has been getting through in `_SECONDS_PER_CALL`.
        self.pace = {False: 1, True: 1}
        self._x64 = widest_float() == np.float64
        chunks = max(1, min(_CHUNKS_PER_CALL, _BYTES_PER_CALL // (row_bytes * lanes)))
        few = min(lanes, _CAREFUL_LANES.get(devices[0].platform, _CAREFUL_LANES_ELSEWHERE))
        self.shapes = {False: Shape(lanes, chunks), True: Shape(few, chunks)}

    def traced(self, careful: bool) -> Any:
        """The kernel over all the devices. Each gets a row of indices and a count of its own."""
        shape, width = self.shapes[careful], len(self.devices)
        kernel = make_kernel(self._chunks[careful], shape)
        if width > 1:
            split, whole = PartitionSpec("replicates"), PartitionSpec()
            specs = (split, split, *[whole] * len(self._operands))
            kernel = jax.shard_map(
                kernel, mesh=self._mesh, in_specs=specs, out_specs=split, check_vma=False
            )
        indices = jax.ShapeDtypeStruct((width * shape.capacity,), np.int32)
        counts = jax.ShapeDtypeStruct((width,), np.int32)
        return jax.jit(kernel).trace(indices, counts, *self._operands)

    def compiled(self, careful: bool) -> Any:
        # These settings can be made for one thread, and this may be another.
        with self._lock, jax.enable_x64(self._x64), jax.default_device(self.devices[0]):
            if careful not in self._compiled:
                self._compiled[careful] = self.traced(careful).lower().compile()
            return self._compiled[careful]

    def _chunk(self, careful: bool) -> Callable[..., Outcome]:
        structure = self._structure

        def chunk(indices: Array, words: Array, *leaves: Array) -> Outcome:
            return run_chunk(jax.tree.unflatten(structure, leaves), words, indices, careful)

        return build_program(chunk, "chunk")


class Kernels:
    """A job's programs, with its data on the devices. A replicate's result takes `row_bytes`."""

    def __init__(
        self, job: Job, words: Array, count: int, batch: int | None, row_bytes: int
    ) -> None:
        leaves, self._structure = jax.tree.flatten(job)
        operands = [np.asarray(leaf) for leaf in (words, *leaves)]
        operands = [o.astype(jax.dtypes.canonicalize_dtype(o.dtype), copy=False) for o in operands]
        self._row_bytes, self._devices = row_bytes, _devices()
        share = -(-count // len(self._devices))
        usual = resources.lane_count(job.size, share, self._devices[0])
        lanes = min(int(batch), share) if batch else usual
        self.program = self._program(operands, lanes)
        self._operands = jax.device_put(operands, self.program.everywhere)
        # The program for each pass. One that runs out of memory shrinks, and the other does not.
        self._passes = {False: self.program, True: self.program}

    @property
    def grain(self) -> int:
        """The replicates in one chunk on every device."""
        return self.program.shapes[False].lanes * len(self._devices)

    @property
    def capacity(self) -> int:
        return self.grain * self.program.shapes[False].chunks

    def _program(self, operands: list[Any], lanes: int) -> Program:
        structure, devices = self._structure, self._devices
        key = (Program, structure, signature(operands), lanes, widest_float(), devices)
        return remember(key, lambda: Program(structure, operands, self._row_bytes, lanes, devices))

    def __call__(
        self, indices: np.ndarray, careful: bool, abandoned: threading.Event | None
    ) -> Outcome:
        parts = []
        while len(indices):
            if abandoned is not None and abandoned.is_set():
                raise CancelledError
            program = self._passes[careful]
            lanes = program.shapes[careful].lanes
            some = indices[: lanes * program.pace[careful] * len(self._devices)]
            try:
                parts.append(self._call(program, some, careful))
                indices = indices[len(some) :]
            # JAX raises the first on a program's first call, and the second on later ones.
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if not _OUT_OF_MEMORY.search(str(error)) or lanes == 1:
                    raise
                self._passes[careful] = self._program(self._operands, lanes // 2)
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def _call(self, program: Program, indices: np.ndarray, careful: bool) -> Outcome:
        kernel, shape = program.compiled(careful), program.shapes[careful]
        shares = np.array_split(indices, len(self._devices))
        counts = np.array([len(share) for share in shares], np.int32)
        used = (np.arange(shape.capacity) < counts[:, None]).reshape(-1)
        padded = np.full(len(used), indices[-1])
        padded[used] = indices
        began = time.perf_counter()
        outcome = kernel(padded, counts, *self._operands)
        outcome = jax.tree.map(lambda rows: np.asarray(rows)[used], outcome)
        each = (time.perf_counter() - began) / -(-counts[0] // shape.lanes)
        program.pace[careful] = int(np.clip(_SECONDS_PER_CALL / each, 1, shape.chunks))
        return outcome


def _devices() -> tuple[Any, ...]:
    """Every local device, unless `jax.default_device` has picked one."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)
