"""A sample against its fitted family: distribution functions, quantiles and probabilities."""

from collections.abc import Mapping

import numpy as np

from gofjax.distributions.base.frozen import Distribution
from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.requirements import require_single
from gofjax.fitting.core.result import Fit
from gofjax.inference.descriptive.summaries import Ecdf, ecdf
from gofjax.model.capabilities.display import Empirical
from gofjax.model.model import Point
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, STEPS, Axes

# More points are no clearer, and are slow to draw.
_MOST_RANKS = 20_000
# A sample whose largest value is so many medians gets a log scale.
_WIDE_RANGE = 30


def plot_cdf(fit: Fit, ax: Axes = None, *, upper: bool = False, xlabel: str | None = None) -> Axes:
    """The empirical and fitted distribution functions; with `upper`, the survival functions.

    Censored data get the Kaplan-Meier estimate, with its 95% band if all limits are lower ones.
    """
    at, law = fitted_law(fit)
    ax = canvas.axes_or_new(ax)
    x, below, name = at.model.empirical(at.observed)
    below = below[_telling(len(x))]
    x = x[_telling(len(x))]
    canvas.keep_in_view(ax, x, x[:0])
    first = 0 if at.model.ranked or at.values[0].min() > -np.inf else below[0]
    ax.step(np.append(x[0], x), np.abs(upper - np.append(first, below)), label=name, **STEPS)
    if not (at.model.ranked or first or at.observed.weighted):
        table = ecdf(at.values[0], weights=at.observed.count, censored=at.values[1] == np.inf)
        shown = _telling(len(table["x"]))
        ends = (np.abs(upper - table[end][shown]) for end in ("low", "high"))
        style = canvas.band("95% band for the whole curve", 0.15) | {"color": GREY}
        ax.fill_between(table["x"][shown], *ends, step="post", **style)
    smooth = canvas.span(ax, x[0], x[-1], 600)
    fitted = np.exp((law.log_sf if upper else law.log_cdf)(smooth))
    ax.plot(smooth, fitted, color=BLUE, label=canvas.as_text(law.family.name, 30))
    canvas.label(ax, xlabel or fit.axis_names[0] or "x", "P(X > x)" if upper else "P(X ≤ x)")
    canvas.legend(ax)
    return ax


def plot_survivals(
    fits: Mapping[str, Fit],
    ax: Axes = None,
    *,
    xlabel: str = "x",
    xscale: str = "linear",
    yscale: str = "linear",
) -> Axes:
    """The empirical and fitted survival functions of several samples, by their labels."""
    ax = canvas.axes_or_new(ax)
    ax.set(xscale=xscale, yscale=yscale)
    for i, (label, fit) in enumerate(fits.items()):
        at, law = fitted_law(fit)
        x, below, _ = at.model.empirical(at.observed)
        style = canvas.series(i, label)
        below = below[_telling(len(x))]
        x = x[_telling(len(x))]
        canvas.keep_in_view(ax, x, x[:0])
        ax.step(np.append(x[0], x), 1 - np.append(0, below), **STEPS | {"color": style["color"]})
        smooth = canvas.span(ax, x[0], x[-1])
        ax.plot(smooth, np.exp(law.log_sf(smooth)), **style)
    canvas.label(ax, xlabel, "P(X > x)")
    if len(fits) <= canvas.MOST_GROUPS:
        canvas.legend(ax)
    return ax


def plot_qq(fit: Fit, ax: Axes = None) -> Axes:
    """Sorted values against the fitted quantiles, with a pointwise 95% band for a known law.

    Of censored data it shows the exact values, placed by the Kaplan-Meier estimate.
    """
    law, x, share, band = ranked(fit)
    ax = canvas.axes_or_new(ax, (4.6, 4.4))
    _against_diagonal(ax, law.quantile(share), x, law.quantile(band))
    canvas.label(ax, f"quantile of the fitted {law.family.name}", "observed value")
    return ax


def plot_pp(fit: Fit, ax: Axes = None) -> Axes:
    """The fitted probability below each value against its share of the sample."""
    law, x, share, band = ranked(fit)
    ax = canvas.axes_or_new(ax, (4.6, 4.4))
    middle = (law.cdf(x) + law.cdf(x - law.family.discrete)) / 2
    _against_diagonal(ax, share, middle, band)
    canvas.label(ax, "share of the sample", f"probability under the fitted {law.family.name}")
    return ax


