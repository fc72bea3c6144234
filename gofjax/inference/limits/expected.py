"""The likelihood ratio of Asimov data, which says how far apart two hypotheses are."""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled, for_each
from gofjax.fitting.core.result import Fit
from gofjax.inference.profile.holds import Eliminated, held_fit
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.model.capabilities.expectation import asimov
from gofjax.model.capabilities.scale import ExponentialDispersion
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.solvers.solution import THOROUGH


def expected_distances(fit: Fit, truths: Array, name: str, values: Array) -> np.ndarray:
    """`expected_distance` from each of the `truths` to the null that holds `name` at each value."""
    spaces = [fit.space.at(truth) for truth in truths]
    pairs = zip(spaces, np.asarray(values).tolist(), strict=True)
    calls = [(fit.problem.within(space), space.under({name: value})) for space, value in pairs]
    return np.array([found[0] for found in for_each(expected_distance, calls)])


@compiled
def expected_distance(
    problem: Problem, held: Space, *, means_suffice: bool = False
) -> tuple[Array, Array]:
    """Twice the log ratio on the data expected at the start; and the start less the null's fit.

    `means_suffice` as expected data for an exponential dispersion model whose scatter is held.
    """
    truth = problem.space.start
    if means_suffice:
        expected = problem.changed(ExponentialDispersion, lambda at: at.model.mean_data(at), truth)
    else:
        expected = asimov(problem, truth)
    found = held_fit(expected, Eliminated(held), THOROUGH)
    least = expected.cost(truth)
    distance = jnp.where(found.stationary, jnp.maximum(delta_chi2(found.cost, least), 0), jnp.inf)
    distance = jnp.where(jnp.isfinite(least), distance, jnp.nan)  # the model does not exist there
    return distance, truth - found.theta
