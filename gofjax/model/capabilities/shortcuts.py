"""Ways round the search. Another term would move the optimum, so a sum takes only the guess."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from gofjax.engine.base.records import Array, replace
from gofjax.model.model import Model, Point
from gofjax.model.problem import Problem


class Restated(NamedTuple):
    """A problem in other coordinates, with the maps there and back."""

    problem: Problem
    there: Callable[[Array], Array]
    back: Callable[[Array], Array]


class Shortcuts(Model):
    # Whether a search through very many rows does best to start from a fit to some of them.
    starts_from_sample: ClassVar[bool] = False

    @abc.abstractmethod
    def guess(self, at: Point) -> Array:
        """Starting values, for a user who gave none."""

    def closed_form(self, at: Point) -> Array | None:
        """The maximum within the space, if a formula gives it."""
        return None

    def restate(self, at: Point) -> Restated | None:
        """The same model in coordinates where it is easier to maximise, if there are any."""
        return None


def guess(problem: Problem) -> Array:
    """The start itself, unless the one data set's model knows better."""
    if not problem.sole_offers(Shortcuts):
        return problem.space.start
    at = problem.sole(Shortcuts)
    return at.model.guess(at)


def closed_form(problem: Problem) -> Array | None:
    return next((at.model.closed_form(at) for at in _if_alone(problem)), None)


def restated(problem: Problem) -> Restated | None:
    found = next((at.model.restate(at) for at in _if_alone(problem)), None)
    return found and found._replace(
        problem=replace(found.problem, fixed_curvature=problem.fixed_curvature)
    )


def _if_alone(problem: Problem) -> list[Point[Shortcuts]]:
    if problem.alone and not problem.space.ties:
        return problem.offering(Shortcuts)
    return []
