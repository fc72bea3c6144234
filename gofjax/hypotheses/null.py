"""Null hypotheses: from what a user passes to parameters held at values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gofjax.core.compilation import compiled
from gofjax.core.inputs import join
from gofjax.core.parameters import check_start
from gofjax.core.records import Array, is_traced, to_host
from gofjax.estimation import engine
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.fit import Fit
from gofjax.estimation.refit import require_maximum
from gofjax.likelihoods.problem import Problem

# Two log-likelihoods that agree to this are those of the same model.
SAME_FIT = 1e-6


@dataclasses.dataclass(frozen=True)
class Null:
    """The alternative's problem with the entries `tested` of its theta held, and fitted."""

    tested: tuple[int, ...]
    fit: Fit

    def theta(self, alternative: Fit) -> Array:
        """The null's estimate as a point of the alternative."""
        return alternative.space.restrict(self.fit.space.fill(self.fit.theta))


def holding(fit: Fit, values: Mapping[str, Any], start: Array = None) -> Null:
    """Fit again with `values` held."""
    space = fit.space.at(fit.theta if start is None else start)
    positions, numbers = space.entries("null", values)
    if not len(positions) or np.isin(positions, space.held).any():
        raise ValueError(
            f"null must give values for some of the free parameters, {join(fit.names)}."
        )
    space = space.holding(positions, numbers)
    check_start(space, "null")
    problem, estimator = fit.problem.within(space), MaximumLikelihood()
    fitted = engine.assemble(problem, estimator, to_host(engine.estimate(problem, estimator)))
    tested = np.searchsorted(fit.space.free, np.unique(positions))
    return Null(tuple(tested.tolist()), fitted)


def resolve(fit: Fit, null: Any) -> Null | None:
    """The null as held values, or None for a nested fit that cannot be written that way."""
    if not isinstance(null, Fit):
        return holding(fit, null)
    require_maximum(null, "null")
    if is_traced(fit, null):
        raise TypeError("Under jit or vmap, give the null as values to hold.")
    require_same_data(fit, null)
    if null.rank >= fit.rank and null.space.size >= fit.space.size:
        raise ValueError(
            f"null has {null.rank} free parameters and fit has {fit.rank}, so it is not nested "
            "within it. Pass the wider model first."
        )
    theirs = dict(zip(null.space.layout.names, null.space.fill(null.theta), strict=True))
    start = np.array(
        [theirs.get(name, value) for name, value in zip(fit.names, fit.theta, strict=True)]
    )
    extra = [i for i, name in enumerate(fit.names) if name not in null.names]
    for values in _embeddings(fit, extra, theirs):
        theta = np.array([values.get(i, value) for i, value in enumerate(start)], fit.theta.dtype)
        if abs(_loglik(fit.problem, theta) - null.loglik) < SAME_FIT * (
            1 + abs(null.loglik) * 1e-3
        ):
            found = holding(fit, {fit.names[i]: value for i, value in values.items()}, theta)
            if found.fit.rank <= null.rank:
                return found
    return None


def require_same_data(fit: Fit, null: Fit) -> None:
    if fit.n != null.n:
        raise ValueError(
            f"fit used {fit.n} rows and null used {null.n}, so their likelihoods cannot be "
            "compared. Fit both to the rows that they have in common."
        )

    def observed(one: Fit) -> list[Array]:
        likelihood = one.problem.likelihood
        errors = (likelihood.known_errors(), np.array(likelihood.estimates_scale))
        return jax.tree.leaves((one.problem.observations(), errors))

    ours, theirs = observed(fit), observed(null)
    if len(ours) != len(theirs) or not all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-12, 0)
        for a, b in zip(ours, theirs, strict=False)
    ):
        raise ValueError(
            "fit and null were made on different rows, weights or errors, so their likelihoods "
            "cannot be compared. Fit both to the same data."
        )


def _embeddings(fit: Fit, extra: list[int], theirs: Mapping[str, float]) -> list[dict[int, float]]:
    """Values of the extra parameters that might turn the alternative into the null."""
    lower, upper = fit.space.box
    stated = {i: theirs[fit.names[i]] for i in extra if fit.names[i] in theirs}
    unstated = [i for i in extra if i not in stated]
    singles = [
        stated | {i: value}
        for i in unstated
        for value in (0.0, 1.0, lower[i], upper[i])
        if np.isfinite(value) and lower[i] <= value <= upper[i]
    ]
    zeros = [stated | dict.fromkeys(unstated, 0.0)] * all(
        lower[i] <= 0 <= upper[i] for i in unstated
    )
    # In a linear model nothing can vanish, so the extra terms are all zero or it is no match.
    return [
        values
        for values in (zeros if fit.problem.likelihood.quadratic else singles + zeros)
        if values
    ]


@compiled
def _loglik(problem: Problem, theta: Array) -> Array:
    likelihood = problem.likelihood
    if likelihood.estimates_scale:
        likelihood = likelihood.with_variance(2 * problem.cost(theta) / problem.rows)
    return likelihood.log_likelihood(problem.space.unpack(theta), problem.data, problem.weights)
