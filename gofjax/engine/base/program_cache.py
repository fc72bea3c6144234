"""A bounded cache of programs, so that a process that fits many models stops growing."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from gofjax.engine.base.records import PyTree

# Several times as many as a whole analysis of one model uses.
PROGRAMS_KEPT = 256

T = TypeVar("T")

_programs: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def remember(key: Hashable, build: Callable[[], T]) -> T:
    """The program stored under `key`, built if it is not among the most recently used."""
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]
    built = build()
    with _lock:
        built = _programs.setdefault(key, built)
        while len(_programs) > PROGRAMS_KEPT:
            _programs.popitem(last=False)
    return built


def recall(key: Hashable) -> Any:
    """The program stored under `key`, or None."""
    with _lock:
        return _programs.get(key)


def signature(leaves: list[PyTree]) -> tuple[Any, ...]:
    """What decides whether a program can be reused for these arguments."""
    return tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
