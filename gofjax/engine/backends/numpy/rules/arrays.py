"""Operations that rearrange or reduce an array."""

import functools
import math
from typing import Any

import numpy as np

from gofjax.engine.backends.numpy.meter import ELEMENTS_PER_COMPARISON
from gofjax.engine.backends.numpy.rules.operation import (
    RULES,
    Function,
    Operation,
    in_step,
    rule,
    spread,
)
from gofjax.engine.graph.work import comparisons_each

_REDUCTIONS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


@rule("broadcast_in_dim")
def _broadcast(op: Operation) -> Function:
    """Only the axes are put in place. The values are repeated if and when that is needed."""
    kept = op.options["broadcast_dimensions"]
    index = tuple(slice(None) if axis in kept else None for axis in range(len(op.shape)))
    return lambda x: x[index]


@rule("reshape", "squeeze")
def _reshape(op: Operation) -> Function:
    shape = op.shape
    order = op.options["dimensions"]
    if order is None or "new_sizes" not in op.options:
        return lambda x: x.reshape(*shape, x.shape[-1])
    return lambda x: x.transpose(*order, -1).reshape(*shape, x.shape[-1])


@rule("transpose")
def _transpose(op: Operation) -> Function:
    order = (*op.options["permutation"], -1)
    return lambda x: x.transpose(order)


@rule("rev")
def _reverse(op: Operation) -> Function:
    return functools.partial(np.flip, axis=tuple(op.options["dimensions"]))


@rule("slice")
def _slice(op: Operation) -> Function:
    first, last, steps = (op.options[k] for k in ("start_indices", "limit_indices", "strides"))
    index = tuple(map(slice, first, last, steps or [1] * len(first)))
    return lambda x: x[index]


@rule("concatenate")
def _concatenate(op: Operation) -> Function:
    axis = op.options["dimension"]
    return lambda *parts: np.concatenate(in_step(parts), axis)


@rule("stack")
def _stack(op: Operation) -> Function:
    shape = op.shape
    dtype = op.dtype
    before = (slice(None),) * op.options["axis"]

    def stack(*parts: np.ndarray) -> np.ndarray:
        whole = np.empty((*shape, max(part.shape[-1] for part in parts)), dtype)
        for i, part in enumerate(parts):
            whole[*before, i] = part
        return whole

    return stack


@rule("unstack")
def _unstack(op: Operation) -> Function:
    return lambda x: list(np.moveaxis(x, op.options["axis"], 0))


@rule("split")
def _split(op: Operation) -> Function:
    ends = np.cumsum([0, *op.options["sizes"]])
    parts = [_along(op.options["axis"], part) for part in map(slice, ends[:-1], ends[1:])]
    return lambda x: [x[part] for part in parts]


@rule("tile")
def _tile(op: Operation) -> Function:
    return functools.partial(np.tile, reps=(*op.options["reps"], 1))


@rule("pad")
def _pad(op: Operation) -> Function:
    """Padding that is negative cuts, so it is taken off afterwards."""
    shape = []
    inside = []
    kept = []
    for (low, high, gap), size in zip(op.options["padding_config"], op.shapes[0], strict=True):
        first = max(low, 0)
        extent = max(size + gap * (size - 1), 0)
        shape.append(first + extent + max(high, 0))
        inside.append(slice(first, first + extent, gap + 1))
        kept.append(slice(first - low, first + extent + high))

    def pad(x: np.ndarray, filling: np.ndarray) -> np.ndarray:
        whole = np.empty((*shape, max(x.shape[-1], filling.shape[-1])), x.dtype)
        whole[...] = filling
        whole[*inside] = x
        return whole[*kept]

    return pad


@rule("iota")
def _iota(op: Operation) -> Function:
    axis = op.options["dimension"]
    shape = op.shape
    counted = np.arange(shape[axis]).astype(op.dtype).reshape(-1, *[1] * (len(shape) - axis))
    return lambda: spread(counted, (*shape, 1))


@rule("empty", "empty2")
def _empty(op: Operation) -> Function:
    return lambda: np.zeros((*op.shape, 1), op.dtype)


@rule("dim_as_value")
def _length(op: Operation) -> Function:
    length = np.array([op.options["dim"]], op.dtype)
    return lambda: length


def _reduce(kind: str, op: Operation) -> Function:
    axes = tuple(op.options["axes"])
    dtype = op.dtype
    reduce = _REDUCTIONS[kind].reduce
    if kind in ("max", "min") and not math.prod(op.shapes[0]):
        ends = (-np.inf, np.inf) if dtype.kind == "f" else _integer_range(dtype)
        return lambda x: reduce(x, axes, initial=ends[kind == "min"])
    if kind == "sum" and dtype == np.float32:  # adding one row at a time would lose digits
        return lambda x: reduce(x, axes, np.float64).astype(dtype)
    return lambda x: reduce(x, axes, dtype)


def _integer_range(dtype: Any) -> tuple[int, int]:
    if dtype.kind == "b":
        return (0, 1)
    return (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _accumulate(kind: str, op: Operation) -> Function:
    axis = op.options["axis"]
    accumulate = _REDUCTIONS[kind].accumulate
    order = _along(axis, slice(None, None, -1 if op.options["reverse"] else 1))
    working = np.float64 if op.dtype.kind == "f" else op.dtype
    return lambda x: accumulate(x[order], axis, working)[order].astype(op.dtype, copy=False)


def _position(find: Function, op: Operation) -> Function:
    (axis,) = op.options["axes"]
    return lambda x: find(x, axis).astype(op.dtype, copy=False)


RULES.update({f"reduce_{kind}": functools.partial(_reduce, kind) for kind in _REDUCTIONS})
RULES.update({f"cum{k}": functools.partial(_accumulate, k) for k in ("sum", "prod", "max", "min")})
RULES.update({f.__name__: functools.partial(_position, f) for f in (np.argmax, np.argmin)})


@rule("sort")
def _sort(op: Operation) -> Function:
    axis = op.options["dimension"]
    keys = op.options["num_keys"]

    def sort(*values: Any) -> list[np.ndarray]:
        if len(values) == 1:
            return [np.sort(values[0], axis)]
        alike = in_step(values)
        order = np.lexsort(alike[:keys][::-1], axis)
        return [np.take_along_axis(value, order, axis) for value in alike]

    comparisons = comparisons_each(op.shape[axis], len(op.shapes))
    sort.work = ELEMENTS_PER_COMPARISON * comparisons  # type: ignore[attr-defined]
    return sort
