"""Products and factorisations. One that fails gives NaN, as in XLA, and spares the other lanes."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from gofjax.engine.backends.numpy.meter import MULTIPLICATIONS_PER_ELEMENT
from gofjax.engine.backends.numpy.rules.operation import Function, Operation, in_step, rule
from gofjax.engine.graph.traits import Unsupported

# Up to this many entries in each lane's product, a loop along the lanes beats BLAS on each.
_SMALL_PRODUCT = 16
_BLOCK = 32


@rule("dot_general")
def _dot(op: Operation) -> Function:
    if not isinstance(op.options["precision"], tuple | None):
        raise Unsupported("a product by a stated algorithm")
    summed, batches = op.options["dimension_numbers"]
    shape = op.shape
    dtype = op.dtype
    if [len(s) for s in op.shapes] == [1, 1] and summed[0] and op.dtypes == [dtype, dtype]:
        return _inner
    free = [
        [axis for axis in range(len(own)) if axis not in (*summed[side], *batches[side])]
        for side, own in enumerate(op.shapes)
    ]
    groups = [(batches[0], free[0], summed[0]), (batches[1], summed[1], free[1])]
    orders = [(*b, *rows, *columns, -1) for b, rows, columns in groups]
    stacks = [
        [math.prod(own[axis] for axis in axes) for axes in group]
        for own, group in zip(op.shapes, groups, strict=True)
    ]

    left, right = orders
    of_left, of_right = stacks

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = _stacked_product(
            a.astype(dtype, copy=False).transpose(left).reshape(*of_left, a.shape[-1]),
            b.astype(dtype, copy=False).transpose(right).reshape(*of_right, b.shape[-1]),
        )
        return product.reshape(*shape, product.shape[-1])

    dot.work = of_left[-1] / MULTIPLICATIONS_PER_ELEMENT  # type: ignore[attr-defined]
    return dot


def _inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[1] == 1 or b.shape[1] == 1:
        if a.shape[1] == 1:
            return np.dot(a[:, 0], b)
        return np.dot(b[:, 0], a)
    return np.einsum("kl,kl->l", a, b)


def _stacked_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Both have the axes stack, row, column and lane."""
    count, rows, depth, _ = a.shape
    columns, lanes = b.shape[2:]
    if a.shape[3] == 1:
        wide = a[..., 0] @ b.reshape(count, depth, columns * lanes)
        return wide.reshape(count, rows, columns, lanes)
    if lanes == 1:
        return b.transpose(0, 3, 2, 1) @ a
    if rows * columns <= _SMALL_PRODUCT:
        return np.einsum("bmkl,bknl->bmnl", a, b)
    return _lanes_last(_lanes_first(a).copy() @ _lanes_first(b).copy())


def _lanes_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(-1, *range(x.ndim - 1))


def _lanes_last(x: Any) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(*range(1, x.ndim), 0))


def _factorised(routine: Function, matrices: np.ndarray) -> list[np.ndarray]:
    """The results of `routine`, which takes a stack of matrices and raises if any fails."""
    stack = _lanes_first(matrices)
    if np.isfinite(matrices).all():  # from anything else, LAPACK may never return
        with contextlib.suppress(np.linalg.LinAlgError):
            return list(map(_lanes_last, routine(stack)))
    failed = ~np.isfinite(stack).all((-2, -1))
    for where in zip(*np.nonzero(~failed), strict=True):
        try:
            routine(stack[where])
        except np.linalg.LinAlgError:
            failed[where] = True
    harmless = np.eye(*stack.shape[-2:], dtype=stack.dtype)
    results = routine(np.where(failed[..., None, None], harmless, stack))
    for result in results:
        result[failed] = np.nan
    return list(map(_lanes_last, results))


@rule("cholesky")
def _cholesky(op: Operation) -> Function:
    return lambda x: _factorised(lambda stack: [np.linalg.cholesky(stack)], x)[0]


