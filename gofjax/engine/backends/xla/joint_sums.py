"""A block's sums over the same rows, made on a GPU in one pass that also computes their terms.

XLA would write a model and each of its derivatives to memory, and read them back for the sums,
since it reckons that each sum must recompute what they share. So here the terms are computed
inside the reduction's own function, where they never leave the registers.

The thresholds follow how XLA, as of JAX 0.10, lays out a reduction on an NVIDIA card.

This is not for a CPU, where XLA may reorder that function's arithmetic.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.xla.nested_graph import NestedGraph
from gofjax.engine.backends.xla.operations import Value
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.graph.graph import Block, Node
from gofjax.engine.graph.rewriting import apply_equation

# XLA fuses shorter sums by itself.
_FEWEST_ROWS = 12
# Up to so many rows, XLA gives a sum to one thread, which needs nothing from the others.
_ROWS_IN_A_THREAD = 31
# Each total takes registers in every thread.
_MOST_TOGETHER = 48
# So many threads' totals are added one by one, which needs no further reduction.
_THREADS_WRITTEN_OUT = 8

Shape = tuple[int, ...]
Read = Callable[[Sequence[int]], list[Value]]


def by_dependency_level(
    graph: NestedGraph, block: Block, by_lane: set[int]
) -> Iterator[tuple[list[Node], list[list[Node]]]]:
    """Steps to take in turn, and then groups of sums that all can be made by that time."""
    if any(node.equation.effects for node in block.nodes):
        yield block.nodes, []
        return
    ready: dict[int, int] = {}
    levels: dict[int, dict[PyTree, list[Node]]] = {}
    for node in block.nodes:
        level = max((ready.get(n, 0) for n in node.reads), default=0)
        kind = _rows_summed(graph, node) if by_lane.issuperset(node.outputs) else None
        levels.setdefault(level, collections.defaultdict(list))[kind].append(node)
        ready.update(dict.fromkeys(node.outputs, level + (kind is not None)))
    for _, kinds in sorted(levels.items()):
        nodes = kinds.pop(None, [])
        most = _MOST_TOGETHER
        groups = [own[i : i + most] for own in kinds.values() for i in range(0, len(own), most)]
        # A sum by itself shares nothing, and XLA's own reduction suits it.
        alone = [group[0] for group in groups if len(group) == 1]
        yield nodes + alone, [group for group in groups if len(group) > 1]


def summed(
    graph: NestedGraph, block: Block, by_lane: set[int], sums: list[Node], read: Read, lanes: int
) -> list[Value]:
    """The totals of a group of sums."""
    terms = _Terms(graph, block, by_lane, sums)
    count, dtype = _rows_summed(graph, sums[0])
    threads = -(-count // _ROWS_IN_A_THREAD)
    shape = (lanes, -(-count // threads), threads)

    def split_among_threads(rows: Array) -> Array:
        rows = jnp.broadcast_to(rows, (lanes, count))
        return jnp.pad(rows, ((0, 0), (0, math.prod(shape[1:]) - count))).reshape(shape)

    def spread(number: int, shape: Shape) -> Array:
        array = read([number])[0].by_lane(lanes)
        array = array.reshape(lanes, *[1] * (len(shape) + 1 - array.ndim), *array.shape[1:])
        return jnp.broadcast_to(array, (lanes, *shape)).reshape(lanes, count)

    # An element is some totals, and perhaps one row that has yet to be added to them.
    def flushed(element: PyTree) -> list[Array]:
        totals, has_row, row = element
        pairs = zip(totals, terms(list(map(_bits_as, row, types))), strict=True)
        return [jnp.where(has_row, total + term, total) for total, term in pairs]

    def joined(first: PyTree, second: PyTree) -> PyTree:
        return list(map(lax.add, flushed(first), flushed(second))), *identity[1:]

    types = [graph.types[number].dtype for number, _ in terms.sources]
    rows = [split_among_threads(spread(*source)) for source in terms.sources]
    # A reduction may hold floats of only one width.
    rows = [
        _bits_as(r, f"uint{8 * r.dtype.itemsize}")
        if jnp.issubdtype(r.dtype, np.floating) and r.dtype != dtype
        else r
        for r in rows
    ]
    identity = ([np.zeros((), dtype)] * len(sums), np.False_, [np.zeros((), r.dtype) for r in rows])
    elements = ([jnp.zeros(shape, dtype)] * len(sums), split_among_threads(np.ones((), bool)), rows)
    # Each thread has several rows, so all go through `joined`, which leaves no row over.
    totals = lax.reduce(elements, identity, joined, (1,))[0]
    if threads > _THREADS_WRITTEN_OUT:
        return [Value(total.sum(1), True) for total in totals]
    return [Value(functools.reduce(lax.add, jnp.unstack(t, axis=1)), True) for t in totals]


class _Terms:
    """Each sum's term for one row, as a function of the `sources`' elements in that row.

    A source is a value's number, and the shape that it is broadcast to.
    """

    def __init__(
        self, graph: NestedGraph, block: Block, by_lane: set[int], sums: list[Node]
    ) -> None:
        self._graph = graph
        self._sums = sums
        self._steps = list[Node]()
        count, _ = _rows_summed(graph, sums[0])
        # What any other step needs is stored, and so is better read than computed again.
        stored = set(graph.behind(block.outputs))
        needed = set[int]()
        for node in reversed(block.nodes):
            number = node.outputs[0]
            in_registers = node.traits.elementwise and not node.traits.iterative
            inside = in_registers and number in by_lane and number in needed
            if inside and number not in stored and graph.types[number].size == count:
                self._steps.insert(0, node)
            elif node not in sums:
                stored.update(node.reads)
                continue
            needed.update(map(self._flat, node.inputs))
        made = {node.outputs[0] for node in self._steps}
        wanted = (own for node in (*self._steps, *sums) for own in self._operands(node))
        self.sources = [
            own for own in dict.fromkeys(wanted) if own[0] not in made and not self._literal(own[0])
        ]

    def __call__(self, row: list[Array]) -> list[Array]:
        given = dict(zip(self.sources, row, strict=True))
        made = dict[int, Array]()

        def element(source: tuple[int, Shape]) -> Array:
            if source in given:
                return given[source]
            if source[0] in made:
                return made[source[0]]
            return self._graph.constants[source[0]]

        for node in self._steps:
            (made[node.outputs[0]],) = apply_equation(
                node.equation, [*map(element, self._operands(node))]
            )
        return [functools.reduce(lax.mul, map(element, self._operands(s))) for s in self._sums]

    def _operands(self, node: Node) -> list[tuple[int, Shape]]:
        types = self._graph.types
        shape = types[node.inputs[0] if node in self._sums else node.outputs[0]].shape
        whole = [types[n].shape == shape for n in node.inputs]
        return [
            (self._flat(n), types[self._flat(n)].shape) if own else (n, shape)
            for n, own in zip(node.inputs, whole, strict=True)
        ]

    def _flat(self, number: int) -> int:
        """The value that this is a mere reshaping of."""
        view = self._graph.views.get(number)
        plain = view and view.name == "reshape" and view.equation.params["dimensions"] is None
        if view and plain:
            return self._flat(view.inputs[0])
        return number

    def _literal(self, number: int) -> bool:
        value = self._graph.constants.get(number)
        return isinstance(value, int | float | np.ndarray | np.generic) and not np.ndim(value)


def _bits_as(array: Array, dtype: Any) -> Array:
    if array.dtype == dtype:
        return array
    return lax.bitcast_convert_type(array, dtype)


def _rows_summed(graph: NestedGraph, node: Node) -> PyTree:
    """How many floats of what type it adds up to one number, or None if it does something else."""
    if node.name not in ("reduce_sum", "dot_general"):
        return None
    *operands, result = (graph.types[n] for n in (*node.inputs, *node.outputs))
    alike = all((o.shape, o.dtype) == (operands[0].shape, result.dtype) for o in operands)
    plain = node.name == "reduce_sum" or operands[0].ndim == 1
    suits = alike and plain and not result.shape and result.dtype.kind == "f"
    if suits and operands[0].size >= _FEWEST_ROWS:
        return (operands[0].size, result.dtype)
    return None
