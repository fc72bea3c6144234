"""One model fitted to each group of a file's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gofjax.cli.columns import levels_in
from gofjax.cli.input.table import Table
from gofjax.cli.session import FitFailed, Session
from gofjax.cli.steps import uncertainty
from gofjax.fitting.core.result import Fit
from gofjax.inputs.arrays import join
from gofjax.results.tabular import Tabular, columns_of


def for_each_group(
    session: Session,
    table: Table,
    by: str,
    fit_one: Callable[[np.ndarray], tuple[Fit, dict[str, Any]]],
    wanted: tuple[int | None, bool],
    draw: Callable[[dict[str, Fit]], Any],
) -> None:
    """A table with a row for each group. `wanted` is the bootstrap's size, and whether to profile.

    `fit_one` gives the fit to some rows, and any figures for its row. A group that fails does not
    stop the others.
    """
    labels = levels_in(table, by)
    name = table.title(by)
    fits = {}
    rows = []
    notes = []
    for label in dict.fromkeys(labels.tolist()):
        own = labels == label
        figures: dict[str, Any] = {}
        try:
            with table.numbering(own):
                fit, more = fit_one(own)
            notes += [f"{label}: {concern}" for concern in fit.concerns()]
        except ValueError as error:
            notes.append(f"{label}: {error}")
        else:
            if fit.success:
                fits[label] = fit
                for parameter, value, stderr in zip(
                    fit.names, fit.theta, fit.flat_stderr, strict=True
                ):
                    figures |= {parameter: value, f"{parameter}_error": stderr}
                figures |= {k + ("_" if k in figures else ""): v for k, v in more.items()}
        rows.append((label, own.sum(), figures))
    taken = {key for *_, figures in rows for key in figures}
    first, second = (key + ("_" if key in taken else "") for key in (name, "rows"))
    columns = columns_of(
        [{first: label, second: count} | figures for label, count, figures in rows]
    )
    facts = {"errors": "one standard error"}
    facts |= {"pvalue": "of each group's test of fit"} if "pvalue" in columns else {}
    summary = Tabular(f"A fit for each {name}", columns, facts, tuple(notes))
    session.show("groups", summary)
    for label, fit in fits.items():
        uncertainty(session, fit, *wanted, label)
    if fits:
        session.finish(summary, lambda: draw(fits))
    if failed := [label for label, *_ in rows if label not in fits]:
        raise FitFailed(f"The fit failed for {join(failed)}.")
