"""Small symmetric systems: a quick solve for batches, and a stable one that finds the rank."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, record
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.numerics import tolerances

# From this size, a matrix is tried for a cheap factorisation before it is given a stable one.
LARGE = 32
_VERY_LARGE = 500
# Beyond this many parameters, no square matrix is formed unless it is asked for.
MOST_DENSE = 1000


@jax.jit
def solve_definite(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Solve a symmetric system for a vector or columns. Also the least pivot: definite if > 0."""
    size = len(vector)
    if size > MOST_UNROLLED:
        return by_cholesky(matrix, vector)
    rows = [[matrix[i, j] for j in range(i + 1)] for i in range(size)]
    x = list(vector)
    pivots = []
    for k in range(size):  # LDLᵀ in place, carrying the right-hand side along
        pivots.append(rows[k][k])
        for i in reversed(range(k + 1, size)):
            multiplier = rows[i][k] / pivots[k]
            for j in range(k + 1, i + 1):
                rows[i][j] -= multiplier * rows[j][k]
            x[i] -= multiplier * x[k]
            rows[i][k] = multiplier
    for k in reversed(range(size)):
        x[k] = x[k] / pivots[k] - sum(rows[i][k] * x[i] for i in range(k + 1, size))
    return jnp.stack(x), jnp.min(jnp.stack(pivots))


