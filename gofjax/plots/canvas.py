"""Axes, colours and labels that all the plots share."""

import functools
import textwrap
from typing import Any

import numpy as np

from gofjax.engine.base.records import Array, Number
from gofjax.results.result import Result

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY)
GREY = "0.45"
# Series differ in line style too, for print without colour.
DASHES = ("-", "--", "-.", ":")

# The most groups that can be told apart. Past so many points, one is drawn for each speck of a grid
# this fine.
MOST_GROUPS = 12
_MOST_POINTS = 20_000
_SPECKS = 600
Axes = Any
Style = dict[str, Any]
WALD: Style = {"color": RED, "linestyle": "--", "linewidth": 1.2}
GUIDE: Style = {"color": GREY, "linestyle": ":", "linewidth": 0.8}
STEPS: Style = {"where": "post", "color": "black", "linewidth": 1}
ESTIMATE: Style = {"color": "black", "marker": "+", "markersize": 9, "linestyle": "none"}
# So many points get smaller marks, and the second are drawn as an image.
_CROWDED = 300
_RASTERISED = 5000
# A log axis within these ends, and spanning less than the ratio, is labelled in plain numbers.
_PLAIN_FROM = 1e-3
_PLAIN_TO = 1e5
_PLAIN_RATIO = 1e3


def series(i: int, name: Any) -> Style:
    """The style of the i-th of several lines. The space keeps a name with "_" in the legend."""
    colour = COLOURS[i % len(COLOURS)]
    dashes = DASHES[i % len(DASHES)]
    return {"color": colour, "linestyle": dashes, "label": " " + as_text(name, 30)}


def band(label: str, alpha: float = 0.25) -> Style:
    return {"color": BLUE, "alpha": alpha, "linewidth": 0, "label": label}


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    import matplotlib.pyplot as plt

    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def panels(
    ax: Axes | None, rows: int, columns: int, each: tuple[float, float], **spacing: Any
) -> np.ndarray:
    """A grid of axes: new, the user's own, or in the place of the one that the user gave."""
    import matplotlib.pyplot as plt

    if ax is None:
        size = (each[0] * columns, each[1] * rows)
        return plt.subplots(
            rows, columns, figsize=size, layout="constrained", squeeze=False, gridspec_kw=spacing
        )[1]
    if np.ndim(ax):
        if np.size(ax) != rows * columns:
            raise ValueError(
                f"ax must be one Axes, or {rows * columns} of them; got {np.size(ax)}."
            )
        return np.reshape(ax, (rows, columns))
    if rows * columns == 1:
        return np.array([[ax]])
    if ax.get_subplotspec() is None:
        raise ValueError(
            f"This plot has {rows * columns} panels. Pass that many axes, or one from plt.subplots."
        )
    grid = ax.get_subplotspec().subgridspec(rows, columns, **spacing)
    ax.set_subplotspec(grid[0, 0])
    others = [ax.figure.add_subplot(grid[i]) for i in range(1, rows * columns)]
    return np.array([ax, *others]).reshape(rows, columns)


def as_text(text: Any, width: int = 60) -> str:
    """A name that matplotlib will print as it is: no mathematics, and wrapped if it is long."""
    printable = "".join(c if c.isprintable() else " " for c in str(text))
    # Wrapped as if underscores were hyphens, so that a long name breaks between its words.
    lines = textwrap.wrap(printable.replace("-", "\0").replace("_", "-"), width)
    return "\n".join(lines).replace("-", "_").replace("\0", "-").replace("$", r"\$")


def label(ax: Axes, x: Any = None, y: Any = None, width: int = 60) -> None:
    if x is not None:
        ax.set_xlabel(as_text(x, width))
    if y is not None:
        ax.set_ylabel(as_text(y, width * 2 // 3))
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"frameon": False, "fontsize": "small"} | options)


def keep_in_view(ax: Axes, x: Array, y: Array, *sharing_x: Axes) -> None:
    """Give a log axis a linear stretch about 0 if it would drop points, as it would controls."""
    for values, axis, axes in ((x, "x", (ax, *sharing_x)), (y, "y", (ax,))):
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if getattr(ax, f"get_{axis}scale")() == "log" and np.any(values <= 0):
            least = 10 ** np.floor(np.log10(sizes.min())) if len(sizes) else 1
            for one in axes:
                getattr(one, f"set_{axis}scale")("symlog", linthresh=least, linscale=0.6)


def span(ax: Axes, low: Number, high: Number, count: int = 300) -> np.ndarray:
    """Points that are evenly spaced as the x axis shows them."""
    if ax.get_xscale() == "log" and low <= 0:
        return np.linspace(low, high, count)
    scale = ax.xaxis.get_transform()
    first, last = scale.transform(np.array([low, high], float))
    inner = scale.inverted().transform(np.linspace(first, last, count))
    return np.concatenate([[low], inner[1:-1], [high]])


def marks(count: int) -> dict[str, Any]:
    """The style for so many data points: fainter and smaller when they would blot."""
    size, alpha = (2, 0.45) if count > _CROWDED else (3.5, 1)
    return {"color": "black", "markersize": size, "alpha": alpha, "rasterized": count > _RASTERISED}


def visible(ax: Axes, x: Array, y: Array) -> np.ndarray:
    """Which points to draw. Of very many, one in each speck of the picture shows the same."""
    if len(x) <= _MOST_POINTS:
        return np.arange(len(x))
    speck = np.zeros(len(x), int)
    for axis, values in ((ax.xaxis, x), (ax.yaxis, y)):
        shown = axis.get_transform().transform(np.asarray(values, float))
        finite = np.isfinite(shown)
        low = shown[finite].min(initial=np.inf)
        high = shown[finite].max(initial=-np.inf)
        place = (np.where(finite, shown, low) - low) / (high - low if high > low else 1)
        speck = speck * (_SPECKS + 2) + np.where(finite, place * _SPECKS + 1, 0).astype(int)
    first = np.full((_SPECKS + 2) ** 2, -1)
    first[speck] = np.arange(len(x))
    return np.sort(first[first >= 0])


def scatter(ax: Axes, x: Array, y: Array, **style: Any) -> None:
    shown = visible(ax, x, y)
    ax.plot(x[shown], y[shown], **{"marker": "o", "linestyle": "none"} | marks(len(x)) | style)


@functools.singledispatch
def picture(result: Result, ax: Axes, **options: Any) -> Any:
    """A result's usual picture. The function that draws one registers itself here."""
    raise TypeError(f"A {type(result).__name__} has no picture. Plot its to_frame().")


def plain_log_ticks(ax: Axes) -> None:
    """Over a short range, a log x axis is marked 1, 2, 5, 10, and not only in powers."""
    from matplotlib import ticker

    low, high = sorted(ax.get_xlim())
    if ax.get_xscale() == "log" and _PLAIN_FROM < low < high < min(_PLAIN_RATIO * low, _PLAIN_TO):
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
