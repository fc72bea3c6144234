"""Pulls, the ranking of impacts, and the parts of an error."""

import numpy as np

from gofjax.inference.derived.nuisances import Budget, Impacts, Pulls
from gofjax.inputs.arrays import as_count
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GUIDE, SKY, Axes
from gofjax.results.tabular import Tabular

_PULL = "pull, in σ of the constraint"


@canvas.picture.register
def plot_pulls(table: Pulls, ax: Axes = None, *, most: int = 40) -> Axes:
    """Those that the fit pulled or narrowed most."""
    moved = np.hypot(table["pull"], np.nan_to_num(1 - table["pull_error"]))
    rows = np.sort(np.argsort(-moved, kind="stable")[: as_count("most", most)])
    ax = _with_rows(ax, table, "parameter", rows)
    for sigmas, shade in ((2, "0.94"), (1, "0.86")):
        ax.axvspan(-sigmas, sigmas, color=shade, zorder=0)
    _draw_pulls(ax, table, rows)
    canvas.label(ax, _PULL)
    return ax


@canvas.picture.register
def plot_impacts(table: Impacts, ax: Axes = None, *, most: int = 20) -> Axes:
    """The largest impacts as bars, with the pulls on an axis of their own above."""
    from matplotlib.transforms import offset_copy

    rows = np.arange(min(as_count("most", most), len(table["up"])))
    ax = _with_rows(ax, table, "parameter", rows, 2.4)
    reach = 0.0
    for side, sign, colour in (("up", "+", BLUE), ("down", "−", SKY)):
        before, after = (np.nan_to_num(table[name][rows]) for name in (f"{side}_before", side))
        # Half a row each, since both shifts may go the same way.
        place = {"y": rows + (0.2 if side == "down" else -0.2), "height": 0.38}
        ax.barh(width=after, color=colour, label=f"{sign}σ after the fit", **place)
        ax.barh(width=before, fill=False, edgecolor=colour, label=f"{sign}σ before", **place)
        reach = np.abs(np.r_[before, after, reach]).max()
    ax.set_xlim(-1.1 * reach or -1, 1.1 * reach or 1)
    canvas.label(ax, f"shift in {table.name}")
    above = ax.twiny()
    for sigmas in (-1, 1):
        above.axvline(sigmas, **GUIDE)
    _draw_pulls(above, table, rows)
    above.set_xlabel(_PULL)
    free = rows[np.isnan(table["pull"][rows])]
    for i in free:
        value = f"{table['estimate'][i]:.3g} ± {table['estimate_error'][i]:.2g}"
        style = {"xycoords": ax.get_yaxis_transform(), "va": "center", "fontsize": "small"}
        ax.annotate(value, (1.01, i), **style)
    below = offset_copy(ax.transAxes, ax.figure, y=-36, units="points")
    canvas.legend(ax, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=2)
    return ax


@canvas.picture.register
def plot_budget(table: Budget, ax: Axes = None) -> Axes:
    rows = np.arange(len(table["stderr"]))
    ax = _with_rows(ax, table, "source", rows)
    ax.barh(rows, table["stderr"], color=[BLUE if i < 3 else SKY for i in rows])
    canvas.label(ax, table.title.replace("The error", "standard error", 1))
    return ax


def _with_rows(
    ax: Axes, table: Tabular, column: str, rows: np.ndarray, margin: float = 1.2
) -> Axes:
    ax = canvas.axes_or_new(ax, (8.0, margin + 0.24 * len(rows)))
    names = [canvas.as_text(name, 60) for name in table[column][rows]]
    ax.set_yticks(np.arange(len(rows)), names, fontsize="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    if len(rows) < len(table[column]):
        ax.set_title(
            f"{len(rows)} of {len(table[column]):,} parameters", loc="left", fontsize="small"
        )
    return ax


def _draw_pulls(ax: Axes, table: Tabular, rows: np.ndarray) -> None:
    pull = table["pull"][rows]
    error = np.nan_to_num(table["pull_error"][rows], posinf=0)
    style = {"fmt": "o", "color": "black", "markersize": 3.5, "linewidth": 1}
    ax.errorbar(pull, np.arange(len(rows)), xerr=error, **style)
    reach = 1.05 * np.fmax.reduce(np.abs(pull) + error, initial=2.1)
    ax.axvline(0, **GUIDE)
    ax.set_xlim(-reach, reach)
