"""The local quadratic model of a cost, which is all that a solver sees of a likelihood."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.devices import default_device
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.snapshots.rowwise import BLOCK
from gofjax.model.observations import weigh
from gofjax.numerics.jacobians import in_batches
from gofjax.numerics.linalg import LARGE, triangle, well_conditioned

# Data with this many rows are expanded a block at a time.
MANY_ROWS = 8 * BLOCK
_FEW = 5
# The memory that an accelerator is allowed for each row and parameter.
_BYTES_EACH = 256
# A function of theta, which may be an array or a list of its entries.
OfTheta = Callable[[Any], Array]


@record
class Expansion:
    """A cost, its gradient and its curvature. `root`, if present, has rootᵀ root = curvature.

    Within a quick descent, the curvature may be a `LowRank` or an `Arrow` in place of an array.
    """

    value: Array
    gradient: Array
    curvature: Array
    root: Array | None = None

    def __add__(self, other: "Expansion") -> "Expansion":
        return Expansion.total([self, other])

    @staticmethod
    def total(parts: Sequence["Expansion"]) -> "Expansion":
        """Their sum, with a square root if each has one of any shape."""
        columns = zip(*((part.value, part.gradient, part.curvature) for part in parts), strict=True)
        whole = Expansion(*(functools.reduce(operator.add, column) for column in columns))
        roots = [part.root for part in parts if part.root is not None]
        if len(roots) < len(parts):
            return whole
        return replace(whole, root=square_root(jnp.concatenate(roots), whole.curvature))

    @property
    def finite(self) -> Array:
        parts = (self.value, self.gradient, self.curvature.diagonal())
        return jnp.isfinite(sum(jnp.sum(part) for part in parts))


def exact(total: OfTheta, theta: Array) -> Expansion:
    """The expansion of a scalar function, with its exact Hessian."""

    def gradient(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(total)(theta)
        return slope, (value, slope)

    if len(theta) <= MOST_UNROLLED:
        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(theta)
    else:
        _, forward, (value, slope) = jax.linearize(gradient, theta, has_aux=True)
        hessian = in_batches(forward, jnp.eye(len(theta), dtype=theta.dtype))
    return Expansion(value, slope, (hessian + hessian.T) / 2)


def in_blocks(
    terms: Callable[[Array, PyTree], Array],
    theta: Array,
    data: PyTree,
    weights: Array | None,
    rows: int,
) -> Expansion:
    """`exact` for the sum of `terms(theta, data)`, a block of rows at a time."""

    def block(i: Array) -> Expansion:
        first = jnp.minimum(i * BLOCK, rows - BLOCK)  # the last block overlaps the one before

        def cut(array: Array) -> Array:
            if array.shape[:1] == (rows,):
                return lax.dynamic_slice_in_dim(array, first, BLOCK)
            return array

        fresh = (first + jnp.arange(BLOCK) >= i * BLOCK).astype(theta.dtype)
        counted = fresh if weights is None else fresh * cut(weights)
        return of_many_rows(
            lambda t: jnp.sum(weigh(terms(t, jax.tree.map(cut, data)), counted)), theta
        )

    count = -(-rows // BLOCK)
    if default_device().is_accelerator:  # the blocks that make up the last pass count for nothing
        passes = -(-rows // rows_at_once(len(theta)))
        places = jnp.arange(passes * -(-count // passes)).reshape(passes, -1)
        parts = lax.map(lambda some: _total(jax.vmap(block)(some)), places)
    else:
        parts = lax.map(block, jnp.arange(count))
    return _total(parts)


def rows_at_once(parameters: int) -> int:
    """How many rows to differentiate together: those that fit the cache, or an accelerator."""
    device = default_device()
    if not device.is_accelerator:
        return BLOCK
    return max(BLOCK, device.memory // (_BYTES_EACH * max(parameters, 1)))


def of_many_rows(total: OfTheta, theta: Array) -> Expansion:
    """`exact`, in the form that is quickest to run though slower to trace."""
    if len(theta) <= _FEW:
        return _entry_by_entry(total, theta)
    return exact(total, theta)


def _total(parts: Expansion) -> Expansion:
    return jax.tree.map(lambda stacked: stacked.sum(0), parts)


def _entry_by_entry(total: OfTheta, theta: Array) -> Expansion:
    """`exact`, with each derivative a sum of its own that skips the terms which are zero."""
    entries = list(theta)
    size = range(len(theta))
    slopes = [along(total, i) for i in size]
    lower = [[along(slopes[i], j)(entries) for j in range(i + 1)] for i in size]
    return Expansion(total(entries), jnp.stack([f(entries) for f in slopes]), _symmetric(lower))


def along(function: OfTheta, i: int) -> OfTheta:
    """The derivative of a function of a list in its i-th entry, or in all of that at once."""

    def slope(entries: list[Array]) -> Array:
        def varied(entry: Array) -> Array:
            return function([*entries[:i], entry, *entries[i + 1 :]])

        return jax.jvp(varied, (entries[i],), (jnp.ones_like(entries[i]),))[1]

    return slope


def _symmetric(lower: Sequence[Sequence[Array]]) -> Array:
    size = range(len(lower))
    return jnp.array([[lower[max(i, j)][min(i, j)] for j in size] for i in size])


def columns(predict: OfTheta, theta: Array) -> tuple[Array, Sequence[Array]]:
    """As `jacobian`, but a separate array for each of a few parameters.

    Each is then computed without the terms that are zero, in one vectorised loop.
    """
    entries = list(theta)
    return predict(entries), [along(predict, i)(entries) for i in range(len(entries))]


def gauss_newton(
    value: Array, slopes: Sequence[Array] | Array, first: Array, second: Array | None, stable: bool
) -> Expansion:
    """The expansion of a cost with these `first` and `second` derivatives in its predictions."""
    if isinstance(slopes, list):
        scaled = slopes if second is None else [slope * second for slope in slopes]
        lower = [[jnp.dot(a, b) for b in slopes[: i + 1]] for i, a in enumerate(scaled)]
        gradient = jnp.stack([jnp.dot(slope, first) for slope in slopes])
        return Expansion(value, gradient, _symmetric(lower))
    matrix = jnp.asarray(slopes)
    if not stable:
        return Expansion(
            value, matrix @ first, (matrix if second is None else matrix * second) @ matrix.T
        )
    root: Array = (matrix if second is None else matrix * jnp.sqrt(second)).T
    if not (len(matrix) >= LARGE):
        root = triangle(root)
    return Expansion(value, matrix @ first, root.T @ root, root)


def square_root(rows: Array, curvature: Array) -> Array:
    """A square matrix with the product `rows`ᵀ `rows` = `curvature`, and all the rows' accuracy."""
    size = len(curvature)
    if rows.shape[0] == size:
        return rows
    if size < LARGE:
        return triangle(rows)
    scale = jnp.sqrt(jnp.diag(curvature))
    scale = jnp.where(scale > 0, scale, 1)
    idle = jnp.diag(curvature) == 0
    scaled = curvature / scale / scale[:, None] + jnp.diag(idle)
    return lax.cond(
        well_conditioned(scaled)[0],
        lambda: jnp.linalg.cholesky(scaled).T * jnp.where(idle, 0, scale),
        lambda: triangle(rows),
    )


def outer_sum(rows: Array, weights: Array | None) -> Array:
    """The weighted sum of each row's outer product, as in the empirical information."""
    if weights is not None:
        rows = jnp.where(weights[:, None] != 0, rows, 0)
    return weigh(rows.T, weights) @ rows
