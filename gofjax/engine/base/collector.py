"""Keeping Python's garbage collector out of work that makes many objects and no garbage."""

import contextlib
import gc
import itertools
from collections.abc import Iterator

# Fewer new objects than this are quick to scan.
_MANY_OBJECTS = 5000
# Garbage among promoted objects waits for a full collection, so only a script's start promotes.
_MOST_PROMOTIONS = 16
_promotions = itertools.count()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Imports and traces would set off several full collections, a tenth of a short script."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            _promote_survivors()
            gc.enable()


def _promote_survivors() -> None:
    """To the oldest generation at once, where the collector would scan them twice on their way."""
    many = gc.get_count()[0] > _MANY_OBJECTS
    if many and next(_promotions) < _MOST_PROMOTIONS and not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
