"""Yields stacked by sample, with a panel for each channel."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.display import counts_panel
from gofjax.plots import canvas
from gofjax.plots.canvas import GUIDE, Axes
from gofjax.workspaces.yields import Yields

# Panels across the page.
_COLUMNS = 4
# More channels of one bin than this share a panel.
_LONE_BINS = 3
# After Okabe and Ito's colours, Paul Tol's muted ones. The last is for all the smallest samples.
_FILLS = (*canvas.COLOURS, "#F0E442", "#332288", "#999933", "#882255", "#44AA99", "0.75")
_BAND = {"facecolor": "none", "edgecolor": "0.25", "hatch": "/////", "linewidth": 0, "fill": True}
# A panel with more labels takes the whole width. Counts that span the ratio get a log scale.
_MANY_TICKS = 12
_WIDE_RANGE = 100


class _Shown(NamedTuple):
    """A panel's bins, as the table's rows of totals; and their names, if they are channels."""

    title: str
    totals: np.ndarray
    ticks: list[str]


@canvas.picture.register
def plot_yields(
    table: Yields,
    ax: Axes = None,
    *,
    when: str = "after",
    edges: Any = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    yscale: str | None = None,
) -> np.ndarray:
    """The stacked samples with their total's error, the data, and the ratio of the two."""
    require_choice("when", when, ("before", "after"))
    ends = np.flatnonzero(table["sample"] == "total")
    ends = ends[~np.isin(ends + 1, ends)]  # a sample may have that name too
    shown = _panels(table, ends)
    fills = _fills(table, ends)
    if any(len(panel.ticks) > _MANY_TICKS for panel in shown):
        columns = 1
    else:
        columns = min(len(shown), _COLUMNS)
    rows = math.ceil(len(shown) / columns)
    width = max(4.4, *(0.3 * len(p.ticks) for p in shown))
    size = (width + 1.8 / columns, 2.2 + 0.8 * any(panel.ticks for panel in shown))
    grid = canvas.panels(ax, 2 * rows, columns, size, height_ratios=[3, 1] * rows, hspace=0.04)
    pairs = [grid[i : i + 2, j] for i in range(0, 2 * rows, 2) for j in range(columns)]
    for panel, (main, ratio) in zip(shown, pairs, strict=False):
        own = _edges(edges, panel)
        heights = {name: np.zeros(len(panel.totals)) for name in dict.fromkeys(fills.values())}
        for i, end in enumerate(panel.totals):
            for row in range(ends[ends < end].max(initial=-1) + 1, end):
                heights[fills[table["sample"][row]]][i] += table[when][row]
        total, error, seen = (table[k][panel.totals] for k in (when, f"{when}_error", "observed"))
        foot = np.minimum(list(heights.values()), 0).sum(0)
        _stack(main, own, heights, foot)
        _compare(main, ratio, own, total, error, seen)
        wide = total.max() > _WIDE_RANGE * max(total.min(), 0.1)
        main.set_yscale(yscale or ("log" if wide else "linear"))
        logarithmic = main.get_yscale() == "log"
        main.set_ylim(
            bottom=max(min(total.min(), 1) / 3, 1e-2) if logarithmic else 1.2 * foot.min()
        )
        main.set_title(
            canvas.as_text(f"{panel.title}, {when} the fit".strip(", "), 45), fontsize="medium"
        )
        main.tick_params(labelbottom=False, which="both")
        _name_bins(ratio, panel, own, edges is None)
        canvas.label(main, None, ylabel or "events")
        canvas.label(ratio, xlabel or (None if panel.ticks else "bin"), "data / model")
    for unused in np.ravel(pairs[len(shown) :]):
        unused.set_visible(False)
    handles, labels = pairs[0][0].get_legend_handles_labels()
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    canvas.legend(pairs[columns - 1][0], handles=handles[::-1], labels=labels[::-1], **place)
    return grid


def _panels(table: Yields, ends: np.ndarray) -> list[_Shown]:
    own = {name: ends[table["channel"][ends] == name] for name in dict.fromkeys(table["channel"])}
    lone = [name for name, totals in own.items() if len(totals) == 1]
    if not (len(lone) > _LONE_BINS or len(lone) == len(own) > 1):
        lone = []
    found = [_Shown(name, totals, []) for name, totals in own.items() if name not in lone]
    return found + ([_Shown("", np.concatenate([own[k] for k in lone]), lone)] if lone else [])


def _fills(table: Yields, ends: np.ndarray) -> dict[str, str]:
    """What each sample is drawn as, from the bottom up: the smallest first, and signals last."""
    names, sizes = (
        np.delete(column, ends) for column in (table["sample"], table["after"] + table["before"])
    )
    order = sorted(
        dict.fromkeys(names), key=lambda k: (k in table.signals, sizes[names == k].sum())
    )
    rest = order[: 1 - len(_FILLS)] if len(order) > len(_FILLS) else []
    return {name: f"{len(rest)} others" if name in rest else name for name in order}


def _edges(given: Any, panel: _Shown) -> np.ndarray:
    count = len(panel.totals)
    own = given.get(panel.title) if isinstance(given, Mapping) else given
    if own is None or panel.ticks:
        return np.arange(count + 1) - 0.5
    if np.shape(own) != (count + 1,):
        raise ValueError(f"The {count} bins of {panel.title or 'the fit'} need {count + 1} edges.")
    return np.asarray(own, float)


def _stack(
    main: Axes, edges: np.ndarray, heights: dict[str, np.ndarray], below: np.ndarray
) -> None:
    """It starts `below` 0 by any negative samples, which are outlined, so its top is the total."""
    for i, (name, own) in enumerate(heights.items(), 1):
        style = {"color": _FILLS[len(heights) - i], "label": " " + canvas.as_text(name, 28)}
        main.stairs(below + own.clip(0), edges, baseline=below, fill=True, linewidth=0, **style)
        below = below + own.clip(0)
        if (own < 0).any():
            main.stairs(own.clip(None, 0), edges, color=style["color"], linewidth=1.5, zorder=3)


def _compare(main: Axes, ratio: Axes, edges: Any, total: Any, error: Any, seen: Any) -> None:
    middles = (edges[1:] + edges[:-1]) / 2
    per = np.where(total > 0, total, np.nan)
    bars = counts_panel(middles, seen, total, None, 1.0, line=None, labels=None).bars
    marks = canvas.marks(len(seen)) | {"marker": "o", "linestyle": "none", "linewidth": 0.8}
    for panel, unit in ((main, 1.0), (ratio, per)):
        band = [np.nan_to_num((total + sign * error) / unit, nan=1) for sign in (1, -1)]
        panel.stairs(band[0], edges, baseline=band[1], label="uncertainty", **_BAND)
        panel.errorbar(middles, seen / unit, bars / unit, label="data", **marks)  # type: ignore[operator]
    reach = np.nan_to_num([np.abs(seen / per - 1) + bars[0] / per, error / per])  # type: ignore[index]
    reach = np.clip(1.15 * reach.max(), 0.02, 1.5)
    ratio.axhline(1, **GUIDE)
    ratio.sharex(main)
    ratio.set(xlim=edges[[0, -1]], ylim=(max(1 - reach, -0.05), 1 + reach))


def _name_bins(ratio: Axes, panel: _Shown, edges: np.ndarray, numbered: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    if panel.ticks:
        names = [canvas.as_text(name, 40) for name in panel.ticks]
        style = {"rotation": 60, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
        ratio.set_xticks(edges[:-1] + 0.5, names, **style)
    elif numbered:
        ratio.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
