"""Rows are matched by position, so pandas inputs whose labels say otherwise are refused."""

import functools
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import check


def require_aligned(**inputs: Any) -> None:
    """Refuse columns of one length in which some label stands at two different positions."""
    first: dict[int, tuple[str, Any]] = {}
    for name, given in inputs.items():
        for place, index in _indexes(name, given):
            other, known = first.setdefault(len(index), (place, index))
            if not index.equals(known):
                _require_same_order(other, _hashed(known), place, _hashed(index))


def row_labels(data: Any) -> np.ndarray | None:
    """A hash of each label in the data's pandas index, for later columns to be checked against."""
    indexes = [index for _, index in _indexes("", data)]
    if len({len(index) for index in indexes}) != 1:
        return None
    return _hashed(indexes[0]).view(np.uint32).reshape(-1, 2)


@check
def require_aligned_with(labels: Array | None, name: str, given: Any) -> None:
    """`require_aligned`, against the data that `row_labels` was given."""
    for place, index in _indexes(name, given):
        if labels is not None and len(index) == len(labels):
            known = np.ascontiguousarray(labels).view(np.uint64)[:, 0]
            _require_same_order("the fitted data", known, place, _hashed(index))


def require_in_order(name: str, matrix: Any, labels: Any = None) -> None:
    """Refuse a labelled square matrix whose rows or columns are not in the order of `labels`."""
    if hasattr(matrix, "iloc") and matrix.ndim == 2 and len(matrix) == matrix.shape[1]:
        rows = matrix.index if labels is None else labels
        for side in (matrix.index, matrix.columns):
            if set(side) == set(rows) and list(side) != list(rows):
                raise ValueError(
                    f"The index or the columns of {name} are in another order than its "
                    f"measurements. Reorder them, as in {name}.loc[order, order]."
                )


def _indexes(name: str, tree: Any) -> list[tuple[str, Any]]:
    def is_leaf(node: Any) -> bool:  # a list of numbers is not searched entry by entry
        return isinstance(node, list | tuple) and (not node or np.isscalar(node[0]))

    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_leaf)
    return [(name + jax.tree_util.keystr(k), v.index) for k, v in leaves if hasattr(v, "iloc")]


def _hashed(index: Any) -> np.ndarray:
    import pandas as pd

    if isinstance(index, pd.RangeIndex):
        return _hashed_range(range(index.start, index.stop, index.step))
    return pd.util.hash_pandas_object(index, index=False).to_numpy(np.uint64, copy=True)


@functools.lru_cache(1)
def _hashed_range(places: range) -> np.ndarray:
    """The usual index, which every fit to one long table shares."""
    import pandas as pd

    return _hashed(pd.Index(np.arange(places.start, places.stop, places.step)))


def _require_same_order(first: str, ours: np.ndarray, second: str, theirs: np.ndarray) -> None:
    moved = ours != theirs
    if np.isin(ours[moved], theirs).any():
        raise ValueError(
            f"{first} and {second} have pandas index labels in different orders, and rows are "
            "matched by position. Match them by label with .loc or .reindex, or pass .to_numpy() "
            "if the positions are right."
        )
