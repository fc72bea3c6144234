"""A program, cut into stages at its uneven loops, and run for a pool of replicates.

`vmap` would keep every lane in a loop until the slowest was done. Here each stage takes the pool a
few lanes at a time, and in an uneven loop a lane that finishes gives its place to the next.
"""

from collections.abc import Sequence

from gofjax.batch.lanes.graph import Block, Step
from gofjax.batch.lanes.operations import Value
from gofjax.batch.lanes.queues import Queue
from gofjax.batch.lanes.vectorising import Known, Vectoriser
from gofjax.core.loops import is_uneven
from gofjax.core.records import replace


def run_in_stages(one: Vectoriser, block: Block, known: Known, queue: Queue) -> list[Value]:
    """A block's outputs, which mean something for the replicates in `queue`.

    Values that are not shared have a first axis for the whole pool.
    """
    graph, known, waiting = one.graph, dict(known), list[Step]()

    def compute(wanted: Sequence[int], later: Sequence[Step]) -> list[Value]:
        """Run what these need as one stage, and keep what will be read again."""
        stage = graph.leading_to(wanted, waiting)
        taken = set(stage.steps)
        waiting[:] = [step for step in waiting if step not in taken]
        read = set().union(*(step.reads for step in (*waiting, *later)))
        read |= graph.behind(block.outputs if later else ())
        made = [n for step in stage.steps for n in step.outputs if n in read]
        ready = [n for n in wanted if n in known or _is_shared(graph.behind([n]), known)]
        one.read(ready, known)
        made = list(dict.fromkeys([*made, *(n for n in wanted if n not in ready)]))
        if made or stage.steps:
            stage, inputs = replace(stage, outputs=made), sorted(stage.reads)
            found = queue.mapped(
                lambda own: one.run(stage, dict(zip(inputs, own, strict=True))),
                [known[n] for n in inputs],
            )
            known.update(zip(made, found, strict=True))
        return [known[n] for n in wanted]

    for i, step in enumerate(block.steps):
        if _is_shared(step.reads, known) and not step.equation.effects:
            known.update(zip(step.outputs, one.step(step, known), strict=True))
        elif queue.refills and _is_uneven(step):
            fixed = sorted(
                frozenset().union(*(b.reads for b in step.blocks)).difference(step.state)
            )
            start = compute([*step.inputs, *fixed], block.steps[i:])[: len(step.inputs)]
            read = graph.behind(block.outputs).union(*(s.reads for s in block.steps[i + 1 :]))
            known |= _run_loop(one, step, {n: known[n] for n in fixed}, start, read, queue)
        else:
            waiting.append(step)
    return compute(block.outputs, ())


def _is_shared(numbers: frozenset[int], known: Known) -> bool:
    return all(n in known and not known[n].varies for n in numbers)


def _is_uneven(step: Step) -> bool:
    return bool(step.blocks) and is_uneven(step.equation)


def _run_loop(
    one: Vectoriser,
    step: Step,
    fixed: Known,
    start: list[Value],
    read: frozenset[int],
    queue: Queue,
) -> Known:
    """Those of a loop's results that are `read`."""
    (test, body), kept = step.blocks, [i for i, n in enumerate(step.outputs) if n in read]

    def named(values: list[Value]) -> Known:
        return dict(zip([*fixed, *step.state], values, strict=True))

    if any(map(_is_uneven, body.steps)):
        whole = replace(one, lanes=queue.size)
        ends = queue.in_rounds(
            lambda state: whole.run(test, named([*fixed.values(), *state]))[0],
            lambda state, some: run_in_stages(one, body, named([*fixed.values(), *state]), some),
            start,
        )
        return {step.outputs[i]: ends[i] for i in kept}
    ends = queue.refilled(
        lambda values: one.run(test, named(values))[0],
        lambda values: one.run(body, named(values)),
        list(fixed.values()),
        start,
        kept,
    )
    return {step.outputs[i]: end for i, end in zip(kept, ends, strict=True)}
