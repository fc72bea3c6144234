"""Which values of a block are better stored than recomputed, on a CPU.

XLA gives each result a loop of its own, and copies into it all the cheap arithmetic that leads
there. A solver's step has dozens of results, which would each redo most of it.
"""

import collections
import math

from gofjax.batch.lanes.graph import Block, Graph, Step
from gofjax.batch.lanes.operations import sums_rows
from gofjax.host.elementwise import ELEMENTWISE

# Storing a value costs as much as so many operations on it, and so many on single numbers.
_STORE, _STORE_FLAGS, _CALL = 4, 16, 1500
_DEAR = dict.fromkeys("div sqrt rsqrt".split(), 4) | dict.fromkeys(
    "exp log pow sin cos tanh erf erfc".split(), 20
)
_IN_PIECES = -(2**31)


def worth_storing(graph: Graph, block: Block, by_lane: set[int], lanes: int) -> set[int]:
    # The loops that would each compute a value, if all that several of them need were stored.
    users: dict[int, set[int]] = collections.defaultdict(set)
    for place, number in enumerate(block.outputs):
        for source in graph.behind([number]):
            users[source].add(-1 - place)
    for step in reversed(block.steps):
        own = set().union(*(users[n] for n in step.outputs))
        joins = step.name in ELEMENTWISE and len(own) == 1
        for source in step.reads:
            users[source] |= own if joins else set(step.outputs[:1])
            if sums_rows(step.equation):  # which takes it in pieces, each with a copy of its code
                users[source].add(_IN_PIECES)

    spread = {n for step in block.steps if not by_lane.isdisjoint(step.reads) for n in step.reads}
    stored: set[int] = set()
    behind: dict[int, frozenset[Step]] = {}
    for step in filter(lambda step: step.name in ELEMENTWISE, block.steps):
        chain = frozenset([step]).union(*(behind.get(n, ()) for n in step.reads))
        work = sum(_DEAR.get(s.name, 1) * _size(graph, s) for s in chain)
        for number in step.outputs:
            if number in by_lane:
                repeats = len(users[number]) - 1
                store = _STORE_FLAGS if graph.types[number].dtype == bool else _STORE
                pays = lanes * (repeats * work - store * _size(graph, step)) > _CALL
            else:  # or else every lane would compute it
                pays = number in spread and bool(step.reads) and lanes * work > _CALL / 8
            stored.update([number] * pays)
            behind[number] = frozenset() if pays else chain
    return stored


def _size(graph: Graph, step: Step) -> int:
    return math.prod(graph.types[step.outputs[0]].shape)
