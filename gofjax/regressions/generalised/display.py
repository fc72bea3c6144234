"""A regression on one variable as a picture: a curve for each group."""

import numpy as np

from gofjax.distributions.base.family import Params
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import evaluated
from gofjax.model.capabilities.display import Panel, View
from gofjax.model.model import Point
from gofjax.regressions.generalised.linked import Linked
from gofjax.regressions.generalised.new_rows import for_table


def panels(at: Point[Linked], view: View, scale: Number) -> list[Panel]:
    """The line is the mean, for one trial or one unit of exposure. `scale` divides the pulls."""
    model = at.model
    axis = at.model.axis
    described = at.model.described
    assert axis is not None
    pulls = evaluated(lambda: model.deviance_residuals(model.inputs_at(at), at.values)) / scale
    y = at.values / (1 if model.trials is None else model.trials)
    name = described.response or "y"
    if model.outcome.family.has_trials:
        name = f"chance of {name}" + (f" = {described.event}" if described.event else "")
    elif (offset := model.designs[0].offset) is not None:
        y = y / np.exp(offset)
        name = f"{name} / {dict(described.given)['exposure'] or 'exposure'}"
    found = []
    for group, rows, table in axis.each(view.span):
        line = (table[axis.name], _mean(for_table(model, table)[0], at.params))
        shown = (axis.values[rows], y[rows], None, pulls[rows])
        found.append(Panel(*shown, line, (axis.name, name), group, inputs=table))
    return found


def _mean(model: Linked, params: Params) -> Array:
    return evaluated(lambda: model.outcome.moments(model.inputs(params))[0])
