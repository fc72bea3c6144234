"""Running a function with NumPy for as long as that is quicker than compiling it.

The choice rests on counted work and never on a clock, so a script takes the same path each time.
"""

import collections
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gofjax.core.engine import chosen_engine, note_compiling, note_fault, settings
from gofjax.core.lengths import holds_names, with_named_lengths
from gofjax.core.program_cache import remember, signature
from gofjax.core.records import PyTree
from gofjax.core.trace_cache import TraceBudget
from gofjax.host.collector import collector_paused
from gofjax.host.meter import SECONDS_PER_ELEMENT, Meter, OverBudget
from gofjax.host.operation import Unsupported
from gofjax.host.program import HostProgram
from gofjax.host.sizes import Lengths, resolved

# What XLA takes on a CPU, for a program and for each of its equations.
SECONDS_TO_COMPILE = (0.04, 0.75e-3)
# A batched kernel takes this many times as long.
_KERNEL = 4
# NumPy holds every intermediate value, where XLA might never store one this large.
MOST_ELEMENTS = 2**23
# Values larger than this leave the cache, which slows each element by the factor below.
_CACHED_ELEMENTS = 2**20
_UNCACHED_SLOWDOWN = 3
# A loop is expected to run at least this often, and a repeated call to come this often again.
_PASSES = 4
_CALLS_TO_COME = 5
# A run that recurs is part of a study, so each so far promises this many more.
_RUNS_FOR_EACH = 3
# Whatever the cause, XLA can still give the answer, or the error that a user should see.
GIVES_WAY_ON: tuple[type[Exception], ...] = (Exception,)
# A solver adds some hundreds, many of which the next one uses.
_PROGRAMS = TraceBudget(16_384)

# From a tree's structure, the jitted function of its leaves.
Flatten = Callable[[Any], Callable[..., Any]]


@dataclasses.dataclass(frozen=True)
class _Trace:
    program: HostProgram | None
    results: PyTree


class Interpretation:
    """A function for arguments of one signature, and the work that it has cost so far.

    `identity` tells the function from others. With `batched`, it is a lane of a long run.
    """

    def __init__(self, identity: Any, flat: Flatten, args: PyTree, batched: bool = False) -> None:
        leaves, structure = jax.tree.flatten(args)
        self.jitted = flat(structure)
        self._name = self.jitted.__name__
        trace, self._lengths = _for_any_length(identity, flat, args)
        trace = trace or _traced(self.jitted, leaves)
        self._program, self._results = trace.program, trace.results
        self.outgrown = trace.program is None
        self._spent, self._calls, self._batched = 0.0, 0, batched
        self._recent: collections.deque[int] = collections.deque(maxlen=8)
        if self._program is not None:
            self.extent = self._program.extent(self._lengths)
            fixed, each = SECONDS_TO_COMPILE
            self._compiling = (fixed + each * self.extent.equations) * (_KERNEL if batched else 1)
            if chosen_engine() == "numpy":
                self._compiling = math.inf

    @functools.cached_property
    def results(self) -> PyTree:
        """Their shapes and types."""
        return jax.tree.map(
            lambda r: jax.ShapeDtypeStruct(resolved(r.shape, self._lengths), r.dtype), self._results
        )

    def begin(self, leaves: Sequence[Any]) -> bool:
        """Count a call, and say whether it is worth trying. Once one is not, no later one is."""
        if self.outgrown:
            return False
        once = self.extent.elements * SECONDS_PER_ELEMENT * self._slowdown
        to_come = _CALLS_TO_COME + _RUNS_FOR_EACH * self._calls * self._batched
        expected = self._spent * (1 + to_come / max(self._calls, 1))
        self._calls += 1
        if _PASSES * once >= self._compiling or self.extent.largest > MOST_ELEMENTS:
            self._give_way("its arrays are large")
            return False
        # The first repeat of a call goes as that did, and so gives the very same digits.
        self._recent.append(call := hash(tuple(map(_content, leaves))))
        if expected >= self._compiling and self._recent.count(call) != 2:
            self._give_way(f"it has been called {self._calls} times")
        return not self.outgrown

    def operands(self, leaves: Sequence[Any]) -> list[np.ndarray]:
        assert self._program is not None
        return self._program.operands(leaves)

    def __call__(
        self,
        operands: Sequence[np.ndarray],
        calls: float = 1,
        scale: float = 1,
        abandoned: threading.Event | None = None,
    ) -> tuple[PyTree, Meter] | None:
        """The results, with their lanes last, and what they cost; or None if XLA should do it.

        That is judged for a whole job: `calls` like this one, with `scale` times its elements.
        """
        assert self._program is not None
        meter = Meter(self._lengths, self._compiling, calls, scale * self._slowdown, abandoned)
        try:
            results = self._program(meter, operands)
        except OverBudget:
            if abandoned is None or not abandoned.is_set():
                self._give_way("it would take longer than compiling")
        except Unsupported as lack:
            self._give_way(f"NumPy has no rule for {lack}")
        except _faults():
            self.outgrown = True
            note_fault(self._name)
        else:
            self._spent += meter.seconds
            return jax.tree.unflatten(jax.tree.structure(self._results), results), meter
        return None

    def _give_way(self, reason: str) -> None:
        self.outgrown = True
        note_compiling(self._name, reason)

    @property
    def _slowdown(self) -> int:
        return _UNCACHED_SLOWDOWN if self.extent.largest > _CACHED_ELEMENTS else 1


def _faults() -> tuple[type[Exception], ...]:
    """Those that XLA covers up. Someone who has asked for NumPy wants to see them."""
    return () if chosen_engine() == "numpy" else GIVES_WAY_ON


def _content(leaf: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()


def _for_any_length(identity: Any, flat: Flatten, args: PyTree) -> tuple[_Trace | None, Lengths]:
    if chosen_engine() == "xla":  # which compiles for each length
        return None, ()
    try:
        named, lengths = with_named_lengths(args)
    except Unsupported:
        return None, ()
    if not lengths:
        return None, ()
    leaves, structure = jax.tree.flatten(named)

    def attempt() -> _Trace | None:
        try:
            trace = _traced(flat(structure), leaves)
        except Exception:  # if a name is not the cause, the plain trace will raise it again
            return None
        return None if holds_names(trace.results) else trace

    trace = remember((_Trace, identity, structure, signature(leaves), settings()), attempt)
    return trace, lengths if trace else ()


@collector_paused()
def _traced(function: Callable[..., Any], leaves: list[Any]) -> _Trace:
    with _PROGRAMS.counting():
        closed, results = jax.make_jaxpr(function, return_shape=True)(*leaves)
    if chosen_engine() == "xla":
        return _Trace(None, results)
    try:
        return _Trace(HostProgram(closed), results)
    except Unsupported as lack:
        note_compiling(function.__name__, f"NumPy has no rule for {lack}")
    except _faults():
        note_fault(function.__name__)
    return _Trace(None, results)


def lane_of(results: PyTree, lane: int) -> PyTree:
    """Copies, since a result may be a view of an argument or of a constant."""
    return jax.tree.map(lambda result: np.array(result[..., lane % result.shape[-1]]), results)
