"""Draws, profiles, scans and regions."""

from collections.abc import Sequence

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.requirements import require_likelihood
from gofjax.fitting.core.result import Fit
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.intervals.regions import Region
from gofjax.inference.intervals.scan import scan
from gofjax.inference.intervals.scan_result import Scan
from gofjax.inference.profile.rays import working_covariance
from gofjax.inputs.arrays import join
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, ESTIMATE, GREY, GUIDE, SKY, WALD, Axes, Style
from gofjax.results.formatting import percent

# As many panels as can be read, the coverages of 1 and 2 σ, and that of a corner plot's ellipses.
MOST_PANELS = 8
_COVERAGES = (0.6827, 0.9545)
_ELLIPSE = 0.95


@canvas.picture.register
def plot_corner(draws: Draws, ax: Axes = None, *, names: Sequence[str] | None = None) -> np.ndarray:
    """Each quantity's draws and each pair's, with the fit's Wald curves where it has them."""
    varying = [k for k, error in zip(draws.names, draws.flat_stderr, strict=True) if error > 0]
    names = chosen_names(names, varying or list(draws.names), draws.names)
    where = [draws.names.index(name) for name in names]
    size = len(names)
    values = draws.values[draws.success][:, where]
    centre = draws.centre[where]
    wald = None if draws.wald is None else draws.wald[np.ix_(where, where)]
    if not (wald is not None and np.isfinite(wald).all() and np.diag(wald).all()):
        wald = None
    grid = canvas.panels(
        ax, size, size, (2.1, 2.1) if size > 2 else (2.7, 2.7) if size == 2 else (5.5, 3.8)
    )
    low, high = np.quantile(values, [0.001, 0.999], axis=0)
    margin = np.where(high > low, 0.12 * (high - low), 0.5)
    limits = np.column_stack([low - margin, high + margin])
    for (i, j), panel in np.ndenumerate(grid):
        if j > i:
            panel.set_axis_off()
            continue
        if i == j:
            _margin(panel, values[:, i], limits[i], centre[i], None if wald is None else wald[i, i])
        else:
            pair = [j, i]
            block = None if wald is None else wald[np.ix_(pair, pair)]
            _pair(panel, values[:, pair], limits[pair], centre[pair], block)
        panel.set_xlim(limits[j])
        panel.locator_params(nbins=4)
        panel.tick_params(labelbottom=i == size - 1, labelleft=j == 0 < i, labelsize="small")
        panel.xaxis.get_offset_text().set_visible(i == size - 1)
        panel.yaxis.get_offset_text().set_visible(j == 0 < i)
        below = names[j] if i == size - 1 else None
        beside = names[i] if j == 0 < i else None
        canvas.label(panel, below, beside, 27 if size > 1 else 60)
    handles, texts = grid[-1, 0].get_legend_handles_labels()
    canvas.legend(grid[0, -1], handles=handles, labels=texts, loc="upper right")
    return grid


