"""The degree of a program as a polynomial in some of its inputs, which shows a linear model."""

import math
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp

from gofjax.engine.graph.graph import Call, Graph, Node, live_nodes
from gofjax.engine.graph.traits import is_known, traits_of

# These are linear in all their operands together.
_LINEAR = frozenset(
    """add add_any sub neg broadcast_in_dim concatenate slice squeeze transpose reshape rev stack
    unstack split tile pad reduce_sum cumsum copy lapack_guard""".split()
)
# These are linear in each operand by itself.
_PRODUCTS = frozenset({"mul", "dot_general", "conv_general_dilated"})
# These are linear in the operands at some places, if the others are constant.
_LINEAR_IN = {
    "div": slice(0, 1),
    "gather": slice(0, 1),
    "dynamic_slice": slice(0, 1),
    "dynamic_update_slice": slice(0, 2),
    "scatter-add": slice(0, 3, 2),
    "select_n": slice(1, None),
    "triangular_solve": slice(1, 2),
}


class _Undifferentiated(Graph):
    """What changes a derivative stays whole, since a solver would not see the polynomial there."""

    def _call_to_inline(self, equation: Any) -> Call | None:
        if traits_of(equation.primitive).has_rule:
            return None
        return super()._call_to_inline(equation)

    def _is_dropped(self, equation: Any) -> bool:
        return False


def polynomial_degree(closed: Any, variables: Collection[int]) -> float:
    """At most, in the inputs at those places. It is infinite unless the proof is plain."""
    graph = _Undifferentiated(closed)
    degrees: dict[int, float] = {graph.inputs[place]: 1 for place in variables}
    for node in live_nodes(graph.nodes, graph.outputs)[0]:
        operands = [degrees.get(number, 0) for number in node.inputs]
        if any(operands):
            degrees.update(dict.fromkeys(node.outputs, _of_results(node, operands)))
    return max(degrees.get(number, 0) for number in graph.outputs)


def _of_results(node: Node, operands: list[float]) -> float:
    options = node.equation.params
    if not is_known(node.equation):
        return math.inf
    if node.name in _LINEAR:
        return max(operands)
    if node.name in _PRODUCTS:
        return sum(operands)
    if node.name == "square":
        return 2 * operands[0]
    if node.name == "integer_pow" and options["y"] > 0:
        return options["y"] * operands[0]
    if node.name == "convert_element_type" and jnp.issubdtype(options["new_dtype"], jnp.floating):
        return operands[0]
    if node.name in _LINEAR_IN:
        others = list(operands)
        del others[_LINEAR_IN[node.name]]
        if not any(others):
            return max(operands)
    return math.inf
