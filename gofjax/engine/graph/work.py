"""The arithmetic in an operation that does far more of it than its result shows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

# Both back ends sort so many values, with nothing carried along, in vector instructions.
MOST_SORTED_IN_VECTORS = 2048

Shape = Sequence[Any]


def summed_lengths(options: Mapping[str, Any], left: Shape) -> tuple[Any, ...]:
    """Those of the axes that a matrix product sums over, whose sizes may be named."""
    (summed, _), _ = options["dimension_numbers"]
    return tuple(left[axis] for axis in summed)


def comparisons_each(length: int, operands: int) -> int:
    """For each value in a sort, where they are made one at a time."""
    if operands == 1 and length <= MOST_SORTED_IN_VECTORS:
        return 0
    return math.ceil(math.log2(max(length, 1)))
