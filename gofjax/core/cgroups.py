"""The limits that a container or a batch scheduler sets, which Linux keeps in control groups."""

import functools
import math
from pathlib import Path
from typing import NamedTuple


class Limits(NamedTuple):
    """Each is infinite if nothing limits it. Memory is in bytes."""

    cores: float
    memory: float


@functools.cache
def limits(root: Path = Path("/")) -> Limits:
    """The tightest limits of this process's groups and of those above them, in either version."""
    cores = memory = math.inf
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            cores = min(cores, quota[0] / quota[1]) if len(quota) == 2 else cores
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
