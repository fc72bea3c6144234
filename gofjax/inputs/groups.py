"""Rows in groups, by a label for each."""

from typing import Any

import numpy as np

from gofjax.engine.base.arrays import is_traced
from gofjax.inputs.arrays import as_labels, is_blank, refuse_rows


def grouped(
    by: Any, count: int | None = None, omit: bool = False
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's group, and their labels in order. With `omit`, a row with no label is in -1."""
    import pandas as pd

    if is_traced(by) or isinstance(by, str):
        raise ValueError(
            'by must be a label for each row, as in by=table["group"], and is not traced.'
        )
    given = by if isinstance(getattr(by, "dtype", None), pd.CategoricalDtype) else as_labels(by)
    if given.ndim != 1 or count not in (None, len(given)):
        raise ValueError(
            f"by must have one label for each of the {count} rows; got shape {given.shape}."
        )
    labels = pd.Categorical(given)
    labels = labels.remove_categories(
        list(filter(is_blank, labels.categories))
    ).remove_unused_categories()
    refuse_rows((labels.codes < 0) & (not omit), "by is missing", "Give every row a label.")
    plain = [v if isinstance(v, str | int | float) else str(v) for v in labels.categories.tolist()]
    return labels.codes.astype(np.int32), tuple(plain)


def spelled(label: Any) -> str:
    """A whole number is written as one, however it is stored."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label)


def name_of(column: Any) -> str | None:
    """The name of a pandas or polars column."""
    name = getattr(column, "name", None)
    if isinstance(name, str) and name:
        return name
    return None
