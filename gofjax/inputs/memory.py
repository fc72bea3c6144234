"""Refusing work that cannot fit in memory, and arrays that XLA need not copy."""

import math
import os
import sys
from pathlib import Path

import numpy as np

from gofjax.engine.base import machine

# On a CPU, XLA copies an argument at every call unless it starts at a multiple of so many bytes.
_ALIGNMENT = 64


def require_room(needed: int, what: str, remedy: str) -> None:
    """Refuse, before any work is done, an output that would take over half of the memory."""
    memory = machine.cgroup_limits().memory
    if hasattr(os, "sysconf"):
        memory = min(memory, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    memory = min(memory, _left_under_ulimit())
    if needed > memory / 2:
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB, over half of the {memory / 1e9:,.1f} GB "
            f"of memory that this process may use. {remedy}"
        )


def _left_under_ulimit() -> float:
    """What `ulimit -v` and `ulimit -d` still allow, as some batch schedulers set them."""
    if sys.platform != "linux":
        return math.inf
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if set(limits) == {resource.RLIM_INFINITY}:
        return math.inf
    pages = Path("/proc/self/statm").read_text().split()
    used = [int(pages[field]) * resource.getpagesize() for field in (0, 5)]  # in all, and as data
    pairs = zip(limits, used, strict=True)
    return min(limit - own for limit, own in pairs if limit != resource.RLIM_INFINITY)


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """An array of float64, still to be filled."""
    size = math.prod(shape)
    room = np.empty(size + _ALIGNMENT // 8)
    first = -room.ctypes.data % _ALIGNMENT // 8
    return room[first : first + size].reshape(shape)
