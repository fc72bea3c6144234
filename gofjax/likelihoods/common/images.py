"""Recognising measurements that fill a grid."""

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.model.capabilities.display import Image

# Along each side, for a grid to be drawn as an image.
_FEWEST_PIXELS = 4


def on_grid(x: Array, y: Array, observed: Array, expected: Array, pulls: Array) -> Image | None:
    """The image of pixels at these coordinates, if they fill most of a grid and none repeats."""
    (across, column), (down, row) = (np.unique(v, return_inverse=True) for v in (x, y))
    filled = len(np.unique(row * len(across) + column))
    if (
        min(len(across), len(down)) < _FEWEST_PIXELS
        or not len(x) == filled > len(across) * len(down) / 2
    ):
        return None
    layers = np.full((3, len(down), len(across)), np.nan)
    layers[:, row, column] = observed, expected, pulls
    return Image(across, down, *layers)


def by_place(shape: tuple[int, ...], kept: Array | None) -> tuple[Array, Array]:
    """The column and row of each pixel that was kept."""
    rows, columns = np.indices(shape).reshape(2, -1)[:, slice(None) if kept is None else kept]
    return columns, rows
