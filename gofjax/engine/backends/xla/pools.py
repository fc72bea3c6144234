"""How many replicates a kernel takes side by side, and how many in one call, on each device."""

import dataclasses
import math

from gofjax.engine.backends.job import Job
from gofjax.engine.base.devices import Device
from gofjax.engine.base.machine import MOST_UNROLLED

# On a CPU, a chunk works on about this many numbers at a time, which keeps it in a core's cache.
_CPU_ELEMENTS = 8192
_CPU_LANES = (8, 512)
_LARGE_REPLICATE = 2**17
# Replicates that straggle count there as so many times their size.
_STRAGGLING = 16
# A shared matrix of so many columns is multiplied by up to so many lanes.
_LEAST_COLUMNS = 4
_PRODUCT_LANES = 128
# Past the first number of lanes they must have so few numbers in all, and past one lane the last.
_FEW_PRODUCT_LANES = 16
_PRODUCT_ELEMENTS = (2**20, 2**23)
# An accelerator is busy with this many, if it has room for about so many arrays of that size.
_ACCELERATOR_ELEMENTS = 2**25
_ARRAYS_ALIVE = 128
# The most chunks in a call, and the most bytes that they may hold between its stages.
_CPU_POOL = (64, 2**24)
_ACCELERATOR_POOL = (8, 2**32)
# On a CPU, so many careful lanes go together if each is no larger than this.
_CAREFUL_LANES = 16
_CAREFUL_SIZE = 1024
# The last few go on for hundreds of passes, each of which an accelerator makes in every lane.
_CAREFUL_ON_ACCELERATOR = 4096


@dataclasses.dataclass(frozen=True)
class PoolShape:
    """One call runs up to `chunks` chunks of `lanes` replicates."""

    lanes: int
    chunks: int

    @property
    def capacity(self) -> int:
        return self.lanes * self.chunks


@dataclasses.dataclass(frozen=True)
class Demand:
    """How many numbers a replicate works on, how many it fits, and the bytes of its result."""

    size: int
    parameters: int
    row_bytes: int
    # Whether it has a loop whose lanes are refilled, for which a whole pool's state is kept.
    uneven: bool = True

    def shape(self, lanes: int, count: int, careful: bool, platform: str) -> PoolShape:
        """For a pass over `count` replicates, with at most so many `lanes`."""
        most, room = _CPU_POOL if platform == "cpu" else _ACCELERATOR_POOL
        small = self.parameters <= MOST_UNROLLED and self.size <= _CAREFUL_SIZE
        if platform == "cpu" and careful:  # large factorisations go one at a time in any case
            lanes = min(lanes, _CAREFUL_LANES if small else 1)
        elif careful:  # small lanes cost nothing to pad, and each shape costs a compilation
            lanes = min(lanes, _CAREFUL_ON_ACCELERATOR, lanes if small else _rounded_up(count, 16))
            most = 2 * most if small or count > lanes else 1
        elif platform != "cpu":  # every row is moved to the host, whether it is used or not
            most = min(most, _rounded_up(-(-count // lanes), 2))
        held = self.row_bytes
        if self.uneven or careful:
            held += 16 * (self.size + 2 * min(self.parameters**2, max(self.size, 1024)))
        return PoolShape(lanes, max(1, min(most, room // (held * lanes))))


def size_on(device: Device, job: Job) -> int:
    """What a replicate counts as. Lanes that wait cost an accelerator less than its launches do."""
    if job.straggles and not device.is_accelerator:
        return _STRAGGLING * job.size
    return job.size


def lane_count(size: int, count: int, device: Device, shared: int = 0) -> int:
    """How many of `count` replicates, of `size` numbers each, to run side by side.

    `shared` is the size of the largest array that they all read.
    """
    size = max(size, 1)
    if not device.is_accelerator:
        return max(_lanes_in_cache(size), _lanes_for_products(size, shared))
    elements = min(_ACCELERATOR_ELEMENTS, device.memory // (8 * _ARRAYS_ALIVE))
    # Powers of 4, so that few counts need a program of their own.
    enough = _rounded_up(max(count, 1024), 4)
    return min(2 ** int(math.log2(max(elements // size, 1))), enough)


def _lanes_in_cache(size: int) -> int:
    if size > _LARGE_REPLICATE:
        return 1
    lanes = 2 ** round(math.log2(_CPU_ELEMENTS / size))
    return int(min(max(lanes, _CPU_LANES[0]), _CPU_LANES[1]))


def _lanes_for_products(size: int, shared: int) -> int:
    """Enough that reading a shared matrix takes no longer than reading their own vectors."""
    if shared < _LEAST_COLUMNS * size:
        return 1
    lanes = min(_rounded_up(shared // size, 2), _PRODUCT_LANES)
    while lanes * size > _PRODUCT_ELEMENTS[lanes <= _FEW_PRODUCT_LANES]:
        lanes //= 2
    return max(lanes, 1)


def _rounded_up(count: int, base: int) -> int:
    """The least power of `base` that is as large."""
    return next(base**k for k in range(64) if base**k >= count)
