"""One pass of a job as a compiled kernel, for every device at once."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gofjax.batch.kernel import Outcome, run_pool
from gofjax.batch.resources import Shape
from gofjax.core.compilation import build_program
from gofjax.core.records import Array, widest_float

Devices = tuple[Any, ...]
# Before JAX 0.12, XLA would drop the barriers that say which values to store.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def placement(devices: Devices, split: bool = False) -> Any:
    """Where to put an array: a copy on each device, or with `split`, a share of its rows."""
    if len(devices) == 1:
        return devices[0]
    return NamedSharding(_mesh(devices), PartitionSpec(*["replicates"] * split))


class Program:
    """Compiled when first needed. It holds none of the job's data."""

    def __init__(
        self,
        structure: Any,
        operands: Sequence[Array],
        careful: bool,
        shape: Shape,
        devices: Devices,
    ) -> None:
        self._structure, self.careful, self.shape, self.devices = structure, careful, shape, devices
        self._operands = [jax.ShapeDtypeStruct(o.shape, o.dtype) for o in operands]
        self._compiled: Any = None
        self._lock = threading.Lock()
        self._x64 = widest_float() == np.float64
        # How many chunks it may be given at once without keeping an interrupt waiting.
        self.pace = 1

    @functools.cached_property
    def in_order(self) -> Array:
        """The indices 0, 1, ... on each device, so that a range need not be sent."""
        indices = np.tile(np.arange(self.shape.capacity, dtype=np.int32), len(self.devices))
        return jax.device_put(indices, placement(self.devices, split=True))

    def traced(self, platform: str | None = None) -> Any:
        """Each device gets a row of indices, with what to add to them and how many to run."""
        width, platform = len(self.devices), platform or self.devices[0].platform

        def pool(indices: Array, extent: Array, words: Array, *leaves: Array) -> Outcome:
            job, (first, count) = jax.tree.unflatten(self._structure, leaves), extent[0]
            lanes = self.shape.lanes
            return run_pool(job, words, first + indices, count, self.careful, lanes, platform)

        inner = build_program(pool, "pool")
        if width > 1:
            split, whole = PartitionSpec("replicates"), PartitionSpec()
            specs, mesh = (split, split, *[whole] * len(self._operands)), _mesh(self.devices)
            inner = jax.shard_map(
                inner, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False
            )
        indices = jax.ShapeDtypeStruct((width * self.shape.capacity,), np.int32)
        extents = jax.ShapeDtypeStruct((width, 2), np.int32)

        def kernel(*arrays: Array) -> Outcome:
            """A program's outermost function is not lowered as a call, so `lapack` misses it."""
            return inner(*arrays)

        return jax.jit(kernel).trace(indices, extents, *self._operands)

    def compiled(self) -> Any:
        options = _CPU_OPTIONS if self.devices[0].platform == "cpu" else None
        # These settings can be made for one thread, and this may be another.
        with self._lock, jax.enable_x64(self._x64), jax.default_device(self.devices[0]):
            self._compiled = self._compiled or self.traced().lower().compile(options)
            return self._compiled


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), ("replicates",))
