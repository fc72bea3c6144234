"""What a result says about itself, laid out for a terminal or a notebook."""

import dataclasses
import html
import textwrap
from collections.abc import Sequence

# A printout's rows and its width in characters.
ROWS_SHOWN = 40
_WIDTH = 100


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
