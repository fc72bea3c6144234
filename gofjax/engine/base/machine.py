"""The machine: the cores and memory that this process may use, and what is quick on it."""

import functools
import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

# For matrices up to this size, unrolled arithmetic beats one LAPACK call for each lane.
MOST_UNROLLED = 8
# Under the 32 MB that glibc will ever keep in its heap.
_KEPT_BYTES = 24 * 2**20


class Limits(NamedTuple):
    """Each is infinite if nothing limits it. Memory is in bytes."""

    cores: float
    memory: float


@functools.cache
def cgroup_limits(root: Path = Path("/")) -> Limits:
    """The tightest limits of this process's groups and of those above them, in either version."""
    cores = memory = math.inf
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            if len(quota) == 2:
                cores = min(cores, quota[0] / quota[1])
            memory = min([memory, *_numbers(folder, "memory.max", "memory.limit_in_bytes")])
    return Limits(cores, memory)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The limits in these files. No limit is written as "max" or -1."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def thread_count() -> int:
    """The cores that this process may use, or `GOFJAX_THREADS`."""
    if setting := os.environ.get("GOFJAX_THREADS"):
        if not setting.isdigit() or int(setting) < 1:
            raise ValueError(
                f"GOFJAX_THREADS must be a whole number of at least 1; got {setting!r}."
            )
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return math.ceil(min(cores, cgroup_limits().cores))


@functools.cache
def keep_freed_memory() -> None:
    """Freeing one large block teaches glibc to keep smaller ones. Otherwise it hands each
    temporary back to the kernel, and the page faults cost more than the arithmetic.
    """
    np.empty(_KEPT_BYTES, np.uint8)
