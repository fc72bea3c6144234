"""Numbers as people type them, with a decimal point or a decimal comma."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

MISSING_LABEL = ("", "na", "n/a", "nan", "#n/a")
# Among labels, the rest may be levels: a dose of "None", or a result of "-".
MISSING = (*MISSING_LABEL, "null", "none", "-", "?", ".")
# As #REF!, #DIV/0! and #NAME? are, and their translations.
SHEET_ERROR = r"#(?:[^\s#]+[!?]|[Nn]/?[A-Za-z])"


def _pattern(decimal: str) -> str:
    group = "[, \u00a0\u202f'’]" if decimal == "." else "[. \u00a0\u202f'’]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def read_as(cells: Any, decimal: str) -> np.ndarray:
    """A Series of text as numbers under one convention, with NaN for whatever is not one."""
    with contextlib.suppress(pa.ArrowInvalid):  # most columns are plain numbers
        if decimal == "." or not cells.str.contains(".", regex=False).any():
            plain = cells if decimal == "." else cells.str.replace(",", ".")
            if np.isfinite(values := _parsed(plain)).all():
                return values
    text = cells.str.replace("−", "-")
    valid = text.str.fullmatch(_pattern(decimal)).to_numpy(bool)
    bare = text[valid].str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(",", ".")
    values = np.full(len(cells), np.nan)
    values[valid] = _parsed(bare)
    return values


def evidence(cells: Any) -> set[str]:
    """The decimal marks that some cell can only be read with. "1,234" shows neither."""
    point, comma = (~np.isnan(read_as(cells, mark)) for mark in ".,")
    alone = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, cells in alone.items() if cells.any()}


def look_numeric(cells: Any) -> np.ndarray:
    numeric = ~np.isnan(read_as(cells, "."))
    numeric[~numeric] = ~np.isnan(read_as(cells[~numeric], ","))
    return numeric


def _parsed(cells: Any) -> np.ndarray:
    return np.array(pa.array(cells).cast(pa.float64()))
