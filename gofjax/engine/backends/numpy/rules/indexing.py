"""Reading and writing at computed places, which each lane may choose differently."""

import functools
import math
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from gofjax.engine.backends.numpy.rules.operation import (
    RULES,
    Function,
    Operation,
    Shape,
    in_step,
    rule,
    spread,
)
from gofjax.engine.graph.traits import Unsupported

_UPDATES: dict[str, Any] = {
    "scatter": None,
    "scatter-add": np.add,
    "scatter-sub": np.subtract,
    "scatter-mul": np.multiply,
    "scatter-min": np.minimum,
    "scatter-max": np.maximum,
}


class _Windows:
    """The flat positions in an operand of some windows, laid out as a gather's result is."""

    def __init__(
        self,
        operand: Shape,
        sizes: Shape,
        result: Shape,
        window_axes: Shape,
        dropped: Shape,
        indexed: Shape,
        paired: dict[int, int],
    ) -> None:
        """`dropped` axes of the operand are not among the result's `window_axes`. Indices run
        along its `indexed` axes, and `paired` gives an axis of the indices for each batch axis.
        """
        strides = [math.prod(operand[axis + 1 :]) for axis in range(len(operand))]
        others = [axis for axis in range(len(result)) if axis not in window_axes]
        kept = [axis for axis in range(len(operand)) if axis not in dropped and axis not in paired]
        self._within = np.zeros((1,) * (len(result) + 1), np.intp)
        for own, axis in [
            *zip(kept, window_axes, strict=True),
            *((own, others[axis]) for own, axis in paired.items()),
        ]:
            steps = np.arange(result[axis]) * strides[own]
            self._within = self._within + steps.reshape(-1, *[1] * (len(result) - axis))
        self._placed = tuple(slice(None) if a in others else None for a in range(len(result)))
        self._axes = [(strides[axis], operand[axis] - sizes[axis]) for axis in indexed]
        self._last: tuple[Any, ...] = (None,)

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The positions, with windows moved inside; and which had to be, if any."""
        last = self._last
        if indices is last[0]:  # as it is when they are constant
            return last[1]
        positions = self._within
        outside = None
        for i, (stride, most) in enumerate(self._axes):
            start = indices[..., i, :][self._placed].astype(np.intp, copy=False)
            if start.size and (start.min() < 0 or start.max() > most):
                beyond = (start < 0) | (start > most)
                start = start.clip(0, most)
                outside = beyond if outside is None else outside | beyond
            positions = positions + (start if stride == 1 else start * stride)
        if indices.shape[-1] == 1:
            self._last = indices, (positions, outside)
        return positions, outside


def _read(operand: np.ndarray, positions: np.ndarray) -> np.ndarray:
    lanes = operand.shape[-1]
    if positions.shape[-1] == 1:
        return operand.reshape(-1, lanes).take(positions[..., 0], 0)
    return operand.take(positions if lanes == 1 else positions * lanes + np.arange(lanes))


def _written(
    operand: np.ndarray, positions: np.ndarray, updates: np.ndarray, combine: Any, skip: Any = None
) -> np.ndarray:
    lanes = max(value.shape[-1] for value in (operand, positions, updates))
    result = np.empty((*operand.shape[:-1], lanes), operand.dtype)
    result[...] = operand
    shape = (*updates.shape[:-1], lanes)
    places = spread(positions * lanes + np.arange(lanes), shape)
    updates = spread(updates, shape)
    if skip is not None:
        places, updates = (value[~spread(skip, shape)] for value in (places, updates))
    if combine is None:
        result.reshape(-1)[places] = updates
    else:
        combine.at(result.reshape(-1), places.reshape(-1), updates.reshape(-1))
    return result


def _mode(op: Operation) -> GatherScatterMode:
    """What becomes of an index that is out of bounds."""
    mode = op.options["mode"]
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise Unsupported(f"indexing in the mode {mode.name}")
    return mode


@rule("gather")
def _gather(op: Operation) -> Function:
    numbers = op.options["dimension_numbers"]
    shape = op.shape
    windows = _Windows(
        op.shapes[0],
        op.options["slice_sizes"],
        shape,
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)),
    )
    fills = _mode(op) == GatherScatterMode.FILL_OR_DROP

    def gather(operand: np.ndarray, indices: np.ndarray) -> np.ndarray:
        positions, outside = windows(indices)
        found = _read(operand, spread(positions, (*shape, positions.shape[-1])))
        if outside is None or not fills:
            return found
        return np.where(outside, op.dtype.type(op.options["fill_value"]), found)

    return gather


def _scatter(combine: Any, op: Operation) -> Function:
    numbers = op.options["dimension_numbers"]
    operand, _, updates = op.shapes
    batches = numbers.operand_batching_dims, numbers.scatter_indices_batching_dims
    supply = (updates[axis] for axis in numbers.update_window_dims)
    thin = {*numbers.inserted_window_dims, *batches[0]}
    windows = _Windows(
        operand,
        tuple(1 if axis in thin else next(supply) for axis in range(len(operand))),
        updates,
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        dict(zip(*batches, strict=True)),
    )
    drops = _mode(op) != GatherScatterMode.CLIP

    def scatter(operand: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        positions, outside = windows(indices)
        return _written(operand, positions, updates, combine, outside if drops else None)

    return scatter


RULES.update({name: functools.partial(_scatter, how) for name, how in _UPDATES.items()})


def _one_window(operand: Shape, sizes: Shape) -> tuple[Function, Function]:
    """From its starts: a window as slices, or None if lanes differ; and as flat positions."""
    axes = tuple(range(len(operand)))
    windows = functools.cache(lambda: _Windows(operand, sizes, sizes, axes, (), axes, {}))

    def slices(starts: Any) -> tuple[slice, ...] | None:
        if any(start.size > 1 for start in starts):
            return None
        firsts = (min(max(s.item(), 0), n - k) for s, n, k in zip(starts, operand, sizes))  # noqa: B905
        return tuple(slice(first, first + k) for first, k in zip(firsts, sizes, strict=True))

    return slices, lambda starts: windows()(np.array(in_step(starts)))[0]


@rule("dynamic_slice")
def _dynamic_slice(op: Operation) -> Function:
    slices, positions = _one_window(op.shapes[0], op.shape)

    def cut(operand: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        window = slices(starts)
        if window is None:
            return _read(operand, positions(starts))
        return operand[window]

    return cut


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Operation) -> Function:
    slices, positions = _one_window(op.shapes[0], op.shapes[1])

    def update(operand: np.ndarray, part: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        if (window := slices(starts)) is None:
            return _written(operand, positions(starts), part, None)
        result = in_step([operand, part])[0].copy()
        result[window] = part
        return result

    return update
