"""Predicted chances against the shares that were seen."""

from typing import Any

import numpy as np

from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inputs.arrays import as_count
from gofjax.model.capabilities.prediction import Classifying
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, Axes


def plot_calibration(fit: Fit, ax: Axes = None, *, table: Any = None, bins: int = 10) -> Axes:
    """The share of successes in groups of like predicted chance, in the fitted rows or a `table`.

    Each bar holds 95% of the shares that such a group would have if the chances were right.
    """
    from scipy.stats import binom

    require_usable(fit)
    require_direct("A plot", fit)
    at = fit.problem.sole(Classifying, fit.theta)
    chances, successes, trials = at.model.chances(at, table)
    levels, place = np.unique(chances, return_inverse=True)  # equal chances stay in one group
    sizes: Any = np.bincount(place, trials)
    groups = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * as_count("bins", bins)).astype(int)
    groups = np.unique(groups if len(levels) > bins else levels, return_inverse=True)[1][place]
    sizes, expected, seen = (np.bincount(groups, v) for v in (trials, trials * chances, successes))

    ax = canvas.axes_or_new(ax, (4.6, 4.4))
    expected = expected / sizes
    ends = binom.ppf([[0.025], [0.975]], sizes, expected) / sizes
    ax.vlines(expected, *ends, color=GREY, alpha=0.35, linewidth=5, label="95% range if calibrated")
    ax.plot(expected, seen / sizes, "o", label="data", **canvas.marks(len(sizes)))
    ax.axline((0, 0), slope=1, color=BLUE, linewidth=1)
    canvas.label(ax, "predicted chance", "observed share")
    canvas.legend(ax, loc="upper left")
    return ax
