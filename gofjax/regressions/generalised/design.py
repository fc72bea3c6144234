"""A formula's columns for some rows."""

import jax
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.regressions.formulas.design_matrices import Materialised, Terms

# Up to this condition number, products of the columns themselves keep enough digits.
_WELL_CONDITIONED = 1e6
_ROWS_TO_JUDGE = 20_000


@record
class Design:
    """`columns` has a row for each coefficient, so that the data's rows lie along its last axis."""

    columns: Array
    offset: Array | None
    # Where the columns are nearly dependent: orthonormal ones, with columns = triangleᵀ basis.
    basis: Array | None
    triangle: Array | None
    to_sum_contrasts: Array | None
    names: tuple[str, ...] = static()
    terms: Terms = static()

    @staticmethod
    def of(made: Materialised, prefix: str, offset: Array | None) -> "Design":
        names = tuple(prefix + k for k in made.terms.columns)
        columns = made.matrix.T
        basis = None
        triangle = None
        if len(names) <= columns.shape[1] and not _is_well_conditioned(columns):
            tall, triangle = np.linalg.qr(made.matrix)
            basis = np.ascontiguousarray(tall.T)
        columns = np.ascontiguousarray(columns)
        return Design(columns, offset, basis, triangle, made.to_sum_contrasts, names, made.terms)

    @property
    def prefix(self) -> str:
        """What its terms' names start with."""
        return self.names[0].removesuffix(self.terms.columns[0])

    @property
    def stable(self) -> Array:
        """The best conditioned columns that span the same predictors."""
        if self.basis is None:
            return self.columns
        return self.basis

    def predictor(self, coefficients: Array) -> Array:
        own = coefficients @ self.columns
        if self.offset is None:
            return own
        return own + self.offset

    def take(self, rows: Array) -> "Design":
        by_row = (self.columns, self.offset, self.basis)
        columns, offset, basis = jax.tree.map(lambda a: xp.take(a, rows, -1), by_row)
        return replace(self, columns=columns, offset=offset, basis=basis)


def _is_well_conditioned(columns: Array) -> bool:
    """More rows only add information, so some of them are tried first."""
    for some in (columns[:, :: max(columns.shape[1] // _ROWS_TO_JUDGE, 1)], columns):
        products = some @ some.T
        sizes = np.sqrt(np.diag(products))
        if sizes.all():
            values = np.linalg.eigvalsh(products / sizes / sizes[:, None])
            if values[0] * _WELL_CONDITIONED > values[-1]:
                return True
    return False
