"""Axes, colours and labels that all the plots share."""

import textwrap
from typing import Any

import numpy as np

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, SKY, PURPLE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY)
GREY = "0.45"
# Series differ in line style too, for print without colour.
DASHES = ("-", "--", "-.", ":")

Axes = Any


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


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


def keep_in_view(ax: Axes, x: np.ndarray, y: np.ndarray, *sharing_x: Axes) -> None:
    """Give a log axis a linear stretch about 0 if it would drop points, as it would controls."""
    for values, axis, axes in ((x, "x", (ax, *sharing_x)), (y, "y", (ax,))):
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if getattr(ax, f"get_{axis}scale")() == "log" and np.any(values <= 0):
            least = 10 ** np.floor(np.log10(sizes.min())) if len(sizes) else 1
            for one in axes:
                getattr(one, f"set_{axis}scale")("symlog", linthresh=least, linscale=0.6)


def span(ax: Axes, low: float, high: float, count: int = 300) -> np.ndarray:
    """Points that are evenly spaced as the x axis shows them."""
    if ax.get_xscale() == "log" and low <= 0:
        return np.linspace(low, high, count)
    scale = ax.xaxis.get_transform()
    first, last = scale.transform(np.array([low, high], float))
    inner = scale.inverted().transform(np.linspace(first, last, count))
    return np.concatenate([[low], inner[1:-1], [high]])


def marks(count: int) -> dict[str, Any]:
    """The style for so many data points: fainter and smaller when they would blot."""
    many = count > 300
    return {
        "color": "black",
        "markersize": 2 if many else 3.5,
        "alpha": 0.45 if many else 1,
        "rasterized": count > 5000,
    }
