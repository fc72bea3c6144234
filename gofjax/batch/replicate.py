"""`replicate`, which all batched work goes through."""

import threading
from collections.abc import Iterator

import jax
import numpy as np

from gofjax.batch import executors, resources
from gofjax.batch.checkpoint import Checkpoint
from gofjax.batch.executors import Finished, Span
from gofjax.batch.kernel import Job, Outcome, run_traced
from gofjax.batch.plan import Plan
from gofjax.batch.progress import Progress
from gofjax.batch.reduction import Reduction
from gofjax.batch.runner import Runner
from gofjax.core.inputs import as_key
from gofjax.core.memory import require_room
from gofjax.core.records import is_traced, under_transform, widest_float

MOST_REPLICATES = 2**31 - 1
# Each worker gets several spans, so that none is left waiting for another's last.
_SPANS_PER_WORKER = 6
# A task for a remote worker is up to this many calls of the kernel, to outweigh its round trip.
_CALLS_PER_TASK = 8
# With NumPy, spans are long, since each ends in a careful pass that waits for its slowest lane.
_HOST_CHUNKS_PER_SPAN = 16
# Its threads all need Python's lock between one call and the next.
_HOST_THREADS = 4
# A compiled careful pass does not, so it is worth a thread for so many replicates.
_RETRIED_TOGETHER = 128
# Several devices, or an accelerator, need only so many threads to keep them fed.
_FEEDERS = 3


def replicate(job: Job, count: int, plan: Plan, label: str = "replicates") -> Outcome:
    """Run `count` replicates of a job. Returns their results and successes, stacked."""
    run = Run(job, count, plan, label)
    if run.traced:
        return next(iter(run))[1]
    require_room(
        count * run.runner.row_bytes,
        f"The results of {count:,} {label}",
        "Ask for fewer, keep less of each (statistic=), or run ranges of them in turn (first=).",
    )
    results = jax.tree.map(lambda row: np.empty((count, *row.shape), row.dtype), run.runner.row)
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
        self._job, self._count, self._plan, self._label = job, count, plan, label
        self._words = as_key(plan.key)
        self._reduction = reduction if plan.checkpoint is None else None  # which keeps every row
        self.traced = is_traced(job, self._words) or under_transform()
        if not self.traced:
            self.runner = Runner(job, self._words, count, plan.batch, self._reduction)
            self._work: executors.Work = self.runner
        elif plan.executor is not None or plan.checkpoint is not None:
            raise ValueError(
                "executor= and checkpoint= work on the host, so not under jit, vmap or grad."
            )

    def fill(self, results: Outcome) -> None:
        """Run them all, into these arrays. Each thread copies its own, since a GPU outruns one."""
        first, copied = int(self._plan.first), set()

        def copy(start: int, stop: int, outcome: Outcome) -> None:
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(outcome), strict=True):
                whole[start:stop] = part

        def work(start: int, stop: int, abandoned: threading.Event) -> Outcome:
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
        first, count = int(self._plan.first), self._count
        if self.traced:
            device = jax.local_devices()[0]
            lanes = self._plan.batch or resources.lane_count(self._job.size, count, device)
            indices = np.arange(first, first + count, dtype=np.int32)
            lanes = min(int(lanes), count)
            yield (0, count), run_traced(self._job, self._words, indices, lanes=lanes)
            return
        progress = Progress(count, self._label)
        try:
            for (start, stop), outcome in self._finished(first, first + count):
                yield (start - first, stop - first), outcome
                progress.advance(stop - start)
        finally:
            progress.close()

    def _finished(self, start: int, stop: int) -> Finished:
        if self._plan.checkpoint is None:
            yield from self._computed([(start, stop)])
            return
        checkpoint, gaps = Checkpoint(self._plan, self._job, self.runner, stop), []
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
        runner, executor = self.runner, self._plan.executor
        if executor is not None:
            busy = executors.worker_count(executor) * _SPANS_PER_WORKER
            tasks, kernels = max(busy, executors.least_tasks(executor)), runner.kernels
            spans = self._spans(gaps, tasks, kernels.grain, _CALLS_PER_TASK * kernels.capacity)
            job, words = jax.device_get(self._job), np.asarray(self._words)
            arguments = (job, words, self._count, self._plan.batch, self._reduction)
            return executors.on_executor(executor, arguments, widest_float() == np.float64, spans)
        if lanes := runner.host_lanes:
            lanes_each = _RETRIED_TOGETHER if runner.retries_compiled else lanes
            threads = min(resources.thread_count(), _HOST_THREADS, -(-self._count // lanes_each))
            spans = self._spans(gaps, threads, 1, lanes * _HOST_CHUNKS_PER_SPAN)
            return executors.on_threads(self._work, spans, threads)
        kernels = runner.kernels
        alone = kernels.platform == "cpu" and len(kernels.devices) == 1
        threads = resources.thread_count() if alone else _FEEDERS
        rounds = _SPANS_PER_WORKER
        if self._plan.checkpoint is None:  # each span ends with some lanes idle
            rounds = min(rounds, -(-self._count // (threads * kernels.capacity // 2 + 1)))
        grain = kernels.grain if alone else kernels.capacity
        spans = self._spans(gaps, threads * rounds, grain, kernels.capacity)
        return executors.on_threads(self._work, spans, threads)

    def _spans(self, gaps: list[Span], wanted: int, grain: int, longest: int) -> Iterator[Span]:
        length = min(grain * -(-self._count // (grain * wanted)), longest)
        for start, stop in gaps:
            yield from ((first, min(first + length, stop)) for first in range(start, stop, length))
