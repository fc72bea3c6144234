"""Handing spans of replicates to threads, to an executor's workers or to a Dask cluster."""

import collections
import functools
import itertools
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from gofjax.batch.runner import Runner
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base import blas
from gofjax.engine.base.machine import thread_count
from gofjax.engine.base.warning import warn

Span = tuple[int, int]
Finished = Iterator[tuple[Span, Replicate]]
# From a span's ends, and a flag that is set if it is no longer wanted.
Work = Callable[[int, int, threading.Event], Replicate]

_IMPORTED_IN = os.getpid()
# A worker keeps so many jobs, since an analysis may alternate between two.
_JOBS_KEPT = 2
# A cluster may grow at any time, and an adaptive one grows only for tasks that it can see. So a run
# is cut into at least this many, and as many are kept queued.
_CLUSTER_TASKS = 256
_SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_WITHOUT_WORKERS = 10.0
# A worker's most recent jobs, by token.
_jobs: collections.OrderedDict[str, Runner] = collections.OrderedDict()
_lock = threading.Lock()
# Dask's settings belong to the whole process.
_dask_settings = threading.Lock()
_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


def on_threads(work: Work, spans: Iterable[Span], threads: int) -> Finished:
    pool = ThreadPoolExecutor(threads, thread_name_prefix="gofjax")
    abandoned = threading.Event()
    try:
        with blas.one_thread():  # here, since only the thread that sets it can set it back
            yield from _in_order(
                lambda span: pool.submit(work, *span, abandoned), spans, lambda: 4 * threads
            )
    finally:  # after an interrupt, each thread stops once its present call returns
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def worker_count(executor: Any) -> int:
    """How many tasks it can run at once, just now."""
    if _is_dask(executor):
        return sum(executor.nthreads().values())
    return getattr(executor, "_max_workers", None) or thread_count()


def is_running(executor: Any) -> bool:
    if _is_dask(executor):
        return executor.status == "running"
    try:
        executor.submit(int).cancel()
    except RuntimeError:  # it has been shut down, or its pool is broken
        return False
    return True


def least_tasks(executor: Any) -> int:
    if _is_dask(executor):
        return _CLUSTER_TASKS
    return 1


def on_executor(
    executor: Any, arguments: tuple[Any, ...], x64: bool, spans: Iterable[Span]
) -> Finished:
    """`arguments` make a `Runner` on each worker. They travel once; tasks carry a token."""
    import cloudpickle

    token = uuid.uuid4().hex
    workers = worker_count(executor)
    try:
        payload = cloudpickle.dumps(arguments)
    except Exception as error:
        raise TypeError(
            f"The model cannot be sent to workers, since it cannot be pickled: {error}"
        ) from error
    if _is_dask(executor):
        import dask

        # Unlike scattered data, a task's result is made again if its worker dies.
        with _dask_settings, dask.config.set({_LARGE_GRAPH: str(2**62)}):
            shared = executor.submit(bytes, payload, key=f"gofjax-job-{token}")
        submit = functools.partial(executor.submit, work, token, pure=False)
        yield from _in_order(lambda span: submit(span, x64, shared), spans, _ClusterWatch(executor))
        return
    # A plain executor cannot address its workers. The first tasks all carry the job, and a
    # worker that none of them reached asks for it.
    carrying = itertools.chain([payload] * workers, itertools.repeat(None))
    for span, outcome in _in_order(
        lambda span: executor.submit(work, token, span, x64, next(carrying)),
        spans,
        lambda: 3 * workers,
    ):
        yield span, outcome or executor.submit(work, token, span, x64, payload).result()


def work(token: str, span: Span, x64: bool, payload: bytes | None) -> Replicate | None:
    """One task on a worker; None if the worker lacks the job."""
    if os.getpid() != _IMPORTED_IN:
        raise RuntimeError(
            "JAX cannot run in a forked process. Make the executor with "
            'mp_context=multiprocessing.get_context("spawn").'
        )
    import cloudpickle

    with jax.enable_x64(x64):
        with _lock:
            if token not in _jobs:
                if payload is None:
                    return None
                _jobs[token] = Runner(*cloudpickle.loads(payload))
                while len(_jobs) > _JOBS_KEPT:
                    _jobs.popitem(last=False)
            runner = _jobs[token]
        return runner(*span)


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scheduler_info")


class _ClusterWatch:
    """How many tasks to keep on a cluster as its workers come and go."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._threads = 0
        self._warned = False
        self._looked = -math.inf
        self._last_staffed = time.monotonic()

    def __call__(self) -> int:
        now = time.monotonic()
        if now - self._looked >= _SECONDS_BETWEEN_LOOKS:
            self._looked = now
            self._threads = worker_count(self._client)
        if self._threads:
            self._last_staffed = now
            self._warned = False
        elif now - self._last_staffed > SECONDS_WITHOUT_WORKERS and not self._warned:
            self._warned = True
            warn(
                "The Dask cluster has no workers, so this call is waiting. It goes on as they "
                "join. If none is on its way, start some, as with cluster.scale(4)."
            )
        return max(3 * self._threads, _CLUSTER_TASKS)


def _in_order(
    submit: Callable[[Span], Any], spans: Iterable[Span], in_flight: Callable[[], int]
) -> Finished:
    submitted = ((span, submit(span)) for span in spans)
    window: collections.deque[tuple[Span, Any]] = collections.deque()
    try:
        while True:
            window.extend(itertools.islice(submitted, max(in_flight() - len(window), 0)))
            if not window:
                return
            span, future = window[0]
            try:  # a wait with no limit would also be deaf to Ctrl-C on Windows
                outcome = future.result(timeout=_SECONDS_BETWEEN_LOOKS)
            except TimeoutError:
                if not future.done():
                    continue
                outcome = future.result()
            window.popleft()
            yield span, outcome
    finally:
        for _, future in window:
            future.cancel()
