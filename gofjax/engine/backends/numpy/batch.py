"""Replicates with NumPy, if the whole run would be over before a rival back end was ready.

The thresholds are the project's own, set on the benchmarks of small bootstraps.
"""

import functools
import math
import threading

import jax
import numpy as np

from gofjax.engine.backends.interface import Backend, Batch, Declined, Indices, Schedule
from gofjax.engine.backends.job import Replicate
from gofjax.engine.backends.numpy.interpreter import Interpreter
from gofjax.engine.backends.numpy.rules.operation import spread
from gofjax.engine.backends.workload import Workload
from gofjax.engine.base.machine import keep_freed_memory, thread_count

# The elements in a chunk's largest value: what stays in the cache, what is allowed where the lanes
# share a matrix, and the most of all.
_CACHED_ELEMENTS = 2**17
_SHARING = 2**18
_MOST_ELEMENTS = 2**21
_MOST_LANES = 8192
# NumPy's inner loops run along the lanes, and with fewer than these take so many times as long.
_SHORT_LOOP = 16
_SHORT_LOOP_SLOWDOWN = 2.5
# Chunks grow past the cache until a step has so many elements on average. Threads pass Python's
# lock at every step, and with fewer, two of them are no quicker than one.
_ELEMENTS_IN_A_STEP = 24_000
# A run that looked quick on trial stays here unless it turns out this many times slower.
_PATIENCE = 3
# The trial takes one in so many of a chunk's lanes. There is none if the run would be quick enough
# with each loop taken so many times.
_TRIAL_SHARE = 4
_USUAL_PASSES = 2
# Spans are long, since each ends in a careful pass that waits for its slowest lane.
_CHUNKS_PER_SPAN = 16
# Threads all need Python's lock between one call of NumPy and the next.
_MOST_THREADS = 4
# A compiled careful pass does not, so it is worth a thread for so many replicates.
_RETRIED_TOGETHER = 128


class NumpyBatch(Batch):
    """Each pass is judged by itself, and the careful one only once a replicate has failed."""

    def __init__(self, workload: Workload, rival: Backend | None) -> None:
        self._workload = workload
        self._rival = rival
        self._passes = {False: _Pass(workload, rival, careful=False)}

    @property
    def accepted(self) -> bool:
        return self._passes[False].accepted

    def schedule(self, checkpointed: bool) -> Schedule:
        lanes = self._passes[False].lanes
        each = _RETRIED_TOGETHER if self._declined_to_retry() else lanes
        threads = min(thread_count(), _MOST_THREADS, math.ceil(self._workload.count / each))
        return Schedule(threads=threads, spans=threads, grain=1, longest=lanes * _CHUNKS_PER_SPAN)

    def run(
        self, indices: Indices, careful: bool, share: float, abandoned: threading.Event | None
    ) -> Replicate:
        if careful not in self._passes:
            with self._workload.setting_up():
                if careful not in self._passes:
                    self._passes[careful] = _Pass(self._workload, self._rival, careful)
        return self._passes[careful].run(indices, share, abandoned)

    def _declined_to_retry(self) -> bool:
        """Whether an earlier run like this one had enough failures to compile its careful pass."""
        staged = self._workload.staged_before(careful=True)
        interpreter = staged and staged.history.get(Interpreter)
        return bool(interpreter and interpreter.has_given_way)


class _Pass:
    """The quick or the careful pass of a run, `lanes` at a time."""

    def __init__(self, workload: Workload, rival: Backend | None, careful: bool) -> None:
        staged = workload.staged(careful)
        if Interpreter not in staged.history:
            staged.history[Interpreter] = Interpreter(staged, rival, batched=True)
        self._interpreter: Interpreter = staged.history[Interpreter]
        leaves = workload.read_by(careful)

        def prepare() -> None:
            assert rival is not None
            rival.batch(workload).prepare(careful)

        self.accepted = self._interpreter.accepts(leaves, prepare, workload.series.follows)
        if not self.accepted:
            return
        self._shared = self._interpreter.operands(leaves[:-1])
        self._patience = 1
        many = int(workload.lanes or self._lanes_within(_MOST_ELEMENTS))
        # Each chunk reads what the lanes share, and repeats any work on it.
        columns = workload.job.shared // max(workload.job.size, 1)
        sharing = min(columns, many, max(self._lanes_within(_SHARING), 2 * _SHORT_LOOP))
        few = int(workload.lanes or max(self._lanes_within(_CACHED_ELEMENTS), sharing))
        # A careful pass ends with a few lanes in a long loop, however many it began with.
        self.lanes = many if careful else few
        count = workload.count * workload.series.runs
        if careful or count <= few:
            return
        if not self._interpreter.could_run(_USUAL_PASSES * count):
            self._try_out(count, many)
        extent = self._interpreter.extent
        enough = _ELEMENTS_IN_A_STEP * extent.equations // max(extent.elements, 1)
        self.lanes = int(np.clip(enough, few, many))
        self._patience = _PATIENCE
        keep_freed_memory()

    def run(self, indices: Indices, share: float, abandoned: threading.Event | None) -> Replicate:
        """Each span is judged by itself, so it does not matter which thread gets there first."""
        if not self.accepted:
            raise Declined
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, dtype=np.int32)
        chunks = np.array_split(indices, math.ceil(len(indices) / self.lanes))
        scale = len(chunks) / share / self._patience * _slowdown(self.lanes)
        parts = []
        for chunk in chunks:
            results, _ = self._interpreter.run([*self._shared, chunk], scale, scale, abandoned)
            parts.append(jax.tree.map(functools.partial(_by_row, len(chunk)), results))
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def _lanes_within(self, elements: int) -> int:
        lanes = elements // max(self._interpreter.extent.largest, 1)
        return min(max(lanes, 1), _MOST_LANES)

    def _try_out(self, count: int, most_lanes: int) -> None:
        """A few replicates show whether the run is better compiled."""
        some = np.arange(math.ceil(self.lanes / _TRIAL_SHARE), dtype=np.int32)
        calls = math.ceil(count / most_lanes)
        scale = count / len(some) * _slowdown(self.lanes)
        try:
            self._interpreter.run([*self._shared, some], calls, scale)
        except Declined:
            self.accepted = False


def _slowdown(lanes: int) -> float:
    return _SHORT_LOOP_SLOWDOWN if 1 < lanes < _SHORT_LOOP else 1


def _by_row(lanes: int, result: np.ndarray) -> np.ndarray:
    return np.moveaxis(spread(result, (*result.shape[:-1], lanes)), -1, 0)
