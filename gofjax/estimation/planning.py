"""Experiments that have no data yet."""

from collections.abc import Callable
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import RunOptions
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_count
from gofjax.core.records import Array, PyTree, record, replace, to_host
from gofjax.core.status import Status
from gofjax.distributions.family import Family
from gofjax.estimation.errors import Errors, from_information
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.fit import assemble, space_for
from gofjax.estimation.information import expected_at
from gofjax.estimation.result import Fit
from gofjax.estimation.summary import Summary, summarise
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.custom import specified
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.sample import sample

Experiment = Likelihood | Family | str | Callable[[int], Likelihood]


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
    typical ones. `model` is a likelihood, a family with a `size`, or a function from `size` to a
    likelihood. A curve with no `sigma` is taken to scatter by 1.
    """
    problem = design(model, truth, size, bounds, fixed)
    theta = problem.space.start
    information = expected_at(problem, theta, n_resamples, key, run)
    summary, errors = to_host(_describe(problem, theta, information))
    return assemble(
        problem, Assumed(), (theta, np.int32(Status.CONVERGED), np.int32(0), summary, errors)
    )


def design(
    model: Experiment, truth: PyTree, size: int | None, bounds: PyTree, fixed: PyTree
) -> Problem:
    """The problem of a planned experiment. Its space starts at `truth`."""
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
