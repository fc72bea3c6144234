"""Observations that can be told apart. A sum has those of its data sets, end to end."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, replace
from gofjax.model import expansion
from gofjax.model.capabilities.curvature import information_in
from gofjax.model.capabilities.drawing import keys_for, redraw_term
from gofjax.model.model import Bound, Model, Point, offers
from gofjax.model.observations import Observations, weigh
from gofjax.model.problem import Problem, total
from gofjax.numerics import samplers
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.linalg import covariance_root

# Beyond this many numbers, an observation's information is taken to be the square of its score.
_MOST_ENTRIES = 4_000_000


class Cases(Model):
    absent = (
        "log_prob returns a single term, so the observations cannot be told apart. Return one "
        "term for each observation, without summing them."
    )

    @property
    @abc.abstractmethod
    def separable(self) -> bool:
        """Whether its units are independent rows, so that any of them may be left out."""

    @property
    @abc.abstractmethod
    def exchangeable(self) -> bool:
        """Whether resampling the observations is the natural bootstrap."""

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        """Minus the gradient of each observation's cost, as rows, and how many have each."""
        return _unit_scores(at)

    def score_squares(self, at: Point, directions: Array) -> Array:
        """The sum over the observations of the squared score along each row of `directions`."""
        scores, count = self.scores(at)
        return jnp.sum(weigh((directions @ scores.T) ** 2, count), 1)

    def information_roots(self, at: Point) -> Array:
        """For each row of `scores`, rows R such that RᵀR is one such observation's information.

        By default it is the part of its Hessian that curves upwards.
        """
        if _too_many_matrices(at):
            return self.scores(at)[0][:, None]
        hessians = -jax.jacfwd(lambda t: self.scores(dataclasses.replace(at, theta=t))[0])(at.theta)
        return jax.vmap(covariance_root)(hessians).swapaxes(1, 2)

    def score_variance(self, at: Point) -> Array:
        """The variance of the gradient, where event weights keep it from being the information."""
        return expansion.outer_sum(*self.scores(at))

    def resample(self, key: Array, at: Point) -> Observations:
        """One replicate of the cases bootstrap. Rows are weighted, and never gathered."""
        observed = at.observed
        dtype = at.space.dtype
        if (count := observed.count) is None:
            return replace(observed, resampled=samplers.resample_counts(key, at.units, dtype))
        drawn = samplers.multinomial(key, jnp.round(jnp.sum(count)), count).astype(dtype)
        return replace(observed, mask=None, frequencies=drawn, resampled=None)

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        """An unbiased stand-in from the rows at `picks`, which are fractions of the way through.

        `like` is an earlier result, whose traced function is reused. The default is everything.
        """
        return self, at.observed


def require_cases(problem: Problem) -> None:
    problem.each(Cases, auxiliary=False)


def is_exchangeable(problem: Problem) -> bool:
    return all(at.model.exchangeable for at in problem.each(Cases, auxiliary=False))


def is_separable(problem: Problem) -> bool:
    """A constraint has no rows to leave out, so leaving out the others would miss its scatter."""
    return all(
        not at.units if at.model.auxiliary else (own := at.offering(Cases)) and own.model.separable
        for at in problem.at()
    )


def case_count(problem: Problem) -> int:
    """The number of rows that clusters, strata and the jackknife refer to."""
    return sum(term.model.units(term.observed.values) for term in problem.data_terms)


def case_weights(problem: Problem) -> Array | None:
    """How many observations each case holds, or None for one each."""
    own = [(at.units, at.observed.count) for at in problem.at() if not at.model.auxiliary]
    if all(count is None for _, count in own):
        return None
    return xp.concatenate([np.ones(n, int) if c is None else c for n, c in own])


def case_labels(problem: Problem, labels: np.ndarray | None = None) -> np.ndarray:
    """From a label for each of the user's rows, or else its number, those of the rows used."""
    places = []
    first = 0
    for at in (at for at in problem.at() if not at.model.auxiliary):
        kept = at.observed.cases
        places.append(first + (np.arange(at.units) if kept is None else np.asarray(kept)))
        first += at.units if kept is None else at.observed.given
    if labels is None:
        return np.concatenate(places)
    if labels.shape[:1] == (first,):
        return labels[np.concatenate(places)]
    return labels


