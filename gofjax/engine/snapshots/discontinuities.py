"""Finding where a function's result can jump: with a parameter, or with a last digit.

`floor(log10(x))` at x = 1000 is 2 or 3, by the library that takes the logarithm. NumPy's and our
kernels' differ from XLA's in that digit, so such a function is marked to be run with XLA's alone.
Only data land exactly on an edge, so whatever depends on a parameter is not marked.
"""

from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.graph.graph import Node, live_nodes
from gofjax.engine.graph.rewriting import equations_in
from gofjax.engine.graph.traits import traits_of
from gofjax.engine.snapshots.graph import SnapshotGraph


def last_digit_values(graph: SnapshotGraph, parameters: Collection[int]) -> frozenset[int]:
    """The values whose last digits can make the outputs jump."""
    moved = set(parameters)
    rounded: set[int] = set()
    found: set[int] = set()
    for node in live_nodes(graph.nodes, graph.outputs)[0]:
        inner = list(equations_in(node.equation.params))
        of_data = moved.isdisjoint(node.inputs)
        rounds = of_data and any(
            traits_of(own.primitive).transcendental for own in [node.equation, *inner]
        )
        if _jumps(node, graph):
            found |= rounded.intersection(node.inputs)
        elif _may_jump_within(node, inner):
            found |= set(node.outputs) if rounds else rounded.intersection(node.inputs)
        if not of_data:
            moved.update(node.outputs)
        elif rounds or not rounded.isdisjoint(node.inputs):
            rounded.update(node.outputs)
    return frozenset(found)


def jumps_with_parameters(graph: SnapshotGraph, parameters: Collection[int]) -> bool:
    """Whether the outputs hang on a comparison, or a rounding, of something that they move."""
    moved = set(parameters)
    for node in live_nodes(graph.nodes, graph.outputs)[0]:
        if moved.isdisjoint(node.inputs):
            continue
        inner = list(equations_in(node.equation.params))
        # A loop's test ends an iteration, whose result is meant to be continuous.
        iterates = any(own.primitive.name == "while" for own in [node.equation, *inner])
        if _jumps(node, graph) or (_may_jump_within(node, inner) and not iterates):
            return True
        moved.update(node.outputs)
    return False


def _jumps(node: Node, graph: SnapshotGraph) -> bool:
    if node.name == "convert_element_type":
        to_whole = not jnp.issubdtype(node.equation.params["new_dtype"], jnp.inexact)
        return to_whole and _reads_floats(node.equation)
    if not (node.traits.jumps and _reads_floats(node.equation)):
        return False
    tests_for_nan = len(set(node.inputs)) < len(node.inputs)
    tests_for_infinity = any(np.isinf(graph.literals.get(value, 0)) for value in node.inputs)
    return not (tests_for_nan or tests_for_infinity)


def _may_jump_within(node: Node, inner: Sequence[Any]) -> bool:
    """A function with a derivative rule is taken to be continuous, whatever its branches."""
    if node.traits.has_rule:
        return False
    return any(traits_of(own.primitive).jumps and _reads_floats(own) for own in inner)


def _reads_floats(equation: Any) -> bool:
    return bool(jnp.issubdtype(equation.invars[0].aval.dtype, jnp.floating))
