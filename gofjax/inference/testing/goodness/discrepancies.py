"""Statistics that measure how far data lie from a fitted model."""

import abc

import jax.numpy as jnp

from gofjax.engine.base.records import Array, record, static
from gofjax.engine.snapshots.program import Program
from gofjax.inference.calibration.far_tails import ExponentialTail, PowerTail, Tail
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.cells import Cells
from gofjax.model.problem import Problem

# A fit whose cells expect less than this in all has collapsed onto empty data.
_EMPTY = 1e-3


class Discrepancy(abc.ABC):
    @property
    def tolerance(self) -> float:
        """Refits stop this close to their optimum, in standard errors, so that ties are seen."""
        return 1e-4

    @property
    def tail(self) -> Tail:
        """The heaviest that its law's can be."""
        return PowerTail()

    @abc.abstractmethod
    def __call__(self, problem: Problem, theta: Array) -> Array:
        """The statistic, or NaN where it means nothing."""


def tail_of_sum(name: str) -> Tail:
    """One count in a cell that expects little can make Pearson's sum as large as it likes."""
    return ExponentialTail() if name == "deviance" else PowerTail()


@record
class CellSum(Discrepancy):
    """Pearson's sum or the deviance, after adding up the cells within any `groups`."""

    name: str = static()
    groups: Array | None = None

    @property
    def tail(self) -> Tail:
        return tail_of_sum(self.name)

    def cells(self, problem: Problem, theta: Array) -> Cells:
        cells = cells_at(problem, theta)
        assert cells is not None
        if self.groups is None:
            return cells
        return cells.merged(self.groups)

    def __call__(self, problem: Problem, theta: Array) -> Array:
        cells = self.cells(problem, theta)
        counted = jnp.all((cells.sparsity > 0) | (cells.weight == 0))
        empty = counted & (jnp.sum(cells.observed + cells.expected) < _EMPTY) & (len(theta) > 0)
        return jnp.where(empty, jnp.nan, jnp.sum(cells.contributions(self.name)))


@record
class OwnStatistic(Discrepancy):
    """A user's `statistic(params, data)`."""

    function: Program

    def __call__(self, problem: Problem, theta: Array) -> Array:
        return self.function(problem.space.unpack(theta), problem.data).reshape(())
