"""The graph of a user's function, which keeps every operation as the user wrote it."""

import functools
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.arrays import is_traced
from gofjax.engine.base.jax_internals import expansion_of, is_plain_composite
from gofjax.engine.base.keys import is_key
from gofjax.engine.base.records import Array
from gofjax.engine.graph.graph import Call, Graph, Values, live_nodes
from gofjax.engine.graph.marks import LAPACK_GUARD


class SnapshotGraph(Graph):
    """Calls with derivative rules stay whole, and each constant is a copy with a value of its own.

    So the nodes do not depend on which constants happen to be equal. Scalars that are written in
    the code are `literals`, which are part of it. The other `constants` can be swapped for others.
    """

    def __init__(self, closed: Any) -> None:
        self.literals: dict[int, Any] = {}
        super().__init__(closed)

    def eliminate_dead_code(self) -> None:
        """What is left is numbered afresh, so that nothing shows what was dropped."""
        nodes, read = live_nodes(self.nodes, self.outputs)
        kept = sorted(read.union(self.inputs, *(node.outputs for node in nodes)))
        numbers = {old: new for new, old in enumerate(kept)}

        def renumbered(values: Values) -> Values:
            return tuple([numbers[value] for value in values])

        for node in nodes:
            node.inputs = node.reads = renumbered(node.inputs)
            node.outputs = renumbered(node.outputs)
        self.nodes = nodes
        self.outputs = renumbered(self.outputs)
        self.types = [self.types[old] for old in kept]
        self.literals = {numbers[n]: value for n, value in self.literals.items() if n in read}
        self.constants = {numbers[n]: value for n, value in self.constants.items() if n in read}

    def _call_to_inline(self, equation: Any) -> Call | None:
        if equation.primitive.name == "jit":
            return Call(equation.params["jaxpr"], equation.invars)
        if is_plain_composite(equation):
            return Call(expansion_of(equation), equation.invars)
        return None

    def _is_dropped(self, equation: Any) -> bool:
        """Other identities matter to a derivative, as `stop_gradient` does."""
        return equation.primitive is LAPACK_GUARD

    def _add_operation(self, equation: Any, inputs: Values) -> Values:
        return self._add_node(equation, inputs)

    def _add_literal(self, literal: Any) -> int:
        number = self._add_constant(literal.val, literal.aval)
        if number in self.constants and not literal.aval.shape:
            self.literals[number] = self.constants.pop(number)
        return number

    def _add_constant(self, value: Any, aval: Any) -> int:
        if is_key(value):
            return self._add_key(value)
        if not isinstance(value, jax.Array | int | float | complex):
            value = np.array(value)  # a copy: the user may change theirs in place
        return self._new_constant(value, aval)

    def _add_key(self, key: Array) -> int:
        """A random key is kept as its words, which unlike it can be copied, hashed and saved."""
        if is_traced(key):
            words: Array = jax.random.key_data(key)
        else:
            with jax.core.eval_context():
                words = np.array(jax.random.key_data(key))
        wrap = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(key))
        closed = jax.make_jaxpr(wrap)(words)
        return self._inline(closed, [self._add_constant(words, closed.in_avals[0])])[0]
