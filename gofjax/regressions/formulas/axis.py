"""The one column of numbers that a formula reads, if it has one, and the groups of the others."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.inputs.tables import select
from gofjax.regressions.formulas.design_matrices import Terms

# The most curves that can be told apart, and the rows that show whether a column is a number line.
_MOST_GROUPS = 12
_FIRST_ROWS = 1000


@record
class Axis:
    """For a picture. Row i is in the group whose columns have the values `levels[groups[i]]`."""

    values: Array
    groups: Array
    name: str = static()
    levels: tuple[tuple[tuple[str, Any], ...], ...] = static()

    @staticmethod
    def of(frame: Any, formulas: Sequence[Terms], kept: Array | None) -> "Axis | None":
        reads = dict(pair for terms in formulas for pair in terms.reads)
        whole = {name for terms in formulas for name in terms.whole}
        if any(terms.mixing for terms in formulas):
            return None
        numbers = [name for name, labelled in reads.items() if not labelled and name not in whole]
        if sum(frame[name].iloc[:_FIRST_ROWS].nunique() > 2 for name in numbers) > 1:
            return None
        frame = select(frame, list(reads), whole)
        if kept is not None:
            frame = frame.iloc[kept]
        if len(along := [name for name in numbers if frame[name].nunique() > 2]) != 1:
            return None
        others = [name for name in reads if name != along[0]]
        groups = np.zeros(len(frame), np.int32)
        levels: list[tuple[tuple[str, Any], ...]] = [()]
        if others:
            groups = frame.groupby(others, observed=True).ngroup().to_numpy(np.int32)
            if groups.max() >= _MOST_GROUPS:
                return None
            firsts = frame[others].iloc[np.unique(groups, return_index=True)[1]]
            levels = [tuple(row.items()) for row in firsts.to_dict("records")]
        return Axis(frame[along[0]].to_numpy(float), groups, along[0], tuple(levels))

    def take(self, rows: Array) -> "Axis":
        return replace(self, values=xp.take(self.values, rows), groups=xp.take(self.groups, rows))

    def each(self, span: Any) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
        """For each group: its name, which rows it has, and a table of points along their range."""
        for i, level in enumerate(self.levels):
            if (rows := np.asarray(self.groups == i)).any():
                smooth = span(self.values[rows], 200)
                shown = (
                    v
                    if isinstance(v, str)
                    else f"{k} = {v:g}"
                    if isinstance(v, float)
                    else f"{k} = {v}"
                    for k, v in level
                )
                table = {self.name: smooth} | {k: [v] * len(smooth) for k, v in level}
                yield ", ".join(shown) or "fit", rows, table
