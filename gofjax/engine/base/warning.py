"""The warning that a direct call gives when its result cannot be trusted."""

import contextlib
import contextvars
import inspect
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_quiet = contextvars.ContextVar("quiet", default=False)


class GofjaxWarning(UserWarning):
    """A result was returned but cannot be taken at face value."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line and not at one inside the package."""
    if _quiet.get():
        return
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, GofjaxWarning, stacklevel=level)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Silence ours in this thread. The `warnings` module's filters belong to the whole process."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
