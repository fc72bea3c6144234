"""Statistics that measure how far data lie from a fitted model."""

import abc

import jax.numpy as jnp

from gofjax.core.records import Array, record, static
from gofjax.core.tracing import Program
from gofjax.likelihoods.capabilities.cdf import ordered_tails
from gofjax.likelihoods.capabilities.tabulation import cells_at
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.problem import Problem

# A fit whose cells expect less than this in all has collapsed onto empty data.
_EMPTY = 1e-3


class Discrepancy(abc.ABC):
    # Refits stop this close to their optimum, in standard errors, so that ties are recognised.
    tolerance = 1e-4

    @abc.abstractmethod
    def __call__(self, problem: Problem, theta: Array) -> Array:
        """The statistic, or NaN where it means nothing."""


@record
class CellSum(Discrepancy):
    """Pearson's sum or the deviance, after adding up the cells within any `groups`."""

    name: str = static()
    groups: Array | None = None

    def cells(self, problem: Problem, theta: Array) -> Cells:
        cells = cells_at(problem, theta)
        assert cells is not None
        return cells if self.groups is None else cells.merged(self.groups)

    def __call__(self, problem: Problem, theta: Array) -> Array:
        cells = self.cells(problem, theta)
        counted = jnp.all((cells.sparsity > 0) | (cells.weight == 0))
        empty = counted & (jnp.sum(cells.observed + cells.expected) < _EMPTY) & (len(theta) > 0)
        return jnp.where(empty, jnp.nan, jnp.sum(cells.contributions(self.name)))


@record
class EdfDistance(Discrepancy):
    """The Kolmogorov-Smirnov, Cramér-von Mises or Anderson-Darling distance."""

    name: str = static()
    tolerance = 1e-2  # of continuous data, so it has no ties

    def __call__(self, problem: Problem, theta: Array) -> Array:
        lower, upper = ordered_tails(problem, theta)
        n = jnp.asarray(lower.size, lower.dtype)
        middle = (jnp.arange(lower.size, dtype=lower.dtype) + 0.5) / n
        if self.name == "ks":
            return jnp.max(jnp.abs(jnp.exp(lower) - middle)) + 0.5 / n
        if self.name == "cvm":
            return jnp.sum((jnp.exp(lower) - middle) ** 2) + 1 / (12 * n)
        # A value on the edge of the support would make the sum infinite, so its tail
        # probability is taken as 1 / 2n, in the data and in every replicate alike.
        lower, upper = (
            jnp.where(tail == -jnp.inf, -jnp.log(2 * n), tail) for tail in (lower, upper)
        )
        return -jnp.sum(1 + 2 * (middle * lower + (1 - middle) * upper))


@record
class OwnStatistic(Discrepancy):
    """A user's `statistic(params, data)`."""

    function: Program

    def __call__(self, problem: Problem, theta: Array) -> Array:
        return self.function(problem.space.unpack(theta), problem.data).reshape(())
