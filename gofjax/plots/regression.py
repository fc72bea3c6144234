"""Diagnostics of a regression."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.compilation import compiled, evaluated
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.fitting.functions.residuals import influence
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.residuals import Residuals, RowDiagnostics
from gofjax.model.problem import Problem
from gofjax.numerics import random
from gofjax.numerics.elementary import sort
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, GREY, RED, Axes
from gofjax.plots.samples import normal_qq
from gofjax.results.tabular import Tabular

# The most influential rows, as many as R names.
_LABELLED = 3
# An envelope takes as many refits as make so many rows in all, within these limits.
_ROWS_REFITTED = 5_000_000
_REFITS = (39, 399)
_MOST_RANKS = 400
_MOST_BINS = 10
_ENVELOPE: dict[str, Any] = {"color": GREY, "alpha": 0.25, "linewidth": 0, "zorder": 0}


def plot_diagnostics(
    fit: Fit, ax: Axes = None, *, labels: Any = None, key: Any = None, **run: Unpack[RunOptions]
) -> np.ndarray:
    """Residuals against fitted values, their normal Q-Q plot, their spread, and leverage.

    Those of `gj.glm` are quantile residuals. Their order, and their mean and spread in bins, have
    pointwise 95% envelopes from refits to simulated data. The most influential rows are named by
    their `labels`, one for each row that was given, or else by their places from 0.
    """
    rows = influence(fit)
    problem = fit.problem
    grid = canvas.panels(ax, 2, 2, (3.6, 3.0))
    (trend, normal), (spread, levers) = grid
    if problem.sole_offers(RowDiagnostics) and problem.offers(Drawing):
        _with_envelopes(fit, trend, normal, spread, Plan.of(key, run, fit))
    else:
        _plain(fit, rows, trend, normal, spread)
    residuals = rows["standardized"]
    canvas.scatter(levers, rows["leverage"], residuals)
    levers.set_xlim(0, 1.25 * rows["leverage"].max())
    canvas.label(levers, "leverage", "standardised residual")
    _name_influential(levers, rows, labels)
    for panel in (trend, levers):
        panel.axhline(0, color=BLUE, linewidth=1)
    return grid


def _name_influential(ax: Axes, rows: Tabular, labels: Any) -> None:
    """Rows that all but coincide share one label."""
    places = np.column_stack([rows["leverage"], rows["standardized"]])
    near = np.ptp(np.nan_to_num(places), axis=0) * (0.2, 0.05)
    groups: dict[int, list[str]] = {}
    for i in np.argsort(-np.nan_to_num(rows["cooks_distance"]))[:_LABELLED]:
        first = next((j for j in groups if (abs(places[i] - places[j]) <= near).all()), i)
        row = rows["row"][i]
        groups.setdefault(first, []).append(str(row if labels is None else np.asarray(labels)[row]))
    style = {"textcoords": "offset points", "fontsize": "x-small", "color": RED}
    for i, names in groups.items():
        text = canvas.as_text(f"row{'s' * (len(names) > 1)} {', '.join(names)}")
        ax.annotate(text, places[i], (4, -3), **style)


def _plain(fit: Fit, rows: Tabular, trend: Axes, normal: Axes, spread: Axes) -> None:
    if fit.problem.sole_offers(RowDiagnostics):
        fitted = _predictor(fit.problem, fit.theta)
        name = "linear predictor"
    else:
        points = fit.problem.each(Residuals, fit.theta, False)
        name = "fitted value"
        fitted = np.concatenate(evaluated(lambda: [at.model.mean(at.params) for at in points]))
    residuals = rows["standardized"]
    canvas.scatter(trend, fitted, rows["residual"])
    canvas.label(trend, name, "residual")
    normal_qq(residuals, normal)
    canvas.label(normal, "normal quantile", "standardised residual")
    canvas.scatter(spread, fitted, np.sqrt(np.abs(residuals)))
    canvas.label(spread, name, "√|standardised residual|")


def _with_envelopes(fit: Fit, trend: Axes, normal: Axes, spread: Axes, plan: Plan) -> None:
    from scipy.special import ndtr, ndtri

    refit = Refit.of(fit).for_simulation()
    eta = _predictor(refit.problem, fit.theta)
    count = len(eta)
    across = "linear predictor"
    if not np.ptp(eta):  # their own order would show a trend in any sorted table
        eta = np.random.default_rng(0).permutation(count)
        across = "rows, in random order"
    shares = np.linspace(0, 1, int(np.clip(count // 12, 2, _MOST_BINS)) + 1)[1:-1]
    bins = np.unique(np.searchsorted(np.quantile(eta, shares), eta), return_inverse=True)[1]
    ends = ndtri(0.5 / count) * np.linspace(1, -1, _MOST_RANKS)
    if count <= _MOST_RANKS:
        ranks = np.arange(count)
    else:
        ranks = np.unique((count * ndtr(ends)).astype(int))
    summaries = _Summaries(refit.without_data(), ranks, bins, int(bins.max()) + 1)
    job = Toys(refit.problem, refit.theta, summaries)
    residuals = _residuals(refit.problem, fit.theta, as_key(plan.key))
    ordered, means, spreads = compiled(_Summaries.of)(summaries, residuals)
    drawn, ok = replicate(job, int(np.clip(_ROWS_REFITTED // count, *_REFITS)), plan, "refits")
    order, level, width = (np.quantile(own[ok], [0.025, 0.975], 0) for own in drawn)

    expected = ndtri((ranks + 0.5) / count)
    middles = np.bincount(bins, eta) / np.bincount(bins)
    normal.plot(expected, ordered, "o", **canvas.marks(len(ranks)))
    normal.plot(expected, expected, color=BLUE, linewidth=1)
    normal.fill_between(expected, *order, label="95% envelope", **_ENVELOPE)
    canvas.label(normal, "normal quantile", "quantile residual")
    canvas.legend(normal, loc="upper left")
    canvas.scatter(trend, eta, residuals, alpha=0.3)
    spread.axhline(1, color=BLUE, linewidth=1)
    for panel, own, band in ((trend, means, level), (spread, spreads, width)):
        if len(middles) > 1:
            panel.fill_between(middles, *band, **_ENVELOPE | {"alpha": 0.35})
        else:
            panel.vlines(middles, *band, **_ENVELOPE | {"linewidth": 12})
        panel.plot(middles, own, "o-", color=RED, markersize=4, label="mean in bins")
    canvas.legend(trend, loc="upper left")
    canvas.label(trend, across, "quantile residual")
    canvas.label(spread, across, "spread of the residuals")


@compiled
def _predictor(problem: Problem, theta: Array) -> Array:
    at = problem.sole(RowDiagnostics, theta)
    return at.model.linear_predictor(at)


@compiled
def _residuals(problem: Problem, theta: Array, words: Array) -> Array:
    at = problem.sole(RowDiagnostics, theta)
    return at.model.residuals_of_kind(at, "quantile", random.uniform(typed_key(words), (at.units,)))


@record
class _Summaries(ToyStatistic):
    """The residuals at some `ranks`, and their mean and root mean square in each of the `bins`."""

    refit: Refit
    ranks: Array
    bins: Array
    count: int = static()

    def of(self, residuals: Array) -> tuple[Array, Array, Array]:
        powers = (jnp.ones_like(residuals), residuals, residuals**2)
        sizes, sums, squares = (jax.ops.segment_sum(own, self.bins, self.count) for own in powers)
        return sort(residuals)[self.ranks], sums / sizes, jnp.sqrt(squares / sizes)

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        return self._refitted(problem, careful, as_key(0))

    def of_toy(self, key: Array, draw: Callable[[Array], Problem], careful: bool) -> Replicate:
        for_data, for_residuals = jax.random.split(key)
        return self._refitted(draw(for_data), careful, jax.random.key_data(for_residuals))

    def _refitted(self, problem: Problem, careful: bool, words: Array) -> Replicate:
        found = self.refit.solve(problem, careful)
        residuals = _residuals(problem, found.theta, words)
        return self.of(residuals), found.is_answer(problem.space) & jnp.isfinite(residuals).all()
