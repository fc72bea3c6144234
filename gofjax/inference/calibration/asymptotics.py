"""How far the likelihood ratio is from its large-sample law, judged from the score's pieces.

Independent pieces add their cumulants, so each weighs in by its share of the information that
bears on the test. The excesses and `has_counts` run under any transform; the rest see the values.
"""

import dataclasses
import functools

import numpy as np

from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, Number
from gofjax.model.capabilities.curvature import is_quadratic
from gofjax.model.capabilities.large_sample import (
    COUNT_PER_VALUE,
    Pieces,
    displacements,
    pieces_at,
)
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import column_basis

# The model's curvature is measured over this many standard errors to either side.
_STEP = 0.25
# Past so many parameters, the excess of most of them grows as their number and not as its square.
_TYPICAL_RANK = 3


@dataclasses.dataclass(frozen=True)
class Asymptotics:
    """A test is given by rows of `gradients`: those of the quantities that it holds."""

    problem: Problem
    theta: Array
    pieces: list[Pieces]

    @staticmethod
    def at(problem: Problem, theta: Array) -> "Asymptotics | None":
        pieces = pieces_at(problem, theta)
        if pieces is None:
            return None
        return Asymptotics(problem, theta, pieces)

    @property
    def has_counts(self) -> Array:
        """Whether any of the data are counts, whose size limits how near to normal they are."""
        return xp.stack([piece.counted.any() for piece in self.pieces]).any()

    def count(self, gradients: Array) -> tuple[float, float]:
        """One over the score's excess kurtosis, and the largest share that one cell has in it."""
        kurtosis = largest = 0.0
        for piece, _, tested in self._parts(gradients):
            share = (tested**2).sum(1) / len(gradients)
            if not piece.sparsity.ndim:
                share = share.sum()
            kurtosis += np.sum(np.where(piece.sparsity < np.inf, share**2, 1) * piece.sparsity)
            largest = max(largest, np.max(piece.counted * share))
        # With no information at all, as where the model has no slope, no large-sample law applies.
        if np.isnan(kurtosis) or not self._tested(gradients).any():
            return 0.0, 0.0
        return 1 / kurtosis if kurtosis else np.inf, largest

    def excess(self, gradients: Array, typical: bool = False) -> Number:
        """Roughly the share by which the ratio's mean exceeds the table's (Bartlett's term).

        It grows with the number of parameters that the same observations must determine. For a
        sample it is that of the worst usual case, which suits a check, or else a `typical` one.
        """
        variance = 0.0
        bias = xp.zeros_like(self._tested(gradients)[0])
        terms = [at for at in self.problem.at() if at.units]
        for at, (piece, leverage, tested) in zip(terms, self._parts(gradients), strict=True):
            own = (tested**2).sum(1)
            sparsity = xp.minimum(piece.sparsity, 1 / epsilon(tested))
            if sparsity.ndim:
                variance += xp.sum(own * (2 * leverage - own) * sparsity) / 2
                bias += ((leverage - own) * sparsity**0.5) @ tested / 2
                continue
            # As for the scale of a normal sample of n with p parameters, which has p² / 2n.
            # Terms that share parameters divide the leverage, but each has them all.
            rank = column_basis(piece.slopes, epsilon(tested)).any(0).sum()
            inverse_size = COUNT_PER_VALUE * sparsity
            if typical:
                rank = xp.minimum(rank, _TYPICAL_RANK)
                inverse_size = xp.where(piece.counted > 0, inverse_size, 1 / xp.maximum(at.rows, 1))
            variance += own.sum() * leverage.sum() * rank * inverse_size / 2
        return (variance + bias @ bias) / len(gradients)

    def excess_of_normal(self, gradients: Array) -> Number:
        """The excess that the same test would have if each sample were normal, as Student's has.

        With n values and d degrees of freedom for the scale, the ratio's mean is about
        n (1 + 1 / 2d) / d. Unlike a series in 1 / n, that holds down to d = 1.
        """
        excess = 0.0
        terms = [at for at in self.problem.at() if at.units]
        for at, (piece, leverage, tested) in zip(terms, self._parts(gradients), strict=True):
            if piece.sparsity.ndim:
                continue
            df = xp.maximum(at.rows - leverage.sum() + 1, 1)
            mean = at.rows * (1 + 1 / (2 * df)) / df
            excess += (tested**2).sum() * (mean - 1)
        return excess / len(gradients)

    def curvature(self, dispersion: Number) -> float:
        """The most that the expected data bend within a standard error, in any parameters."""
        if is_quadratic(self.problem) or not any(piece.sparsity.ndim for piece in self.pieces):
            return 0.0
        basis, whitener = self._factors
        lengths = np.linalg.norm(whitener, axis=1, keepdims=True)
        steps = (whitener / np.where(lengths > 0, lengths, 1)) @ whitener.T
        steps = steps * _STEP * dispersion**0.5
        thetas = np.clip(self.theta + np.concatenate([steps, -steps]), *self.problem.space.box)
        moves = displacements(self.problem, self.theta, thetas.astype(self.theta.dtype))
        if all(own is None for own in moves):
            return 0.0
        known = np.repeat([own is not None for own in moves], [len(p.slopes) for p in self.pieces])
        tangent = column_basis(basis[known], epsilon(basis))
        with np.errstate(invalid="ignore", over="ignore"):
            both = np.concatenate([own for own in moves if own is not None], 1)
            bends = both[: len(steps)] + both[len(steps) :]
            normal = bends - bends @ tangent @ tangent.T
            largest = np.max(np.linalg.norm(normal, axis=1)) / (_STEP**2 * dispersion**0.5)
        return float(np.nan_to_num(largest, nan=np.inf))

    @functools.cached_property
    def _factors(self) -> tuple[Array, Array]:
        """An orthonormal basis for the slopes, and the matrix that turns them into it.

        Both have columns of zeros past the rank.
        """
        slopes = xp.concatenate([piece.slopes for piece in self.pieces])
        slopes = xp.where(xp.isfinite(slopes).all(), slopes, 0)
        norms = xp.linalg.norm(slopes, axis=0)
        norms = xp.where(norms > 0, norms, 1)
        basis, sizes, rows = xp.linalg.svd(slopes / norms, full_matrices=False)
        kept = sizes > epsilon(slopes) ** tolerances.SINGULAR_VALUE * sizes[0]
        return basis * kept, rows.T / xp.where(kept, sizes, np.inf) / norms[:, None]

    def _tested(self, gradients: Array) -> Array:
        """Orthonormal columns for the efficient scores, in the coordinates of the basis."""
        directions = (gradients @ self._factors[1]).T
        return column_basis(directions, epsilon(directions))

    def _parts(self, gradients: Array) -> list[tuple[Pieces, Array, Array]]:
        """Each term's pieces, with their leverages and their parts in the efficient scores."""
        cuts = np.cumsum([len(piece.slopes) for piece in self.pieces])[:-1]
        parts = (self._leverage, self._factors[0] @ self._tested(gradients))
        return list(zip(self.pieces, *(xp.split(part, cuts) for part in parts), strict=True))

    @functools.cached_property
    def _leverage(self) -> Array:
        return (self._factors[0] ** 2).sum(1)
