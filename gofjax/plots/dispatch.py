"""One call that draws the right picture for any result."""

from typing import Any

from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.result import Fit
from gofjax.inputs.groups import spelled
from gofjax.model.capabilities.display import Display, Empirical
from gofjax.model.capabilities.residuals import RowDiagnostics
from gofjax.plots import exclusions, fits, hypotheses, nuisances, samples, tables, uncertainty  # noqa: F401 (each registers its own)
from gofjax.plots.canvas import MOST_GROUPS, Axes, picture
from gofjax.plots.regression import plot_diagnostics
from gofjax.regressions.least_squares.regressors import Regressors
from gofjax.results.result import Result, unwrapped


def plot(result: Result, ax: Axes = None, **options: Any) -> Any:
    """Draw any result, on `ax` if one is given. Returns the axes, or an array of them.

    A fit is drawn against its data; a multiple regression gets its diagnostics, a bare log-density
    its profiles, and a batch or a loaded fit its estimates. `options` go to the function that
    draws, such as `gj.plot_fit`.
    """
    if not isinstance(result := unwrapped(result), Result):
        raise TypeError(f"Only a result of gofjax can be drawn; got {type(result).__name__}.")
    require_direct("A plot", result)
    if result.batch_shape and not isinstance(result, Fit):
        raise ValueError("result is a batch. Draw one of them, as in result[0].")
    return picture(result, ax, **options)


@picture.register
def _(fit: Fit, ax: Axes, **options: Any) -> Any:
    problem = fit.problem
    if fit.groups and fit.batch_shape and len(fit) <= MOST_GROUPS and "names" not in options:
        each = {spelled(label): fit[i] for i, label in enumerate(fit.groups.each) if fit.success[i]}
        if each and problem.sole_offers(Empirical):
            return samples.plot_survivals(each, ax, **options)
        if each and problem.offers(Display, auxiliary=False):
            return fits.plot_together(each, ax, **options)
    if fit.batch_shape or not problem.terms:
        return tables.plot_estimates(fit, ax, **options)
    if problem.sole_offers(Regressors) and problem.sole(Regressors).model.varying.sum() != 1:
        return plot_diagnostics(fit, ax, **options)
    if problem.offers(Display, auxiliary=False):
        return fits.plot_fit(fit, ax, **options)
    if problem.sole_offers(RowDiagnostics):
        return plot_diagnostics(fit, ax, **options)
    if problem.sole_offers(Empirical):
        return samples.plot_cdf(fit, ax, upper=options.pop("upper", True), **options)
    return uncertainty.plot_profiles(fit, ax, **options)
