"""Keeping BLAS on one thread. If another core is busy, its threads wait on each other for ages."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
# The setting is global: how many callers rely on it, and what restores each change, in order.
_within = 0
_limits: dict[Any, Any] = {}


@functools.cache
def _controller(with_scipy: bool) -> Any:
    """It knows only the libraries that are loaded. scipy brings its own, which XLA calls."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    global _within
    with _lock:
        controller = _controller("scipy.linalg" in sys.modules)
        if controller not in _limits:
            _limits[controller] = controller.limit(limits=1).__enter__()
        _within += 1
    try:
        yield
    finally:
        with _lock:
            _within -= 1
            while _limits and not _within:
                _limits.popitem()[1].__exit__(None, None, None)
