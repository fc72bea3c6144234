"""Data with the fitted model, over a panel of pulls."""

import functools
from typing import Any

import numpy as np

from gofjax.core.formatting import percent
from gofjax.core.records import Array
from gofjax.core.shell import require_direct
from gofjax.estimation.requirements import require_single
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.display import Display, Panel, View
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, Axes
from gofjax.plots.samples import is_long_tailed
from gofjax.uncertainty.prediction import predict


def plot_fit(
    fit: Fit,
    ax: Axes = None,
    *,
    x: Any = None,
    bins: Any = None,
    level: float = 0.95,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
) -> Axes:
    """The data, the model with its band, and the pulls. Returns the upper axes.

    `x` places the cells of `gj.fit_counts`, and `bins` cuts a raw sample.
    """
    require_single(fit)
    require_direct("A plot")
    points = fit.problem.each(Display, fit.theta, auxiliary=False)
    if ax is None and xscale is None and yscale is None and is_long_tailed(fit):
        xscale = yscale = "log"
    grid = canvas.panels(ax, 2, len(points), (6.0, 2.3), height_ratios=[3, 1], hspace=0.04)
    for i, (at, main, pulls) in enumerate(zip(points, *grid, strict=True), 1):
        if len(points) > 1:
            main.set_title(f"data set {i}")
        main.set(xscale=xscale or main.get_xscale(), yscale=yscale or main.get_yscale())
        pulls.set_xscale(main.get_xscale())
        pulls.sharex(main)
        span = functools.partial(_span, main, pulls)
        panel = at.model.panel(at, View(span, main.get_xscale() == "log", x, bins))
        _draw(panel, main, pulls)
        if panel.inputs is not None and len(points) == 1 and fit.success:
            band, name = predict(fit, panel.inputs, level), f"{percent(level)} confidence band"
            if np.isfinite(band["low"]).all():
                main.fill_between(panel.line[0], band["low"], band["high"], **canvas.band(name))
        canvas.label(main, None, ylabel or panel.labels[1])
        canvas.label(pulls, xlabel or panel.labels[0], "pull")
        main.tick_params(labelbottom=False, which="both")
        canvas.legend(main)
    return grid[0, 0]


def _span(main: Axes, pulls: Axes, values: Array, count: int) -> np.ndarray:
    canvas.keep_in_view(main, values, values[:0], pulls)
    return canvas.span(main, values.min(), values.max(), count)


def _draw(panel: Panel, main: Axes, pulls: Axes) -> None:
    x, y, name = panel.x, panel.y, canvas.as_text(panel.name, 30)
    # An empty cell is left off a log axis, where a measurement of 0 would stretch it.
    canvas.keep_in_view(main, x, y[y != 0] if panel.counts else y, pulls)
    shown = (y > 0) | (main.get_yscale() != "log")
    bars = None if panel.bars is None else panel.bars[..., shown]
    main.errorbar(x[shown], y[shown], bars, fmt="o", lw=0.8, label="data", **canvas.marks(len(x)))
    _pulls(pulls, x, panel.pulls)
    along, heights = panel.line
    if len(along) > len(heights):
        main.stairs(heights, along, baseline=None, color=BLUE, linewidth=1.5, label=name)
    else:
        main.plot(along, heights, color=BLUE, drawstyle=panel.style, label=name, zorder=3)
    if panel.floor and main.get_yscale() == "log":
        main.set_ylim(bottom=panel.floor)


def _pulls(ax: Axes, x: Array, pulls: Array) -> None:
    ax.axhspan(-2, 2, color="0.92", zorder=0)
    ax.axhline(0, color=BLUE, linewidth=1)
    ax.plot(x, pulls, "o", **canvas.marks(len(x)))
    reach = 1.15 * np.max(np.abs(pulls[np.isfinite(pulls)]), initial=2.8)
    ax.set_ylim(-reach, reach)
