"""Predicting at other inputs. Only a sum with one data set can."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gofjax.engine.base.records import Array, PyTree
from gofjax.likelihoods.capabilities.residuals import Residuals
from gofjax.likelihoods.formula import Terms
from gofjax.likelihoods.model import Model
from gofjax.likelihoods.problem import Problem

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


class Regressors(Residuals):
    """A mean that is a matrix times the parameters."""

    absent = (
        "fit must come from gj.ols, gj.linear_fit or gj.glm. Compare other fits with gj.lr_test."
    )

    matrix: Array
    terms_of: Terms | None
    # Whether the model can fit a constant, so that sums of squares are about the mean.
    centred: Array
    # Turns the columns into those of sum-to-zero contrasts, where that differs.
    to_sum_contrasts: Array | None

    @property
    def varying(self) -> np.ndarray:
        """Which columns are not constant."""
        return np.ptp(self.matrix, axis=0) > 0


def predictor_at(problem: Problem, theta: Array, x: Any, by: Any) -> Predictor:
    """Its `mean` takes the parameters under the problem's names."""
    at = problem.sole(Predicting, theta)
    names = problem.data_terms[0].names
    own = at.model.predictor(at.params, x, by)
    return own._replace(mean=lambda params, inputs: own.mean(names.view(params), inputs))
