"""What a result says about itself, laid out for a terminal or a notebook."""

import abc
import dataclasses
import html
import json
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.core import export
from gofjax.core.records import is_traced

ROWS_SHOWN = 40
_WIDTH = 100
_SPELLED = {
    "χ": "chi",
    "σ": "sigma",
    "α": "alpha",
    "β": "beta",
    "Δ": "delta ",
    "≤": "<=",
    "²": "2",
    "±": "+/-",
    "×": "x",
}


@dataclasses.dataclass
class Table:
    """Cells of text. The first column labels the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    total_rows: int | None = None

    def shown(self) -> list[Sequence[str]]:
        """The header and the rows, cut short if there are many, without empty columns."""
        lines = [self.header, *self.rows[:ROWS_SHOWN]]
        hidden = (self.total_rows or len(self.rows)) - (len(lines) - 1)
        if hidden > 0:
            lines.append([f"... {hidden:,} more", *[""] * (len(self.header) - 1)])
        used = [i for i in range(len(self.header)) if any(line[i] for line in lines)]
        return [[line[i] for i in used] for line in lines]


@dataclasses.dataclass
class Report:
    """A title, tables, labelled facts, and then what the reader should beware of."""

    title: str
    tables: list[Table] = dataclasses.field(default_factory=list)
    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def text(self) -> str:
        blocks = [[self.title], *map(_text_table, self.tables)]
        width = max(map(len, self.facts), default=0)
        blocks.append([_wrap(f"  {k:<{width}}  ", fact) for k, fact in self.facts.items()])
        blocks.append([_wrap("  ! ", note) for note in self.notes])
        return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)

    def html(self) -> str:
        left = ' style="text-align:left"'
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>"]
        for table in self.tables:
            header, *rows = table.shown()
            body = "".join(_html_row(row, "td") for row in rows)
            parts.append(f"<table><thead>{_html_row(header, 'th')}</thead>{body}</table>")
        facts = "".join(
            f"<tr><th{left}>{html.escape(label)}</th><td{left}>{html.escape(fact)}</td></tr>"
            for label, fact in self.facts.items()
        )
        parts.append(f"<table>{facts}</table>")
        parts += [
            f'<p style="border-left:4px solid #E69F00;padding-left:8px">{html.escape(note)}</p>'
            for note in self.notes
        ]
        # These classes keep MathJax from reading dollar signs in users' names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Result(abc.ABC):
    """Something that gofjax returns. It prints itself, and converts to a DataFrame and to JSON."""

    @abc.abstractmethod
    def report(self) -> Report:
        """The content of the printout."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap` has added, if any."""
        return ()

    @abc.abstractmethod
    def exported(self) -> dict[str, Any]:
        """The figures, by name."""

    def to_dict(self) -> dict[str, Any]:
        """The figures and the printout's notes, as plain Python values. NaN and infinity are
        None.
        """
        report = self._shown()
        return export.plain({"title": report.title} | self.exported() | {"notes": report.notes})

    def to_json(self, **options: Any) -> str:
        return json.dumps(self.to_dict(), allow_nan=False, **options)

    def to_frame(self) -> Any:
        """A pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def to_csv(self, path: Any) -> None:
        """Write `to_frame()`. Text that a spreadsheet would run as a formula gets a leading
        quote.
        """
        export.write_csv(self.to_frame(), path)

    def _columns(self) -> dict[str, Any]:
        """The table; by default, one row of the figures that are single values."""
        figures = self.exported().items()
        return {k: [v] for k, v in figures if np.ndim(v) == 0 and not isinstance(v, dict)}

    def _shown(self) -> Report:
        if is_traced(self):
            return Report(f"{type(self).__name__} (traced)")
        if self.batch_shape:
            return Report(f"{type(self).__name__}, a batch of shape {self.batch_shape}")
        return self.report()

    def __repr__(self) -> str:
        return self._shown().text()

    def __str__(self) -> str:
        """The printout in characters that `print` can write, as into a file on Windows."""
        encoding, text = getattr(sys.stdout, "encoding", None) or "utf-8", repr(self)
        lacking = {ord(c): name for c, name in _SPELLED.items() if not c.encode(encoding, "ignore")}
        return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        return self._shown().html()


def _text_table(table: Table) -> list[str]:
    lines = table.shown()
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(["", line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    ]


def _html_row(cells: Sequence[str], tag: str) -> str:
    aligned = zip(cells, ["left", *["right"] * (len(cells) - 1)], strict=True)
    inner = (f'<{tag} style="text-align:{side}">{html.escape(c)}</{tag}>' for c, side in aligned)
    return f"<tr>{''.join(inner)}</tr>"


def _wrap(lead: str, text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def printable(line: str) -> str:
    """Control characters in users' names must not reach a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in line)
