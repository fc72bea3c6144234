"""Whether a curve wiggles between its points, as the alias of a period does."""

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.likelihoods.curves.model import CurveModel
from gofjax.model.problem import Problem

# The points miss a wiggle if, at over this share of them, the tangent rises so many times as much
# in one spacing as the curve does. A sine passes if it has 2.2 points in a period.
_MOST_POINTS = 1 / 3
_STEEPER = 2.0


@record
class Sampling:
    """The usual spacing of each array in x, or 0 for one that is not a column of numbers."""

    spacings: Array

    @staticmethod
    def of(x: PyTree) -> "Sampling":
        def spacing(values: Array) -> float:
            distinct = np.unique(values[np.isfinite(values)]) if values.ndim == 1 else values[:0]
            if len(distinct) > 2:
                return float(np.median(np.diff(distinct)))
            return 0.0

        return Sampling(np.array([spacing(leaf * 1.0) for leaf in jax.tree.leaves(x)]))

    def misses(self, problem: Problem, theta: Array) -> Array:
        at = problem.sole(CurveModel, theta)
        columns, structure = jax.tree.flatten(at.model.x)
        missed = jnp.zeros((), bool)
        for i, column in enumerate(columns):
            if column.ndim != 1 or not jnp.issubdtype(column.dtype, jnp.floating):
                continue

            def shifted(steps: Array, i: int = i) -> Array:
                moved = columns[i] + (steps * self.spacings[i]).astype(columns[i].dtype)
                x = jax.tree.unflatten(structure, [*columns[:i], moved, *columns[i + 1 :]])
                return replace(at.model, x=x).mean(at.params)

            one = jnp.ones((), theta.dtype)
            here, tangent = jax.jvp(shifted, (0 * one,), (one,))
            rise = jnp.fmax(jnp.abs(shifted(one) - here), jnp.abs(shifted(-one) - here))
            steep = jnp.abs(tangent) > _STEEPER * rise + epsilon(theta) ** 0.5 * jnp.ptp(here)
            missed |= jnp.mean(steep) > _MOST_POINTS
        return missed
