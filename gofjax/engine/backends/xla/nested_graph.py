"""The graph of a kernel, whose loops and branches are opened into blocks.

A node goes in the outermost loop that has what it reads, which is loop-invariant code motion.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from gofjax.engine.background import give_way
from gofjax.engine.graph.graph import Block, Graph, Node, Values, live_nodes
from gofjax.engine.graph.traits import is_known, traits_of


class NestedGraph(Graph):
    """`main` is the outermost block. `views` are in no block: each is redone where it is used."""

    def __init__(self, closed: Any) -> None:
        self.views: dict[int, Node] = {}
        # How many loops and branches each value is within, if any.
        self._depths: dict[int, int] = collections.defaultdict(int)
        # The nodes of each block that is open, and the deepest that none may be moved out of.
        self._open: list[list[Node]] = [[]]
        self._floor = 0
        super().__init__(closed)
        self.main = self.leading_to(self.outputs, self._open.pop())

    def behind(self, values: Iterable[int]) -> frozenset[int]:
        """The stored values that these are, or are views of."""
        own = (self.views[n].reads if n in self.views else [n] for n in values)
        return frozenset(itertools.chain(*own)).difference(self.constants)

    def leading_to(self, outputs: Sequence[int], nodes: Sequence[Node]) -> Block:
        """The block of those `nodes` that `outputs` depend on."""
        kept, read = live_nodes(nodes, self.behind(outputs), keep_effects=True)
        outside = read.difference(*(node.outputs for node in kept))
        return Block(kept, outputs, frozenset(outside))

    def _is_dropped(self, equation: Any) -> bool:
        traits = traits_of(equation.primitive)
        return traits.identity and not traits.directive

    def _add_operation(self, equation: Any, inputs: Values) -> Values:
        give_way()
        name = equation.primitive.name
        options = equation.params
        if equation.effects or not equation.outvars:
            return self._place(equation, inputs, len(self._open) - 1)
        if name == "while" and is_known(equation) and not options["cond_jaxpr"].out_avals[0].shape:
            return self._add_loop(equation, inputs)
        if name == "cond" and is_known(equation) and not options.get("branches_platforms"):
            return self._add_branch(equation, inputs)
        return super()._add_operation(equation, inputs)

    def _add_node(self, equation: Any, inputs: Values) -> Values:
        return self._place(equation, inputs, self._outermost(inputs))

    def _add_loop(self, equation: Any, inputs: Values) -> Values:
        options = equation.params
        first = options["cond_nconsts"]
        second = first + options["body_nconsts"]
        state = self._values_at(equation.outvars, len(self._open))
        test = self._add_block(options["cond_jaxpr"], inputs[:first] + state)
        body = self._add_block(options["body_jaxpr"], inputs[first:second] + state)
        outside = (test.reads | body.reads).difference(state).union(inputs[second:])
        return self._place(equation, inputs[second:], self._outermost(outside), (test, body), state)

    def _add_branch(self, equation: Any, inputs: Values) -> Values:
        """Nothing is moved out of a branch, which may never be taken."""
        floor = self._floor
        self._floor = len(self._open)
        branches = [self._add_block(branch, inputs[1:]) for branch in equation.params["branches"]]
        self._floor = floor
        return self._place(equation, inputs[:1], len(self._open) - 1, tuple(branches))

    def _add_block(self, closed: Any, inputs: Values) -> Block:
        self._open.append([])
        outputs = self._inline(closed, inputs)
        nodes = self._open.pop()
        depth = len(self._open)
        self._known = {k: own for k, own in self._known.items() if self._depths[own[0]] < depth}
        return self.leading_to(outputs, nodes)

    def _outermost(self, values: Iterable[int]) -> int:
        return max([self._floor, *(self._depths[n] for n in values)])

    def _place(
        self,
        equation: Any,
        inputs: Values,
        depth: int,
        blocks: tuple[Block, ...] = (),
        state: Values = (),
    ) -> Values:
        outputs = self._values_at(equation.outvars, depth)
        reads = self.behind(inputs).union(*(block.reads for block in blocks)).difference(state)
        node = Node(equation, inputs, outputs, reads, blocks, state)
        if node.traits.view:
            self.views[outputs[0]] = node
        else:
            self._open[depth].append(node)
        return outputs

    def _values_at(self, variables: Sequence[Any], depth: int) -> Values:
        values = self._new_values(variables)
        self._depths.update(dict.fromkeys(values, depth))
        return values
