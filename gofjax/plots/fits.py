"""Data with the fitted model, over a panel of pulls."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gofjax.core.formatting import percent
from gofjax.core.records import Array, PyTree, to_host
from gofjax.estimation.fit import Fit
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.censored import Censored
from gofjax.likelihoods.counts import Counts, Tally
from gofjax.likelihoods.curve import Curve
from gofjax.likelihoods.gaussian import Gaussian
from gofjax.likelihoods.histogram import Histogram, midpoints
from gofjax.likelihoods.joint import Joint
from gofjax.likelihoods.linear import Linear
from gofjax.likelihoods.sample import Sample
from gofjax.likelihoods.sums import Sums
from gofjax.likelihoods.weights import Weights
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, Axes
from gofjax.plots.samples import is_long_tailed
from gofjax.uncertainty.prediction import predict


@dataclasses.dataclass
class Scene:
    """One data set of a fit, and where to draw it. `fit` is None for a part of a joint fit."""

    params: PyTree
    data: PyTree
    weights: Weights
    fit: Fit | None
    main: Axes
    pulls: Axes
    x: Array | None
    bins: Any
    level: float
    # For sums of event weights.
    variances: Array | None = None
    expected: Array | None = None

    def mean(self, likelihood: Tally) -> np.ndarray:
        return np.asarray(likelihood.mean(self.params) if self.expected is None else self.expected)


def plot_fit(
    fit: Fit,
    ax: Axes = None,
    *,
    x: Any = None,
    bins: Any = None,
    level: float = 0.95,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
) -> Axes:
    """The data, the model with its band, and the pulls. Returns the upper axes.

    `x` places the cells of `gj.fit_counts`, and `bins` cuts a raw sample.
    """
    problem = fit.problem
    if ax is None and xscale is None and yscale is None and is_long_tailed(fit):
        xscale = yscale = "log"
    parts = [(problem.likelihood, fit.params, problem.data, problem.weights)]
    if isinstance(problem.likelihood, Joint):
        every = zip(problem.likelihood.parts, problem.data, problem.all_weights, strict=True)
        parts = [
            (p.likelihood, p.view(fit.params), d, w)
            for p, d, w in every
            if not p.likelihood.auxiliary
        ]
    grid = canvas.panels(ax, 2, len(parts), (6.0, 2.3), height_ratios=[3, 1], hspace=0.04)
    for (likelihood, params, data, weights), main, pulls in zip(parts, *grid, strict=True):
        main.set(xscale=xscale or main.get_xscale(), yscale=yscale or main.get_yscale())
        pulls.set_xscale(main.get_xscale())
        pulls.sharex(main)
        whole = fit if len(parts) == 1 else None
        names = draw(likelihood, Scene(params, data, weights, whole, main, pulls, x, bins, level))
        canvas.label(main, None, ylabel or names[1])
        canvas.label(pulls, xlabel or names[0], "pull")
        main.tick_params(labelbottom=False, which="both")
        canvas.legend(main)
    return grid[0, 0]


@functools.singledispatch
def draw(likelihood: Likelihood, scene: Scene) -> tuple[str, str]:
    """Draw one data set, and return the names of the two axes."""
    raise TypeError(
        "This likelihood has no data to draw against a model. Use gj.plot_profiles(fit)."
    )


@draw.register
def _(likelihood: Gaussian, scene: Scene) -> tuple[str, str]:
    cells = to_host(likelihood.cells(scene.params, scene.data, scene.weights))
    scale = np.sqrt(likelihood.variance) if likelihood.variance > 0 else np.nan
    abscissa, at = _abscissa(likelihood)
    x = cells.expected if abscissa is None else abscissa
    canvas.keep_in_view(scene.main, x, cells.observed, scene.pulls)
    errors = None if likelihood.estimates_scale else likelihood.noise.sigma
    scene.main.errorbar(
        x, cells.observed, errors, fmt="o", linewidth=0.8, label="data", **canvas.marks(len(x))
    )
    _pulls(scene.pulls, x, cells.residuals / scale)
    if abscissa is None:
        scene.main.plot(np.sort(x), np.sort(x), color=BLUE, label="perfect agreement")
        return "fitted value", "observed value"
    smooth = canvas.span(scene.main, x.min(), x.max())
    try:
        predictor = likelihood.predictor(scene.params, at(smooth))
        curve = np.broadcast_to(
            np.ravel(predictor.mean(scene.params, predictor.inputs)), smooth.shape
        )
        band = (
            predict(scene.fit, at(smooth), scene.level) if scene.fit and scene.fit.success else None
        )
    except (TypeError, ValueError):  # the model is defined only at the points that were fitted
        smooth, curve, band = np.sort(x), cells.expected[np.argsort(x)], None
    scene.main.plot(smooth, curve, color=BLUE, label="fit", zorder=3)
    if band is not None and np.isfinite(band["low"]).all():
        name = f"{percent(scene.level)} confidence band"
        scene.main.fill_between(
            smooth, band["low"], band["high"], color=BLUE, alpha=0.25, linewidth=0, label=name
        )
    return "x", "y"


def _abscissa(likelihood: Gaussian) -> tuple[np.ndarray | None, Any]:
    """The one variable that the mean depends on, if there is one, and how to pass other values."""
    if isinstance(likelihood, Curve):
        return likelihood.abscissa, np.asarray
    if isinstance(likelihood, Linear):
        varies = np.ptp(likelihood.matrix, axis=0) > 0
        if varies.sum() == 1:
            return likelihood.matrix[:, varies][:, 0], lambda x: np.where(
                varies, x[:, None], likelihood.matrix[0]
            )
    return None, None


@draw.register
def _(likelihood: Sums, scene: Scene) -> tuple[str, str]:
    (sums, variances), fitted = scene.data, np.asarray(likelihood.fitted(scene.params, scene.data))
    inner = dataclasses.replace(scene, data=sums, variances=variances, expected=fitted)
    x, y = draw(likelihood.counts, inner)
    return x, y.replace("count", "sum of weights")


@draw.register
def _(likelihood: Counts, scene: Scene) -> tuple[str, str]:
    x = np.arange(len(scene.data)) if scene.x is None else np.asarray(scene.x, float)
    if x.shape != scene.data.shape:
        raise ValueError(f"x must place each of the {len(scene.data)} cells; got shape {x.shape}.")
    expected = scene.mean(likelihood)
    observed = (
        scene.data
        if scene.weights.mask is None
        else np.where(scene.weights.mask, scene.data, np.nan)
    )
    _counts(scene, x, observed, expected, 1.0)
    scene.main.plot(x, expected, color=BLUE, drawstyle="steps-mid", label="fit")
    return "cell" if scene.x is None else "x", "count"


@draw.register
def _(likelihood: Histogram, scene: Scene) -> tuple[str, str]:
    edges, middles = (
        np.array(likelihood.edges),
        np.asarray(midpoints(likelihood.edges, likelihood.family.discrete)),
    )
    edges = np.ceil(edges) - 0.5 if likelihood.family.discrete else edges
    edges[0], edges[-1] = 2 * middles[0] - edges[1], 2 * middles[-1] - edges[-2]
    expected, widths = scene.mean(likelihood), np.diff(edges)
    even = np.allclose(widths, widths[0])
    _counts(scene, middles, scene.data, expected, 1.0 if even else widths)
    name = canvas.as_text(likelihood.family.name, 30)
    scene.main.stairs(
        expected / (1.0 if even else widths),
        edges,
        baseline=None,
        color=BLUE,
        linewidth=1.5,
        label=name,
    )
    return "x" + " (an open cell is drawn at its neighbour's width)" * bool(
        np.isinf(likelihood.edges).any()
    ), "count" if even else "count per unit"


@draw.register
def _(likelihood: Sample, scene: Scene) -> tuple[str, str]:
    if isinstance(likelihood, Censored):
        raise TypeError("A histogram cannot show censored values. Use gj.plot_cdf(fit).")
    family, x = likelihood.family, scene.data
    params = {name: scene.params[name] for name in family.limits}
    total = float(likelihood.expected_size(scene.params, x, scene.weights))
    count: Any = scene.bins if np.isscalar(scene.bins) else int(np.clip(2 * total**0.4, 5, 80))
    if np.ndim(scene.bins):
        edges = np.asarray(scene.bins, float)
    elif family.discrete:
        edges = (
            np.arange(
                x.min(), x.max() + 1 + (step := np.ceil((np.ptp(x) + 1) / max(count, 40))), step
            )
            - 0.5
        )
    else:
        canvas.keep_in_view(scene.main, x, x[:0], scene.pulls)
        edges = canvas.span(scene.main, x.min(), x.max(), count + 1)
    factor, events = scene.weights.factor, scene.weights.events
    observed, widths = np.histogram(x, edges, weights=factor)[0], np.diff(edges)
    if events is not None:
        scene.variances = np.histogram(x, edges, weights=factor * events)[0]
    expected = total * np.exp(family.log_cells(edges, params))
    logarithmic = scene.main.get_xscale() == "log" and edges[0] > 0
    middles = np.sqrt(edges[1:] * edges[:-1]) if logarithmic else (edges[1:] + edges[:-1]) / 2
    _counts(scene, middles, observed, expected, total * widths)
    name, smooth = canvas.as_text(family.name, 30), canvas.span(scene.main, edges[0], edges[-1])
    if family.discrete:
        scene.main.stairs(
            expected / (total * widths), edges, baseline=None, color=BLUE, linewidth=1.5, label=name
        )
    else:
        scene.main.plot(smooth, family.pdf(smooth, params), color=BLUE, label=name)
    if scene.main.get_yscale() == "log":
        scene.main.set_ylim(bottom=0.1 / (total * widths.max()))
    return "x", "probability" if family.discrete else "density"


def _counts(scene: Scene, x: Array, observed: Array, expected: Array, per: Array) -> None:
    """Counts with Garwood's intervals, which suit small ones, and deviance residuals as pulls."""
    from scipy.special import gammaincinv, xlogy

    low, high = (
        np.where(observed > 0, gammaincinv(np.maximum(observed, 1e-9), 0.1587), 0),
        gammaincinv(observed + 1, 0.8413),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        deviance = 2 * (xlogy(observed, observed / expected) + expected - observed)
        pulls = np.sign(observed - expected) * np.sqrt(np.maximum(deviance, 0))
        if scene.variances is not None:
            error = np.sqrt(scene.variances)
            low, high = observed - error, observed + error
            pulls = np.where(error > 0, (observed - expected) / error, np.nan)
    canvas.keep_in_view(scene.main, x, observed[observed < 0] / np.max(per), scene.pulls)
    shown = (observed > 0) | (scene.main.get_yscale() != "log")
    bars = (np.array([observed - low, high - observed]) / per)[:, shown]
    scene.main.errorbar(
        x[shown],
        (observed / per)[shown],
        bars,
        fmt="o",
        linewidth=0.8,
        label="data",
        **canvas.marks(len(x)),
    )
    _pulls(scene.pulls, x, pulls)


def _pulls(ax: Axes, x: Array, pulls: Array) -> None:
    ax.axhspan(-2, 2, color="0.92", zorder=0)
    ax.axhline(0, color=BLUE, linewidth=1)
    ax.plot(x, pulls, "o", **canvas.marks(len(x)))
    reach = 1.15 * np.max(np.abs(pulls[np.isfinite(pulls)]), initial=2.8)
    ax.set_ylim(-reach, reach)
