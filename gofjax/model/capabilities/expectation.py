"""What is expected of the data, with no simulation. It adds, if every term knows its own."""

import abc

import jax

from gofjax.engine.base.records import Array
from gofjax.model.model import Bound, Model, Point
from gofjax.model.problem import Problem, total


class Expectation(Model):
    absent = 'This needs an Asimov data set, which this likelihood lacks. Use method="simulate".'

    @abc.abstractmethod
    def expected_information(self, at: Point) -> Array:
        """The Fisher information."""

    @abc.abstractmethod
    def asimov(self, at: Point) -> Bound:
        """Data whose cost, at any parameters, is that expected at this point."""

    def expected_product(self, at: Point, vector: Array) -> Array | None:
        """The Fisher information times a vector, if it can be had without forming the matrix."""
        return None


def expected_information(problem: Problem, theta: Array) -> Array | None:
    if not problem.offers(Expectation):
        return None
    return total(at.model.expected_information(at) for at in problem.each(Expectation, theta))


def expected_product(problem: Problem, theta: Array, vector: Array) -> Array | None:
    own = [at.model.expected_product(at, vector) for at in problem.offering(Expectation, theta)]
    known = [product for product in own if product is not None]
    if len(known) == len(problem.terms):
        return total(known)
    return None


def curvature_product(
    problem: Problem, theta: Array, vector: Array, expected: bool = True
) -> Array:
    """Each term's expected information times a vector if that can be had, or else its Hessian."""

    def product(at: Point) -> Array:
        own = at.offering(Expectation) if expected else None
        known = own.model.expected_product(at, vector) if own else None
        if known is None:
            return jax.jvp(jax.grad(at.cost), (theta,), (vector,))[1]
        return known

    return total(map(product, problem.at(theta)))


def asimov(problem: Problem, theta: Array) -> Problem:
    problem.each(Expectation)
    return problem.changed(Expectation, lambda at: at.model.asimov(at), theta)