@rule("eigh")
def _eigh(op: Operation) -> Function:
    side: Any = "L" if op.options["lower"] else "U"
    return functools.partial(_factorised, lambda stack: np.linalg.eigh(stack, side)[::-1])


@rule("svd")
def _svd(op: Operation) -> Function:
    def svd(stack: np.ndarray) -> list[np.ndarray]:
        if not op.options["compute_uv"]:
            return [np.linalg.svdvals(stack)]
        left, values, right = np.linalg.svd(stack, op.options["full_matrices"])
        return [values, left, right]

    return functools.partial(_factorised, svd)


@rule("qr")
def _qr(op: Operation) -> Function:
    if op.options["pivoting"]:
        raise Unsupported("QR with pivoting")
    full = op.options["full_matrices"]

    def qr(matrices: np.ndarray) -> list[Any]:
        stack = _lanes_first(matrices)
        if full or op.wanted[0]:
            return list(map(_lanes_last, np.linalg.qr(stack, "complete" if full else "reduced")))
        return [None, _lanes_last(np.linalg.qr(stack, "r"))]

    return qr


@rule("lu")
def _lu(op: Operation) -> Function:
    """Gaussian elimination with partial pivoting, on every matrix at once."""
    *batch, rows, columns = op.shape

    def lu(matrices: np.ndarray) -> list[np.ndarray]:
        lanes = matrices.shape[-1]
        a = _lanes_first(matrices).reshape(lanes * math.prod(batch), rows, columns).copy()
        each = np.arange(len(a))
        pivots = np.zeros((len(a), min(rows, columns)), np.int32)
        order = np.tile(np.arange(rows, dtype=np.int32), (len(a), 1))
        for k in range(pivots.shape[1]):
            pivots[:, k] = pivot = k + np.abs(a[:, k:, k]).argmax(1)
            for x in (a, order):
                x[each, k], x[each, pivot] = x[each, pivot], x[each, k]
            a[:, k + 1 :, k] /= np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None]
            a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k, k + 1 :]
        return [_lanes_last(x.reshape(lanes, *batch, *x.shape[1:])) for x in (a, pivots, order)]

    return lu


@rule("triangular_solve")
def _triangular_solve(op: Operation) -> Function:
    left = op.options["left_side"]
    unit = op.options["unit_diagonal"]
    turned = op.options["transpose_a"] == left
    size = op.shapes[0][-1]
    forwards = op.options["lower"] != turned

    def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if turned:
            a = a.swapaxes(-3, -2)
        x = in_step([b if left else b.swapaxes(-3, -2), a[..., :1, :1, :]])[0].copy()
        if size > _BLOCK and not unit and (solved := _in_blocks(a, x, forwards)) is not None:
            if left:
                return solved
            return solved.swapaxes(-3, -2)
        for k in range(size) if forwards else reversed(range(size)):
            if not unit:
                x[..., k, :, :] /= a[..., k, k, None, :]
            rest = slice(k + 1, size) if forwards else slice(k)
            x[..., rest, :, :] -= a[..., rest, k, None, :] * x[..., None, k, :, :]
        return x if left else x.swapaxes(-3, -2)

    return solve


def _in_blocks(matrices: np.ndarray, columns: np.ndarray, forwards: bool) -> np.ndarray | None:
    """Substitution a block at a time, by LAPACK and BLAS. None if a matrix is singular."""
    a = _lanes_first(matrices)
    x = _lanes_first(columns).copy()
    if len(x) > _BLOCK and x.shape[-1] == 1:  # a loop along so many lanes is quicker
        return None
    triangle: Any = np.tril if forwards else np.triu
    for first in range(0, a.shape[-1], _BLOCK)[:: 1 if forwards else -1]:
        own = slice(first, first + _BLOCK)
        done = slice(first) if forwards else slice(own.stop, None)
        known = a[..., own, done] @ x[..., done, :]
        try:
            x[..., own, :] = np.linalg.solve(triangle(a[..., own, own]), x[..., own, :] - known)
        except np.linalg.LinAlgError:
            return None
    return _lanes_last(x)