def reweighted(problem: Problem, factors: Array, field: str = "resampled") -> Problem:
    """The problem with each case taken so many times; or with `field="mask"`, if it is present."""
    observed = []
    rest = factors.astype(problem.space.dtype)
    for at in problem.at():
        count = 0 if at.model.auxiliary else at.units
        observed.append(at.observed.times(field, rest[:count]) if count else at.observed)
        rest = rest[count:]
    return problem.given(observed)


def resampled(problem: Problem, key: Array, theta: Array) -> Problem:
    """Each data set keeps its size. Constraints are redrawn, and so is a data set that is not
    exchangeable if it stands beside one that is.
    """
    some = any(at.model.exchangeable for at in problem.each(Cases, auxiliary=False))

    def draw(key: Array, at: Point) -> Observations:
        if at.model.auxiliary or (some and not at.model.exchangeable):
            return redraw_term(key, at)
        return at.model.resample(key, at)

    return problem.given(map(draw, keys_for(problem, key), problem.at(theta)))


def scores_at(problem: Problem, theta: Array) -> tuple[Array, Array | None]:
    """The cases come first, so that their labels line up wherever a constraint stands."""
    points = sorted(problem.at(theta), key=lambda at: at.model.auxiliary)
    own = [c.model.scores(at) if (c := at.offering(Cases)) else _unit_scores(at) for at in points]
    if len(own) == 1:
        return own[0]
    counts = [jnp.ones_like(rows, shape=rows.shape[:1]) if n is None else n for rows, n in own]
    return jnp.concatenate([rows for rows, _ in own]), jnp.concatenate(counts)


def score_squares(problem: Problem, theta: Array, directions: Array) -> Array:
    """That of the cases, which is the middle of a sandwich."""
    points = problem.each(Cases, theta, auxiliary=False)
    return total(at.model.score_squares(at, directions) for at in points)


def information_roots(problem: Problem, theta: Array) -> Array:
    """Those of the cases, with rows of zeros where one term has fewer than another."""
    own = [at.model.information_roots(at) for at in problem.each(Cases, theta, auxiliary=False)]
    most = max(roots.shape[1] for roots in own)
    return jnp.concatenate([jnp.pad(r, ((0, 0), (0, most - r.shape[1]), (0, 0))) for r in own])


def equal_roots(at: Point[Cases], observations: Number) -> Array:
    """`information_roots` for so many observations that are all alike, but for event weights."""
    if _too_many_matrices(at):
        return at.model.scores(at)[0][:, None]
    if at.observed.events is None:
        events: Array = jnp.ones(at.units, at.theta.dtype)
    else:
        events = at.observed.events
    root = covariance_root(information_in(at) / observations).T
    return jnp.sqrt(jnp.abs(events))[:, None, None] * root


def _too_many_matrices(at: Point) -> bool:
    return at.units * len(at.theta) ** 2 > _MOST_ENTRIES


def score_variance(problem: Problem, theta: Array) -> Array | None:
    """The variance of the cost's gradient, if that is not the information."""
    if not problem.weighted:
        return None
    points = [(at, at.observed.weighted and at.offering(Cases)) for at in problem.at(theta)]
    return total(own.model.score_variance(at) if own else information_in(at) for at, own in points)


def minibatch(problem: Problem, theta: Array, picks: Array, like: Sequence[Model] = ()) -> Problem:
    """The problem on the rows at `picks`. `like` has the models of an earlier minibatch."""
    require_cases(problem)
    earlier = (model for model in like if offers(model, Cases))
    return problem.changed(
        Cases, lambda at: at.model.minibatch(at, picks, next(earlier, None)), theta
    )


def _unit_scores(at: Point) -> tuple[Array, Array | None]:
    unpack = at.space.unpack
    reverse = at.observed.mask is None
    _, slopes = jacobian(lambda t: at.model.costs(unpack(t), at.values), at.theta, reverse)
    return -weigh(slopes, at.observed.events).T, at.observed.count
