"""Return levels: the value that is passed once in so many periods, on average."""

from typing import Any

import numpy as np

from gofjax.distributions.base.family import Params
from gofjax.engine.base.records import Array
from gofjax.fitting.core.result import Fit
from gofjax.inference.derived.propagation import propagate
from gofjax.inputs.arrays import as_floats, refuse_rows
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, Axes
from gofjax.plots.samples import ranked
from gofjax.results.formatting import percent

# Each is a profile, so there are few.
_BAND_POINTS = 16
# Levels that span this ratio get a log scale.
_WIDE_RANGE = 30


def plot_return_levels(
    fit: Fit,
    ax: Axes = None,
    *,
    rate: Any = 1.0,
    threshold: Any = 0.0,
    level: float = 0.95,
    ylabel: str | None = None,
) -> Axes:
    """The data and the fitted return levels against the return period, with a profile band.

    `rate` is the number of values in one period, and is taken as known. If the values are excesses,
    `threshold` is added to them.
    """
    law, x, share, _ = ranked(fit)
    rate = float(as_floats("rate", rate))
    threshold = float(as_floats("threshold", threshold))
    refuse_rows(not 0 < rate < np.inf, "rate is not positive", "Give the values in one period.")
    seen = 1 / (1 - share)
    # Even steps in log(period - 1) follow the bend at the left, where every value passes.
    periods = 1 + np.geomspace(seen[0] - 1, max(10 * seen[-1], 100 * rate), _BAND_POINTS)
    smooth = 1 + np.geomspace(periods[0] - 1, periods[-1] - 1, 200)
    names = fit.problem.data_terms[0].names

    def levels(params: Params) -> Array:
        own = {name: names.view(params)[name] for name in law.family.limits}
        return threshold + law.family.masked_inverse(1 - 1 / periods, 1 / periods, own)

    ax = canvas.axes_or_new(ax)
    ax.plot(seen / rate, threshold + x, "o", label="data", **canvas.marks(len(x)))
    fitted = threshold + law.quantile(1 / smooth, upper=True)
    ax.plot(smooth / rate, fitted, color=BLUE, label=canvas.as_text(law.family.name, 30))
    if not law.family.discrete:
        low, high = np.asarray(propagate(fit, levels).intervals(level).ends).T
        ax.fill_between(periods / rate, low, high, **canvas.band(f"{percent(level)} band"))
    positive = min(threshold + x[0], fitted[0]) > 0
    ax.set(
        xscale="log",
        yscale="log" if positive and fitted[-1] > _WIDE_RANGE * fitted[100] else "linear",
    )
    canvas.label(ax, "return period", ylabel or fit.axis_names[0] or "return level")
    canvas.legend(ax, loc="upper left")
    return ax
