"""Cutting a text file into cells, once its separator is known."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gofjax.cli.input import numbers

# A wider file is refused. The first rows are enough to show how a file is laid out.
MOST_COLUMNS = 2000
_ROWS_TO_JUDGE = 1000
# Text that pandas keeps in Arrow's arrays, and not as an object for each cell.
TEXT = pd.StringDtype("pyarrow", np.nan)
_STRAY_QUOTE = "The file cannot be split into cells ({}). Look for a stray quotation mark."


def split(content: bytes, separator: str) -> Any:
    """UTF-8 with "\\n" between lines, as a DataFrame of text. Short rows are made up with ""."""
    content = _tidied(content, separator)
    odd = {}
    top = [len(row) for row in _rows(content[: 2**16].decode(errors="ignore"), separator) if row]
    names = list(map(str, range(_checked(np.bincount(top or [1]).argmax()))))

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(_STRAY_QUOTE.format(error)) from None
    grid = pd.DataFrame(
        {i: pd.Series(column, dtype=TEXT) for i, column in enumerate(table.columns)}
    )
    if odd:  # rows of another width, such as titles and comments
        rows = [next(iter(_rows(text, separator)), []) for text in odd.values()]
        width = _checked(max(map(len, rows)))
        rows = [row + [""] * (width - len(row)) for row in rows]
        grid.index = np.delete(np.arange(len(grid) + len(odd)), list(odd))
        grid = pd.concat([grid, pd.DataFrame(rows, list(odd), dtype=TEXT)]).sort_index().fillna("")
    return grid


def refuse_open_quotes(grid: Any, separator: str) -> None:
    """Refuse a quoted cell of several lines, if two of those would pass for rows of the table."""
    breaks = [column.str.contains("\n", regex=False).to_numpy(bool) for _, column in grid.items()]
    broken = np.any(breaks, axis=0)
    if not broken.any():
        return
    whole = grid[~broken][:_ROWS_TO_JUDGE]
    numeric = [i for i, column in whole.items() if _mostly_numbers(column.str.strip())]
    cut = str.split if separator == " " else lambda line: line.split(separator)
    lines = [separator.join(cells).split("\n") for cells in grid[broken].to_numpy().tolist()]
    owners = np.repeat(grid.index[broken], list(map(len, lines)))
    fields = padded_frame([cut(line) for own in lines for line in own]).astype(TEXT)
    if numeric:
        cells = fields.reindex(columns=numeric).astype(TEXT).fillna("")
        columns = [cells[i].str.strip() for i in numeric]
        are_numbers = np.array([numbers.look_numeric(column) for column in columns])
        are_missing = np.array([column.str.lower().isin(numbers.MISSING) for column in columns])
        is_row = are_numbers.any(0) & (are_numbers | are_missing).all(0)
        is_row &= fields.notna().sum(axis=1) > max(numeric)
    else:
        is_row = fields.notna().sum(axis=1) >= max(grid.shape[1], 2)
    rows, counts = np.unique(owners[np.asarray(is_row)], return_counts=True)
    if (counts > 1).any():
        first = rows[counts > 1][0] + 1
        raise ValueError(f"Row {first} opens a quotation mark that swallows later rows.")


def padded_frame(rows: Sequence[Sequence[Any]]) -> Any:
    """A DataFrame of objects, with None after the end of each short row."""
    width = max(map(len, rows), default=0)
    return pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows], dtype=object)


def _mostly_numbers(cells: Any) -> bool:
    filled = cells[cells != ""]
    return len(filled) > 0 and numbers.look_numeric(filled).mean() >= 0.5


def _tidied(content: bytes, separator: str) -> bytes:
    """Without the spaces that only line columns up, or that hide an opening quotation mark."""
    if separator == " ":
        codes = np.frombuffer(b"\n" + content.replace(b"\t", b" ") + b"\n", np.uint8)
        blank = codes == ord(" ")
        kept = ~(blank[1:] & (blank | (codes == ord("\n")))[:-1])
        return codes[1:][kept].tobytes().replace(b" \n", b"\n")[:-1]
    # One byte is found far more quickly than two.
    if separator == "\t" or b'"' not in content or b' "' not in content:
        return content
    return re.sub(f'(?m)(^|{re.escape(separator)}) +"'.encode(), rb'\1"', content)


def _rows(text: str, separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text), delimiter=separator, strict=False))
    except csv.Error as error:
        raise ValueError(_STRAY_QUOTE.format(error)) from None


def _checked(width: Any) -> int:
    if width > MOST_COLUMNS:
        raise ValueError(f"A row has more than {MOST_COLUMNS:,} cells, which is the limit.")
    return int(width)
