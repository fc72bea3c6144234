"""Results that are tables, or that have one value for each of some quantities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.fitting.core.result import Fit
from gofjax.inference.derived.prediction import Prediction
from gofjax.inference.intervals.linearised import Linearised
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.planning.study import Study
from gofjax.inference.testing.goodness.comparison import Comparison
from gofjax.inputs.groups import spelled
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GUIDE, RED, Axes
from gofjax.plots.samples import fitted_law, is_long_tailed, plot_cdf
from gofjax.plots.uncertainty import MOST_PANELS, chosen_names
from gofjax.regressions.analyses.anova_table import Anova
from gofjax.regressions.analyses.coefficients import Coefficients
from gofjax.regressions.least_squares.fitting import Regression
from gofjax.results.formatting import percent
from gofjax.results.tabular import Tabular

# As many curves, labels and rows as can be read.
_FAMILIES_DRAWN = 5
_MOST_LABELS = 30
_MOST_ROWS_NAMED = 50
# More labels than this are turned upright.
_MOST_LEVEL_LABELS = 6


@canvas.picture.register
def plot_comparison(result: Comparison, ax: Axes = None, *, xlabel: str | None = None) -> Axes:
    """The sample's survival function with those of the best few families."""
    if not result.best.problem.terms:  # it was loaded, and has no data to draw
        return plot_table(result, ax)
    if ax is None and is_long_tailed(result.best):
        ax = canvas.axes_or_new(None)
        ax.set(xscale="log", yscale="log")
    ax = plot_cdf(result.best, ax, upper=True, xlabel=xlabel)
    x = ax.lines[-1].get_xdata()
    lowest = ax.get_ylim()[0]
    for i, name in enumerate(result["family"][1:_FAMILIES_DRAWN], 1):
        tail = np.exp(fitted_law(result.fits[name])[1].log_sf(x))
        ax.plot(x, tail, linewidth=1.2, **canvas.series(i, name))
    ax.set_ylim((0.3 / result.best.n, 1.3) if ax.get_yscale() == "log" else (lowest, 1.03))
    canvas.legend(ax)
    return ax


@canvas.picture.register
def plot_study(study: Study, ax: Axes = None, *, figure: str = "mse") -> np.ndarray:
    """One column of a study against the sample size, with a panel for each parameter."""
    names = list(dict.fromkeys(study["parameter"]))
    grid = canvas.panels(ax, 1, len(names), (4.4, 3.6))
    for name, panel in zip(names, grid.flat, strict=True):
        for i, label in enumerate(dict.fromkeys(study["estimator"])):
            own = (study["parameter"] == name) & (study["estimator"] == label)
            columns = (study[column][own] for column in ("size", figure, f"{figure}_error"))
            panel.errorbar(*columns, marker="o", markersize=3, **canvas.series(i, label))
        panel.set(xscale="log", yscale="log" if figure in ("mse", "variance") else "linear")
        canvas.label(
            panel, "sample size", f"{'mean squared error' if figure == 'mse' else figure} of {name}"
        )
    canvas.legend(grid[0, 0])
    return grid


@canvas.picture.register
def plot_prediction(prediction: Prediction, ax: Axes = None, *, x: Array | None = None) -> Axes:
    ax = canvas.axes_or_new(ax)
    if x is None:
        x = prediction.columns.get("x")
    place = np.arange(len(prediction.value)) if x is None else np.asarray(x)
    order = np.argsort(place)
    for prefix, name, alpha in (("new_", "prediction band", 0.15), ("", "confidence band", 0.35)):
        if f"{prefix}low" in prediction.columns:
            low, high = (prediction[prefix + end][order] for end in ("low", "high"))
            ax.fill_between(place[order], low, high, **canvas.band(name, alpha))
    ax.plot(place[order], prediction.value[order], color=BLUE, label="fit")
    canvas.label(ax, "point" if x is None else "x", "y")
    canvas.legend(ax)
    return ax


@canvas.picture.register
def plot_table(table: Tabular, ax: Axes = None) -> Axes:
    """Intervals side by side, a histogram density, or else the table's last column by row."""
    columns = table.columns
    if "method" in columns and "low" in columns:
        quantity = next(iter(columns.values()))
        names = list(dict.fromkeys(quantity))
        middle = table["estimate" if "estimate" in columns else "value"]
        grid = canvas.panels(ax, 1, len(names), (3.4, 1.2 + 0.3 * len(quantity) / len(names)))
        for name, panel in zip(names, grid.flat, strict=True):
            own = quantity == name
            rows = (table["method"], middle, table["low"], table["high"])
            _forest(panel, name, *(column[own] for column in rows))
            panel.tick_params(labelleft=panel is grid[0, 0])
        return grid
    ax = canvas.axes_or_new(ax)
    if "density" in columns:
        ax.stairs(table["density"], np.append(table["low"], table["high"][-1]), color=BLUE)
        middles = (table["low"] + table["high"]) / 2
        ax.errorbar(middles, table["density"], table["density_error"], fmt="none", color=BLUE)
        canvas.label(ax, "x", "density")
        return ax
    first, *_, last = columns
    x = list(map(canvas.as_text, table[first])) if table[first].dtype.kind == "U" else table[first]
    ax.plot(x, table[last], "o", **canvas.marks(len(x)))
    canvas.label(ax, first, last.replace("_", " "))
    return ax


