"""Experiments that have no data yet."""

from collections.abc import Callable
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import RunOptions
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_count, as_key, typed_key
from gofjax.core.parameters import check_start, narrow
from gofjax.core.records import Array, PyTree, record, replace, to_host
from gofjax.core.shell import require_direct
from gofjax.core.status import Status
from gofjax.distributions.family import Family
from gofjax.estimation.errors import Errors, from_information
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.fit import assemble, space_for
from gofjax.estimation.information import expected_at
from gofjax.estimation.requirements import require_usable
from gofjax.estimation.result import Fit
from gofjax.estimation.summary import Summary, summarise
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.capabilities.drawing import for_simulation, redrawn
from gofjax.likelihoods.capabilities.expectation import Expectation, asimov
from gofjax.likelihoods.custom import specified
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.regression.model import RegressionModel
from gofjax.likelihoods.sample import sample

Experiment = Likelihood | Fit | Family | str | Callable[[int], Likelihood]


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
    likelihood, or a fit whose design is used again. A curve with no `sigma` is taken to scatter
    by 1.
    """
    problem = design(model, truth, size, bounds, fixed)
    theta = problem.space.start
    if isinstance(model, Fit):  # whose own data are not typical of `truth`
        problem = to_host(_typical(problem, theta))
    information = expected_at(problem, theta, n_resamples, key, run)
    summary, errors = to_host(_describe(problem, theta, information))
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
    space = fit.space.at(fit.theta)
    space = replace(space, values=space.holding(*space.entries("truth", truth)).values)
    space = space if fixed is None else space.holding(*space.entries("fixed", fixed))
    space = space if bounds is None else replace(narrow(space, bounds), narrowed=True)
    check_start(space)
    problem = for_simulation(fit.problem, fit.theta, raw=True)
    if size is not None:
        if not problem.sole_offers(RegressionModel):
            raise ValueError(
                "Only a fit from gj.glm can change size. Pass a function from size to likelihood."
            )
        count = as_count("size", size)
        # Whole copies of the table, and then rows spread evenly through it.
        whole, rest = divmod(count, units := problem.sole(RegressionModel).units)
        rows = np.append(
            np.tile(np.arange(units), whole), (np.arange(rest) + 0.5) * units / max(rest, 1)
        )
        problem = problem.changed(
            RegressionModel, lambda at: at.model.of_rows(at.observed, rows.astype(int))
        )
    return problem.within(space)


@record
class Assumed(MaximumLikelihood):
    name = "assumed values, to be estimated by maximum likelihood"
    convention = "expected information"
    assumed = True


@compiled
def _describe(problem: Problem, theta: Array, information: Array) -> tuple[Summary, Errors]:
    errors = from_information(information)
    summary = summarise(problem, theta, errors.rank, errors.scale)
    # Typical data have no scatter to estimate a scale from, so sigma is taken as given.
    given = jnp.ones_like(summary.dispersion)
    return replace(summary, dispersion=given, exact=jnp.zeros((), bool)), errors


@compiled
def _typical(problem: Problem, theta: Array) -> Problem:
    if problem.offers(Expectation):
        return asimov(problem, theta)
    return redrawn(problem, typed_key(as_key(1)), theta)
