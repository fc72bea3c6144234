"""`replicate`, which all batched work goes through."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gofjax.batch import executors
from gofjax.batch.checkpoint import Checkpoint
from gofjax.batch.executors import Finished, Span
from gofjax.batch.plan import Plan
from gofjax.batch.runner import Runner
from gofjax.batch.under_jit import run_traced
from gofjax.engine.backends.device_rows import DeviceRows
from gofjax.engine.backends.interface import Schedule
from gofjax.engine.backends.job import Job, Reduction, Replicate
from gofjax.engine.backends.workload import Series
from gofjax.engine.backends.xla.pools import lane_count, size_on
from gofjax.engine.base import devices
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.keys import as_key
from gofjax.engine.base.records import replace
from gofjax.engine.base.shell import is_direct
from gofjax.engine.progress import activity
from gofjax.inputs.memory import require_room

# An index is a 32-bit integer.
MOST_REPLICATES = 2**31 - 1
# Each worker gets several spans, so that none is left waiting for another's last.
_SPANS_PER_WORKER = 6
# A task for a remote worker is up to this many calls of the kernel, to outweigh its round trip.
_CALLS_PER_TASK = 8
# Results may take up this share of an accelerator's memory.
_RESIDENT_SHARE = 1 / 8


def replicate(
    job: Job, count: int, plan: Plan, label: str = "replicates", resident: bool = False
) -> Replicate:
    """Run `count` replicates of a job. Returns their results and successes, stacked.

    With `resident`, large results that an accelerator makes are left there, if it has room.
    """
    run = Run(job, count, plan, label)
    if run.traced:
        return next(iter(run))[1]
    if resident and run.suits_the_device:
        return run.on_the_device()
    require_room(
        count * run.runner.workload.row_bytes,
        f"The results of {count:,} {label}",
        "Ask for fewer, keep less of each (statistic=), or run ranges of them in turn (first=).",
    )
    results = jax.tree.map(
        lambda row: np.empty((count, *row.shape), row.dtype), run.runner.workload.row
    )
    run.fill(results)
    return results


class Run:
    """The replicates a span at a time, for callers that keep less than all of them.

    Spans count from the plan's first replicate. Those from a checkpoint come first. With a
    `reduction`, later spans may give their `Totals` alone.
    """

    def __init__(
        self,
        job: Job,
        count: int,
        plan: Plan,
        label: str = "replicates",
        reduction: Reduction | None = None,
    ) -> None:
        if plan.first + count > MOST_REPLICATES:
            raise ValueError(
                f"{plan.first + count:,} {label} were asked for, and one key gives at most "
                f"{MOST_REPLICATES:,}. Ask for fewer, or merge runs with different keys."
            )
        if plan.first and not job.random:
            raise ValueError(
                f"first= picks a range of random replicates, so it does not apply to {label}."
            )
        self._job = job
        self._count = count
        self._plan = plan
        self._label = label
        self._words = as_key(plan.key)
        self._reduction = reduction if plan.checkpoint is None else None  # which keeps every row
        self.traced = not is_direct(job, self._words)
        if not self.traced:
            series = Series(plan.follows, plan.alike)
            self.runner = Runner(job, self._words, count, plan.batch, self._reduction, series)
            self._work: Callable[[int, int, threading.Event], Any] = self.runner
        elif plan.executor is not None or plan.checkpoint is not None:
            raise ValueError(
                "executor= and checkpoint= work on the host, so not under jit, vmap or grad."
            )

    @property
    def suits_the_device(self) -> bool:
        """Whether an accelerator here makes the results, and they are worth keeping on it."""
        size = self._count * self.runner.workload.row_bytes
        elsewhere = self._plan.executor is not None or self._plan.checkpoint is not None
        if elsewhere or size < devices.WORTH_KEEPING_BYTES:
            return False
        if not self.runner.compiles:
            return False
        device = devices.default_device()
        return device.is_accelerator and size < _RESIDENT_SHARE * device.memory

    def on_the_device(self) -> Replicate:
        """Run them all, and bring back only the successes and the smallest results."""
        rows = DeviceRows(self.runner.workload.row[0], int(self._plan.first), self._count)
        self._work = functools.partial(self.runner.keep, rows)
        success = np.concatenate([own for _, own in self])
        return to_host(rows.arrays, resident=True), success

    def fill(self, results: Replicate) -> None:
        """Run them all, into these arrays. Each thread copies its own, since a GPU outruns one."""
        first = int(self._plan.first)
        copied = set()

        def copy(start: int, stop: int, outcome: Replicate) -> None:
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(outcome), strict=True):
                whole[start:stop] = part

        def work(start: int, stop: int, abandoned: threading.Event) -> Replicate:
            copy(start - first, stop - first, outcome := self.runner(start, stop, abandoned))
            copied.add(start - first)
            return outcome

        self._work = work
        try:
            for span, outcome in self:
                if span[0] not in copied:
                    copy(*span, outcome)
        finally:  # or a cycle would keep the results alive
            self._work = self.runner

    def __iter__(self) -> Finished:
        first = int(self._plan.first)
        count = self._count
        if self.traced:
            device = devices.default_device()
            size = size_on(device, self._job)
            lanes = self._plan.batch or lane_count(size, count, device, self._job.shared)
            indices = np.arange(first, first + count, dtype=np.int32)
            lanes = min(int(lanes), count)
            yield (0, count), run_traced(self._job, self._words, indices, lanes=lanes)
            return
        yield from self.between(0, count)

    def between(self, start: int, stop: int) -> Finished:
        """Only these of them, for a direct caller that may need no more."""
        first = int(self._plan.first)
        with activity(self._label, max(self._count, stop)) as progress:
            progress.done = start
            for (low, high), outcome in self._finished(first + start, first + stop):
                yield (low - first, high - first), outcome
                progress.done += high - low

    def _finished(self, start: int, stop: int) -> Finished:
        if self._plan.checkpoint is None:
            yield from self._computed([(start, stop)])
            return
        checkpoint = Checkpoint(self._plan, self._job, self.runner, stop)
        gaps = []
        for span, outcome in checkpoint.stored(start, stop):
            gaps.append((start, span[0]))
            start = span[1]
            yield span, outcome
        try:
            for span, outcome in self._computed([*gaps, (start, stop)]):
                checkpoint.add(span, outcome)
                yield span, outcome
        finally:
            checkpoint.flush()

    def _computed(self, gaps: list[Span]) -> Finished:
        executor = self._plan.executor
        checkpointed = self._plan.checkpoint is not None
        if executor is None:
            schedule = self.runner.preferred.schedule(checkpointed)
            return executors.on_threads(self._work, self._spans(gaps, schedule), schedule.threads)

        local = self.runner.last_resort.schedule(checkpointed)
        busy = executors.worker_count(executor) * _SPANS_PER_WORKER
        tasks = max(busy, executors.least_tasks(executor))
        remote = replace(local, spans=tasks, longest=_CALLS_PER_TASK * local.longest)
        job = jax.device_get(self._job)
        arguments = (job, np.asarray(self._words), self._count, self._plan.batch, self._reduction)
        x64 = self.runner.workload.x64
        return executors.on_executor(executor, arguments, x64, self._spans(gaps, remote))

    def _spans(self, gaps: list[Span], schedule: Schedule) -> Iterator[Span]:
        count = gaps[-1][1] - gaps[0][0]
        grains = max(math.ceil(count / (schedule.grain * schedule.spans)), 1)
        length = min(schedule.grain * grains, schedule.longest)
        for start, stop in gaps:
            for first in range(start, stop, length):
                yield first, min(first + length, stop)
