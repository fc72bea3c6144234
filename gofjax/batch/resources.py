"""What this machine offers, and how to cut work to fit it."""

import math
import os
from typing import Any

from gofjax.core import cgroups
from gofjax.core.inputs import as_count

# On a CPU, a chunk works on about this many numbers at a time, which keeps it in a core's cache.
_CPU_ELEMENTS = 8192
_CPU_LANES = (8, 512)
_LARGE_REPLICATE = 2**17
# An accelerator is busy with this many, if it has room for about so many arrays of that size.
_ACCELERATOR_ELEMENTS = 2**25
_ARRAYS_ALIVE = 128


def thread_count() -> int:
    """The cores that this process may use, or `GOFJAX_THREADS`."""
    if setting := os.environ.get("GOFJAX_THREADS"):
        return as_count("GOFJAX_THREADS", int(setting) if setting.isdigit() else setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cgroups.limits().cores))


def lane_count(size: int, count: int, device: Any) -> int:
    """How many of `count` replicates, of `size` numbers each, to run side by side."""
    size = max(size, 1)
    if device.platform == "cpu":
        lanes = 2 ** round(math.log2(_CPU_ELEMENTS / size))
        return 1 if size > _LARGE_REPLICATE else int(min(max(lanes, _CPU_LANES[0]), _CPU_LANES[1]))
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**32)
    elements = min(_ACCELERATOR_ELEMENTS, memory // (8 * _ARRAYS_ALIVE))
    # Powers of 4, so that few counts need a program of their own.
    enough = 4 ** math.ceil(math.log(max(count, 1024), 4))
    return min(2 ** int(math.log2(max(elements // size, 1))), enough)
