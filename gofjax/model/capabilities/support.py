"""A support whose ends are parameters. In a sum, every term's bounds hold at once."""

import abc
import functools
import operator

import numpy as np

from gofjax.engine.base.records import Array, replace
from gofjax.model.model import Model, Point
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem


class Support(Model):
    @property
    @abc.abstractmethod
    def edge_parameters(self) -> tuple[str, ...]:
        """The parameters that set where the support ends."""

    @abc.abstractmethod
    def irregular(self, at: Point) -> Array:
        """Which parameters, in the confined space, are where no standard error applies."""

    def at_infinity(self, at: Point) -> Array:
        """Which estimates are infinite, and stand at a large number in its place."""
        return np.zeros(at.space.size, bool)

    def confine(self, at: Point) -> Space:
        """The space with the bounds that these data set."""
        return at.space


def confined(problem: Problem) -> Problem:
    """The problem itself if the data set no bounds."""
    for i in range(len(problem.terms)):
        if isinstance(problem.terms[i].model, Support) and (
            at := problem.at()[i].offering(Support)
        ):
            space = at.model.confine(at)
            if space is not at.space:
                problem = problem.within(replace(space, layout=problem.space.layout))
    return problem


def irregular(problem: Problem, theta: Array) -> Array:
    own = (at.model.irregular(at) for at in problem.offering(Support, theta))
    return functools.reduce(operator.or_, own, np.zeros(len(theta), bool))


def at_infinity(problem: Problem, theta: Array) -> Array:
    own = (at.model.at_infinity(at) for at in problem.offering(Support, theta))
    return functools.reduce(operator.or_, own, np.zeros(len(theta), bool))


def edge_parameters(problem: Problem) -> set[str]:
    models = [(t.model, t.names) for t in problem.terms if isinstance(t.model, Support)]
    return {names.outer(name) for model, names in models for name in model.edge_parameters}
