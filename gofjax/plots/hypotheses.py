"""Null distributions, power, error curves, limits and Bayes factors."""

import collections
from typing import Any

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.inference.bayes.factors import BayesFactor
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.limits.limits import Limits
from gofjax.inference.planning.power import Power
from gofjax.inference.planning.simple_hypotheses import Decision, ErrorCurve
from gofjax.numerics import tails
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, DASHES, GUIDE, RED, SKY, Axes
from gofjax.results import formatting
from gofjax.results.formatting import number, percent

# A statistic lies on a lattice if each of its values comes up so often.
_REPEATS = 20


@canvas.picture.register
def plot_test(test: TestResult, ax: Axes = None) -> Axes:
    """The null distribution, the law that a table would assume, and the observed statistic."""
    ax = canvas.axes_or_new(ax)
    value = float(test.statistic)
    name, tail = _reference(test)
    draws = None if (found := test.null_distribution) is None else found[np.isfinite(found)]
    signed = test.reference == "signed"
    if not (draws is None or not test.side):
        draws = draws * test.side
    ends = list(np.quantile(draws, [0.0005, 0.998])) if draws is not None else []
    if tail is not None:
        if signed:
            wide = np.linspace(-6, 6, 500)
        else:
            wide = np.geomspace(1e-3, 50 + 3 * (test.df or 0), 1500)
        ends += [wide[np.argmax(tail(wide) < share)] for share in (0.999, 0.002)]
    low = min(ends)
    high = max(ends)
    near = low - (high - low) < value < high + (high - low)
    low, high = (min(low, value), max(high, value) + 0.05 * (high - low)) if near else (low, high)
    if draws is not None:
        counts, edges = np.histogram(draws, _edges(draws, low, high))
        density = counts / (len(draws) * np.diff(edges))
        ax.stairs(density, edges, fill=True, color=SKY, label=f"{len(draws):,} simulated")
    if tail is not None:
        x = np.linspace(low, high, 121)
        middles = (x[1:] + x[:-1]) / 2
        density = -np.diff(tail(x)) / np.diff(x)
        ax.plot(middles, density, "-" if draws is None else "--", color=RED, label=name)
    seen = f"observed {number(value)}, p = {formatting.exponential(test.log_pvalue, 2)}"
    if near:
        ax.axvline(value, color="black", label=seen)
    else:
        end, arrow = (high, "k>") if value > high else (low, "k<")
        seen += " (off the scale)"
        ax.plot([end], [0.06], arrow, transform=ax.get_xaxis_transform(), label=seen)
    ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
    canvas.label(ax, f"{test.name}: statistic", "density under the null")
    canvas.legend(ax, frameon=True, edgecolor="white", framealpha=1, loc="upper right")
    return ax


def _edges(draws: Array, low: float, high: float) -> np.ndarray:
    """About 50 cells. A statistic of counts may lie on a lattice, which uneven cells would comb."""
    values = np.unique(draws.round(6))
    width = (high - low) / 50
    step = np.median(np.diff(values)) if 1 < len(values) < len(draws) / _REPEATS else 1e-6 * width
    width = step * np.ceil(width / step)
    first = values[0] - step / 2
    return first + width * np.arange(np.floor((low - first) / width), (high - first) / width + 1)


def _reference(test: TestResult) -> tuple[str, Any]:
    """The name and upper tail of the tabulated law."""
    from scipy import stats

    df = test.df
    error_df = test.error_df
    if test.reference == "signed":
        if error_df is None:
            return ("normal table", stats.norm.sf)
        return (f"t table, {number(error_df)} df", stats.t(error_df).sf)
    if test.reference == "chi2" and df is not None and df > 0:
        if error_df is None:
            return (f"χ² table, {df} df", stats.chi2(df).sf)
        return (f"F table, {df} and {number(error_df)} df", stats.f(df, error_df).sf)
    known = "table for a known distribution"
    if test.reference == "ks":
        root = float(test.n or 1) ** 0.5
        return known, lambda x: stats.kstwobign.sf(x * (root + 0.12 + 0.11 / root))
    if test.reference in ("cvm", "ad"):
        return known, lambda x: np.exp([tails.quadratic_edf_log_sf(v, test.reference) for v in x])
    return "", None


