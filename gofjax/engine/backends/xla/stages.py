"""A program, cut into stages at its uneven loops, and run for a pool of replicates.

`vmap` would keep every lane in a loop until the slowest was done. Here each stage takes the pool a
few lanes at a time, and in an uneven loop a lane that finishes gives its place to the next.
"""

from collections.abc import Iterable, Sequence

from gofjax.engine.backends.xla.operations import Value
from gofjax.engine.backends.xla.queues import Queue
from gofjax.engine.backends.xla.vectorising import Known, Vectoriser
from gofjax.engine.base.records import replace
from gofjax.engine.graph.graph import Block, Node
from gofjax.engine.graph.marks import is_uneven


def run_in_stages(vectoriser: Vectoriser, block: Block, known: Known, queue: Queue) -> list[Value]:
    """A block's outputs, which mean something for the replicates in `queue`.

    Values that are not shared have a first axis for the whole pool.
    """
    graph = vectoriser.graph
    known = dict(known)
    waiting = list[Node]()

    def compute(wanted: Sequence[int], later: Sequence[Node]) -> list[Value]:
        """Run what these need as one stage, and keep what will be read again."""
        stage = graph.leading_to(wanted, waiting)
        taken = set(stage.nodes)
        waiting[:] = [node for node in waiting if node not in taken]
        read = set().union(*(node.reads for node in (*waiting, *later)))
        read |= graph.behind(block.outputs if later else ())
        made = [n for node in stage.nodes for n in node.outputs if n in read]
        ready = [n for n in wanted if n in known or _is_shared(graph.behind([n]), known)]
        vectoriser.read(ready, known)
        made = list(dict.fromkeys([*made, *(n for n in wanted if n not in ready)]))
        if made or stage.nodes:
            inputs = sorted(stage.reads)
            stage = replace(stage, outputs=made)
            found = queue.mapped(
                lambda own: vectoriser.run(stage, dict(zip(inputs, own, strict=True))),
                [known[n] for n in inputs],
            )
            known.update(zip(made, found, strict=True))
        return [known[n] for n in wanted]

    for i, node in enumerate(block.nodes):
        if _is_shared(node.reads, known) and not node.equation.effects:
            known.update(zip(node.outputs, vectoriser.apply(node, known), strict=True))
        elif queue.refills and _is_uneven(node):
            fixed = sorted(
                frozenset().union(*(b.reads for b in node.blocks)).difference(node.state)
            )
            start = compute([*node.inputs, *fixed], block.nodes[i:])[: len(node.inputs)]
            read = graph.behind(block.outputs).union(*(s.reads for s in block.nodes[i + 1 :]))
            known |= _run_loop(vectoriser, node, {n: known[n] for n in fixed}, start, read, queue)
        else:
            waiting.append(node)
    return compute(block.outputs, ())


def _is_shared(numbers: Iterable[int], known: Known) -> bool:
    return all(n in known and not known[n].varies for n in numbers)


def _is_uneven(node: Node) -> bool:
    return bool(node.blocks) and is_uneven(node.equation)


def _run_loop(
    vectoriser: Vectoriser,
    node: Node,
    fixed: Known,
    start: list[Value],
    read: frozenset[int],
    queue: Queue,
) -> Known:
    """Those of a loop's results that are `read`."""
    test, body = node.blocks
    kept = [i for i, n in enumerate(node.outputs) if n in read]

    def named(values: list[Value]) -> Known:
        return dict(zip([*fixed, *node.state], values, strict=True))

    if any(map(_is_uneven, body.nodes)):
        whole = replace(vectoriser, lanes=queue.size)
        ends = queue.in_rounds(
            lambda state: whole.run(test, named([*fixed.values(), *state]))[0],
            lambda state, some: run_in_stages(
                vectoriser, body, named([*fixed.values(), *state]), some
            ),
            start,
        )
        return {node.outputs[i]: ends[i] for i in kept}
    ends = queue.refilled(
        lambda values: vectoriser.run(test, named(values))[0],
        lambda values: vectoriser.run(body, named(values)),
        list(fixed.values()),
        start,
        kept,
    )
    return {node.outputs[i]: end for i, end in zip(kept, ends, strict=True)}
