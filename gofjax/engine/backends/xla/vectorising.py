"""Running a block of a program for some lanes side by side, as `vmap` would."""

import dataclasses
import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.xla.fusion import worth_storing
from gofjax.engine.backends.xla.joint_sums import by_dependency_level, summed
from gofjax.engine.backends.xla.nested_graph import NestedGraph
from gofjax.engine.backends.xla.operations import Value, applied, chosen, in_memory
from gofjax.engine.background import give_way
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.graph.graph import Block, Node

Known = dict[int, Value]
# On a GPU each pass of a loop goes through memory and back to the host, so a loop of so few steps
# makes several passes as one.
_LIGHT_LOOP = 64
_PASSES_TOGETHER = 4


@dataclasses.dataclass(frozen=True)
class Vectoriser:
    graph: NestedGraph
    lanes: int
    on_cpu: bool
    # Whether logarithms, powers and sines may differ from XLA's in their last digits.
    approximates: bool = True

    def run(self, block: Block, known: Known) -> list[Value]:
        """A block's outputs, given the values that it reads."""
        by_lane = _spreading(block, {n for n in block.reads if known[n].varies})
        known = dict(known)
        if self.on_cpu:
            self._take(block.nodes, known, worth_storing(self.graph, block, by_lane, self.lanes))
            return self.read(block.outputs, known)
        read = functools.partial(self.read, known=known)
        for nodes, groups in by_dependency_level(self.graph, block, by_lane):
            self._take(nodes, known, set())
            for sums in groups:
                totals = summed(self.graph, block, by_lane, sums, read, self.lanes)
                known.update(zip((node.outputs[0] for node in sums), totals, strict=True))
        return read(block.outputs)

    def _take(self, nodes: list[Node], known: Known, stored: set[int]) -> None:
        for node in nodes:
            give_way()
            for number, result in zip(node.outputs, self.apply(node, known), strict=True):
                held = in_memory(result.array) if number in stored else result.array
                known[number] = Value(held, result.varies)

    def read(self, numbers: Sequence[int], known: Known) -> list[Value]:
        for number in numbers:
            if number in self.graph.constants:
                known[number] = Value(self.graph.constants[number], False)
            elif number not in known:
                (known[number],) = self.apply(self.graph.views[number], known)
        return [known[number] for number in numbers]

    def apply(self, node: Node, known: Known) -> list[Value]:
        operands = self.read(node.inputs, known)
        if node.blocks:
            return (self._loop if node.name == "while" else self._branch)(node, operands, known)
        return applied(node.equation, operands, self.lanes, self.on_cpu, self.approximates)

    def _arranged(self, values: Sequence[Value], vary: Sequence[bool]) -> list[Array]:
        pairs = zip(values, vary, strict=True)
        return [value.by_lane(self.lanes) if own else value.array for value, own in pairs]

    def _loop(self, node: Node, start: list[Value], known: Known) -> list[Value]:
        test, body = node.blocks
        varying = {n for n in node.reads if known[n].varies}
        varying |= {n for n, value in zip(node.state, start, strict=True) if value.varies}
        for _ in node.state:
            (uneven,), changed = (self._varies(block, varying) for block in node.blocks)
            varying |= {n for n, own in zip(node.state, changed, strict=True) if own or uneven}
            if varying.issuperset(node.state):
                break
        (uneven,) = self._varies(test, varying)
        vary = [n in varying for n in node.state]

        def within(block: Block, state: list[Array]) -> list[Value]:
            return self.run(
                block, known | dict(zip(node.state, map(Value, state, vary), strict=True))
            )

        def tested(state: list[Array]) -> PyTree:
            return within(test, state)[0].array, state

        light = len(body.nodes) <= _LIGHT_LOOP and all(s.traits.elementwise for s in body.nodes)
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

    def _branch(self, node: Node, operands: list[Value], known: Known) -> list[Value]:
        """A branch that no lane takes is skipped."""
        (index,) = operands
        varying = {n for n in node.reads if known[n].varies}
        by_lane = np.any([self._varies(block, varying) for block in node.blocks], 0)
        vary = (by_lane | index.varies).tolist()

        def taken(block: Block) -> list[Array]:
            return self._arranged(self.run(block, known), vary)

        if not index.varies:
            found = lax.switch(index.array, [functools.partial(taken, b) for b in node.blocks])
            return list(map(Value, found, vary))
        types = [self.graph.types[n] for n in node.outputs]
        found = self._arranged([Value(jnp.zeros(t.shape, t.dtype), False) for t in types], vary)
        for i, block in enumerate(node.blocks):

            def filled(old: list[Array], i: int = i, block: Block = block) -> list[Array]:
                return chosen(index.array == i, taken(block), old)

            needed = jnp.any(index.array == i)
            if block.nodes:
                found = lax.cond(needed, filled, lambda old: old, found)
            else:
                found = filled(found)
        return list(map(Value, found, vary))

    def _varies(self, block: Block, varying: set[int]) -> list[bool]:
        varying = _spreading(block, varying)
        return [not varying.isdisjoint(self.graph.behind([n])) for n in block.outputs]


def _spreading(block: Block, varying: set[int]) -> set[int]:
    """The values that may differ from lane to lane, given those among the ones it reads."""
    varying = set(varying)
    for node in block.nodes:
        if node.equation.effects or not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    return varying
