"""What `gj.anova` returns: a DataFrame that also has a title, and can be saved and drawn."""

import html
from typing import Any

import numpy as np
import pandas as pd

from gofjax.engine.base.records import record
from gofjax.results.report import printable
from gofjax.results.result import StandIn, for_stdout
from gofjax.results.tabular import Tabular


@record
class Anova(Tabular):
    """An analysis of variance as it is stored. The column "term" names the rows."""

    def restored(self) -> "AnovaTable":
        columns = {name: column.tolist() for name, column in self.columns.items()}
        return AnovaTable.of(self.title, pd.DataFrame(columns, index=columns.pop("term")))


class AnovaTable(StandIn, pd.DataFrame):
    """A DataFrame with a row for each term. What is taken from it is a plain DataFrame."""

    _metadata = ["title"]
    title = ""

    @staticmethod
    def of(title: str, frame: Any) -> "AnovaTable":
        table = AnovaTable(frame)
        table.title = title
        return table

    def as_result(self) -> Anova:
        """Its present contents, as `gj.save` and `gj.plot` take them."""
        columns = {str(name): np.array(self[name].tolist()) for name in self.columns}
        return Anova(self.title, {"term": np.array(self.index, str)} | columns)

    def to_frame(self) -> Any:
        """A plain DataFrame."""
        return pd.DataFrame(self)

    def __repr__(self) -> str:
        return printable(f"{self.title}\n\n{self.to_frame().to_string()}")

    def __str__(self) -> str:
        return for_stdout(repr(self))

    def _repr_html_(self) -> str:
        return f"<p><strong>{html.escape(self.title)}</strong></p>{self.to_frame()._repr_html_()}"
