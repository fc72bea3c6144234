"""The rows of a user's file, with errors that name the row and the column."""

import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gofjax.cli.input import numbers
from gofjax.cli.input.numbers import MISSING, MISSING_LABEL, SHEET_ERROR
from gofjax.inputs.arrays import join

# So many cells are enough to show a column's decimal mark.
_SAMPLE = 1000
_PLACES = re.compile(r"(rows? \d[\d, ]*(?:and \d+(?: more)?)?) \(counting from 0\)")
# A soft hyphen, a zero-width space, a word joiner and a byte-order mark.
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_UNITS = re.compile(r"\s*[(\[].*[)\]]\s*$|\s+/\s.*$")


def simplified(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", name).casefold() if c.isalnum())


def _as_it_looks(label: str) -> str:
    """With one form for each accent, one plain space for any gap, and nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", label)).split())


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns that a name could mean, by the strictest rule under which any does."""
    forms = (str.strip, simplified, lambda text: simplified(_UNITS.sub("", text)))
    found = (
        [i for i, title in enumerate(header) if form(title) == form(name) != ""] for form in forms
    )
    return next((columns for columns in found if columns), [])


@dataclasses.dataclass
class Table:
    """`cells` is a DataFrame of text, indexed by each row's number in the file.

    `exact` marks cells that a spreadsheet held as numbers, whose decimal mark is not in doubt.
    """

    header: list[str]
    cells: Any
    exact: Any
    decimal: str | None
    # Whether a file like this may well use "." to group thousands.
    continental: bool

    def __len__(self) -> int:
        return len(self.cells)

    def title(self, name: str) -> str:
        return self.header[self._place(name)]

    def is_numeric(self, name: str) -> bool:
        """Whether a column is meant to be numbers, even if some of its cells are not."""
        cells = self._column(name)
        return bool(
            numbers.look_numeric(cells).any()
            or cells.str.match(r"[-+$€£]?[0-9.,]+\s*\S{0,3}$").all()
        )

    def numbers(self, name: str) -> np.ndarray:
        cells = self._present(name)
        exact = self.exact[self._place(name)].to_numpy()
        point = numbers.read_as(cells, ".")
        # If all can be read so, one cell that has no other reading settles it.
        if self.decimal:
            seen = {self.decimal}
        else:
            seen = numbers.evidence(cells[:_SAMPLE][~exact[:_SAMPLE]])
        if seen == {"."} and np.isfinite(point).all():
            return point
        comma = numbers.read_as(cells, ",")
        if np.isfinite(point).all() and np.array_equal(point, comma):
            return point
        self.refuse(np.isnan(point) & np.isnan(comma), "is not a number", name)
        marks = {self.decimal} if self.decimal else numbers.evidence(cells[~exact])
        marks = marks or self._evidence_anywhere()
        if len(marks) != 1:
            either = cells.str.contains(",").to_numpy(bool) | self.continental
            doubtful = ~exact & (point != comma) & either
            problem = 'has a mark that could be decimal or not. Pass --decimal "." or --decimal ","'
            self.refuse(doubtful, problem, name)
        values = np.where(exact | (marks != {","}), point, comma)
        mark = "comma" if marks == {","} else "point"
        self.refuse(~np.isfinite(values), f"is not a finite number with a decimal {mark}", name)
        return values

    def labels(self, name: str) -> np.ndarray:
        if numbers.look_numeric(self._column(name)).all():
            values = self.numbers(name)
            cells = self._column(name)
            long = cells.str.fullmatch(r"\d{16,}").to_numpy(bool)  # more digits than a float has
            labels = np.where(long, cells.to_numpy(str), [f"{value:.15g}" for value in values])
            spelled = cells.str.replace(r"[.,]0+$", "", regex=True)[~self.exact[self._place(name)]]
            first = spelled.groupby(labels[~self.exact[self._place(name)]]).transform("first")
            problem = (
                "is the same number as an earlier label, written differently. Write them alike, or "
                "add a letter to each"
            )
            self.refuse(cells.index.isin(spelled.index[spelled != first]), problem, name)
            return labels
        cells = self._present(name, MISSING_LABEL)
        self.refuse(cells.str.fullmatch(SHEET_ERROR).to_numpy(bool), "is a spreadsheet error", name)
        cells = cells.map({text: _as_it_looks(text) for text in cells.unique()})
        first = cells.groupby(cells.str.casefold()).transform("first")
        self.refuse((cells != first).to_numpy(), "differs only in case from an earlier label", name)
        return cells.to_numpy(str)

    def without_missing(
        self, names: Sequence[str], labels: Collection[str | None]
    ) -> tuple["Table", list[int]]:
        """The rows that are complete in these columns, and the numbers of the others.

        Those in `labels` are read as labels, even if some of their cells are numbers.
        """
        missing = np.zeros(len(self), bool)
        for name in names:
            marks = MISSING if name not in labels and self.is_numeric(name) else MISSING_LABEL
            missing |= self._column(name).str.lower().isin(marks).to_numpy()
        complete = dataclasses.replace(self, cells=self.cells[~missing], exact=self.exact[~missing])
        return complete, list(self.cells.index[missing])

    def refuse(self, bad: np.ndarray, problem: str, name: str | None = None) -> None:
        """Raise for the first of the `bad` rows, and list the others."""
        if np.any(bad):
            first, *others = self.cells.index[bad]
            if name:
                cell = f", column {self.title(name)!r}: {self._column(name)[first][:60]!r}"
            else:
                cell = ":"
            raise ValueError(
                f"Row {first}{cell} {problem}."
                + (f" Also row{'s' * (len(others) > 1)} {join(others)}." if others else "")
            )

    @contextlib.contextmanager
    def numbering(self, rows: Any = slice(None)) -> Iterator[None]:
        """Errors about these `rows` name them as the file does, and not by their places."""

        def renumbered(found: re.Match[str]) -> str:
            own = self.cells.index[rows]
            return re.sub(r"\b\d+\b(?! more)", lambda place: str(own[int(place[0])]), found[1])

        try:
            yield
        except ValueError as error:
            raise ValueError(_PLACES.sub(renumbered, str(error))) from None

    def _present(self, name: str, missing: Sequence[str] = MISSING) -> Any:
        cells = self._column(name)
        blank = cells.str.lower().isin(missing).to_numpy()
        self.refuse(blank, "is missing. Fill it in, or pass --omit-missing", name)
        return cells

    def _evidence_anywhere(self) -> set[str]:
        return set().union(*(numbers.evidence(self.cells[i][~self.exact[i]]) for i in self.cells))

    def _column(self, name: str) -> Any:
        return self.cells[self._place(name)]

    def _place(self, name: str) -> int:
        found = matches(name, self.header)
        if not found and name.isdecimal() and 0 < int(name) <= len(self.header):
            return int(name) - 1
        if len(found) != 1:
            problem = "Several columns could be" if found else "There is no column"
            raise ValueError(
                f"{problem} {name!r}. The columns are {join(map(repr, self.header))}; each "
                "can also be given by its number."
            )
        return found[0]
