"""A progress bar that appears only on long runs, and only where someone can see it."""

import sys
import time
from typing import Any

# A run that is over sooner shows no bar.
QUIET_SECONDS = 2.0


class Progress:
    """Counts finished replicates."""

    def __init__(self, total: int, label: str) -> None:
        self._total = total
        self._label = label
        self._done = 0
        self._began = time.monotonic()
        self._bar: Any = None
        self._watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def advance(self, count: int) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._watched and time.monotonic() - self._began > QUIET_SECONDS:
            from tqdm.auto import tqdm

            style = {"desc": self._label, "unit_scale": True, "leave": False}
            self._bar = tqdm(total=self._total, initial=self._done, **style)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
