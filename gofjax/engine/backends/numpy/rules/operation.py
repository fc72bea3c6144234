"""What the rules are given, and the table of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Function = Callable[..., Any]


class Operation(NamedTuple):
    """A primitive's options, the shapes and types of its operands, and those of its results."""

    options: dict[str, Any]
    shapes: list[Shape]
    dtypes: list[np.dtype]
    result_shapes: list[Shape]
    dtype: np.dtype
    # Which results are used. The function may give None for the others.
    wanted: tuple[bool, ...]

    @property
    def shape(self) -> Shape:
        return self.result_shapes[0]


Rule = Callable[[Operation], Function]

# Each makes the NumPy function for an operation. If the primitive has several results, so has that.
RULES: dict[str, Rule] = {}
# These rules read no shape, and their functions take operands that are not yet broadcast.
ELEMENTWISE: dict[str, Rule] = {}


def rule(*names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    def register(make: Rule) -> Rule:
        table.update(dict.fromkeys(names, make))
        return make

    return register


def spread(value: np.ndarray, shape: Shape) -> np.ndarray:
    """The value broadcast to `shape`, which includes the lanes."""
    if value.shape == shape:
        return value
    whole = np.empty(shape, value.dtype)
    whole[...] = value
    return whole


def in_step(values: Any) -> list[np.ndarray]:
    """The values, each with as many lanes as any has."""
    lanes = max(value.shape[-1] for value in values)
    return [spread(value, (*value.shape[:-1], lanes)) for value in values]
