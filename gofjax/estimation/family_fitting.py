"""The fitting functions for families of distributions."""

from collections.abc import Callable
from typing import Any

from gofjax.core.records import Array, PyTree
from gofjax.distributions import catalogue
from gofjax.estimation.fit import fit
from gofjax.estimation.result import Fit
from gofjax.likelihoods.histogram import histogram
from gofjax.likelihoods.sample import sample
from gofjax.likelihoods.sufficient import sufficient


def fit_distribution(
    family: Any,
    data: Any,
    *,
    method: Any = "mle",
    weights: Any = None,
    event_weights: Any = None,
    censored: Any = None,
    lower: Any = None,
    p0: PyTree = None,
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit a family, given by name or as an object, to a sample.

    A `scipy.stats` distribution stands for its matching family; a frozen one is held at its values.

    `weights` are frequencies. `event_weights` are what each single event stands for, and may be
    negative. `censored` is true where a value is only a lower limit. For left
    and interval censoring give `lower`: each observation then lies from `lower` to `data`, with
    minus infinity for no lower limit, and the two equal where it is known exactly. `method` is
    "mle", "moments", or a JAX function from the sample to the parameters.
    """
    fixed = _held(family, fixed)
    likelihood = sample(
        family, weights=weights, event_weights=event_weights, censored=censored, lower=lower
    )
    options = {"solver": solver, "log_prior": log_prior, "bounds": bounds, "fixed": fixed}
    return fit(likelihood, data, p0, method=method, **options)


def fit_histogram(
    family: Any,
    counts: Any,
    edges: Any,
    *,
    variances: Any = None,
    method: Any = "mle",
    p0: PyTree = None,
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit a family to counts between `edges`, conditional on the range that they cover.

    A cell includes its left edge and not its right. Edges may be infinite. With `variances`, each
    cell's sum of squared weights, `counts` are sums of event weights and may be negative.
    """
    fixed = _held(family, fixed)
    options = {"solver": solver, "log_prior": log_prior, "bounds": bounds, "fixed": fixed}
    return fit(histogram(family, edges, variances=variances), counts, p0, method=method, **options)


def fit_sufficient(
    family: Any, n: float, *, bounds: PyTree = None, fixed: PyTree = None, **means: Any
) -> Fit:
    """Fit an exponential family from the size of a sample and its sufficient statistics.

    Each is a mean over the sample, so a variance divides by n: `mean=` and `variance=` for the
    normal, `mean=` and `mean_log=` for the gamma. An error names those that a family needs.
    """
    return fit(sufficient(family, n), means, bounds=bounds, fixed=fixed)


def _held(family: Any, fixed: PyTree) -> PyTree:
    law = catalogue.frozen(family)
    return fixed if law is None else law.params | dict(fixed or {})
