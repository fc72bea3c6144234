"""CLs at one strength, the significance of an excess, and exclusion contours."""

from typing import Any

import numpy as np

from gofjax.inference.limits.cls import CLs, band_name
from gofjax.inference.limits.discovery import Discovery
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, RED, Axes
from gofjax.plots.hypotheses import plot_test
from gofjax.results.formatting import number, percent
from gofjax.workspaces.exclusion import Exclusion

# Each band's width in σ, and its opacity.
_BANDS = ((2, 0.2), (1, 0.45))


@canvas.picture.register
def plot_cls(result: CLs, ax: Axes = None) -> Axes:
    """The statistic of the toys under each hypothesis; with no toys, CLs among its bands."""
    ax = canvas.axes_or_new(ax, (6.0, 2.0 if result.toys is None else 4.0))
    seen = f"observed, CLs = {number(result.observed, 3)}"
    signal = f"{result.name} = {result.value:g}"
    if result.toys is None:
        for k, alpha in _BANDS:
            ends = (result.expected[-k], result.expected[k])
            ax.axvspan(*ends, **canvas.band(f"expected ± {k}σ", alpha))
        ax.axvline(result.expected[0], color=BLUE, linestyle="--", label="expected")
        ax.axvline(result.observed, color="black", label=seen)
        ax.axvline(0.05, color=RED, linewidth=1, label="excluded at 95% below this")
        ax.set(xscale="log" if result.observed * result.expected[-2] else "linear", yticks=[])
        canvas.label(ax, f"CLs of {signal}")
        canvas.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
        return ax
    toys = dict(zip((signal, "background alone"), result.toys, strict=True))
    return _plot_toys(ax, toys, result.statistic, seen)


@canvas.picture.register
def plot_discovery(result: Discovery, ax: Axes = None) -> Axes:
    if (draws := result.test.null_distribution) is None:
        return plot_test(result.test, ax)
    toys = {"background alone": draws[~np.isnan(draws)]}
    seen = f"observed, {result.observed:.2f} σ"
    return _plot_toys(canvas.axes_or_new(ax), toys, float(result.test.statistic), seen)


def _plot_toys(ax: Axes, toys: dict[str, Any], statistic: float, label: str) -> Axes:
    values = np.concatenate([*toys.values(), [statistic, 1]])
    edges = np.linspace(0, 1.05 * values[np.isfinite(values)].max(), 41)
    for i, (name, draws) in enumerate(toys.items()):
        shares = np.histogram(draws, edges)[0] / len(draws)
        ax.stairs(shares, edges, linewidth=1.5, **canvas.series(i, name))
    ax.axvline(min(statistic, edges[-1]), color="black", label=label)
    ax.set_yscale("log")
    canvas.label(ax, "one-sided likelihood ratio q", "share of toys")
    canvas.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


@canvas.picture.register
def plot_exclusion(table: Exclusion, ax: Axes = None, *, axes: tuple[str, ...] = ()) -> Axes:
    """The contour, over the two values that vary or two named `axes`; otherwise CLs by patch."""
    ax = canvas.axes_or_new(ax, (7.6, 4.8))
    usable = ~np.isnan(table["observed"])
    varying = list(axes) or [k for k in table.labels if len(set(table[k][usable])) > 1]
    numeric = all(table[name].dtype.kind in "iuf" for name in varying)
    points = np.array([table[name][usable] for name in varying], float) if numeric else None
    if (
        len(varying) == 2
        and points is not None
        and np.linalg.matrix_rank(points - points[:, :1]) == 2
    ):
        _contours(ax, table, points, usable)
        canvas.label(ax, varying[0], varying[1])
    else:
        along = varying[0] if len(varying) == 1 and numeric else "patch"
        _by_patch(ax, table, along)
        canvas.label(ax, along, "CLs")
    canvas.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _contours(ax: Axes, table: Exclusion, points: np.ndarray, usable: np.ndarray) -> None:
    """Between the points it is the significance that is interpolated, which is nearer straight."""
    from matplotlib.tri import Triangulation
    from scipy.special import ndtri

    if np.unique(points, axis=1).shape != points.shape:
        raise ValueError("Several patches share a point on these axes, so there is no one contour.")
    even = Triangulation(*points / np.ptp(points, axis=1, keepdims=True))
    mesh = Triangulation(points[0], points[1], even.triangles)

    def beyond(column: str) -> np.ndarray:
        return ndtri(1 - table.level) - ndtri(table[column][usable].clip(1e-9, 1 - 1e-3))

    inner = beyond(band_name(1))
    outer = beyond(band_name(-1))
    # This is between 0 and 1 where the more hopeful of the two excludes, and the other does not.
    within = outer / np.maximum(outer - inner, 1e-9)
    band = canvas.band("expected ± 1σ", 0.3)
    ax.tricontourf(mesh, within, [0, 1], colors=[BLUE], alpha=band["alpha"])
    ax.fill([], [], **band)
    for column, colour, dashes in (("expected", BLUE, "--"), ("observed", RED, "-")):
        if (own := beyond(column)).min() < 0 < own.max():
            ax.tricontour(mesh, own, [0], colors=[colour], linestyles=[dashes])
        ax.plot([], [], dashes, color=colour, label=f"{column}, {percent(table.level)}")
    excluded = table["excluded"][usable]
    ax.plot(*points[:, excluded], "x", color="black", markersize=4, label="excluded")
    ax.plot(*points[:, ~excluded], "o", color=GREY, markersize=2.5, label="not excluded")
    ax.use_sticky_edges = False
    ax.margins(0.04)


def _by_patch(ax: Axes, table: Exclusion, along: str) -> None:
    named = along == "patch"
    order = np.arange(len(table[along])) if named else np.argsort(table[along])
    x = order if named else table[along][order]
    for k, alpha in _BANDS:
        ends = (table[band_name(side)][order] for side in (-k, k))
        ax.fill_between(x, *ends, **canvas.band(f"expected ± {k}σ", alpha))
    ax.plot(x, table["expected"][order], "--", color=BLUE, label="expected")
    ax.plot(x, table["observed"][order], "o-", color="black", markersize=3, label="observed")
    ax.axhline(1 - table.level, color=RED, linewidth=1, label=percent(table.level))
    ax.set(yscale="log", ylim=((1 - table.level) / 500, 1.2))
    if named:
        ax.set_xticks(
            x, [canvas.as_text(k, 30) for k in table[along]], rotation=90, fontsize="small"
        )
