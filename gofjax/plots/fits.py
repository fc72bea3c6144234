"""Data with the fitted model, over a panel of pulls."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.requirements import require_single
from gofjax.fitting.core.result import Fit
from gofjax.inference.derived.prediction import predict
from gofjax.model.capabilities.composition import Composed
from gofjax.model.capabilities.display import Display, Image, Panel, View
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, Axes
from gofjax.plots.channels import plot_yields
from gofjax.plots.samples import is_long_tailed
from gofjax.results.formatting import percent
from gofjax.workspaces.yields import yields

_MARKERS = "os^Dv"
# More error bars are one blot.
_MOST_BARS = 10_000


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
    when: str = "after",
) -> Axes:
    """The data, the model with its band, and the pulls. Returns the upper axes.

    Each group has a curve of its own. `x` places the cells of `gj.fit_counts`, and `bins` cuts a
    raw sample. An image is drawn beside its model and its pulls. Samples in channels are stacked,
    as they are `when="before"` or `"after"` the fit, and `bins` gives their edges, by channel.
    """
    require_single(fit)
    require_direct("A plot")
    if fit.problem.sole_offers(Composed):
        edges = x if bins is None else bins
        style = {"xlabel": xlabel, "ylabel": ylabel, "yscale": yscale}
        return plot_yields(yields(fit, by_bin=True), ax, when=when, edges=edges, **style).flat[0]
    if when != "after":
        raise ValueError("when is for a fit from gj.histfactory or gj.templates.")
    if x is None and fit.problem.sole_offers(Display) and np.size(ax) != 2:
        at = fit.problem.sole(Display, fit.theta)
        if (image := at.model.image(at)) is not None:
            return plot_image(image, ax, xlabel, ylabel)
    if ax is None and xscale is None and yscale is None and is_long_tailed(fit):
        xscale = yscale = "log"
    options = {"xlabel": xlabel, "ylabel": ylabel, "xscale": xscale, "yscale": yscale}
    return plot_together({"": fit}, ax, x=x, bins=bins, level=level, **options)


def plot_together(
    fits: Mapping[str, Fit],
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
    """Fits of one kind on the same axes, by their labels."""
    require_direct("A plot")
    terms = [fit.problem.each(Display, fit.theta, auxiliary=False) for fit in fits.values()]
    names = next(iter(fits.values())).axis_names
    count = len(terms[0])
    views = [(i, j) for i, at in enumerate(terms[0]) for j in range(at.model.views)]
    grid = canvas.panels(ax, 2, len(views), (6.0, 2.3), height_ratios=[3, 1], hspace=0.04)
    for (i, j), (main, pulls) in zip(views, grid.T, strict=True):
        if count > 1:
            main.set_title(f"data set {i + 1}")
        main.set(xscale=xscale or main.get_xscale(), yscale=yscale or main.get_yscale())
        pulls.set_xscale(main.get_xscale())
        pulls.sharex(main)
        view = View(functools.partial(_span, main, pulls), main.get_xscale() == "log", x, bins, j)
        drawn = [
            (fit, panel._replace(name=label or panel.name))
            for (label, fit), points in zip(fits.items(), terms, strict=True)
            for panel in points[i].model.panels(points[i], view)
        ]
        _frame_pulls(pulls, np.concatenate([panel.pulls for _, panel in drawn]))
        for place, (fit, panel) in enumerate(drawn):
            colour = _draw(panel, main, pulls, place if len(drawn) > 1 else None)
            if panel.inputs is not None and count == 1 and fit.success and len(drawn) <= 4:
                band = predict(fit, panel.inputs, level, by=panel.by)
                style = canvas.band(
                    (f"{percent(level)} confidence band" if place == len(drawn) - 1 else ""),
                    0.25 / len(drawn) ** 0.5,
                )
                if np.isfinite(band["low"]).all():
                    main.fill_between(
                        panel.line[0], band["low"], band["high"], **style | {"color": colour}
                    )
        canvas.label(main, None, ylabel or names[1] or panel.labels[1])
        canvas.label(pulls, xlabel or names[0] or panel.labels[0], "pull")
        canvas.plain_log_ticks(pulls)
        main.tick_params(labelbottom=False, which="both")
        if len(drawn) <= canvas.MOST_GROUPS:
            canvas.legend(main)
    return grid[0, 0]


def plot_image(image: Image, ax: Axes, xlabel: str | None, ylabel: str | None) -> Axes:
    """The data and the model on one colour scale, and the pulls. Returns the first axes."""
    grid = canvas.panels(ax, 1, 3, (4.0, 3.4))
    both = np.stack([image.observed, image.expected])
    pulls = np.abs(image.pulls)
    shared = {"vmin": np.nanmin(both), "vmax": np.nanmax(both), "cmap": "viridis"}
    reach = np.max(pulls[np.isfinite(pulls)], initial=3)
    layers = {"data": (both[0], shared), "fit": (both[1], shared)}
    layers["pull"] = (image.pulls, {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"})
    for panel, (title, (values, colours)) in zip(grid.flat, layers.items(), strict=True):
        steps = np.concatenate([np.diff(image.x), np.diff(image.y)])
        if np.allclose(steps, steps[0], 1e-3, 0):
            extent = np.r_[image.x[[0, -1]], image.y[[0, -1]]] + steps[0] * np.tile([-0.5, 0.5], 2)
            drawn = panel.imshow(values, origin="lower", extent=extent, **colours)
        else:
            drawn = panel.pcolormesh(image.x, image.y, values, rasterized=True, **colours)
        panel.figure.colorbar(drawn, ax=panel, shrink=0.85)
        panel.set_title(title)
        canvas.label(panel, xlabel or "x", (ylabel or "y") if title == "data" else None)
    return grid[0, 0]


def _span(main: Axes, pulls: Axes, values: Array, count: int) -> np.ndarray:
    canvas.keep_in_view(main, values, values[:0], pulls)
    return canvas.span(main, values.min(), values.max(), count)


def _draw(panel: Panel, main: Axes, pulls: Axes, place: int | None) -> str:
    """A panel that has a `place` among several takes that style. Returns its colour."""
    x = panel.x
    y = panel.y
    line: dict[str, Any] = {"color": BLUE, "label": canvas.as_text(panel.name, 30)}
    marks = canvas.marks(len(x)) | {"marker": "o", "linestyle": "none"}
    if place is not None:
        line = canvas.series(place, panel.name)
        marks |= {"color": line["color"], "marker": _MARKERS[place % len(_MARKERS)]}
    # An empty cell is left off a log axis, where a measurement of 0 would stretch it.
    canvas.keep_in_view(main, x, y[y != 0] if panel.counts else y, pulls)
    shown = np.flatnonzero((y > 0) | (main.get_yscale() != "log"))
    if len(shown) > _MOST_BARS:  # where bars are one blot, a share of them shows as much
        canvas.scatter(main, x[shown], y[shown], **marks)
        shown = shown[:: -(-len(shown) // _MOST_BARS)]
    bars = None if panel.bars is None else panel.bars[..., shown]
    across = None if panel.across is None else panel.across[shown]
    main.errorbar(
        x[shown], y[shown], bars, across, lw=0.8, label=("data" if place is None else ""), **marks
    )
    canvas.scatter(pulls, x, panel.pulls, **marks)
    along, heights = panel.line
    if len(along) > len(heights):
        main.stairs(heights, along, baseline=None, linewidth=1.5, **line)
    else:
        main.plot(along, heights, drawstyle=panel.style, zorder=3, **line)
    for i, (name, part) in enumerate(panel.components * (place is None), 1):
        style = canvas.series(i, name) | {
            "linewidth": 1.2,
            "linestyle": canvas.DASHES[1 + (i - 1) % 3],
        }
        if len(along) > len(part):
            main.stairs(part, along, baseline=None, **style)
        else:
            main.plot(along, part, **style)
    if panel.floor and main.get_yscale() == "log":
        main.set_ylim(bottom=panel.floor)
    return line["color"]


def _frame_pulls(ax: Axes, pulls: Array) -> None:
    ax.axhspan(-2, 2, color="0.92", zorder=0)
    ax.axhline(0, color=BLUE, linewidth=1, zorder=1)
    reach = 1.15 * np.max(np.abs(pulls[np.isfinite(pulls)]), initial=2.8)
    ax.set_ylim(-reach, reach)
