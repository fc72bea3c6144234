"""Finding the table in a file: its separator, its header, and where its rows are."""

import io
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit

from gofjax.cli.input import numbers
from gofjax.cli.input.splitting import TEXT, padded_frame, refuse_open_quotes, split
from gofjax.cli.input.table import Table, matches
from gofjax.inputs.arrays import join

# In bytes. The whole file is held in memory, several times over.
LARGEST_FILE = 2**30
# The header must be among this many first rows.
_TOP = 200
# In order of preference. A comma may be a decimal mark, so it comes after the marks that cannot.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NO_SEPARATOR = "\x1f"
_COMMENT = ("#", "//", "%")
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\s*:?$", re.IGNORECASE)
# A summary is looked for in so many last rows. Fewer than the second may add up by chance.
_FOOT = 6
_FEWEST_SUMMED = 3

Notify = Callable[[str], None]


def read_table(
    path: str, wanted: Sequence[str], decimal: str | None, sheet: str | None, notify: Notify
) -> Table:
    """The table that has the `wanted` columns. Whatever is skipped below its header is reported."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise ValueError(f"{path} is larger than the limit of {LARGEST_FILE // 2**30} GiB.")
    separator = ""
    if content.startswith(b"PAR1"):
        frame = _binary(pd.read_parquet, content, path)
        # pandas stores a column that was made the index, and gives it back as one.
        named = [name for name in frame.index.names if name is not None and name not in frame]
        if named:
            frame = frame.reset_index(named)
        cells, exact = _of_frame(frame)
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an old or a locked Excel file. Save it as .xlsx or CSV.")
    elif content.startswith(b"PK\x03\x04"):
        grid = _sheet(content, path, wanted, sheet)
        cells = _as_text(grid)
        exact = grid.map(_is_number)
    else:
        if not content.isascii():
            content = _as_utf8(content)
        if not content or content.isspace() or b"\0" in content:
            raise ValueError(f"{path} is empty, or is not text, Excel or Parquet.")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        grid = split(content, separator := _separator(content, wanted))
        if b'"' in content:
            refuse_open_quotes(grid, separator)
        padded = not content.isascii() or any(
            mark in content for mark in b' "\t\v\f' if chr(mark) != separator
        )
        cells = _as_text(grid) if padded else grid
        exact = pd.DataFrame(False, grid.index, grid.columns)
    cells.index = exact.index = cells.index + 1
    header, cells = _body(cells, wanted, notify)
    return Table(header, cells, exact.loc[cells.index], decimal, separator == ";")


def _as_utf8(content: bytes) -> bytes:
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").encode()


def _binary(read: Callable[..., Any], content: bytes, path: str) -> Any:
    try:
        return read(io.BytesIO(content))
    except Exception as error:  # each reader has errors of its own
        raise ValueError(f"{path} cannot be read: {error}") from None


def _sheet(content: bytes, path: str, wanted: Sequence[str], sheet: str | None) -> Any:
    sheets = _binary(_read_sheets, content, path)
    filled = {name: grid for name, grid in sheets.items() if grid.size}
    named = [
        name
        for name, grid in filled.items()
        if _named_header(_as_text(grid[:_TOP]), wanted) is not None
    ]
    chosen = [sheet] if sheet else named or list(filled)
    if len(chosen) != 1 or chosen[0] not in filled:
        raise ValueError(
            f"Pick a sheet of {path} with --sheet. Those with data are "
            f"{join(map(repr, filled)) or 'none'}."
        )
    return filled[chosen[0]]


def _read_sheets(file: io.BytesIO) -> dict[str, Any]:
    """Each cell as it was typed. pandas would take an error, such as #REF!, for a blank."""
    import openpyxl

    sheets = {}
    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # which some programs write wrongly
        grid = padded_frame(list(sheet.values))
        sheets[sheet.title] = grid if grid.notna().any(axis=None) else pd.DataFrame()
    return sheets


def _as_text(grid: Any) -> Any:
    return pd.DataFrame(
        {i: column.astype(TEXT).fillna("").str.strip() for i, column in grid.items()}
    )


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float)


def _of_frame(frame: Any) -> tuple[Any, Any]:
    """Its titles and its rows as text, and which cells were numbers."""
    cells = {}
    exact = {}
    for i, (title, column) in enumerate(frame.items()):
        exact[i] = np.append(
            False,
            column.map(_is_number)
            if column.dtype == object
            else np.full(len(column), column.dtype.kind in "biuf"),
        )
        if column.dtype.kind in "iuf":
            whole = pa.array(column if column.dtype.kind != "f" else column.astype(float))
            column = pd.Series(whole.cast(pa.large_string()), dtype=TEXT)
        cells[i] = pd.concat(
            [pd.Series([str(title)], dtype=TEXT), column.astype(TEXT)], ignore_index=True
        )
    return _as_text(cells), pd.DataFrame(exact)


