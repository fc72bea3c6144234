"""Whether a model that combines its rows gives the same curve on another grid."""

import jax
import numpy as np

from gofjax.core.records import PyTree

# Two curves are the same if they agree to this share of a measurement's error.
_SLACK = 0.25


def same_curve(x: PyTree, y: np.ndarray, new_x: PyTree, new_y: np.ndarray, error: float) -> bool:
    """Whether each value on the old grid lies between its neighbours on the new one."""
    if not all(getattr(grid, "ndim", None) == 1 for grid in (x, new_x)):
        return all(jax.tree.leaves(jax.tree.map(np.array_equal, x, new_x)))
    if len(x) not in y.shape or len(new_x) not in new_y.shape:
        return False
    y, new_y = (np.moveaxis(v, v.shape.index(len(g)), 0) for g, v in ((x, y), (new_x, new_y)))
    new_x, new_y = np.sort(new_x), new_y[np.argsort(new_x)]
    inside = (x >= new_x[0]) & (x <= new_x[-1])
    left, right = np.searchsorted(new_x, x[inside], "right") - 1, np.searchsorted(new_x, x[inside])
    if not (left == right).any() and len(new_x) < 2 * len(x):  # nothing pins it down
        return False
    ends = np.stack([new_y[left], new_y[right]])
    beyond = np.maximum(ends.min(0) - y[inside], y[inside] - ends.max(0))
    return bool(inside.any() and not np.any(beyond > _SLACK * error + 1e-6 * np.nanmax(np.abs(y))))
