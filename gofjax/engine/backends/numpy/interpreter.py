"""Running a function with NumPy for as long as that is quicker than preparing a rival back end.

This is the ski-rental problem, and the choice rests on counted work. A long run waits for its
rival. Calls that recur do not: it is prepared in the background, and takes over once it is ready.
The thresholds are the project's own, set on the cold benchmarks.
"""

import collections
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gofjax.engine import background
from gofjax.engine.backends.interface import Backend, Cost, Declined, Extent
from gofjax.engine.backends.numpy.meter import (
    ELEMENTS_PER_COMPARISON,
    MULTIPLICATIONS_PER_ELEMENT,
    SECONDS_PER_ELEMENT,
    Meter,
    OverBudget,
)
from gofjax.engine.backends.numpy.program import NumpyProgram
from gofjax.engine.backends.staging import Staged
from gofjax.engine.base.collector import collector_paused
from gofjax.engine.base.devices import is_resident
from gofjax.engine.base.keys import is_key
from gofjax.engine.base.records import PyTree
from gofjax.engine.base.settings import note_compiling, note_fault
from gofjax.engine.graph.traits import Unsupported

# NumPy holds every intermediate value, where XLA might never store one this large.
MOST_ELEMENTS = 2**23
# Values larger than this leave the cache, which slows each element by the factor below.
_CACHED_ELEMENTS = 2**20
_UNCACHED_SLOWDOWN = 3
# A loop is expected to run about this often, and a repeated call to come this often again.
_PASSES = 5.5
_CALLS_TO_COME = 5
# A run that recurs is part of a study, so each so far promises this many more.
_RUNS_FOR_EACH = 3
# So many calls are remembered, to tell a repeat from a call with new values.
_RECENT_CALLS = 8
# They are compared in about so many entries of each array.
_COMPARED = 4096
# Whatever the cause, XLA can still give the answer, or the error that a user should see.
GIVES_WAY_ON: tuple[type[Exception], ...] = (Exception,)


class Interpreter:
    """A staged function, and the work that it has cost so far.

    With `batched`, it is a lane of a long run. With no `rival`, it runs however long that takes.
    """

    def __init__(self, staged: Staged, rival: Backend | None, batched: bool) -> None:
        self._name = staged.name
        self._lengths = staged.lengths
        self._structure = jax.tree.structure(staged.trace.results)
        self._batched = batched
        # Someone who has asked for NumPy wants to see its faults.
        self._faults = () if rival is None else GIVES_WAY_ON
        self._spent = 0.0
        self._calls = 0
        self._preparation: background.Preparation | None = None
        self._recent: collections.deque[int] = collections.deque(maxlen=_RECENT_CALLS)
        prepared = staged.trace.prepared
        if NumpyProgram not in prepared:
            prepared[NumpyProgram] = self._prepare(staged.trace.jaxpr)
        self._program = prepared[NumpyProgram]
        self.has_given_way = self._program is None
        if self._program is not None:
            self.extent: Extent = self._program.extent(self._lengths)
            self._budget = math.inf
            if rival is not None:
                self._budget = _break_even(self.extent, rival.cost(self.extent, batched))

    def accepts(
        self, leaves: Sequence[Any], prepare: Callable[[], object], follows: bool = False
    ) -> bool:
        """Count a call, and say whether it is worth trying. Once one is not, no later one is.

        `prepare` gets the rival ready. A call that `follows` another in the same analysis is judged
        by the work so far alone.
        """
        if self.has_given_way:
            return False
        if self._budget < math.inf and any(map(is_resident, leaves)):
            note_compiling(self._name, "its data are on the device")
            return False
        to_come = _CALLS_TO_COME + _RUNS_FOR_EACH * self._calls * self._batched
        expected = self._spent
        if not follows:
            expected *= 1 + to_come / max(self._calls, 1)
            self._calls += 1
        too_slow = _PASSES * seconds_to_run(self.extent) >= self._budget
        if too_slow or self.extent.largest > MOST_ELEMENTS:
            self._give_way("its arrays are large")
            return False
        # The first repeat of a call goes as that did, and so gives the very same digits.
        call = hash(tuple(_content(leaf) for leaf in leaves if leaf is not None))
        self._recent.append(call)
        if self._preparation is None and expected >= self._budget:
            self._preparation = background.in_background(prepare)
        if self._preparation and self._preparation.is_over and self._recent.count(call) != 2:
            self._give_way(f"it has been called {self._calls} times")
        return not self.has_given_way

    def could_run(self, lanes: float) -> bool:
        """Whether so many lanes, with each loop taken once, are quicker than the rival."""
        return lanes * seconds_to_run(self.extent) < self._budget

    def operands(self, leaves: Sequence[Any]) -> list[np.ndarray]:
        return self._program.operands(leaves)

    def run(
        self,
        operands: Sequence[np.ndarray],
        calls: float = 1,
        scale: float = 1,
        abandoned: threading.Event | None = None,
    ) -> tuple[PyTree, Meter]:
        """The results, with their lanes last, and what they cost.

        It declines by the cost of a whole job: `calls` like this, with `scale` times its elements.
        """
        meter = Meter(self._lengths, self._budget, calls, scale * _slowdown(self.extent), abandoned)
        try:
            with background.foreground():
                results = self._program(meter, operands)
        except OverBudget:
            if abandoned is None or not abandoned.is_set():
                self._give_way("it would take longer than compiling")
        except Unsupported as lack:
            self._give_way(f"NumPy has no rule for {lack}")
        except self._faults:
            self.has_given_way = True
            note_fault(self._name)
        else:
            self._spent += meter.seconds
            return jax.tree.unflatten(self._structure, results), meter
        raise Declined

    def _prepare(self, closed: Any) -> NumpyProgram | None:
        try:
            with collector_paused():
                return NumpyProgram(closed)
        except Unsupported as lack:
            note_compiling(self._name, f"NumPy has no rule for {lack}")
        except self._faults:
            note_fault(self._name)
        return None

    def _give_way(self, reason: str) -> None:
        self.has_given_way = True
        note_compiling(self._name, reason)


def seconds_to_run(extent: Extent) -> float:
    """For the arithmetic of one lane, with each loop taken once."""
    elements = extent.elements * _slowdown(extent)
    elements += extent.multiplications // MULTIPLICATIONS_PER_ELEMENT
    elements += extent.comparisons * ELEMENTS_PER_COMPARISON
    return elements * SECONDS_PER_ELEMENT


def _break_even(extent: Extent, rival: Cost) -> float:
    """The seconds of work here in which the rival would have been prepared, and done the same."""
    own = seconds_to_run(extent)
    if not rival.to_run:
        return rival.to_prepare
    if rival.to_run >= own:
        return math.inf
    return rival.to_prepare * own / (own - rival.to_run)


def _slowdown(extent: Extent) -> int:
    if extent.largest > _CACHED_ELEMENTS:
        return _UNCACHED_SLOWDOWN
    return 1


def _content(leaf: Any) -> bytes:
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    if array.size > _COMPARED:
        array = array.flat[:: array.size // _COMPARED]
    return array.tobytes()
