"""The fitted distribution function beside the sample's own.

A sum pools the values of its data sets if all are exact and continuous, and otherwise adds their
distances.
"""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.records import Array, Number
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.model import Model, Point
from gofjax.model.problem import Problem

Tails = tuple[Array, Array]


class Staircase(NamedTuple):
    """At each of some ordered values: the model's log tails, and the sample's share up to there.

    `before` has the tails just below each value, where the model has steps too. `watched` is the
    share of the sample that censoring leaves in view from the start, and after each value.
    """

    size: Number
    tails: Tails
    shares: Array
    before: Tails | None = None
    watched: Array | None = None
    # The share that is known only to lie below the first value.
    first: Number = 0.0


class Cdf(Model):
    absent = 'The "ks", "cvm" and "ad" tests need raw values. Use "pearson" or "deviance".'

    @property
    @abc.abstractmethod
    def discrete(self) -> bool: ...

    @abc.abstractmethod
    def staircase(self, at: Point) -> Staircase: ...


def staircases(problem: Problem, theta: Array) -> list[Staircase]:
    own = [at.model.staircase(at) for at in problem.each(Cdf, theta, auxiliary=False)]
    if len(own) == 1 or not all(map(is_plain, own)):
        return own
    lower, upper = (jnp.concatenate(tails) for tails in zip(*(s.tails for s in own), strict=True))
    return [of_exact_values((jnp.sort(lower), -jnp.sort(-upper)))]


def of_exact_values(tails: Tails) -> Staircase:
    size = jnp.asarray(tails[0].size, tails[0].dtype)
    return Staircase(size, tails, (jnp.arange(tails[0].size, dtype=size.dtype) + 1) / size)


def is_plain(stairs: Staircase) -> bool:
    return stairs.before is None and stairs.watched is None


def default_test(problem: Problem) -> str:
    """Distances, for continuous values or wherever there are no cells."""
    if not problem.offers(Cdf, auxiliary=False):
        return "pearson"
    continuous = problem.sole_offers(Cdf) and not problem.sole(Cdf).model.discrete
    if continuous or not problem.offers(Tabulation):
        return "ad"
    return "pearson"


def steps_of(x: Array, shares: Array) -> tuple[Array, Array]:
    """For sorted whole numbers: where each one's step starts, and the share at its top.

    Of equal values, the first takes the whole step.
    """
    differs = x[1:] != x[:-1]
    tops = lax.cummin(jnp.where(jnp.append(differs, True), shares, 1), reverse=True)
    return jnp.where(jnp.append(True, differs), jnp.ceil(x) - 1, x), tops
