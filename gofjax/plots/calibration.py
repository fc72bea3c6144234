"""Predicted chances against the shares that were seen."""

from typing import Any

import numpy as np

from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import evaluated
from gofjax.estimation.requirements import require_usable
from gofjax.estimation.result import Fit
from gofjax.inputs.arrays import as_count, refuse_rows
from gofjax.likelihoods.formula import response_of
from gofjax.likelihoods.regression.model import RegressionModel
from gofjax.likelihoods.regression.new_rows import for_table
from gofjax.likelihoods.regression.outcomes import Binomial
from gofjax.likelihoods.regression.responses import as_successes
from gofjax.likelihoods.table import as_frame
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, Axes


def plot_calibration(fit: Fit, ax: Axes = None, *, table: Any = None, bins: int = 10) -> Axes:
    """The share of successes in groups of like predicted chance, in the fitted rows or a `table`.

    Each bar holds 95% of the shares that such a group would have if the chances were right.
    """
    from scipy.stats import binom

    require_usable(fit)
    require_direct("A plot", fit)
    at = fit.problem.sole(RegressionModel, fit.theta)
    if not isinstance(at.model.outcome, Binomial):
        raise ValueError(
            'A calibration plot is for the "binomial" family. Use gj.plot_diagnostics.'
        )
    model = at.model
    hits = at.values
    count = at.observed.count
    if table is not None:
        model = for_table(model, table)[0]
        count = None
        hits = _successes(model, as_frame(table))
    chances = evaluated(lambda: model.outcome.params(model.inputs(at.params))["p"])
    count = np.ones(len(hits)) if count is None else count
    trials = count * (1 if model.trials is None else model.trials)
    levels, place = np.unique(chances, return_inverse=True)  # equal chances stay in one group
    sizes: Any = np.bincount(place, trials)
    groups = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * as_count("bins", bins)).astype(int)
    groups = np.unique(groups if len(levels) > bins else levels, return_inverse=True)[1][place]
    sizes, expected, seen = (
        np.bincount(groups, v) for v in (trials, trials * chances, count * hits)
    )

    ax = canvas.axes_or_new(ax, (4.6, 4.4))
    expected = expected / sizes
    ends = binom.ppf([[0.025], [0.975]], sizes, expected) / sizes
    ax.vlines(expected, *ends, color=GREY, alpha=0.35, linewidth=5, label="95% range if calibrated")
    ax.plot(expected, seen / sizes, "o", label="data", **canvas.marks(len(sizes)))
    ax.axline((0, 0), slope=1, color=BLUE, linewidth=1)
    canvas.label(ax, "predicted chance", "observed share")
    canvas.legend(ax, loc="upper left")
    return ax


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