def by_cholesky(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """`solve_definite` in one call of LAPACK, which is far quicker to compile."""
    factor = jnp.linalg.cholesky(matrix)
    return jax.scipy.linalg.cho_solve((factor, True), vector), jnp.min(jnp.diag(factor)) ** 2


def well_conditioned(matrix: Array, power: float = tolerances.NEAR) -> tuple[Array, Array]:
    """Whether a matrix with a diagonal of about 1 is definite enough for Cholesky's method.

    Pivots can hide a small eigenvalue, so it is factorised less a margin: that `power` of the
    precision. Also gives that factor.
    """
    margin = epsilon(matrix) ** power * jnp.eye(len(matrix), dtype=matrix.dtype)
    factor = jnp.linalg.cholesky(matrix - margin)
    return jnp.all(jnp.diag(factor) > 0), factor


@jax.jit
@intrinsic("qr_triangle")
def triangle(tall: Array) -> Array:
    """The square R of a QR factorisation."""
    rows, size = tall.shape
    if rows < size:
        tall = jnp.pad(tall, ((0, size - rows), (0, 0)))
    return jnp.linalg.qr(tall, mode="r")


@jax.jit
@intrinsic("singular_pairs")
def singular_pairs(tall: Array) -> tuple[Array, Array]:
    """The singular values, and the right singular vectors as rows."""
    _, sizes, rows = jnp.linalg.svd(tall, full_matrices=False)
    return sizes, rows


@record
class Spectrum:
    """A symmetric matrix as S V diag(values) Vᵀ S, where the diagonal S removes the units.

    `kept` marks the values that stand clear of rounding error.
    """

    values: Array
    vectors: Array
    scale: Array
    kept: Array

    @staticmethod
    def of(matrix: Array, root: Array | None, scale: Array, used: Array) -> "Spectrum":
        """Decompose the `used` rows and columns, from a root R with RᵀR = matrix if given.

        The root has the square root of the condition number, and so keeps twice the digits.
        """
        scale = jnp.where((scale > 0) & (scale < jnp.inf), scale, 1)
        unit = jnp.where(used, 1 / scale, 0)
        vectors: Array
        sizes: Array
        if root is None:
            scaled = _finite(matrix * unit * unit[:, None])
            values, vectors = jnp.linalg.eigh(scaled)
            sizes = jnp.abs(values)
            cut = epsilon(scale) ** tolerances.EIGENVALUE
        else:
            sizes, vectors = _from_root(matrix, root, unit)
            values = sizes**2
            cut = epsilon(scale) ** tolerances.SINGULAR_VALUE
        return Spectrum(values, vectors, scale, sizes > cut * jnp.max(sizes, initial=0))

    @property
    def rank(self) -> Array:
        return jnp.sum(self.kept)

    @property
    def whitener(self) -> Array:
        """B with BᵀMB = ±1 on the kept directions, and zero columns elsewhere."""
        sizes = jnp.where(self.kept, jnp.abs(self.values), 1)
        return jnp.where(self.kept, self.vectors / jnp.sqrt(sizes), 0) / self.scale[:, None]

    @property
    def null_vectors(self) -> Array:
        """Unit columns, in scaled coordinates, that span the directions which were not kept."""
        return jnp.where(self.kept, 0, self.vectors)


def _from_root(matrix: Array, root: Array, unit: Array) -> tuple[Array, Array]:
    """The singular values and vectors of the scaled root.

    With very many columns the matrix's eigenvalues are several times quicker, where they serve.
    """

    def singular() -> tuple[Array, Array]:
        sizes, rows = singular_pairs(_finite(root * unit))
        return sizes, rows.T

    if len(unit) < _VERY_LARGE:
        return singular()
    values, vectors = jnp.linalg.eigh(_finite(matrix * unit * unit[:, None]))
    values = values[::-1]
    is_used = np.arange(len(unit)) < jnp.sum(unit != 0)
    accurate = jnp.all(~is_used | (values > epsilon(unit) ** tolerances.NEAR * values[0]))
    sizes = jnp.sqrt(jnp.where(is_used, values, 0))
    return jax.lax.cond(accurate, lambda: (sizes, vectors[:, ::-1]), singular)


def _finite(matrix: Array) -> Array:
    """LAPACK may never return from a matrix that holds NaN."""
    return jnp.where(jnp.isfinite(matrix), matrix, 0)


class _Conjugate(NamedTuple):
    """The state of conjugate gradients. `size` is the residual's square."""

    count: Any
    x: Array
    residual: Array
    direction: Array
    size: Array
    definite: Array


def conjugate_gradients(
    product: Callable[[Array], Array], vector: Array, tolerance: float, steps: int = 5000
) -> tuple[Array, Array, Array]:
    """Solve from matrix-vector products. Also whether it found the matrix definite, and converged.

    `jax.scipy.sparse.linalg.cg` reports neither.
    """
    goal = tolerance**2 * (vector @ vector)

    def going(now: _Conjugate) -> Array:
        return (now.count < steps) & (now.size > goal) & now.definite

    def step(now: _Conjugate) -> _Conjugate:
        image = product(now.direction)
        curvature = now.direction @ image
        length = jnp.where(curvature > 0, now.size / curvature, 0)
        residual = now.residual - length * image
        size = residual @ residual
        return _Conjugate(
            count=now.count + 1,
            x=now.x + length * now.direction,
            residual=residual,
            direction=residual + size / now.size * now.direction,
            size=size,
            definite=curvature > 0,
        )

    first = _Conjugate(
        count=0,
        x=jnp.zeros_like(vector),
        residual=vector,
        direction=vector,
        size=vector @ vector,
        definite=jnp.ones((), bool),
    )
    last = jax.lax.while_loop(going, step, first)
    return last.x, last.definite, last.size <= goal


def covariance_root(covariance: Array, scale: Array | None = None) -> Array:
    """B with B Bᵀ = covariance, even if that is singular or badly scaled.

    Any negative part is dropped, in the units `scale`, which by default are from the diagonal.
    """
    if scale is None:
        scale = jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0))
    spectrum = Spectrum.of(covariance, None, scale, scale > 0)
    return scale[:, None] * spectrum.vectors * jnp.sqrt(jnp.maximum(spectrum.values, 0))


def column_basis(matrix: Array, rounding: float) -> Array:
    """Orthonormal columns that span the matrix's, in any units, then zeros past its rank."""
    norms = xp.linalg.norm(matrix, axis=0)
    basis, sizes, _ = xp.linalg.svd(matrix / xp.where(norms > 0, norms, 1), full_matrices=False)
    return basis * (sizes > rounding**tolerances.SINGULAR_VALUE * sizes.max(initial=0))


def leverage(matrix: Array) -> Array:
    """The diagonal of the projection on the matrix's columns."""
    return (column_basis(matrix, epsilon(matrix)) ** 2).sum(1)
