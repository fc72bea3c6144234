"""A user's table, with each column that a formula reads as plain numbers or plain labels."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from gofjax.inputs.arrays import describe_rows, is_blank, join


def as_frame(table: Any) -> Any:
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    if hasattr(table, "columns"):
        table = {name: np.asarray(table[name]) for name in table.columns}
    one_row = isinstance(table, Mapping) and all(map(np.isscalar, table.values()))
    return pd.DataFrame([table] if one_row else table)


def require_columns(needed: Iterable[Any], frame: Any) -> None:
    names = list(frame.columns)
    if missing := [name for name in needed if name not in names]:
        lacked = f"column{'s' * (len(missing) > 1)} {join(missing)}"
        raise ValueError(f"The table lacks the {lacked}; it has {join(names)}.")
    if twice := [name for name in needed if names.count(name) > 1]:
        raise ValueError(f"The table has more than one column called {join(twice)}. Rename them.")


def select(frame: Any, names: list[str], whole: Collection[str]) -> Any:
    """These columns, numbered from 0, with NaN for every kind of missing value.

    Numbers become float64, but in the columns `whole`, integers and booleans stay what they are.
    """
    import pandas as pd

    require_columns(names, frame)
    columns = {name: _by_content(name, frame[name].reset_index(drop=True)) for name in names}
    for name, column in columns.items():
        kind = column.dtype.kind
        if kind in "iuf" or (kind == "b" and name not in whole):
            columns[name] = column.astype(np.int64 if kind != "f" and name in whole else float)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)


def complete_rows(frame: Any, remedy: str | None, among: np.ndarray | None = None) -> np.ndarray:
    """The rows with no missing value, of those `among`. With a `remedy`, any other is refused."""
    if among is None:
        among = np.ones(len(frame), bool)
    gaps = {k: rows for k in frame if (rows := among & frame[k].isna().to_numpy()).any()}
    found = [f"{name} is missing in {describe_rows(rows)}" for name, rows in gaps.items()]
    if remedy and found:
        raise ValueError(f"{'; '.join(found)}. {remedy}")
    return np.flatnonzero(among & ~np.any(list(gaps.values()), 0) if found else among)


def is_flag(column: Any) -> bool:
    from pandas.api.types import infer_dtype

    return column.ndim == 1 and infer_dtype(column) == "boolean"


def is_time(column: Any) -> bool:
    from pandas.api.types import infer_dtype

    return infer_dtype(column).startswith(("date", "time", "period"))


def _by_content(name: str, column: Any) -> Any:
    """formulaic goes by how a column is stored, which need not be what it holds."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(list(filter(is_blank, column.cat.categories)))
    if (isinstance(column.dtype, np.dtype) and column.dtype != object) or is_time(column):
        return column
    values = column.astype(object)
    distinct = values.dropna().unique()
    values = values.mask(values.isna() | values.isin(list(filter(is_blank, distinct))), np.nan)
    kinds = {isinstance(v, numbers.Number | np.bool_): v for v in distinct if not is_blank(v)}
    if len(kinds) > 1:
        raise ValueError(
            f"{name} mixes numbers, such as {kinds[True]}, with labels, such as {kinds[False]!r}. "
            "Convert it with pd.to_numeric, or with .astype(str) if all are labels."
        )
    if False in kinds:
        return values
    inferred = values.infer_objects()
    if values.notna().all() and inferred.dtype != object:
        return inferred
    return values.astype(float)
