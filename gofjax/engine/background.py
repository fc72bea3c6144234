"""Compiling on a thread of its own, while NumPy goes on with the work.

The first stage of a compilation is Python, and would keep Python's lock from NumPy for seconds. So
it rests between its steps for as long as NumPy is busy.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from gofjax.engine.base.arrays import widest_float

# While NumPy is busy, the first stage works for so long and then rests for so long. The project's
# own: a repeated call loses about what it saves by having been traced.
_SECONDS_AT_WORK = 0.02
_SECONDS_AT_REST = 0.1

_log = logging.getLogger("gofjax.engine")
_one_at_a_time = threading.Lock()
_busy: set[int] = set()


class _Abandoned(BaseException):
    """The program has ended, so nothing will need the result."""


class Preparation(threading.Thread):
    """It is no daemon, since XLA cannot be stopped safely. A program that ends waits for it."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        super().__init__(name="gofjax-compiler", daemon=False)
        self._prepare: Callable[[], object] | None = prepare
        self._x64 = widest_float() == np.float64
        self._device = getattr(jax.config, "jax_default_device", None)
        self.rested = time.monotonic()

    @property
    def is_over(self) -> bool:
        return self._prepare is None

    def run(self) -> None:
        assert self._prepare is not None
        try:
            with _one_at_a_time, jax.enable_x64(self._x64), jax.default_device(self._device):
                give_way()
                self._prepare()
        except _Abandoned:
            pass
        except Exception:  # the call that needs the program will meet it again, and raise it
            _log.info("A compilation in the background failed.", exc_info=True)
        finally:
            self._prepare = None


def in_background(prepare: Callable[[], object]) -> Preparation:
    """Start it, with JAX's settings as they are here."""
    preparation = Preparation(prepare)
    preparation.start()
    return preparation


def is_background() -> bool:
    return isinstance(threading.current_thread(), Preparation)


def wait_for_background() -> None:
    """Until all that has been started is over."""
    for thread in threading.enumerate():
        if isinstance(thread, Preparation):
            thread.join()


@contextlib.contextmanager
def foreground() -> Iterator[None]:
    """Work that a caller is waiting for."""
    own = threading.get_ident()
    _busy.add(own)
    try:
        yield
    finally:
        _busy.discard(own)


def give_way() -> None:
    """Between two steps of a compilation. It does nothing unless that is in the background."""
    thread = threading.current_thread()
    if not isinstance(thread, Preparation):
        return
    if not threading.main_thread().is_alive():
        raise _Abandoned
    if _busy and time.monotonic() - thread.rested > _SECONDS_AT_WORK:
        time.sleep(_SECONDS_AT_REST)
        thread.rested = time.monotonic()
