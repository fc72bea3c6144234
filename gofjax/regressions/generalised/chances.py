"""A binomial regression's predicted chances, beside the outcomes that they predict."""

from typing import Any

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import refuse_rows
from gofjax.inputs.tables import as_frame
from gofjax.model.model import Point
from gofjax.regressions.formulas.design_matrices import response_of
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.regressions.generalised.new_rows import for_table
from gofjax.regressions.generalised.responses import as_successes


def chances_and_outcomes(at: Point[RegressionModel], table: Any) -> tuple[Array, Array, Array]:
    """As `Classifying` describes them."""
    model = at.model
    successes = at.values
    count = at.observed.count
    if table is not None:
        model = for_table(model, table)[0]
        successes = _successes(model, as_frame(table))
        count = None
    if count is None:
        count = np.ones(len(successes))
    chances = evaluated(lambda: model.outcome.params(model.inputs(at.params))["p"])
    trials = count if model.trials is None else count * model.trials
    return chances, count * successes, trials


def _successes(model: RegressionModel, frame: Any) -> np.ndarray:
    name, column = response_of(model.designs[0].terms.formula, frame)
    if column is None:
        raise ValueError("The fit's formula names no response to read from the table. Use gj.glm.")
    refuse_rows(column.isna().to_numpy(), f"{name} is missing", "Correct or remove those rows.")
    event = model.described.event
    trials = 1 if model.trials is None else model.trials
    if (event is None) == (column.dtype.kind == "O") or (event and len(set(column) | {event}) > 2):
        raise ValueError(f"{name} is not coded in this table as it was in the fitted one.")
    hits = np.asarray(
        as_successes(
            (column if event is None else column.astype(str) == event).to_numpy(float), model.trials
        )
    )
    refuse_rows(
        (hits < 0) | (hits > trials), f"{name} is outside 0 to its trials", "Give trials too."
    )
    return hits
