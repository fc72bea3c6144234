"""One line of progress, which appears only for long work, and only where someone can see it.

Activities nest: a public call, a run of replicates within it, a compilation within that. A thread
of its own draws them, so the line keeps time while the work cannot report.
"""

import contextlib
import dataclasses
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from gofjax.engine.background import is_background

P = ParamSpec("P")
T = TypeVar("T")

# Work that is over sooner shows nothing.
QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_DRAWINGS = 0.2
_UNCOUNTED = "{desc} [{elapsed}]"
_COUNTED = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} [{elapsed}]"


@dataclasses.dataclass(eq=False)
class Activity:
    """A piece of work. If its steps can be counted, so many are `done` of a `total`."""

    label: str
    total: int | None = None
    done: int = 0


class _Line:
    """What is under way in the whole process."""

    def __init__(self) -> None:
        self._activities: list[Activity] = []
        self._changed = threading.Condition()
        self._began = 0.0
        self._bar: Any = None
        self._drawer: threading.Thread | None = None

    def add(self, started: Activity) -> None:
        with self._changed:
            if not self._activities:
                self._began = time.time()
                self._changed.notify()
            self._activities.append(started)
            if self._drawer is None:
                self._drawer = threading.Thread(target=self._keep_drawing, daemon=True)
                self._drawer.start()

    def remove(self, ended: Activity) -> None:
        with self._changed:
            self._activities.remove(ended)
            if self._bar is not None and not self._activities:
                self._bar.close()
                self._bar = None

    def _keep_drawing(self) -> None:
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._activities)
                if time.time() - self._began >= QUIET_SECONDS:
                    self._draw()
                self._changed.wait(_SECONDS_BETWEEN_DRAWINGS)

    def _draw(self) -> None:
        from tqdm.auto import tqdm

        label = ", ".join(dict.fromkeys(own.label for own in self._activities))
        if self._bar is None:
            self._bar = tqdm(desc=label, total=1, bar_format=_UNCOUNTED, leave=False)
            self._bar.start_t = self._began
        counted = [own for own in self._activities if own.total]
        self._bar.bar_format = _COUNTED if counted else _UNCOUNTED
        self._bar.total = counted[-1].total if counted else 1
        self._bar.n = counted[-1].done if counted else 0
        self._bar.set_description_str(label)


_LINE = _Line()


@contextlib.contextmanager
def activity(label: str, total: int | None = None) -> Iterator[Activity]:
    """Say what is being done. Add to its `done` to count towards a `total`."""
    started = Activity(label, total)
    if not _is_watched():
        yield started
        return
    _LINE.add(started)
    try:
        yield started
    finally:
        _LINE.remove(started)


def with_progress(function: Callable[P, T]) -> Callable[P, T]:
    """Each call is an activity, under the function's name."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with activity(function.__name__):
            return function(*args, **options)

    return call


def _is_watched() -> bool:
    if is_background():  # which nobody is waiting for
        return False
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