def _margin(ax: Axes, values: Array, limits: Array, centre: Array, variance: Array | None) -> None:
    counts, edges = np.histogram(values, 50, tuple(limits))
    ax.stairs(counts / (len(values) * np.diff(edges)), edges, fill=True, color=SKY, label="draws")
    ax.axvline(centre, color="black", linewidth=1, label="estimate")
    if variance is not None:
        x = np.linspace(limits[0], limits[1], 200)
        density = np.exp(-((x - centre) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        ax.plot(x, density, label="Wald", **WALD)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _pair(ax: Axes, values: Array, limits: Array, centre: Array, wald: Array | None) -> None:
    faint = {"markersize": 1.5, "alpha": 0.3, "markeredgewidth": 0, "rasterized": True}
    ax.plot(*values[:5000].T, ".", color=BLUE, **faint)
    ax.plot([], [], ".", color=BLUE, label="draws")
    ax.plot(*centre, label="estimate", **ESTIMATE)
    if wald is not None:
        angle = np.linspace(0, 2 * np.pi, 200)
        scale = np.sqrt(np.diag(wald) * -2 * np.log1p(-_ELLIPSE))
        lag = np.arccos(np.clip(wald[0, 1] / np.sqrt(wald[0, 0] * wald[1, 1]), -1, 1))
        ring = centre + scale * np.cos(np.column_stack([angle, angle - lag]))
        ax.plot(*ring.T, label=f"Wald, {percent(_ELLIPSE)}", **WALD)
    ax.set_ylim(limits[1])


def plot_profiles(fit: Fit, ax: Axes = None, *, names: Sequence[str] | None = None) -> np.ndarray:
    """Each parameter's profile likelihood, against the parabola that its standard error assumes."""
    require_likelihood(fit)
    require_direct("A plot")
    names = chosen_names(names, list(fit.names), fit.names)
    columns = min(len(names), 3 if len(names) != 4 else 2)
    grid = canvas.panels(ax, -(-len(names) // columns), columns, (3.4, 2.9))
    for name, panel in zip(names, grid.flat, strict=False):
        i = fit.names.index(name)
        error = np.sqrt(working_covariance(fit)[i, i])
        lower, upper = fit.space.box
        values = np.linspace(
            max(fit.theta[i] - 3.3 * error, lower[i]), min(fit.theta[i] + 3.3 * error, upper[i]), 81
        )
        plot_scan(scan(fit, {name: values}), panel)
        parabola = ((values - fit.theta[i]) / fit.flat_stderr[i]) ** 2
        panel.plot(values, parabola, label="Wald", **WALD)
        canvas.label(panel, name, None, 36)
        panel.set_ylim(0, 10)
    canvas.legend(grid[0, 0], loc="upper center")
    for panel in grid.flat[len(names) :]:
        panel.set_axis_off()
    return grid


@canvas.picture.register
def plot_scan(result: Scan, ax: Axes = None, *, coverage: Sequence[float] = _COVERAGES) -> Axes:
    """A profile with its levels, or for two parameters the contours with each `coverage`."""
    if len(result.names) > 2:
        raise ValueError(
            "Only a scan of one or two parameters can be drawn. Scan a pair; the rest are profiled."
        )
    ax = canvas.axes_or_new(ax, (5.4, 4.2))
    coverage = sorted(coverage)
    levels = result.levels(coverage)
    delta = np.ma.masked_invalid(result.delta_chi2)
    texts = [f"{100 * share:.4g}%" for share in coverage]
    if len(result.names) == 1:
        order = np.argsort(result.axes[0])
        ax.plot(result.axes[0][order], delta[order], color=BLUE, label="profile")
        for level, text in zip(levels, texts, strict=True):
            ax.axhline(level, **GUIDE)
            style = {"ha": "center", "va": "bottom", "fontsize": "x-small", "color": GREY}
            ax.text(0.5, level, text, transform=ax.get_yaxis_transform(), **style)
        ax.set_ylim(bottom=min(delta.min(), 0))
        canvas.label(ax, result.names[0], "Δχ²")
        return ax
    shades = [(0, 0.447, 0.698, alpha) for alpha in np.linspace(0.55, 0.2, len(levels))]
    floor = min(delta.min(), 0) - 1
    if delta.ndim == 2:
        filled = ax.contourf
        points = (*result.axes, delta.T)
    else:
        filled = ax.tricontourf
        points = (*(axis[~delta.mask] for axis in result.axes), delta.compressed())
    filled(*points, levels=[floor, *levels], colors=shades)
    for shade, text in zip(shades, texts, strict=True):
        ax.fill([], [], color=shade, linewidth=0, label=text)
    ax.plot(*result.centre, label="estimate", **ESTIMATE)
    canvas.label(ax, result.names[0], result.names[1])
    canvas.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(levels) + 1)
    return ax


@canvas.picture.register
def plot_region(region: Region, ax: Axes = None) -> Axes:
    if len(region.names) != 2:
        raise ValueError("Only a region of two parameters can be drawn.")
    ax = canvas.axes_or_new(ax, (5.4, 4.2))
    style: Style = {"color": BLUE} if region.method == "profile" else WALD
    ax.plot(*region.boundary.T, label=f"{percent(region.level)} {region.method}", **style)
    ax.plot(*(region.fit.theta[region.fit.names.index(name)] for name in region.names), **ESTIMATE)
    canvas.label(ax, region.names[0], region.names[1])
    canvas.legend(ax)
    return ax


def chosen_names(
    names: Sequence[str] | None, default: list[str], known: tuple[str, ...]
) -> list[str]:
    names = default[:MOST_PANELS] if names is None else list(names)
    if len(names) > MOST_PANELS or not names or not set(names) <= set(known):
        raise ValueError(f"names must pick from 1 to {MOST_PANELS} of {join(known)}.")
    return names
