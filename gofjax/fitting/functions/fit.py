"""`fit`, which every fitting function calls."""

from collections.abc import Callable
from typing import Any

from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.fitting.core.estimation import pose, solve
from gofjax.fitting.core.result import Fit
from gofjax.fitting.estimators.methods import choose
from gofjax.inputs.alignment import row_labels
from gofjax.likelihoods.base.custom import specified
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.priors import prior


def fit(
    likelihood: Likelihood,
    data: PyTree,
    p0: PyTree = None,
    *,
    method: Any = "mle",
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit any likelihood to data, starting from `p0`.

    `bounds` gives (low, high) for some parameters, with None for no limit, and `fixed` gives
    values to hold. Each is a dict by name, or a partial tree shaped like `p0`. `method` is "mle",
    "min_chi2", "moments", a JAX function from the data to the parameters, or `gj.one_step` of one.
    `solver` is an optax or jaxopt optimiser to use in place of Newton's method, and
    `log_prior(params)` is added to the log-likelihood.
    """
    names = specified(likelihood).axis_names(data)
    if log_prior is not None:
        likelihood = specified(likelihood) + prior(log_prior)
    problem = pose(likelihood, data, p0, bounds, fixed)
    found = solve(problem, choose(method, problem, solver))
    return labelled(replace(found, axis_names=names), data)


def labelled(fit: Fit, data: PyTree) -> Fit:
    """The fit, knowing the row labels of any pandas objects in `data`."""
    labels = row_labels(data)
    if labels is None:
        return fit
    return replace(fit, row_labels=labels)
