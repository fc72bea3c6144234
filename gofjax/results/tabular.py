"""Results that are a table."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gofjax.engine.base.records import record, static
from gofjax.results.formatting import number, rounded_like
from gofjax.results.report import Report, Table
from gofjax.results.result import Result

# Figures that are read by their differences, so that their decimals matter and not their digits.
_DIFFERENCES = ("loglik", "aic", "bic", "delta_aic")


# An array of numbers or of text.
Column: TypeAlias = Any


@record
class Tabular(Result):
    """Named columns: `result["bias"]`. A column "x_error" holds the standard error of "x"."""

    title: str = static()
    columns: dict[str, Column]
    facts: dict[str, str] = static(default_factory=dict)
    notes: tuple[str, ...] = static(default=())

    def __post_init__(self) -> None:
        vars(self)["columns"] = collections.OrderedDict(self.columns)  # JAX would sort a dict

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def row(self, **where: Any) -> dict[str, Any]:
        """The one row that has these values."""
        matches = np.flatnonzero(np.all([self[name] == v for name, v in where.items()], axis=0))
        if len(matches) != 1:
            raise ValueError(f"{len(matches)} rows have {where}; name values that pick out one.")
        return {name: column[matches[0]] for name, column in self.columns.items()}

    def report(self) -> Report:
        errors = {f"{name}_error" for name in self.columns}
        names = [name for name in self.columns if name not in errors]
        rows = [[self._cell(name, i) for name in names] for i in range(len(self[names[0]]))]
        return Report(self.title, [Table(names, rows)], dict(self.facts), list(self.notes))

    def exported(self) -> dict[str, Any]:
        cells = zip(*self.columns.values(), strict=True)
        rows = [dict(zip(self.columns, row, strict=True)) for row in cells]
        return {"rows": rows} | self.facts | super().exported()

    def _columns(self) -> dict[str, Any]:
        return self.columns

    def _cell(self, name: str, i: int) -> str:
        value = self[name][i]
        if self[name].dtype.kind != "f":
            return str(value)
        error = self[f"{name}_error"][i] if f"{name}_error" in self.columns else np.nan
        if error > 0:
            return f"{rounded_like(value, error)} ± {rounded_like(error, error)}"
        text = f"{value:.2f}" if name in _DIFFERENCES else number(value, 5)
        return "" if np.isnan(value) else text


def columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    """Rows as columns, with NaN where a row lacks a value."""
    names = {name: None for row in rows for name in row}
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
