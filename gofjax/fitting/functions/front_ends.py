"""The fitting functions, each of which names a likelihood and calls `fit`."""

from collections.abc import Callable, Sequence
from typing import Any

from gofjax.distributions import catalogue
from gofjax.engine.base.records import Array, PyTree
from gofjax.fitting.core.estimation import solve
from gofjax.fitting.core.requirements import require_unweighted
from gofjax.fitting.core.result import Fit
from gofjax.fitting.estimators.alternatives import OneStep
from gofjax.fitting.estimators.methods import Corrected, with_loss
from gofjax.fitting.functions.fit import fit
from gofjax.inputs.alignment import require_aligned
from gofjax.likelihoods.base.custom import custom
from gofjax.likelihoods.counts.counts import counts as counts_likelihood
from gofjax.likelihoods.counts.histogram import histogram
from gofjax.likelihoods.curves.curve import curve
from gofjax.likelihoods.samples.sample import sample
from gofjax.likelihoods.samples.sufficient import sufficient


def curve_fit(
    f: Callable[..., Array],
    x: PyTree,
    y: Any,
    p0: PyTree,
    *,
    sigma: Any = None,
    absolute_sigma: bool | None = None,
    sigma_x: PyTree = None,
    loss: Any = None,
    by: Any = None,
    shared: Sequence[str] | str = (),
    nan_policy: str = "raise",
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit `f(x, a, b, ...)` to measurements `y` by least squares.

    `sigma` is one standard deviation, one for each `y`, a covariance matrix, or a function
    `sigma(mean, c, ...)` of the curve's value, and is taken at face value. With no `sigma`, or with
    `absolute_sigma=False`, the scale of the errors is estimated from the residuals. `sigma_x` has
    the errors of x. `loss` is "huber", "soft_l1", "cauchy" or "bisquare", or a pair of one and the
    number of sigmas at which it bends. With `by`, a label for each row, each group has its own
    parameters apart from those that are `shared`. `nan_policy="omit"` drops incomplete rows.
    """
    groups: dict[str, Any] = {"by": by, "shared": shared, "nan_policy": nan_policy}
    likelihood = curve(f, x, sigma, absolute_sigma=absolute_sigma, sigma_x=sigma_x, **groups)
    options = {"solver": solver, "log_prior": log_prior, "bounds": bounds, "fixed": fixed}
    require_aligned(y=y, by=by)
    return fit(likelihood, y, p0, method=with_loss(loss), **options)


def fit_counts(
    expected: Callable[..., Array],
    counts: Any,
    p0: PyTree,
    *,
    sampling: str = "poisson",
    variances: Any = None,
    method: Any = "mle",
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Fit counts in cells.

    `expected(a, b, ...)` gives each cell's mean count for `"poisson"` sampling, or its
    probability for `"multinomial"`. Probabilities are rescaled to sum to 1, so the fit is
    conditional on the cells given. `method` is "mle", "min_chi2" (which minimises Pearson's sum),
    or a JAX function from the counts to the parameters.

    With `variances`, each cell's sum of squared weights, `counts` are sums of event weights and
    may be negative.
    """
    likelihood = counts_likelihood(expected, sampling=sampling, variances=variances)
    options = {"solver": solver, "log_prior": log_prior, "bounds": bounds, "fixed": fixed}
    return fit(likelihood, counts, p0, method=method, **options)


def one_step(first: Any) -> Any:
    """Fisher's correction: one scoring step, which makes a consistent estimate efficient.

    Given a `Fit`, it returns the corrected fit. Given a method, it returns a method.
    """
    if isinstance(first, Fit):
        require_unweighted(first)
        return solve(first.problem.within(first.space.at(first.theta)), OneStep(first.estimator))
    return Corrected(first)


def mle(
    log_prob: Callable[[PyTree, PyTree], Array],
    data: PyTree,
    p0: PyTree,
    *,
    sample: Callable[[Array, PyTree], PyTree] | None = None,
    solver: Any = None,
    log_prior: Callable[[PyTree], Array] | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
) -> Fit:
    """Maximise `log_prob(params, data)`, which gives one term for each observation.

    `p0` is any pytree. `sample(key, params)` draws a data set, for parametric replicates.
    """
    options = {"solver": solver, "log_prior": log_prior, "bounds": bounds, "fixed": fixed}
    return fit(custom(log_prob, sample=sample), data, p0, **options)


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
    if law is None:
        return fixed
    return law.params | dict(fixed or {})
