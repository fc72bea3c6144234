"""A traced program as numbered values: calls written out, and each step done once.

A step goes in the outermost loop that has what it reads, so nothing is recomputed on each pass.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from gofjax.host.primitives import is_known, traits_of

# Other identities say where a value is kept, or that it must be stored.
_UNCHANGED = frozenset({"stop_gradient", "copy"})
# These only change how an array is indexed, so they are redone wherever they are used.
_VIEWS = frozenset("broadcast_in_dim iota reshape slice squeeze transpose".split())


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """`reads` are the stored values behind its `inputs`, and behind those of its `blocks`.

    A loop's blocks are its test and its body, which know its state by the numbers in `state`.
    """

    equation: Any
    inputs: list[int]
    outputs: list[int]
    reads: frozenset[int]
    blocks: tuple["Block", ...] = ()
    state: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.equation.primitive.name


@dataclasses.dataclass(frozen=True)
class Block:
    """`reads` are the values that it needs from outside."""

    steps: list[Step]
    outputs: list[int]
    reads: frozenset[int]


class Graph:
    """The program's arguments are the first values."""

    def __init__(self, closed: Any) -> None:
        self.constants: dict[int, Any] = {}
        self.views: dict[int, Step] = {}
        self.types: list[Any] = []
        self._depths: list[int] = []
        self._known: dict[Any, list[int]] = {}
        # The steps of each block that is open, and the deepest that none may be moved out of.
        self._open: list[list[Step]] = []
        self._floor = 0
        self.main = self._block(closed, [self._new(aval, 0) for aval in closed.in_avals])

    def behind(self, numbers: Iterable[int]) -> frozenset[int]:
        """The stored values that these are, or are views of."""
        own = (self.views[n].reads if n in self.views else [n] for n in numbers)
        return frozenset(itertools.chain(*own)).difference(self.constants)

    def leading_to(self, outputs: Sequence[int], steps: Sequence[Step]) -> Block:
        """The block of those `steps` that `outputs` depend on."""
        read, kept = set(self.behind(outputs)), []
        for step in reversed(steps):
            if step.equation.effects or not read.isdisjoint(step.outputs):
                read = read.difference(step.outputs) | step.reads
                kept.append(step)
        return Block(kept[::-1], list(outputs), frozenset(read))

    def _block(self, closed: Any, inputs: list[int]) -> Block:
        self._open.append([])
        outputs, steps = self._add(closed, inputs), self._open.pop()
        depth = len(self._open)
        self._known = {k: own for k, own in self._known.items() if self._depths[own[0]] < depth}
        return self.leading_to(outputs, steps)

    def _add(self, closed: Any, inputs: list[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            numbers[variable] = self._constant(value, variable.aval)

        def read(atoms: Any) -> list[int]:
            return [
                self._constant(a.val, a.aval) if type(a) is Literal else numbers[a] for a in atoms
            ]

        for equation in jaxpr.eqns:
            results = self._operation(equation, read(equation.invars))
            numbers.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _operation(self, equation: Any, inputs: list[int]) -> list[int]:
        name, options, here = equation.primitive.name, equation.params, len(self._open) - 1
        known = is_known(equation)
        if known and (body := traits_of(equation.primitive).body):
            return self._add(options[body], inputs)
        if known and name in _UNCHANGED:
            return inputs
        if equation.effects or not equation.outvars:
            return self._step(equation, inputs, here)
        if known and name == "while" and not options["cond_jaxpr"].out_avals[0].shape:
            return self._loop(equation, inputs)
        if known and name == "cond" and not options.get("branches_platforms"):
            floor, self._floor = self._floor, here + 1
            branches = tuple(self._block(branch, inputs[1:]) for branch in options["branches"])
            self._floor = floor
            return self._step(equation, inputs[:1], here, branches)
        key = (equation.primitive, _identity(options), tuple(inputs))
        if key not in self._known:
            depth = max([self._floor, *(self._depths[n] for n in inputs)])
            self._known[key] = self._step(equation, inputs, depth)
        return self._known[key]

    def _loop(self, equation: Any, inputs: list[int]) -> list[int]:
        options, depth = equation.params, len(self._open)
        first, second = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
        state = [self._new(variable.aval, depth) for variable in equation.outvars]
        test = self._block(options["cond_jaxpr"], inputs[:first] + state)
        body = self._block(options["body_jaxpr"], inputs[first:second] + state)
        outside = (test.reads | body.reads).difference(state).union(inputs[second:])
        depth = max([self._floor, *(self._depths[n] for n in outside)])
        return self._step(equation, inputs[second:], depth, (test, body), tuple(state))

    def _step(
        self,
        equation: Any,
        inputs: list[int],
        depth: int,
        blocks: tuple[Block, ...] = (),
        state: tuple[int, ...] = (),
    ) -> list[int]:
        outputs = [self._new(variable.aval, depth) for variable in equation.outvars]
        reads = self.behind(inputs).union(*(block.reads for block in blocks)).difference(state)
        step = Step(equation, inputs, outputs, reads, blocks, state)
        if step.name in _VIEWS:
            self.views[outputs[0]] = step
        else:
            self._open[depth].append(step)
        return outputs

    def _constant(self, value: Any, aval: Any) -> int:
        plain = not aval.shape and isinstance(value, bool | int | float | np.ndarray | np.generic)
        key = (aval, np.asarray(value).tobytes()) if plain else id(value)
        if key not in self._known:
            self._known[key] = [self._new(aval, 0)]
            self.constants[self._known[key][0]] = value
        return self._known[key][0]

    def _new(self, aval: Any, depth: int) -> int:
        self.types.append(aval)
        self._depths.append(depth)
        return len(self.types) - 1


def _identity(options: dict[str, Any]) -> Any:
    """The same for equal options. Those that cannot be hashed are equal only to themselves."""
    try:
        hash(own := tuple(options.items()))
    except TypeError:
        return id(options)
    return own
