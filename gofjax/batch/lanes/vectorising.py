"""Running a block of a program for some lanes side by side, as `vmap` would."""

import dataclasses
import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.lanes.fusion import worth_storing
from gofjax.batch.lanes.graph import Block, Graph, Step
from gofjax.batch.lanes.joint_sums import in_waves, summed
from gofjax.batch.lanes.operations import Value, applied, chosen, in_memory
from gofjax.core.records import Array, PyTree
from gofjax.host.elementwise import ELEMENTWISE

Known = dict[int, Value]
# On a GPU each pass of a loop goes through memory and back to the host, so a loop of so few steps
# makes several passes as one.
_LIGHT, _PASSES_TOGETHER = 64, 4


@dataclasses.dataclass(frozen=True)
class Vectoriser:
    graph: Graph
    lanes: int
    on_cpu: bool
    # Whether logarithms, powers and sines may differ from XLA's in their last digits.
    approximates: bool = True

    def run(self, block: Block, known: Known) -> list[Value]:
        """A block's outputs, given the values that it reads."""
        known, by_lane = dict(known), _spreading(block, {n for n in block.reads if known[n].varies})
        if self.on_cpu:
            self._take(block.steps, known, worth_storing(self.graph, block, by_lane, self.lanes))
            return self.read(block.outputs, known)
        read = functools.partial(self.read, known=known)
        for steps, groups in in_waves(self.graph, block, by_lane):
            self._take(steps, known, set())
            for sums in groups:
                totals = summed(self.graph, block, by_lane, sums, read, self.lanes)
                known.update(zip((step.outputs[0] for step in sums), totals, strict=True))
        return read(block.outputs)

    def _take(self, steps: list[Step], known: Known, stored: set[int]) -> None:
        for step in steps:
            for number, result in zip(step.outputs, self.step(step, known), strict=True):
                held = in_memory(result.array) if number in stored else result.array
                known[number] = Value(held, result.varies)

    def read(self, numbers: Sequence[int], known: Known) -> list[Value]:
        for number in numbers:
            if number in self.graph.constants:
                known[number] = Value(self.graph.constants[number], False)
            elif number not in known:
                (known[number],) = self.step(self.graph.views[number], known)
        return [known[number] for number in numbers]

    def step(self, step: Step, known: Known) -> list[Value]:
        operands = self.read(step.inputs, known)
        if step.blocks:
            return (self._loop if step.name == "while" else self._branch)(step, operands, known)
        return applied(step.equation, operands, self.lanes, self.on_cpu, self.approximates)

    def _arranged(self, values: Sequence[Value], vary: Sequence[bool]) -> list[Array]:
        pairs = zip(values, vary, strict=True)
        return [value.by_lane(self.lanes) if own else value.array for value, own in pairs]

    def _loop(self, step: Step, start: list[Value], known: Known) -> list[Value]:
        (test, body), varying = step.blocks, {n for n in step.reads if known[n].varies}
        varying |= {n for n, value in zip(step.state, start, strict=True) if value.varies}
        for _ in step.state:
            (uneven,), changed = (self._varies(block, varying) for block in step.blocks)
            varying |= {n for n, own in zip(step.state, changed, strict=True) if own or uneven}
            if varying.issuperset(step.state):
                break
        (uneven,) = self._varies(test, varying)
        vary = [n in varying for n in step.state]

        def within(block: Block, state: list[Array]) -> list[Value]:
            return self.run(
                block, known | dict(zip(step.state, map(Value, state, vary), strict=True))
            )

        def tested(state: list[Array]) -> PyTree:
            return within(test, state)[0].array, state

        light = len(body.steps) <= _LIGHT and all(s.name in ELEMENTWISE for s in body.steps)
        passes = _PASSES_TOGETHER if light and not self.on_cpu else 1

        def advance(now: PyTree) -> PyTree:
            for later in range(passes):
                new = self._arranged(within(body, now[1]), vary)
                now = tested(chosen(now[0], new, now[1]) if uneven or later else new)
            return now

        end = lax.while_loop(
            lambda now: jnp.any(now[0]), advance, tested(self._arranged(start, vary))
        )
        return list(map(Value, end[1], vary))

    def _branch(self, step: Step, operands: list[Value], known: Known) -> list[Value]:
        """A branch that no lane takes is skipped."""
        (index,), varying = operands, {n for n in step.reads if known[n].varies}
        by_lane = np.any([self._varies(block, varying) for block in step.blocks], 0)
        vary = (by_lane | index.varies).tolist()

        def taken(block: Block) -> list[Array]:
            return self._arranged(self.run(block, known), vary)

        if not index.varies:
            found = lax.switch(index.array, [functools.partial(taken, b) for b in step.blocks])
            return list(map(Value, found, vary))
        types = [self.graph.types[n] for n in step.outputs]
        found = self._arranged([Value(jnp.zeros(t.shape, t.dtype), False) for t in types], vary)
        for i, block in enumerate(step.blocks):

            def filled(old: list[Array], i: int = i, block: Block = block) -> list[Array]:
                return chosen(index.array == i, taken(block), old)

            needed = jnp.any(index.array == i)
            found = (
                lax.cond(needed, filled, lambda old: old, found) if block.steps else filled(found)
            )
        return list(map(Value, found, vary))

    def _varies(self, block: Block, varying: set[int]) -> list[bool]:
        varying = _spreading(block, varying)
        return [not varying.isdisjoint(self.graph.behind([n])) for n in block.outputs]


def _spreading(block: Block, varying: set[int]) -> set[int]:
    """The values that may differ from lane to lane, given those among the ones it reads."""
    varying = set(varying)
    for step in block.steps:
        if step.equation.effects or not varying.isdisjoint(step.reads):
            varying.update(step.outputs)
    return varying
