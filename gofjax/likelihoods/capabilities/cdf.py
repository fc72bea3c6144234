"""The distribution function of raw continuous values. A sum pools those of its data sets."""

import abc

import jax.numpy as jnp

from gofjax.core.records import Array
from gofjax.likelihoods.model import Model, Point
from gofjax.likelihoods.problem import Problem


class Cdf(Model):
    absent = (
        'The "ks", "cvm" and "ad" tests need raw values from a continuous distribution. Use '
        '"pearson" or "deviance".'
    )

    @abc.abstractmethod
    def ordered_tails(self, at: Point) -> tuple[Array, Array]:
        """The log CDF and log survival function at the sorted values."""


def ordered_tails(problem: Problem, theta: Array) -> tuple[Array, Array]:
    own = [at.model.ordered_tails(at) for at in problem.each(Cdf, theta, auxiliary=False)]
    if len(own) == 1:
        return own[0]
    lower, upper = (jnp.concatenate(tails) for tails in zip(*own, strict=True))
    return jnp.sort(lower), -jnp.sort(-upper)


def default_test(problem: Problem) -> str:
    return "ad" if problem.sole_offers(Cdf) else "pearson"
