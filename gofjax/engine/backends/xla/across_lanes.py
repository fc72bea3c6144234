"""Sorting and small factorisations for many lanes at once, which lie along the last axis.

A library would take the lanes one at a time. Here each step is the same arithmetic in all of them,
which a CPU's vector units and a GPU both do well.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree

# Jacobi's method converges quadratically, so only a matrix with NaN reaches this.
_MOST_SWEEPS = 30
# So many stages of the sorting network share one pass through memory.
_STAGES = 2
# Longer sums are left to XLA.
_MOST_WRITTEN_OUT = 16
# Two columns are orthogonal within so many roundings. One shorter than the second, in roundings of
# the largest entry, is zero.
_ORTHOGONAL = 4
_ZERO = 0.01


def sorted_columns(values: Array) -> Array:
    """By Batcher's bitonic network. There must be no NaN."""
    count, lanes = values.shape
    depth = (count - 1).bit_length()
    top = np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    runs = jnp.pad(values, ((0, 2**depth - count), (0, 0)), constant_values=top)
    for level in range(1, depth + 1):
        pairs = runs.reshape(2 ** (level - 1), 2, -1)
        runs = jnp.concatenate([pairs[:, 0], pairs[::-1, 1]])
        for left in range(level, 0, -_STAGES):
            parts = list(jnp.split(runs, 2 ** min(left, _STAGES)))
            for gap in 2 ** np.arange(min(left, _STAGES))[::-1]:
                for i in (i for i in range(len(parts)) if not i & gap):
                    a = parts[i]
                    b = parts[i + gap]
                    parts[i] = jnp.where(a < b, a, b)
                    parts[i + gap] = jnp.where(a < b, b, a)
            runs = jnp.stack(parts, 1).reshape(2**level, -1)
    return runs.reshape(-1, lanes)[:count]


def singular_pairs(matrix: Array) -> tuple[Array, Array]:
    """Singular values, largest first, and the right vectors as rows, by one-sided Jacobi."""
    rows, size, lanes = matrix.shape
    half = -(-size // 2)
    unit = _largest(matrix, (0, 1))
    # Each column carries a column of the identity, which records its rotations.
    basis = jnp.broadcast_to(jnp.eye(size, dtype=matrix.dtype)[..., None], (size, size, lanes))
    columns = jnp.concatenate([(matrix / unit).swapaxes(0, 1), basis], 1)
    columns = jnp.pad(columns, ((0, size % 2), (0, 0), (0, 0)))
    eps = epsilon(matrix)
    turns = 2 * half - 1

    def dot(a: Array, b: Array) -> Array:
        return _total(a[:, :rows] * b[:, :rows], 1)

    def rotate(state: PyTree) -> PyTree:
        count, quiet, left, right = state
        a = dot(left, left)
        b = dot(right, right)
        both = dot(left, right)
        askew = (both**2 > (_ORTHOGONAL * eps) ** 2 * a * b) & (
            jnp.minimum(a, b) > (_ZERO * eps) ** 2
        )
        gap = (b - a) / 2
        tangent = both / (gap + jnp.where(gap < 0, -1, 1) * jnp.sqrt(gap**2 + both**2))
        tangent = jnp.where(askew, tangent, 0)[:, None]
        cosine = 1 / jnp.sqrt(1 + tangent**2)
        left, right = cosine * (left - tangent * right), cosine * (right + tangent * left)
        if half > 1:  # as in a round-robin tournament, so that every pair meets
            left, right = (
                jnp.concatenate([left[:1], right[:1], left[1:-1]]),
                jnp.concatenate([right[1:], left[-1:]]),
            )
        # A rotation squares what is left of the others' angles, so small ones are the last.
        return (
            count + 1,
            jnp.where(jnp.any(askew & (both**2 > eps * a * b)), 0, quiet + 1),
            left,
            right,
        )

    def unsettled(state: PyTree) -> Array:
        return (state[1] < turns) & (state[0] < _MOST_SWEEPS * turns)

    start = (np.int32(0), np.int32(0), columns[:half], columns[half:])
    columns = jnp.concatenate(lax.while_loop(unsettled, rotate, start)[2:])
    sizes = jnp.sqrt(dot(columns, columns))
    vectors = columns[:, rows:]
    # The column that made up the number has no vector, and goes last.
    merit = jnp.where(jnp.any(vectors != 0, 1), sizes, -1)
    places = np.arange(2 * half)
    ahead = (merit[:, None] > merit) | (merit[:, None] == merit) & (places[:, None] < places)[
        ..., None
    ]
    chosen = ahead.sum(0)[:, None] == places[:size, None]
    return (
        _total(jnp.where(chosen, sizes[:, None], 0), 0) * unit,
        _total(jnp.where(chosen[:, :, None], vectors[:, None], 0), 0),
    )


def triangle_by_columns(tall: Array) -> Array:
    """The R of one lane's QR factorisation, by modified Gram-Schmidt, whose R is as accurate."""
    size = tall.shape[1]
    units = _largest(tall, 0)
    columns = list((tall / units).T)
    rows = []
    for k in range(size):
        products = jnp.stack([jnp.dot(columns[k], later) for later in columns[k:]])
        square = jnp.where(products[0] == 0, jnp.inf, products[0])
        for j in range(k + 1, size):
            columns[j] -= products[j - k] / square * columns[k]
        rows.append(jnp.pad(products / jnp.sqrt(square), (k, 0)))
    return jnp.stack(rows) * units


def triangle_in_units(triangle: Callable[[Array], Array], tall: Array) -> Array:
    """The R of one lane's QR factorisation. For a batch, a GPU's library lets squares overflow."""
    units = _largest(tall, 0)
    return triangle(tall / units) * units


def _largest(values: Array, axis: int | tuple[int, ...]) -> Array:
    """A unit in which squares neither overflow nor vanish."""
    largest = jnp.max(jnp.abs(values), axis, initial=0)
    return jnp.where(largest > 0, largest, 1)


def _total(terms: Array, axis: int) -> Array:
    """A short sum written out, which XLA vectorises as it would not a reduction."""
    if terms.shape[axis] > _MOST_WRITTEN_OUT:
        return terms.sum(axis)
    first, *others = jnp.unstack(terms, axis=axis)
    return sum(others, first)
