"""The independent pieces that a score is made of, which say how near it is to normal.

Each is measured by the Poisson count that would be as near. A sum has those of all its terms.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import trace, unguarded
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.curvature import information_in
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Model, Point
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics import linalg
from gofjax.numerics.jacobians import in_batches, jacobian

# What one value from a regular continuous family is worth, as a count.
COUNT_PER_VALUE = 1.5


class LargeSample(Model):
    @abc.abstractmethod
    def effective_count(self, at: Point) -> Number:
        """The Poisson count whose large-sample laws are about as accurate as this term's."""

    def largest_cell(self, at: Point) -> Number:
        """The share of that count that is in one cell, or 0 if it stands for no real counts."""
        return 0.0


class Pieces(NamedTuple):
    """Of one term: roots of the information as rows, and one over the count behind each.

    A single `sparsity` means that the rows are all one piece.
    """

    slopes: Array
    sparsity: Array
    # The share of each piece that is one cell of counts, which makes the statistic coarse.
    counted: Array


class Piecewise(Model):
    """It knows its own pieces."""

    @abc.abstractmethod
    def pieces(self, at: Point) -> Pieces: ...


class BartlettExpansion(Model):
    """It knows the mean of a likelihood ratio to order 1 / n, when it is a problem's only term."""

    @abc.abstractmethod
    def lawley_term(
        self, problem: Problem, theta: Array, separated: bool
    ) -> Callable[[Array], Number]:
        """Lawley's term at `theta`, as a function of the gradients of what a model holds, as rows.

        A ratio's mean is its degrees of freedom, plus the wider model's term, less the null's.
        If the data are `separated`, rows that are certain are left out. It must run under any
        transform.
        """


@compiled
def pieces_at(problem: Problem, theta: Array) -> list[Pieces] | None:
    """None if a term's are unknown. One with no cells and no count of its own has its rows'."""
    points = [at for at in problem.at(theta) if at.units]
    pieces = [piece for at in points if (piece := _pieces(at, len(points) == 1)) is not None]
    if points and len(pieces) == len(points):
        return pieces
    return None


@compiled
def displacements(problem: Problem, theta: Array, thetas: Array) -> list[Array | None]:
    """For each term with cells, how far they move from `theta` to each of `thetas`, in σ."""

    def moved(at: Point) -> Array | None:
        if at.offering(LargeSample) or at.offering(Piecewise) or (found := _compared(at)) is None:
            return None
        cells, compared = found
        expected, residuals = jnp.unstack(in_batches(compared, thetas), axis=1)
        scaled = (expected - cells.expected) * jnp.sqrt(cells.sparsity)
        moves = jnp.where(cells.sparsity > 0, scaled, residuals - cells.residuals)
        return jnp.where(cells.weight > 0, moves, 0)

    return [moved(at) for at in problem.at(theta) if at.units]


def _pieces(at: Point, alone: bool) -> Pieces | None:
    if own := at.offering(Piecewise):
        return own.model.pieces(at)
    if sample := at.offering(LargeSample):
        sparsity = 1 / jnp.asarray(sample.model.effective_count(at))
        counted: Array = jnp.asarray(sample.model.largest_cell(at))
        if alone:  # it holds all the information, whatever that is
            return Pieces(jnp.eye(len(at.theta), dtype=at.theta.dtype), sparsity, counted)
        exact = at.offering(Expectation)
        matrix = exact.model.expected_information(at) if exact else information_in(at)
        return Pieces(linalg.covariance_root(matrix).T, sparsity, counted)
    if found := _compared(at):
        cells, compared = found
        both = jacobian(compared, at.theta, reverse=False)[1]
        of_expected, of_residuals = both.transpose(1, 2, 0)
        counted = cells.sparsity > 0
        live = cells.weight > 0
        slopes = jnp.where(
            counted[:, None], of_expected * jnp.sqrt(cells.sparsity)[:, None], of_residuals
        )
        # A cell that expects nothing under the null, but not otherwise, holds infinite information.
        empty = (cells.expected == 0) & ~counted & (~live | jnp.isinf(cells.residuals))
        sparsity = jnp.where(empty & jnp.any(of_expected != 0, 1), jnp.inf, cells.sparsity)
        return Pieces(jnp.where(live[:, None], slopes, 0), sparsity, counted)
    if (cases := at.offering(Cases)) and cases.model.separable:
        rows, count = cases.model.scores(at)
        if count is None:
            count = jnp.ones(rows.shape[0], rows.dtype)
        sparsity = 1 / jnp.where(count > 0, count, 1)
        return Pieces(weigh(rows.T, count**0.5).T, sparsity, jnp.zeros((), bool))
    return None


def _compared(at: Point) -> tuple[Cells, Callable[[Array], Array]] | None:
    """A term's cells, and their expected values and residuals as a function of theta."""
    if not (table := at.offering(Tabulation)) or (cells := table.model.cells(at)) is None:
        return None

    def compared(theta: Array) -> Array:
        own = table.model.cells(dataclasses.replace(at, theta=theta))
        assert own is not None
        return jnp.stack([own.expected, own.residuals])

    # Pruning spares the derivatives of the deviances. The model keeps its own guards.
    return cells, unguarded(trace(compared, at.theta, ours=True))
