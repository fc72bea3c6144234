"""The one intermediate form: a jaxpr as a list of operations on numbered values.

Building a `Graph` inlines calls, drops identities and eliminates common subexpressions, in one
sweep. `live_nodes` eliminates dead code. A snapshot and each back end have a subclass, which says
only where it differs: what to inline, and what to make of loops and constants.
"""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from gofjax.engine.graph.traits import Traits, is_known, traits_of

Values = tuple[int, ...]


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    """One operation. `reads` are the values that must have been computed before it.

    Those are its inputs, unless its graph has opened it into `blocks`. A loop's blocks are its test
    and its body, which know its state by the numbers in `state`.
    """

    equation: Any
    inputs: Values
    outputs: Values
    reads: Collection[int]
    blocks: tuple["Block", ...] = ()
    state: Values = ()

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def traits(self) -> Traits:
        return traits_of(self.equation.primitive)


@dataclasses.dataclass(frozen=True)
class Block:
    """Some nodes in order. `reads` are the values that they need from outside."""

    nodes: list[Node]
    outputs: Sequence[int]
    reads: frozenset[int]


class Call(NamedTuple):
    """A jaxpr that an equation only calls, and those of its operands that it passes on."""

    body: Any
    operands: Sequence[Any]


class Graph:
    """A closed jaxpr. Values are numbered from its inputs, and `types` has the type of each."""

    def __init__(self, closed: Any) -> None:
        self.types: list[Any] = []
        self.constants: dict[int, Any] = {}
        self.nodes: list[Node] = []
        # The values of each operation and constant so far, by what it computes.
        self._known: dict[Hashable, Values] = {}
        self.inputs = self._new_values(closed.jaxpr.invars)
        self.outputs = self._inline(closed, self.inputs)

    def _call_to_inline(self, equation: Any) -> Call | None:
        return call_in(equation)

    def _is_dropped(self, equation: Any) -> bool:
        """Whether an equation's first operands can stand for its results."""
        return traits_of(equation.primitive).identity

    def _inline(self, closed: Any, inputs: Sequence[int]) -> Values:
        """Add the equations of a jaxpr, and give the values of its results."""
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            numbers[variable] = self._add_constant(value, variable.aval)

        def read(atoms: Sequence[Any]) -> Values:
            return tuple(
                [self._add_literal(a) if type(a) is Literal else numbers[a] for a in atoms]
            )

        for equation in jaxpr.eqns:
            if call := self._call_to_inline(equation):
                results = self._inline(call.body, read(call.operands))
            elif self._is_dropped(equation):
                results = read(equation.invars[: len(equation.outvars)])
            else:
                results = self._add_operation(equation, read(equation.invars))
            numbers.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _add_operation(self, equation: Any, inputs: Values) -> Values:
        """Common-subexpression elimination, by value numbering."""
        if equation.primitive.name == "select_n" and len(set(inputs[1:])) == 1:
            return inputs[1:2]  # as where a guard matters only to derivatives
        key = (equation.primitive, self._options_key(equation), inputs)
        try:
            outputs = self._known.get(key)
        except TypeError:  # an option cannot be hashed
            return self._add_node(equation, inputs)
        if outputs is None:
            outputs = self._add_node(equation, inputs)
            self._known[key] = outputs
        return outputs

    def _options_key(self, equation: Any) -> Hashable:
        return tuple(equation.params.items())

    def _add_node(self, equation: Any, inputs: Values) -> Values:
        outputs = self._new_values(equation.outvars)
        self.nodes.append(Node(equation, inputs, outputs, reads=inputs))
        return outputs

    def _add_literal(self, literal: Any) -> int:
        return self._add_constant(literal.val, literal.aval)

    def _add_constant(self, value: Any, aval: Any) -> int:
        """A number is known by its bits. An array is known by its identity, and so is kept."""
        key: Hashable = id(value)
        if not aval.shape and not isinstance(value, jax.Array):
            key = (aval.dtype, aval.weak_type, np.asarray(value).tobytes())
        if key not in self._known:
            self._known[key] = (self._new_constant(value, aval),)
        return self._known[key][0]

    def _new_constant(self, value: Any, aval: Any) -> int:
        number = len(self.types)
        self.types.append(aval)
        self.constants[number] = value
        return number

    def _new_values(self, variables: Sequence[Any]) -> Values:
        first = len(self.types)
        self.types += [variable.aval for variable in variables]
        return tuple(range(first, len(self.types)))


def call_in(equation: Any) -> Call | None:
    """What an equation calls, if the table of traits says that it is a call."""
    body = traits_of(equation.primitive).body
    if body is None or not is_known(equation):
        return None
    return Call(equation.params[body], equation.invars)


def live_nodes(
    nodes: Sequence[Node], wanted: Iterable[int], keep_effects: bool = False
) -> tuple[list[Node], set[int]]:
    """Dead-code elimination: the nodes that the `wanted` values need, and every value read."""
    read = set(wanted)
    kept = []
    for node in reversed(nodes):
        if not read.isdisjoint(node.outputs) or (keep_effects and node.equation.effects):
            read.update(node.reads)
            kept.append(node)
    return kept[::-1], read
