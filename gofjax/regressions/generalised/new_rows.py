"""A fitted regression for the rows of another table."""

from typing import Any, TypeVar

import numpy as np

from gofjax.engine.base.records import replace
from gofjax.inputs.arrays import as_column, refuse_rows, require_finite, require_whole
from gofjax.inputs.tables import as_frame
from gofjax.regressions.families.outcomes import uncensored
from gofjax.regressions.families.weights import Weights
from gofjax.regressions.generalised.linked import Linked

L = TypeVar("L", bound=Linked)


def for_table(model: L, table: Any) -> tuple[L, list[str]]:
    """Also which of exposure, trials and weights the table lacks, and so are taken as 1.

    Each is read from the column that it was fitted with, or else from one of its own name.
    """
    try:
        frame = as_frame(table)
    except ValueError as error:
        raise ValueError(f"x must be a table with the formula's columns: {error}") from None
    dtype = model.designs[0].columns.dtype
    columns = {}
    lacking = []
    for option, name in model.described.given:
        if option == "weights" and not (model.weights and model.weights.precisions):
            continue  # they count the rows that were seen, and say nothing of new ones
        if found := [k for k in (name, option) if k is not None and k in frame.columns]:
            columns[option] = as_column(found[0], frame[found[0]], dtype)
            require_finite(found[0], columns[option])
        elif option == "offset":
            raise ValueError(f"The fit has an offset, so x needs a column {name or option!r}.")
        else:
            lacking.append(option)
    for option in columns.keys() - {"offset"}:
        refuse_rows(columns[option] <= 0, f"{option} is not positive", "Correct those rows.")
    offset = columns.get("offset")
    trials = columns.get("trials")
    if trials is not None:
        require_whole("trials", trials, "Give each row's number of trials.")
    if "exposure" in columns:
        offset = np.log(columns["exposure"]) + (0 if offset is None else offset)
    designs = []
    for design in model.designs:
        rows = design.terms.matrix_for(frame).astype(dtype)
        require_finite("A term of the formula", rows.sum(1))
        designs.append(replace(design, columns=rows.T, offset=None, basis=None, triangle=None))
    designs[0] = replace(designs[0], offset=offset)
    outcome = uncensored(model.outcome.family, model.outcome.links, trials is None)
    weights = Weights(columns["weights"], True) if "weights" in columns else None
    model = replace(model, outcome=outcome, designs=tuple(designs), trials=trials, weights=weights)
    return replace(model, axis=None, size=len(rows)), lacking
