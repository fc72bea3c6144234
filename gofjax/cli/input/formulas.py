"""Regression formulas from the command line.

formulaic runs parts of a formula as Python. Here each such part is worked out beforehand, by the
allow-list of `expressions`, so that the formula which reaches it only looks up columns.
"""

import dataclasses
import re
from typing import Any

import numpy as np

from gofjax.cli.input import expressions
from gofjax.cli.input.expressions import Expression
from gofjax.cli.input.table import Table

# Each crossing can double a formula's terms.
MOST_CROSSINGS = 8
_NAME = r"`[^`]+`|[^\W\d][\w.]*"
_PIECE = re.compile(
    rf"(?P<name>{_NAME})\s*(?P<call>\()?|(?P<symbol>[~+\-*:/()\s]|[01](?![\d.])|\^\s*[23](?![\d.]))|(?P<other>.)",
    re.DOTALL,
)
_POWER = re.compile(r"\s*(?:\^|\*\*)\s*(\d+\.?\d*)")


@dataclasses.dataclass
class Formula:
    """`text` names only columns: those of the file, `factors` to take as categories, and
    `derived`.
    """

    text: str
    bare: list[str]
    factors: list[str]
    derived: dict[str, Expression]

    @property
    def needs(self) -> list[str]:
        read = (name for expression in self.derived.values() for name in expression.names)
        used = [*self.bare, *self.factors, *read]
        return list(dict.fromkeys(used))

    def frame(self, table: Table) -> dict[str, Any]:
        columns = {
            name: table.numbers(name) if table.is_numeric(name) else table.labels(name)
            for name in self.bare
        }
        columns |= {f"C({name})": table.labels(name) for name in self.factors}
        for label, expression in self.derived.items():
            read = {name: table.numbers(name) for name in expression.names}
            values = np.broadcast_to(expression.evaluate(read), len(table))
            table.refuse(~np.isfinite(values), f"{label} is not finite")
            columns[label] = values
        return columns


def parse(text: str) -> Formula:
    if len(text) > expressions.LONGEST or text.count("~") != 1:
        raise ValueError(
            'The formula must be like "y ~ x + group", in at most '
            f"{expressions.LONGEST:,} characters."
        )
    formula = Formula("", [], [], {})
    at = 0
    depth = 0
    growth = 0
    while at < len(text):
        piece = _PIECE.match(text, at)
        assert piece is not None
        at = piece.end()
        if piece["other"]:
            raise ValueError(
                f"{piece['other']!r} is not allowed here in a formula. Put arithmetic "
                "inside I(...)."
            )
        if piece["symbol"]:
            depth += {"(": 1, ")": -1}.get(piece["symbol"], 0)
            growth += {"*": 1, "/": 1, "^": MOST_CROSSINGS // 2 + 1}.get(piece["symbol"][0], 0)
            formula.text += piece["symbol"]
        else:
            label, at = _factor(formula, text, piece)
            formula.text += f"`{label}`"
        if depth > expressions.DEEPEST or growth > MOST_CROSSINGS:
            raise ValueError(
                f"The formula nests or crosses too much: the limits are {expressions.DEEPEST} "
                f"brackets and {MOST_CROSSINGS} crossings."
            )
    return formula


def _factor(formula: Formula, text: str, piece: re.Match[str]) -> tuple[str, int]:
    """Record the factor that starts at `piece`. Returns its column's name, and where it ends."""
    name = piece["name"].strip("`")
    end = piece.end()
    if piece["call"]:
        depth = 1
        while depth and end < len(text):
            depth = depth + {"(": 1, ")": -1}.get(text[end], 0)
            end = end + 1
        inside = text[piece.end() : end - 1].strip()
        if name == "C" and re.fullmatch(_NAME, inside) and not depth:
            formula.factors.append(inside.strip("`"))
            return f"C({inside.strip('`')})", end
    power = _POWER.match(text, end)
    if not piece["call"] and not power:
        formula.bare.append(name)
        return name, end
    source = text[piece.start() : power.end() if power else end].strip()
    formula.derived[label := source.replace("`", "")] = expressions.parse(
        re.sub(r"^(I(?=\s*\()|np\.)", "", source)
    )
    return label, piece.start() + len(text[piece.start() : power.end() if power else end])