@canvas.picture.register
def plot_ecdf(table: Ecdf, ax: Axes = None, *, xlabel: str = "x") -> Axes:
    ax = canvas.axes_or_new(ax)
    shown = _telling(len(table["x"]))
    x, cdf, low, high = (table[name][shown] for name in ("x", "cdf", "low", "high"))
    ax.fill_between(x, low, high, step="post", **canvas.band("confidence band"))
    ax.step(
        x,
        cdf,
        label="Kaplan-Meier" if "at_risk" in table.columns else "data",
        **STEPS,
    )
    canvas.label(ax, xlabel, "P(X ≤ x)")
    canvas.legend(ax)
    return ax


def is_long_tailed(fit: Fit) -> bool:
    """Whether this is a positive sample that linear axes would crush into a corner."""
    at = fit.problem.sole(Empirical) if fit.problem.sole_offers(Empirical) else None
    if at is None or not at.model.ranked:
        return False
    x = at.values
    return not at.model.family.discrete and x.min() > 0 and x.max() > _WIDE_RANGE * np.median(x)


def normal_qq(values: Array, ax: Axes) -> None:
    from scipy.special import ndtri

    values = np.sort(values[np.isfinite(values)])
    ranks = _telling(len(values)) + 1
    n = len(values)
    _against_diagonal(ax, ndtri((ranks - 0.5) / n), values[ranks - 1], ndtri(_band(ranks, n)))


def fitted_law(fit: Fit) -> tuple[Point[Empirical], Distribution]:
    require_single(fit)
    require_direct("A plot")
    if not fit.problem.sole_offers(Empirical):
        raise TypeError(Empirical.absent)
    at = fit.problem.sole(Empirical, fit.theta)
    return at, at.model.family(**{name: at.params[name] for name in at.model.family.limits})


def ranked(fit: Fit) -> tuple[Distribution, Array, Array, Array]:
    """The law, the distinct values, the share up to the middle of each, and a band for that."""
    at, law = fitted_law(fit)
    x, below, _ = at.model.empirical(at.observed)
    n = float(at.units if at.observed.factor is None else at.observed.factor.sum())
    steps = np.diff(below, prepend=0)
    share = np.clip(below - steps / 2, 0.1 / n, 1 - 0.1 / n)
    if at.model.ranked:
        share = share[_telling(len(x))]
        x = x[_telling(len(x))]
        return law, x, share, _band(share * n + 0.5, n)
    low, high = at.values
    exact = (low == high) * (1 if at.observed.factor is None else at.observed.factor)
    seen = np.bincount(np.searchsorted(x, np.where(low == -np.inf, high, low)), exact, len(x))
    if not (shown := (seen > 0) & (steps > 0)).any():
        raise ValueError("Every value is censored, so there is none to plot. Use gj.plot_cdf(fit).")
    # Each step stands for as many values as a whole sample of this size would have there.
    shown = np.flatnonzero(shown)[_telling(int(shown.sum()))]
    sizes = np.minimum(seen[shown] / steps[shown], n)
    share = share[shown]
    return law, x[shown], share, _band(share * sizes + 0.5, sizes)


def _telling(count: int) -> np.ndarray:
    """The places that show the shape of so many ordered values: every one, towards the ends."""
    if count <= _MOST_RANKS:
        return np.arange(count)
    lower = np.append(
        np.geomspace(1, count / 2, _MOST_RANKS // 4), np.linspace(1, count / 2, _MOST_RANKS // 4)
    )
    return np.unique(np.append(lower - 1, count - lower).round().astype(int))


def _band(ranks: Array, n: Array | float) -> np.ndarray:
    from scipy.special import betaincinv

    return betaincinv(ranks, n + 1 - ranks, np.array([[0.025], [0.975]]))


def _against_diagonal(ax: Axes, x: Array, y: Array, band: Array) -> None:
    ax.plot(x, y, "o", **canvas.marks(len(x)))
    ax.plot(x, x, color=BLUE, linewidth=1)
    # In a heavy tail the band would dwarf the data, so it does not set the limits.
    area = ax.fill_between(
        x, *np.clip(band, min(x[0], y[0]), max(x[-1], y[-1])), color=GREY, alpha=0.2, linewidth=0
    )
    area.set_zorder(0)
