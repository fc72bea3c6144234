"""Predicting at other inputs. Only a sum with one data set can."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from gofjax.engine.base.records import Array, PyTree
from gofjax.model.model import Model, Point
from gofjax.model.problem import Problem

NO_GROUPS = "by is for a curve that was fitted with by=. A formula reads its groups from the table."
NOT_A_TABLE = "x must be an array, as it was in the fit, and not a table. Pass its columns' values."


class Predictor(NamedTuple):
    """`mean(params, inputs)` is a pytree, and `sigma` a new measurement's error, if it is known."""

    mean: Callable[[PyTree, PyTree], Array]
    inputs: PyTree
    sigma: Array | None


class Predicting(Model):
    absent = "Only a curve or a regression predicts at x. Use gj.propagate."

    @abc.abstractmethod
    def predictor(self, params: PyTree, x: Any, by: Any = None) -> Predictor:
        """The model's prediction at `x` in the groups `by`, or at the fitted points for None."""

    @abc.abstractmethod
    def conditions(self) -> Array:
        """The inputs of each measurement, as a row."""


class Classifying(Model):
    """Each row is some trials, with a predicted chance of success."""

    absent = 'A calibration plot is for the "binomial" family of gj.glm. Use gj.plot_diagnostics.'

    @abc.abstractmethod
    def chances(self, at: Point, table: Any) -> tuple[Array, Array, Array]:
        """Each row's chance, successes and trials: in a table, or for None in the fitted rows."""


def predictor_at(problem: Problem, theta: Array, x: Any, by: Any) -> Predictor:
    """Its `mean` takes the parameters under the problem's names."""
    at = problem.sole(Predicting, theta)
    names = problem.data_terms[0].names
    own = at.model.predictor(at.params, x, by)
    return own._replace(mean=lambda params, inputs: own.mean(names.view(params), inputs))
