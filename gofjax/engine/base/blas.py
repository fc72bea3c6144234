"""Keeping BLAS on one thread. If another core is busy, its threads wait on each other for ages."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
# An entry for each caller within. The first holds what restores the setting, which is global.
_within: list[Any] = []


@functools.cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    with _lock:
        _within.append(None if _within else _controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if limit := _within.pop():
                limit.restore_original_limits()