def _separator(content: bytes, wanted: Sequence[str]) -> str:
    """The one that shows the wanted names, or else that cuts the rows most evenly."""
    top = "\n".join(content[: 2**20].decode(errors="ignore").split("\n")[:_TOP]).encode()

    def merit(separator: str) -> tuple[bool, bool, float]:
        try:
            cells = _as_text(split(top, separator))
        except ValueError:
            return False, False, 0.0
        named = _named_header(cells, wanted) is not None
        start, first = _locate(cells, wanted)
        rows = cells.iloc[first:]
        rows = rows[(rows != "").any(axis=1) & ~_is_comment(rows[0])]
        width = _width(cells.iloc[first if start is None else start]) if len(rows) else 0
        even = np.mean([_width(row) == width for row in rows.to_numpy()]) if len(rows) else 0.0
        if len(rows):
            numeric = any(numbers.look_numeric(rows[i]).mean() > 0.5 for i in rows)
        else:
            numeric = False
        return named, numeric, even * (1 if width > 1 or separator == _NO_SEPARATOR else 0)

    return max((*_SEPARATORS, _NO_SEPARATOR), key=merit)


def _width(row: Any) -> int:
    return int(np.flatnonzero(row != "").max(initial=-1)) + 1


def _named_header(cells: Any, wanted: Sequence[str]) -> int | None:
    names = [name for name in wanted if not name.isdecimal()]
    rows = enumerate(cells[:_TOP].to_numpy().tolist())
    return next((i for i, row in rows if names and all(matches(name, row) for name in names)), None)


def _locate(cells: Any, wanted: Sequence[str]) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row after it."""
    if (named := _named_header(cells, wanted)) is not None:
        return named, named + 1
    top = cells[:_TOP]
    filled = (top != "").to_numpy()
    numeric = np.column_stack([numbers.look_numeric(top[i]) for i in top])
    comment = _is_comment(top[0]).to_numpy()
    usual = np.median(filled.sum(1)[filled.any(1)]) if filled.any() else 0
    data = numeric.any(1) & ~comment & (filled.sum(1) >= usual)
    first = int(np.argmax(data)) if data.any() else int(np.argmax(filled.sum(1) >= usual)) + 1
    above = np.flatnonzero(filled[:first].any(1))
    uncommented = above[~comment[above]]
    last = above[-1] if len(above) and filled[above[-1]].sum() >= usual else None
    header = uncommented[-1] if len(uncommented) else last
    if header is None:
        return (None, first)
    return (int(header), int(header) + 1)


def _body(cells: Any, wanted: Sequence[str], notify: Notify) -> tuple[list[str], Any]:
    start, first = _locate(cells, wanted)
    rows = cells.iloc[first:]
    filled = np.array([column != "" for _, column in rows.items()], bool).any(0)
    if not filled.all():
        rows = rows[filled]
    # A row such as "#1,2.5" is data with a label, and one such as "# run 2" is a comment.
    marked = rows[_is_comment(rows[0])]
    labelled = marked[0].str.match(r"#\d+$") if len(marked) else marked[0] != ""
    comments = marked.index[~labelled.to_numpy(bool)]
    if len(comments):
        notify(f"Skipped comments in row{'s' * (len(comments) > 1)} {join(comments)}.")
        rows = rows.drop(comments)
    if not len(rows):
        raise ValueError("The file has no rows of data.")
    used = next((i + 1 for i in reversed(rows.columns) if (rows[i] != "").any()), 0)
    if start is None:
        header = [str(i + 1) for i in range(used)]
    else:
        header = list(cells.iloc[start][: _width(cells.iloc[start])])
    if header[0] == "#" and len(header) == used + 1:  # as NumPy writes a header
        header = header[1:]
    header[0] = header[0].removeprefix("# ")
    if used > len(header):
        long = rows.index[(rows.iloc[:, len(header) :] != "").any(axis=1)]
        raise ValueError(
            f"Row {long[0]} has more cells than the header's {len(header)}. Name every column, and "
            "put quotation marks round any number that has a comma in it."
        )
    _refuse_summaries(rows)
    return header, rows.iloc[:, : len(header)]


def _refuse_summaries(rows: Any) -> None:
    """Spreadsheets end in totals and averages, which are labelled once or not at all."""
    for row, cells in rows.iloc[-_FOOT:].iterrows():
        for cell in cells:
            if TOTAL.match(cell) and (rows == cell).sum().sum() == 1:
                raise ValueError(
                    f"Row {row} is labelled {cell!r}, so it is a summary and not data. Delete it."
                )
    blank = (rows.iloc[-1] == "").to_numpy()
    if (
        len(rows) <= _FEWEST_SUMMED
        or not blank[0]
        or blank.all()
        or (rows.iloc[:-1, 0] == "").any()
    ):
        return
    figures = rows.loc[:, ~blank].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if np.allclose(figures[:-1].sum(0), figures[-1], 1e-9, 0) and figures[-1].any():
        raise ValueError(f"Row {rows.index[-1]} has no label, and sums the rows above. Delete it.")


def _is_comment(cells: Any) -> Any:
    marked = cells.str.startswith(_COMMENT)
    if marked.any():
        return marked & ~cells.str.fullmatch(numbers.SHEET_ERROR)
    return marked
