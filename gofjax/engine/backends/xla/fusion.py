"""Which values of a block are better stored than recomputed, on a CPU.

XLA gives each result a loop of its own, and copies into it all the cheap arithmetic that leads
there. A solver's step has dozens of results, which would each redo most of it.
"""

import collections
import math

from gofjax.engine.backends.xla.nested_graph import NestedGraph
from gofjax.engine.backends.xla.operations import sums_rows
from gofjax.engine.graph.graph import Block, Node

# The project's own rough costs, from timing kernels. Storing an element costs so many additions,
# or more for a flag, which is not vectorised.
_COST_TO_STORE = 4
_COST_TO_STORE_FLAG = 16
# Starting one more loop costs so many.
_COST_OF_A_LOOP = 1500
# Other elementwise operations cost one addition.
_COSTS = dict.fromkeys("div sqrt rsqrt".split(), 4) | dict.fromkeys(
    "exp log pow sin cos tanh erf erfc".split(), 20
)
# A stand-in for one more user of a value.
_IN_PIECES = -(2**31)
# A loop over a value that the lanes share is short, and costs less to start.
_COST_OF_A_SHARED_LOOP = _COST_OF_A_LOOP / 8


def worth_storing(graph: NestedGraph, block: Block, by_lane: set[int], lanes: int) -> set[int]:
    # The loops that would each compute a value, if all that several of them need were stored.
    users: dict[int, set[int]] = collections.defaultdict(set)
    for place, number in enumerate(block.outputs):
        for source in graph.behind([number]):
            users[source].add(-1 - place)
    for node in reversed(block.nodes):
        own = set().union(*(users[n] for n in node.outputs))
        joins = node.traits.elementwise and len(own) == 1
        for source in node.reads:
            users[source] |= own if joins else set(node.outputs[:1])
            if sums_rows(node.equation):  # which takes it in pieces, each with a copy of its code
                users[source].add(_IN_PIECES)

    spread = {n for node in block.nodes if not by_lane.isdisjoint(node.reads) for n in node.reads}
    stored: set[int] = set()
    behind: dict[int, frozenset[Node]] = {}
    for node in filter(lambda node: node.traits.elementwise, block.nodes):
        chain = frozenset([node]).union(*(behind.get(n, ()) for n in node.reads))
        work = sum(_COSTS.get(s.name, 1) * _size(graph, s) for s in chain)
        for number in node.outputs:
            if number in by_lane:
                repeats = len(users[number]) - 1
                store = _COST_TO_STORE_FLAG if graph.types[number].dtype == bool else _COST_TO_STORE
                pays = lanes * (repeats * work - store * _size(graph, node)) > _COST_OF_A_LOOP
            else:  # or else every lane would compute it
                pays = (
                    number in spread and bool(node.reads) and lanes * work > _COST_OF_A_SHARED_LOOP
                )
            if pays:
                stored.add(number)
            behind[number] = frozenset() if pays else chain
    return stored


def _size(graph: NestedGraph, node: Node) -> int:
    return math.prod(graph.types[node.outputs[0]].shape)
