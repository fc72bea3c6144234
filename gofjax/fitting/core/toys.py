"""The one job for toys: draw a data set from a model, and take a statistic of it."""

import abc
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp

from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import Array, record, static
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.model.capabilities.curvature import working_size
from gofjax.model.capabilities.drawing import redrawn
from gofjax.model.problem import Problem
from gofjax.solvers.solution import REPLICATE_TOLERANCE


class ToyStatistic(abc.ABC):
    """A pytree that maps a data set to some numbers, fitting whatever it needs to."""

    # Whether a toy on which it fails should be tried again with `careful`.
    retries: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        """The numbers for the problem's data, and whether its fits succeeded."""

    def of_toy(self, key: Array, draw: Callable[[Array], Problem], careful: bool) -> Replicate:
        """The same for `draw(key)`. One that needs random numbers of its own splits the key."""
        return self(draw(key), careful)

    def working_size(self, problem: Problem) -> int:
        """Roughly how many numbers it works on."""
        return working_size(problem)


@record
class Toys(FitJob):
    """A statistic of data drawn at `truth`. The problem is as `for_simulation` gives it."""

    problem: Problem
    truth: Array
    statistic: ToyStatistic

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        return self.statistic.of_toy(
            key, lambda own: redrawn(self.problem, own, self.truth), careful
        )

    @property
    def retries(self) -> bool:
        return self.statistic.retries

    @property
    def size(self) -> int:
        return self.statistic.working_size(self.problem)


@record
class AfterRefit(ToyStatistic):
    """`measure(problem, theta)`, a pytree, once the data are fitted as the original ones were."""

    refit: Refit
    measure: Callable[[Problem, Array], Array]
    tolerance: float = static(default=REPLICATE_TOLERANCE)

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        found = self.refit.solve(problem, careful, self.tolerance)
        values = self.measure(problem, found.theta)
        return values, found.is_answer(problem.space) & ~jnp.isnan(values).any()


def toys_from_fit(
    refit: Refit, measure: Callable[[Problem, Array], Array], tolerance: float = REPLICATE_TOLERANCE
) -> Toys:
    """Toys from a fit's own estimate, each of which is fitted again and then measured."""
    return Toys(refit.problem, refit.theta, AfterRefit(refit.without_data(), measure, tolerance))
