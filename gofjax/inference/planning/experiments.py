"""Experiments that have no data yet."""

from collections.abc import Callable
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import RunOptions
from gofjax.distributions.base.family import Family
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, Number, PyTree, record, replace
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.estimation import assemble, space_for
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.summary import Summary, summarise
from gofjax.fitting.errors.covariance import Errors, from_information
from gofjax.fitting.functions.information import expected_at
from gofjax.inference.calibration.wilks import is_scatter
from gofjax.inputs.arrays import as_count
from gofjax.likelihoods.base.custom import specified
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.samples.sample import sample
from gofjax.model.capabilities.cases import is_separable, minibatch
from gofjax.model.capabilities.drawing import Drawing, for_simulation, redrawn
from gofjax.model.capabilities.expectation import Expectation, asimov
from gofjax.model.capabilities.reporting import sample_size_of
from gofjax.model.capabilities.scale import ExponentialDispersion, fitted_scatter
from gofjax.model.parameters import check_start, narrow
from gofjax.model.problem import Problem
from gofjax.results.status import Status

Experiment = Likelihood | Fit | Family | str | Callable[[int], Likelihood]

_OWN_SIZE = (
    "This fit cannot change size, since it is not made of rows that could be repeated. Pass a "
    "function from size to likelihood."
)


def assume(
    model: Experiment,
    truth: PyTree,
    *,
    size: int | None = None,
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_resamples: int = 2000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Fit:
    """The fit that an experiment can expect if `truth` holds, for planning it.

    Its estimates are `truth`, its errors come from the expected information, and its data are
    typical ones. `model` is a likelihood, a family with a `size`, a function from `size` to a
    likelihood, or a fit whose design and scatter are used again. Otherwise a curve with no
    `sigma` is taken to scatter by 1.
    """
    if isinstance(model, Fit) and _is_robust(model):
        require_simulated(model)
    problem = design(model, truth, size, bounds, fixed)
    theta = problem.space.start
    if isinstance(model, Fit):  # whose own data are not typical of `truth`
        problem = to_host(_typical(problem, theta))
    information = expected_at(problem, theta, n_resamples, key, run)
    summary, errors = to_host(_describe(problem, theta, information, variance_of(model)))
    return assemble(
        problem, Assumed(), (theta, np.int32(Status.CONVERGED), np.int32(0), summary, errors)
    )


def design(
    model: Experiment, truth: PyTree, size: int | None, bounds: PyTree, fixed: PyTree
) -> Problem:
    """The problem of a planned experiment. Its space starts at `truth`."""
    if isinstance(model, Fit):
        return _like(model, truth, size, bounds, fixed)
    if not isinstance(model, Likelihood):
        size = as_count("size", size)
        model = sample(model, size) if isinstance(model, str | Family) else model(size)
    elif size is not None:
        raise ValueError(
            "A likelihood has its own size. To vary it, pass a function from size to likelihood."
        )
    space = space_for(model, truth, bounds, fixed)
    likelihood = specified(model)
    return likelihood.bind(space, to_host(likelihood.typical_data(space.unpack(space.start))))


def _like(fit: Fit, truth: PyTree, size: int | None, bounds: PyTree, fixed: PyTree) -> Problem:
    """The fit's own design, at its estimates where `truth` is silent."""
    require_usable(fit)
    require_direct("Planning from a fit", fit)
    if fit.summary.exact or not np.isfinite(fit.summary.dispersion):
        raise ValueError("The fit leaves no scatter to plan with. Give sigma, or more rows.")
    space = fit.space.at(_with_unbiased_scatter(fit))
    space = replace(space, values=space.holding(*space.entries("truth", truth)).values)
    if fixed is not None:
        space = space.holding(*space.entries("fixed", fixed))
    if bounds is not None:
        space = replace(narrow(space, bounds), narrowed=True)
    check_start(space)
    problem = for_simulation(fit.problem, fit.theta, raw=True)
    return (problem if size is None else _resized(problem, fit.theta, size)).within(space)


def _with_unbiased_scatter(fit: Fit) -> Array:
    """The estimates, with any scatter from Pearson's sum, as the fit's errors have it."""
    problem = fit.problem
    has_scatter = problem.sole_offers(ExponentialDispersion) and fitted_scatter(problem)
    if why_not_simulated(fit) or not has_scatter:
        return fit.theta
    at = problem.sole(ExponentialDispersion, fit.theta)
    return np.where(is_scatter(fit), at.model.unbiased_scatter(at, fit.df), fit.theta)


def growth(problem: Problem, size: int) -> float:
    """How many times its own data a problem has at that size."""
    if not (problem.alone and is_separable(problem)):
        raise ValueError(_OWN_SIZE)
    return as_count("size", size) / float(sample_size_of(problem))


def _resized(problem: Problem, theta: Array, size: int) -> Problem:
    """Whole copies of the table, and then rows spread evenly through it."""
    if growth(problem, size) == 1:
        return problem
    whole, rest = divmod(size, units := problem.units)
    rows = np.append(
        np.tile(np.arange(units), whole), (np.arange(rest) + 0.5) * units // max(rest, 1)
    )
    resized = minibatch(problem, theta, (rows + 0.5) / units)
    if resized.units != size:
        raise ValueError(_OWN_SIZE)
    return resized.given(replace(term.observed, resampled=None) for term in resized.terms)


def why_not_simulated(model: Experiment) -> str | None:
    """Why data drawn from a fit's model would not be like the fit's own."""
    if not isinstance(model, Fit):
        return None
    if _is_robust(model):
        return "its errors are robust, and its model knows nothing of clusters or outliers"
    if model.problem.offers(Drawing):
        return None
    return "its model cannot draw data"


def _is_robust(fit: Fit) -> bool:
    return not fit.estimator.model_based or fit.estimator.resists_outliers


def require_simulated(model: Experiment) -> None:
    if why := why_not_simulated(model):
        raise ValueError(
            f"Data like this fit's cannot be simulated, since {why}. gj.sample_size can plan from "
            'it, and so can gj.power with method="asymptotic".'
        )


def variance_of(model: Experiment) -> Array | float:
    """What the information of a design is in units of: 1, unless a fit has estimated that."""
    if isinstance(model, Fit):
        return model.summary.dispersion
    return 1.0


@record
class Assumed(MaximumLikelihood):
    name = "assumed values, to be estimated by maximum likelihood"
    convention = "expected information"
    assumed = True


@compiled
def _describe(
    problem: Problem, theta: Array, information: Array, variance: Number
) -> tuple[Summary, Errors]:
    errors = from_information(information)
    summary = summarise(problem, theta, errors.rank, errors.scale)
    # Typical data have no scatter to estimate a scale from, so it is taken as given.
    given = jnp.full_like(summary.dispersion, variance)
    return replace(summary, dispersion=given, exact=jnp.zeros((), bool)), errors


@compiled
def _typical(problem: Problem, theta: Array) -> Problem:
    if problem.offers(Expectation):
        return asimov(problem, theta)
    return redrawn(problem, typed_key(as_key(1)), theta)
