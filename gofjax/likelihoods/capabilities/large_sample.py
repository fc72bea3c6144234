"""How near a test's score is to normal, as the Poisson count that would be as near.

That count is one over the score's excess kurtosis. Independent terms add their fourth cumulants,
so each weighs in by the square of its share of the information that bears on the test.
"""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gofjax.core.records import Array, Number
from gofjax.core.tracing import trace, unguarded
from gofjax.likelihoods.capabilities.cases import Cases
from gofjax.likelihoods.capabilities.curvature import information_in
from gofjax.likelihoods.capabilities.expectation import Expectation
from gofjax.likelihoods.capabilities.tabulation import Tabulation
from gofjax.likelihoods.model import Model, Point
from gofjax.likelihoods.observations import weigh
from gofjax.likelihoods.problem import Problem
from gofjax.numerics import linalg


class LargeSample(Model):
    @abc.abstractmethod
    def effective_count(self, at: Point) -> Number:
        """The Poisson count whose large-sample laws are about as accurate as this term's."""


class _Pieces(NamedTuple):
    """Independent pieces of a term: roots of their information, and one over their counts."""

    slopes: Array
    sparsity: Array
    # Which are cells of counts, each of which makes the statistic coarse.
    counted: Array
    # Whether the rows of `slopes` are all one piece.
    pooled: bool = False


def effective_count(problem: Problem, theta: Array, nuisance: Array) -> tuple[Array, Array] | None:
    """The count, and the largest cell's share in it; or None if a term's is unknown.

    Unless a term has cells or says its own, it is judged by the scatter of its rows' scores.
    """
    points = [at for at in problem.at(theta) if at.units]
    if len(points) == 1 and (own := points[0].offering(LargeSample)):
        return jnp.asarray(own.model.effective_count(own)), jnp.zeros(())
    pieces = [piece for at in points if (piece := _pieces(at)) is not None]
    if not points or len(pieces) < len(points):
        return None
    slopes = jnp.concatenate([piece.slopes for piece in pieces])
    shares = linalg.leverage(slopes) - linalg.leverage(jnp.where(nuisance, slopes, 0))
    shares /= jnp.sum(shares)
    kurtosis = largest = jnp.zeros(())
    for piece in pieces:
        size = piece.slopes.shape[0]
        share, shares = shares[:size], shares[size:]
        share = share.sum() if piece.pooled else share
        kurtosis += jnp.sum(jnp.where(piece.sparsity < jnp.inf, share**2, 1) * piece.sparsity)
        largest = jnp.maximum(largest, jnp.max(jnp.where(piece.counted, share, 0)))
    # With no information at all, as where the model has no slope, no large-sample law applies.
    return jnp.where(jnp.isnan(kurtosis), 0, 1 / kurtosis), jnp.nan_to_num(largest)


def _pieces(at: Point) -> _Pieces | None:
    if sample := at.offering(LargeSample):
        exact = at.offering(Expectation)
        matrix = exact.model.expected_information(at) if exact else information_in(at)
        sparsity = 1 / jnp.asarray(sample.model.effective_count(at))
        return _Pieces(linalg.covariance_root(matrix).T, sparsity, jnp.zeros((), bool), pooled=True)
    if (table := at.offering(Tabulation)) and (cells := table.model.cells(at)) is not None:

        def compared(theta: Array) -> tuple[Array, Array]:
            own = table.model.cells(dataclasses.replace(at, theta=theta))
            assert own is not None
            return own.expected, own.residuals

        # Pruning spares the derivatives of the deviances. The model keeps its own guards.
        pruned = unguarded(trace(compared, at.theta, prune=True))
        of_expected, of_residuals = jax.jacfwd(pruned)(at.theta)
        counted, live = cells.sparsity > 0, cells.weight > 0
        slopes = jnp.where(
            counted[:, None], of_expected * jnp.sqrt(cells.sparsity)[:, None], of_residuals
        )
        # A cell that expects nothing under the null, but not otherwise, holds infinite information.
        empty = (cells.expected == 0) & ~counted & (~live | jnp.isinf(cells.residuals))
        sparsity = jnp.where(empty & jnp.any(of_expected != 0, 1), jnp.inf, cells.sparsity)
        return _Pieces(jnp.where(live[:, None], slopes, 0), sparsity, counted)
    if (cases := at.offering(Cases)) and cases.model.separable:
        rows, count = cases.model.scores(at)
        count = jnp.ones(rows.shape[0], rows.dtype) if count is None else count
        return _Pieces(
            weigh(rows.T, count**0.5).T, 1 / jnp.where(count > 0, count, 1), jnp.zeros((), bool)
        )
    return None
