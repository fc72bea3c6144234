"""Keeping JAX's cache of traces from growing with every length of data.

It keeps a trace of each `jax.numpy` function for each shape, about 4 kB, and never drops one. The
public `jax.clear_caches` would also throw away the caller's compiled programs.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

from jax._src.interpreters import partial_eval

from gofjax.core.records import under_transform

# A release of JAX without it is left to grow, and the tests say so.
_cache = getattr(partial_eval, "trace_to_jaxpr", None)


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
        if self.added > self.allowed and _cache is not None and not under_transform():
            self.added = 0
            _cache.cache_clear()


def cached_traces() -> int:
    info = getattr(_cache, "cache_info", None)
    return info().currsize if info else 0
