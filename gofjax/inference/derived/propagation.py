"""Errors of quantities derived from the parameters."""

from collections.abc import Callable
from typing import Any, Unpack

from gofjax.batch.plan import Plan, RunOptions, RunSite, for_step
from gofjax.engine.base.records import PyTree
from gofjax.fitting.core.requirements import require_likelihood, require_single, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inference.bayes.posterior import posterior
from gofjax.inference.bootstrap.bootstrap import bootstrap
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.bootstrap.transformed import transform
from gofjax.inference.intervals.derived import Propagated
from gofjax.inference.intervals.linearised import Linearised, linearise
from gofjax.inference.intervals.parameters import why_not_profile
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.profile.quantity import Quantity
from gofjax.inputs.arrays import require_choice

ROUTES = ("auto", "profile", "delta", "posterior", "bootstrap")


def propagate(
    fit: Fit,
    g: Callable[[PyTree], PyTree],
    *,
    method: str = "auto",
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Linearised | Draws:
    """The value and error of `g(params)`, a scalar, array or pytree.

    `"delta"` linearises it. `"profile"` keeps that error, and takes intervals from the profile
    likelihood. `"auto"` does so wherever `gj.conf_int` would, and otherwise carries Wald's region
    through `g`. `"posterior"` evaluates it on Gaussian draws of the parameters, and `"bootstrap"`
    on refits. For other draws, use `gj.transform`.
    """
    require_choice("method", method, ROUTES)
    if method == "bootstrap":
        return bootstrap(fit, n_resamples, statistic=g, key=key, **run)
    if method == "posterior":
        return transform(posterior(fit, n_resamples, key=key, **run), g, **for_step(run))
    Plan.of(0, run)
    require_single(fit, data=False)
    profiles = method == "profile" or (method == "auto" and not why_not_profile(fit, 1, False))
    if profiles:
        require_likelihood(fit, finite=False)
    else:
        require_usable(fit, data=False)
    line = linearise(fit, quantity := Quantity.of(g, fit.space, "g"))
    if method == "delta":
        return line
    return Propagated(**vars(line), asked=method, fit=fit, quantity=quantity, site=RunSite(run))


def band(fit: Fit, g: Callable[[PyTree], Any], level: float, method: str) -> Intervals:
    """For `gj.predict`, whose `"profile"` gives way to Wald's band if the fit has no profile."""
    if why_not_profile(fit, 1, False):
        method = "auto"
    return propagate(fit, g, method=method).intervals(level)
