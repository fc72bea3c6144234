"""Keeping JAX's cache of traces from growing with every length of data.

It keeps a trace of each `jax.numpy` function for each shape, about 4 kB, and never drops one.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

from gofjax.engine.base.arrays import under_transform
from gofjax.engine.base.jax_internals import cached_traces, clear_cached_traces


@dataclasses.dataclass
class TraceBudget:
    """Empties the cache each time that our own tracing has added `allowed` entries."""

    allowed: int
    added: int = 0

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        before = cached_traces()
        yield
        self.added += max(cached_traces() - before, 0)
        if self.added > self.allowed and not under_transform():
            self.added = 0
            clear_cached_traces()
