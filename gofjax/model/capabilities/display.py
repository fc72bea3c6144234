"""What a picture of the data against the model shows. A sum has a panel for each data set."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gofjax.distributions.base.family import Family
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.model.cells import Cells
from gofjax.model.model import Model, Point
from gofjax.model.observations import Observations


class View(NamedTuple):
    """What the user asked of a picture. `span(values, count)` spaces points as its axis does."""

    span: Callable[[Array, int], np.ndarray]
    logarithmic: bool
    x: Any
    bins: Any
    # Which of the model's `views` it is.
    which: int = 0


class Panel(NamedTuple):
    """Points with bars below and above, the model's line, and the pulls between them.

    A line with one more x than y is drawn as steps between edges.
    """

    x: Array
    y: Array
    bars: Array | None
    pulls: Array
    line: tuple[Array, Array]
    labels: tuple[str, str]
    name: str = "fit"
    counts: bool = False
    style: str = "default"
    # How far down a log axis need go.
    floor: float | None = None
    # The inputs at which `predict` gives a band for the line.
    inputs: PyTree = None
    by: str | None = None
    # The errors in x.
    across: Array | None = None
    # Named heights that add up to the line's.
    components: tuple[tuple[str, Array], ...] = ()


class Image(NamedTuple):
    """Data on a grid, with NaN where there are none. `x` runs along a row."""

    x: Array
    y: Array
    observed: Array
    expected: Array
    pulls: Array


class Display(Model):
    absent = "This likelihood has no data to draw against a model. Use gj.plot_profiles(fit)."

    @abc.abstractmethod
    def panels(self, at: Point, view: View) -> list[Panel]:
        """One for each group, to be drawn on the same axes."""

    @property
    def views(self) -> int:
        """How many axes it needs."""
        return 1

    def image(self, at: Point) -> Image | None:
        """The data as an image, if they are one."""
        return None


class Empirical(Model):
    """A sample whose own distribution function can be set against the fitted one."""

    absent = "This plot is for a fit to raw values, from gj.fit_distribution."

    family: Family
    # Whether every value is known exactly, and so has a rank.
    ranked: ClassVar[bool]

    @abc.abstractmethod
    def empirical(self, observed: Observations) -> tuple[Array, Array, str]:
        """The distinct values, the share of the sample up to each, and that estimate's name."""


def counts_panel(
    x: Array, seen: Array, expected: Array, variances: Array | None, per: Number, **rest: Any
) -> Panel:
    """Counts with Garwood's intervals, which suit small ones, and deviance residuals as pulls."""
    from scipy.special import gammaincinv, xlogy

    with np.errstate(divide="ignore", invalid="ignore"):
        if variances is None:
            low = np.where(seen > 0, gammaincinv(np.maximum(seen, 1e-9), 0.1587), 0)
            bars = np.array([seen - low, gammaincinv(seen + 1, 0.8413) - seen])
            deviance = 2 * (xlogy(seen, seen / expected) + expected - seen)
            pulls = np.sign(seen - expected) * np.sqrt(np.maximum(deviance, 0))
        else:
            bars = np.sqrt([variances, variances])
            pulls = np.where(variances > 0, (seen - expected) / bars[0], np.nan)
    return Panel(x, seen / per, bars / per, pulls, counts=True, **rest)


def cells_panel(view: View, seen: Array, expected: Array, variances: Array | None = None) -> Panel:
    """Counts by their cell's number, or at the user's `x`."""
    x = np.arange(len(seen)) if view.x is None else np.asarray(view.x, float)
    if x.shape != seen.shape:
        raise ValueError(f"x must place each of the {len(seen)} cells; got shape {x.shape}.")
    labels = ("cell" if view.x is None else "x", "count")
    return counts_panel(
        x, seen, expected, variances, 1.0, line=(x, expected), labels=labels, style="steps-mid"
    )


def agreement_panel(cells: Cells, bars: Array | None, scale: Number = 1.0) -> Panel:
    """Observed against fitted, where no one variable orders the data."""
    x = cells.expected
    ordered = np.sort(cells.expected)
    labels = ("fitted value", "observed value")
    name = "perfect agreement"
    return Panel(x, cells.observed, bars, cells.residuals / scale, (ordered, ordered), labels, name)
