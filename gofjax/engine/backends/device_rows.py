"""The results of a run, gathered on an accelerator so that only what is read need come back."""

import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.devices import local_devices
from gofjax.engine.base.records import Array, PyTree

# Scattered rows are padded to a power of this, so that few counts need a program of their own.
_PADDING = 16


class DeviceRows:
    """`arrays` have a row, shaped as in `row`, for `count` replicates from the index `first`."""

    def __init__(self, row: PyTree, first: int, count: int) -> None:
        self._first = first
        self._device = local_devices()[0]
        self._lock = threading.Lock()
        self.arrays = jax.tree.map(
            lambda own: jnp.zeros((count, *own.shape), own.dtype, device=self._device), row
        )

    def write_ranges(self, rows: PyTree, first: int, counts: np.ndarray) -> None:
        """The rows are in equal parts, and so many of each are the next replicates from `first`."""
        starts = first - self._first + np.cumsum(counts) - counts
        rows = jax.device_put(rows, self._device)
        with self._lock:
            self.arrays = _with_ranges(self.arrays, rows, starts, counts)

    def write(self, rows: PyTree, indices: np.ndarray) -> None:
        """NumPy rows, for any replicates."""
        padded = next(_PADDING**k for k in range(16) if _PADDING**k >= len(indices))
        repeated = np.arange(padded) % len(indices)
        rows = jax.tree.map(lambda own: own[repeated], rows)
        with self._lock:
            self.arrays = _with_rows(self.arrays, rows, indices[repeated] - self._first)


@functools.partial(jax.jit, donate_argnums=0)
def _with_rows(arrays: PyTree, rows: PyTree, places: Array) -> PyTree:
    return jax.tree.map(lambda whole, own: whole.at[places].set(own, mode="drop"), arrays, rows)


@functools.partial(jax.jit, donate_argnums=0)
def _with_ranges(arrays: PyTree, rows: PyTree, starts: Array, counts: Array) -> PyTree:
    within = jnp.arange(len(jax.tree.leaves(rows)[0]) // len(starts))
    beyond = len(jax.tree.leaves(arrays)[0])
    places = jnp.where(within < counts[:, None], starts[:, None] + within, beyond)
    return _with_rows(arrays, rows, places.ravel())
