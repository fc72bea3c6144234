"""The devices that compiled work runs on, and the arrays that are kept there.

Every choice that depends on a device reads its description, so a test can describe another.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from gofjax.engine.base.records import Array, PyTree

# A smaller array crosses to the host in less time than it takes to launch work on it.
LEAST_RESIDENT_BYTES = 2**20
# With less data than this in all, NumPy is done before a program for the device is compiled.
WORTH_KEEPING_BYTES = 2**24
_MEMORY_IF_UNKNOWN = 2**32


class Device(NamedTuple):
    """Its `memory` is in bytes."""

    platform: str
    memory: int

    @property
    def is_accelerator(self) -> bool:
        return self.platform != "cpu"


@functools.cache
def described(device: Any) -> Device:
    memory = (device.memory_stats() or {}).get("bytes_limit", _MEMORY_IF_UNKNOWN)
    return Device(device.platform, memory)


def local_devices() -> tuple[Any, ...]:
    """Every one, unless `jax.default_device` has picked one."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def default_device() -> Device:
    return described(local_devices()[0])


def is_resident(value: Any) -> bool:
    """Whether it is a large array on an accelerator, where work on it should go."""
    if type(value) is np.ndarray or not isinstance(value, jax.Array):
        return False
    if isinstance(value, jax.core.Tracer) or value.nbytes < LEAST_RESIDENT_BYTES:
        return False
    return described(next(iter(value.devices()))).is_accelerator


def is_worth_keeping(value: Any) -> bool:
    """Whether data that a user has on an accelerator should stay there."""
    return is_resident(value) and value.nbytes >= WORTH_KEEPING_BYTES


def holds_resident(*trees: PyTree) -> bool:
    return any(map(is_resident, jax.tree.leaves(trees)))


def fetched(tree: PyTree) -> PyTree:
    """As NumPy arrays, which may be read-only."""
    return jax.device_get(jax.tree.map(_pinned, tree))


def _pinned(array: Any) -> Any:
    """A GPU copies to pinned memory some 25 times as fast as to any other."""
    if not isinstance(array, jax.Array) or next(iter(array.devices())).platform != "gpu":
        return array
    return jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))


def made_resident(array: Array) -> Array:
    """The array on the accelerator, if there is one and the array is large."""
    large = type(array) is np.ndarray and array.nbytes >= WORTH_KEEPING_BYTES
    if large and default_device().is_accelerator:
        return jax.device_put(array)
    return array
