"""Counting the work that NumPy does. Unlike a clock, a count is the same on every run."""

import dataclasses
import math
import threading

import numpy as np

from gofjax.engine.graph.sizes import Lengths

# Measured on a CPU: a call of NumPy from a routine, and an element of plain arithmetic.
SECONDS_PER_STEP = 1.2e-6
SECONDS_PER_ELEMENT = 0.7e-9
# An element of these counts as so many.
WEIGHTS: dict[object, int] = dict.fromkeys(
    (np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tanh), 7
)
# So many multiplications within a matrix product count as one. A comparison in a sort counts as
# the second.
MULTIPLICATIONS_PER_ELEMENT = 14
ELEMENTS_PER_COMPARISON = 5


class OverBudget(Exception):
    """Compiling would have been quicker."""


@dataclasses.dataclass(slots=True)
class Meter:
    """One call's lengths, and its work so far.

    It stops the call once `calls` like it, with `scale` times its elements in all, would take more
    than `budget` seconds, or once it is `abandoned`.
    """

    lengths: Lengths = ()
    budget: float = math.inf
    calls: float = 1
    scale: float = 1
    abandoned: threading.Event | None = None
    steps: int = 0
    elements: int = 0
    # Whether the last step may have made subnormal numbers.
    underflowed: bool = False

    @property
    def seconds(self) -> float:
        return SECONDS_PER_STEP * self.steps + SECONDS_PER_ELEMENT * self.elements

    def note_underflow(self, *_: object) -> None:
        self.underflowed = True

    def charge(self, steps: int, elements: int) -> None:
        self.steps += steps
        self.elements += elements
        overhead = SECONDS_PER_STEP * self.steps * self.calls
        if overhead + SECONDS_PER_ELEMENT * self.elements * self.scale > self.budget:
            raise OverBudget
        if self.abandoned is not None and self.abandoned.is_set():
            raise OverBudget
