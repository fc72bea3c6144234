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


def holds_resident(*trees: PyTree) -> bool:
    return any(map(is_resident, jax.tree.leaves(trees)))


def made_resident(array: Array) -> Array:
    """The array on the accelerator, if there is one and the array is large."""
    large = type(array) is np.ndarray and array.nbytes >= LEAST_RESIDENT_BYTES
    if large and default_device().is_accelerator:
        return jax.device_put(array)
    return array
