"""A sample against its fitted family: distribution functions, quantiles and probabilities."""

from typing import Any

import numpy as np

from gofjax.distributions.frozen import Distribution
from gofjax.estimation.fit import Fit
from gofjax.estimation.summaries import Ecdf
from gofjax.likelihoods.censored import Censored
from gofjax.likelihoods.sample import Sample
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, Axes


def plot_cdf(fit: Fit, ax: Axes = None, *, upper: bool = False, xlabel: str = "x") -> Axes:
    """The empirical and fitted distribution functions; with `upper`, the survival functions.

    Right-censored data get the Kaplan-Meier estimate.
    """
    ax, law, data = canvas.axes_or_new(ax), _fitted(fit), fit.problem.data
    if isinstance(fit.problem.likelihood, Censored):
        x, below, name = (
            *_kaplan_meier(data[0], data[1], fit.problem.weights.factor),
            "Kaplan-Meier",
        )
    else:
        x, below, name = *_empirical(fit)[:2], "data"
    canvas.keep_in_view(ax, x, x[:0])
    ax.step(
        np.append(x[0], x),
        np.abs(upper - np.append(0, below)),
        where="post",
        color="black",
        linewidth=1,
        label=name,
    )
    smooth = canvas.span(ax, x[0], x[-1], 600)
    ax.plot(
        smooth,
        np.exp((law.log_sf if upper else law.log_cdf)(smooth)),
        color=BLUE,
        label=canvas.as_text(law.family.name, 30),
    )
    canvas.label(ax, xlabel, "P(X > x)" if upper else "P(X ≤ x)")
    canvas.legend(ax)
    return ax


def plot_qq(fit: Fit, ax: Axes = None) -> Axes:
    """Sorted values against the fitted quantiles, with a pointwise 95% band for a known law."""
    ax, law = canvas.axes_or_new(ax, (4.6, 4.4)), _fitted(fit)
    x, share, band = _ranked(fit)
    _against_diagonal(ax, law.quantile(share), x, law.quantile(band))
    canvas.label(ax, f"quantile of the fitted {law.family.name}", "observed value")
    return ax


def plot_pp(fit: Fit, ax: Axes = None) -> Axes:
    """The fitted probability below each value against its share of the sample."""
    ax, law = canvas.axes_or_new(ax, (4.6, 4.4)), _fitted(fit)
    x, share, band = _ranked(fit)
    middle = (law.cdf(x) + law.cdf(x - law.family.discrete)) / 2
    _against_diagonal(ax, share, middle, band)
    canvas.label(ax, "share of the sample", f"probability under the fitted {law.family.name}")
    return ax


def plot_ecdf(table: Ecdf, ax: Axes = None, *, xlabel: str = "x") -> Axes:
    ax = canvas.axes_or_new(ax)
    ax.fill_between(
        table["x"],
        table["low"],
        table["high"],
        step="post",
        color=BLUE,
        alpha=0.25,
        linewidth=0,
        label="confidence band",
    )
    ax.step(table["x"], table["cdf"], where="post", color="black", linewidth=1, label="data")
    canvas.label(ax, xlabel, "P(X ≤ x)")
    canvas.legend(ax)
    return ax


def is_long_tailed(fit: Fit) -> bool:
    """Whether this is a positive sample that linear axes would crush into a corner."""
    likelihood, x = fit.problem.likelihood, fit.problem.data
    if not isinstance(likelihood, Sample) or isinstance(likelihood, Censored):
        return False
    return not likelihood.family.discrete and x.min() > 0 and x.max() > 30 * np.median(x)


def normal_qq(values: np.ndarray, ax: Axes) -> None:
    from scipy.special import ndtri

    values = np.sort(values[np.isfinite(values)])
    ranks = np.arange(1, len(values) + 1)
    _against_diagonal(
        ax, ndtri((ranks - 0.5) / len(ranks)), values, ndtri(_band(ranks, len(ranks)))
    )


def _fitted(fit: Fit) -> Distribution:
    if not isinstance(fit.problem.likelihood, Sample):
        raise TypeError("This plot is for a fit to raw values, from gj.fit_distribution.")
    return fit.problem.likelihood.family(**fit.params)


def _ranked(fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values, the share of the sample up to the middle of each, and a band for it."""
    if isinstance(fit.problem.likelihood, Censored):
        raise TypeError("Censored values have no ranks. Use gj.plot_cdf(fit).")
    x, below, n = _empirical(fit)
    share = np.clip(below - np.diff(below, prepend=0) / 2, 0.1 / n, 1 - 0.1 / n)
    return x, share, _band(share * n + 0.5, n)


def _empirical(fit: Fit) -> tuple[np.ndarray, np.ndarray, float]:
    """The distinct values, the share of the sample up to each, and its effective size."""
    data, factor = fit.problem.data, fit.problem.weights.factor
    factor = np.ones(len(data)) if factor is None else factor
    x, place = np.unique(data[factor != 0], return_inverse=True)
    return x, np.cumsum(np.bincount(place, factor[factor != 0])) / factor.sum(), float(factor.sum())


def _band(ranks: np.ndarray, n: float) -> np.ndarray:
    from scipy.special import betaincinv

    return betaincinv(ranks, n + 1 - ranks, np.array([[0.025], [0.975]]))


def _against_diagonal(ax: Axes, x: np.ndarray, y: np.ndarray, band: np.ndarray) -> None:
    ax.plot(x, y, "o", **canvas.marks(len(x)))
    ax.plot(x, x, color=BLUE, linewidth=1)
    # In a heavy tail the band would dwarf the data, so it does not set the limits.
    area = ax.fill_between(
        x, *np.clip(band, min(x[0], y[0]), max(x[-1], y[-1])), color=GREY, alpha=0.2, linewidth=0
    )
    area.set_zorder(0)


def _kaplan_meier(low: np.ndarray, high: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    if np.any((low != high) & (high != np.inf)):
        raise TypeError("Only right-censored data have a Kaplan-Meier curve to draw.")
    weights = np.ones(len(low)) if weights is None else weights
    x, place = np.unique(low, return_inverse=True)
    events, at_risk = (
        np.bincount(place, weights * (low == high)),
        np.cumsum(np.bincount(place, weights)[::-1])[::-1],
    )
    return x, 1 - np.cumprod(1 - events / np.maximum(at_risk, 1e-300))
