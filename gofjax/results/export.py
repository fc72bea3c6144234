"""Results in the forms that other programs read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_json(value: Any) -> Any:
    """Lists, dicts, text and numbers. JSON has no NaN or infinity, so those become None."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if hasattr(value, "dtype"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def by_name(names: tuple[str, ...], values: Any) -> dict[str, Any]:
    """The last axis of `values`, as a dict."""
    return dict(zip(names, np.moveaxis(np.asarray(values), -1, 0), strict=True))


def write_csv(frame: Any, path: Any) -> None:
    """Write a DataFrame so that a spreadsheet takes its text as text, and never as a formula."""

    def as_text(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if risky else cell

    frame = frame.rename(index=as_text, columns=as_text)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(as_text)
    frame.to_csv(path, index=frame.index.name is not None)
