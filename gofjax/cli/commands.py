"""The subcommands. The longer ones have files of their own."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gofjax.cli.columns import counts_in, levels_in, only_column
from gofjax.cli.curve import curve as curve
from gofjax.cli.distribution import distribution as distribution
from gofjax.cli.input.reading import TOTAL
from gofjax.cli.regression import regression as regression
from gofjax.cli.session import Session
from gofjax.cli.workspace import workspace as workspace
from gofjax.engine.base.records import replace
from gofjax.inference.bootstrap.bootstrap import bootstrap_statistic
from gofjax.inference.testing.goodness import tables
from gofjax.inputs.arrays import join
from gofjax.plots import canvas
from gofjax.plots.dispatch import plot
from gofjax.results.formatting import percent
from gofjax.results.tabular import Tabular


def counts(
    session: Session,
    observed: str | None,
    expected: str | None,
    sampling: str | None,
    statistic: str,
    resamples: int | None,
) -> None:
    table = session.read(observed, expected)
    seen = counts_in(table, observed or only_column(table))
    wanted = np.full(len(seen), seen.mean()) if expected is None else counts_in(table, expected)
    if sampling is None and not np.isclose(seen.sum(), wanted.sum(), 1e-6):
        raise ValueError(
            f"The observed counts sum to {seen.sum():.10g} and the expected to "
            f"{wanted.sum():.10g}. Pass --sampling "
            "poisson to test the totals too, or --sampling multinomial to test only the shape."
        )
    draws: dict[str, Any] = {"n_resamples": resamples, "key": session.seed}
    test = tables.chisquare(seen, wanted, sampling=sampling, statistic=statistic, **draws)
    session.show(
        "test", replace(test, cell_labels=(tuple(f"row {row}" for row in table.cells.index),))
    )
    session.finish(test, lambda: plot(test))


def contingency(
    session: Session,
    rows: str | None,
    columns: str | None,
    counts: str | None,
    statistic: str,
    resamples: int | None,
) -> None:
    if (rows is None) != (columns is None) or (counts and rows is None):
        raise ValueError(
            "Give --rows and --columns for a list of cases, or none of them for a ready table."
        )
    table = session.read(rows, columns, counts, labels=(rows, columns))
    if rows and columns:
        tally = pd.Series(counts_in(table, counts) if counts else np.ones(len(table)))
        levels = [levels_in(table, rows), levels_in(table, columns)]
        crossed = tally.groupby(levels, sort=False).sum().unstack(fill_value=0)
    else:
        if any(TOTAL.match(title) for title in table.header):
            raise ValueError("The table has a column of totals, which is not data. Delete it.")
        places = [f"column {i + 1}" for i in range(len(table.header))]
        numbered = dataclasses.replace(
            table,
            header=[title or place for title, place in zip(table.header, places, strict=False)],
        )
        first, *others = numbered.header
        labelled = not table.header[0] or not numbered.is_numeric(first)
        if labelled and table.header == [str(i + 1) for i in range(len(places))]:
            raise ValueError(
                f"Row {table.cells.index[0]} could be counts, or titles that are numbers. Give the "
                "table a first row of titles that have letters in them."
            )
        crossed = pd.DataFrame(
            {name: counts_in(numbered, name) for name in (others if labelled else numbered.header)}
        )
        if not labelled and _could_be_levels(crossed):
            raise ValueError(
                f"The first column, {first}, rises from row to row, so it could be counts or "
                "levels such as doses. For levels, empty its title. For counts, put a column of "
                "labels before it."
            )
        if labelled:
            crossed.index = numbered.labels(first)
        else:
            crossed.index = [f"row {row}" for row in table.cells.index]
        session.note(f"Read a table of {len(crossed)} rows and columns {join(crossed.columns)}.")
    test = tables.contingency(crossed, statistic=statistic, n_resamples=resamples, key=session.seed)
    session.show("test", test)
    session.finish(test, lambda: plot(test))


def _could_be_levels(crossed: pd.DataFrame) -> bool:
    """Whether the first column rises as levels do, and leaves a table. Of two, as codes do."""
    steps = np.diff(crossed.iloc[:, 0])
    return crossed.shape[1] > 2 and bool(np.all(steps > 0) if len(steps) > 1 else steps.sum() == 1)


def bootstrap(
    session: Session,
    column: Sequence[str],
    statistic: str,
    resamples: int,
    level: float,
    interval: str,
) -> None:
    table = session.read(*column)
    columns = tuple(table.numbers(name) for name in column or [only_column(table)])
    draws = bootstrap_statistic(statistic, columns, resamples, key=session.seed)
    found = draws.intervals(level, interval)
    assert found.errors is not None
    figures = {"statistic": np.array([statistic]), "estimate": draws.centre}
    figures["stderr"] = draws.flat_stderr
    for i, end in enumerate(("low", "high")):
        figures |= {end: found.ends[:, i], f"{end}_error": found.errors[:, i]}
    facts = {
        "interval": f"{percent(level)}, {found.method}; ± is the Monte Carlo error",
        "replicates": f"{resamples:,} of {len(table):,} rows",
    }
    summary = Tabular("Bootstrap", figures, facts, (*draws.concerns(), *found.notes))
    session.show("bootstrap", summary)
    name = f"{statistic} of {join(column) or table.title(only_column(table))}"
    session.finish(summary, lambda: canvas.label(plot(draws)[0, 0], name))