@canvas.picture.register
def plot_power(power: Power, ax: Axes = None) -> Axes:
    """Power against the first true value that varies, or else against the size."""
    ax = canvas.axes_or_new(ax)
    varying = [name for name, column in power.columns.items() if len(set(column)) > 1]
    settings = [name for name in varying if name not in ("power", "power_error", "best")]
    along = next((name for name in settings if name not in ("size", "test")), "size")
    others = [name for name in settings if name != along]
    keys = [tuple(power[name][i] for name in others) for i in range(len(power["power"]))]
    tests = list(dict.fromkeys(power["test"]))
    drawn = collections.Counter[str]()
    for key in dict.fromkeys(keys):
        own = np.array([other == key for other in keys])
        test = power["test"][own][0]
        errors = power["power_error"][own]
        parts = zip(["n" if k == "size" else k for k in others], key, strict=True)
        text = ", ".join(str(v) if k == "test" else f"{k} = {v:g}" for k, v in parts) or test
        style = canvas.series(i := tests.index(test), text) | {"marker": "os^dv*"[i % 6]}
        style["linestyle"] = DASHES[drawn[test] % len(DASHES)]
        drawn[test] = drawn[test] + 1
        if np.isnan(errors).all():
            errors = None
        ax.errorbar(power[along][own], power["power"][own], errors, markersize=3, **style)
    ax.axhline(power.alpha, label=" α", **GUIDE)
    ax.set_ylim(0, 1.02)
    canvas.label(ax, "sample size" if along == "size" else f"true {along}", "power")
    canvas.legend(ax)
    return ax


@canvas.picture.register
def plot_error_curve(curve: ErrorCurve | Decision, ax: Axes = None) -> Axes:
    """β against α. Draw several on one `ax` to compare statistics: lower is better."""
    ax = canvas.axes_or_new(ax, (4.8, 4.4))
    line = curve.curve if isinstance(curve, Decision) else curve
    drawn = sum(other.get_gid() == "error curve" for other in ax.lines)
    places = [space(1, len(line.alpha), 600) for space in (np.geomspace, np.linspace)]
    every = np.unique(np.round(places).astype(int)) - 1
    style = canvas.series(drawn, line.name)
    ax.plot(line.alpha[every], line.beta[every], gid="error curve", **style)
    if isinstance(curve, Decision):
        ax.plot(curve.alpha, curve.beta, "o", color=style["color"])
    canvas.label(ax, "α: true nulls rejected (loss)", "β: false nulls kept (contamination)")
    canvas.legend(ax)
    return ax


@canvas.picture.register
def plot_limits(limits: Limits, ax: Axes = None) -> Axes:
    """The p-value along the scan; for CLs, with what background alone would give."""
    ax = canvas.axes_or_new(ax)
    grid = limits.grid
    if limits.expected:
        bands = limits.expected_pvalues.T
        for k, alpha in ((2, 0.2), (1, 0.45)):
            ax.fill_between(grid, *bands[[2 - k, 2 + k]], **canvas.band(f"expected ± {k}σ", alpha))
        ax.plot(grid, bands[2], "--", color=BLUE, label="expected")
    ax.plot(grid, limits.pvalues, "o-", color="black", markersize=3, label="observed")
    low = number(limits.low, 3)
    high = number(limits.high, 3)
    ends = f" limit at {high}" if limits.expected else f": {low} to {high}"
    ax.axhline(1 - limits.level, color=RED, linewidth=1, label=percent(limits.level) + ends)
    ax.set_ylim(0, 1.02)
    canvas.label(ax, limits.name, "CLs" if limits.expected else "p-value")
    canvas.legend(ax)
    return ax


@canvas.picture.register
def plot_bayes_factor(result: BayesFactor, ax: Axes = None) -> Axes:
    """The Bayes factor against the width of the prior."""
    ax = canvas.axes_or_new(ax)
    factors = dict(sorted((result.sensitivity | {1.0: result.factor}).items()))
    ax.loglog(list(factors), list(factors.values()), "o-", color=BLUE)
    ax.axhline(1, **GUIDE)
    canvas.label(ax, "width of the prior, as a multiple of the stated one")
    canvas.label(ax, y="Bayes factor for the alternative")
    return ax
