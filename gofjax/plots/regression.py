"""Diagnostics of a least-squares fit."""

import numpy as np

from gofjax.core.compilation import evaluated
from gofjax.estimation.regression import influence
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.residuals import Residuals
from gofjax.plots import canvas
from gofjax.plots.canvas import BLUE, RED, Axes
from gofjax.plots.samples import normal_qq

_LABELLED = 3


def plot_diagnostics(fit: Fit, ax: Axes = None) -> np.ndarray:
    """Residuals against fitted values, their normal Q-Q plot, their spread, and leverage."""
    grid = canvas.panels(ax, 2, 2, (3.6, 3.0))
    (trend, normal), (spread, levers) = grid
    rows = influence(fit)
    points = fit.problem.each(Residuals, fit.theta, False)
    fitted = np.concatenate(evaluated(lambda: [at.model.mean(at.params) for at in points]))
    residuals, style = rows["standardized"], canvas.marks(len(fitted))
    trend.plot(fitted, rows["residual"], "o", **style)
    canvas.label(trend, "fitted value", "residual")
    normal_qq(residuals, normal)
    canvas.label(normal, "normal quantile", "standardised residual")
    spread.plot(fitted, np.sqrt(np.abs(residuals)), "o", **style)
    canvas.label(spread, "fitted value", "√|standardised residual|")
    levers.plot(rows["leverage"], residuals, "o", **style)
    levers.set_xlim(0, 1.25 * rows["leverage"].max())
    canvas.label(levers, "leverage", "standardised residual")
    for i in np.argsort(-np.nan_to_num(rows["cooks_distance"]))[:_LABELLED]:
        place = (rows["leverage"][i], residuals[i])
        style = {"textcoords": "offset points", "fontsize": "x-small", "color": RED}
        levers.annotate(f"row {rows['row'][i]}", place, (4, -3), **style)
    for panel in (trend, levers):
        panel.axhline(0, color=BLUE, linewidth=1)
    return grid
