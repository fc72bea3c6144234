"""A curvature from a few measurements and many constraints, which is never formed.

With k rows and p parameters, Woodbury's identity solves it in k²p operations, and not p³.
"""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, record, replace, static
from gofjax.numerics.linalg import by_cholesky, solve_definite

# Where one term curves downwards, a sum keeps this share of the other's weight, to stay definite.
_LEAST_SHARE = 0.25


@record
class LowRank:
    """diag(`weights`) + `rows`ᵀ `rows`. Only the `loose` entries of `weights` may be 0."""

    weights: Array
    rows: Array
    loose: tuple[int, ...] = static()

    def __add__(self, other: "LowRank") -> "LowRank":
        rows = jnp.concatenate([self.rows, other.rows])
        loose = {*self.loose} & {*other.loose}
        least = _LEAST_SHARE * jnp.maximum(self.weights, other.weights).clip(0)
        return LowRank(jnp.maximum(self.weights + other.weights, least), rows, tuple(sorted(loose)))

    def __matmul__(self, vector: Array) -> Array:
        return self.weights * vector + jnp.sum(self.rows.T * jnp.sum(self.rows * vector, 1), 1)

    def diagonal(self) -> Array:
        return self.weights + jnp.sum(self.rows**2, 0)

    def scaled(self, unit: Array, added: Array) -> "LowRank":
        """With each row and column multiplied by `unit`, and then more `added` to the diagonal."""
        return replace(self, weights=self.weights * unit**2 + added, rows=self.rows * unit)

    def solve(self, vector: Array) -> tuple[Array, Array]:
        """As `solve_definite`: the constrained entries are eliminated, and then the loose found."""
        loose = np.array(self.loose, int)
        rows = self.rows
        if len(rows) + len(loose) >= len(vector):
            return solve_definite(rows.T @ rows + jnp.diag(self.weights), vector)
        is_loose = np.isin(np.arange(len(vector)), loose)
        variances = jnp.where(is_loose, 0, 1 / jnp.where(is_loose, 1, self.weights))
        spread = rows * variances
        inner = jnp.eye(len(rows), dtype=rows.dtype) + spread @ rows.T
        reach = rows[:, loose]
        solved, _ = by_cholesky(inner, jnp.column_stack([jnp.sum(spread * vector, 1), reach]))
        change = solved[:, 0]
        found = jnp.zeros_like(vector)
        # A constraint that is far weaker than the data leaves the solution to cancellation.
        pivot = jnp.min(jnp.where(is_loose, 1, self.weights))
        if self.loose:
            complement = reach.T @ solved[:, 1:] + jnp.diag(self.weights[loose])
            own, least = solve_definite(complement, vector[loose] - change @ reach)
            change = change + solved[:, 1:] @ own
            found = found.at[loose].set(own)
            pivot = jnp.minimum(pivot, least)
        return found + variances * (vector - jnp.sum(rows.T * change, 1)), pivot