@canvas.picture.register
def plot_regression(table: Regression | Coefficients, ax: Axes = None) -> Axes:
    if "ratio" in table.columns:
        shown = ~np.isnan(table["ratio"]) & ~np.char.endswith(table["term"], "Intercept")
        ax = _forest(
            ax,
            table.facts["ratio"].partition(" (")[0],
            *(table[k][shown] for k in ("term", "ratio", "low", "high")),
        )
        ax.set_xscale("log")
        ax.axvline(1, **GUIDE)
        canvas.plain_log_ticks(ax)
        return ax
    ax = _with_errors(ax, table["term"], table["estimate"], table["stderr"])
    ax.axvline(0, **GUIDE)
    return ax


@canvas.picture.register
def plot_anova(table: Anova, ax: Axes = None) -> Axes:
    """Each term's p-value, on a log scale."""
    tested = np.isfinite(table["pvalue"])
    pvalues = np.maximum(table["pvalue"][tested], np.finfo(float).tiny)
    ax = _forest(ax, "p-value", table["term"][tested], pvalues, pvalues, np.ones_like(pvalues))
    ax.set_xscale("log")
    return ax


@canvas.picture.register
def plot_linearised(result: Linearised, ax: Axes = None) -> Axes:
    return plot_intervals(result.intervals(0.95), ax)


@canvas.picture.register
def plot_intervals(result: Intervals, ax: Axes = None) -> Axes:
    if result.ends.ndim > 2:
        raise ValueError("These are the intervals of a batch of fits. Draw the fits, or one's.")
    label = f"value and {percent(result.level)} interval"
    return _forest(ax, label, result.layout.names, result.centre, *result.ends.T)


def plot_estimates(fits: Fit, ax: Axes = None, *, names: Sequence[str] | None = None) -> Any:
    """Estimates with one standard error; for a batch, a panel for each parameter, fit by fit."""
    if not fits.batch_shape:
        return _with_errors(ax, fits.names, fits.theta, fits.flat_stderr)
    names = chosen_names(names, list(fits.names[:MOST_PANELS]), fits.names)
    grid = canvas.panels(ax, len(names), 1, (6.0, 1.8))
    good = np.ravel(fits.success)
    for name, panel in zip(names, grid.flat, strict=True):
        values, errors = (
            np.ravel(a[..., fits.names.index(name)])[good] for a in (fits.theta, fits.flat_stderr)
        )
        errors = np.where(np.isfinite(errors), errors, 0)
        style = canvas.marks(len(good)) | {"fmt": "o", "linewidth": 0.6, "ecolor": BLUE}
        panel.errorbar(np.flatnonzero(good), values, errors, **style)
        panel.locator_params("x", integer=True)
        if fits.groups and len(good) <= _MOST_LABELS:
            labels = [canvas.as_text(spelled(label), 12) for label in fits.groups.each]
            panel.set_xticks(
                range(len(good)), labels, rotation=90 * (len(good) > _MOST_LEVEL_LABELS)
            )
        failed = np.flatnonzero(~good)
        along = panel.get_xaxis_transform()
        panel.plot(failed, 0 * failed + 0.04, "x", color=RED, label="failed", transform=along)
        canvas.label(
            panel,
            (fits.groups.name if fits.groups else "fit") if name == names[-1] else None,
            name,
            30,
        )
    if not good.all():
        canvas.legend(grid[0, 0])
    return grid


def _with_errors(ax: Axes, names: Any, values: Array, errors: Array) -> Axes:
    label = "estimate ± one standard error"
    return _forest(ax, label, names, values, values - errors, values + errors)


def _forest(ax: Axes, label: str, names: Any, middle: Array, low: Array, high: Array) -> Axes:
    ax = canvas.axes_or_new(ax, (5.5, 1.2 + 0.35 * min(len(middle), 30)))
    every = -(-len(middle) // _MOST_ROWS_NAMED)
    rows = -np.arange(len(middle))
    ax.hlines(rows, low, high, color=BLUE, linewidth=2)
    ax.plot(middle, rows, "o", color="black", markersize=4)
    ax.set_yticks(rows[::every], [canvas.as_text(k, 28) for k in np.asarray(names)[::every]])
    ax.set_ylim(rows[-1] - 0.6, 0.6)
    canvas.label(ax, label, None, 36)
    return ax
