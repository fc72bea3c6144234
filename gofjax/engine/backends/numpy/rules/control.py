"""Loops and branches. A lane runs only what it needs, where under `vmap` it would run it all."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gofjax.engine.backends.numpy.rules.operation import Function, Operation
from gofjax.engine.base.jax_internals import scan_layout

Values = Sequence[np.ndarray]
# From a jaxpr, a function of a meter and a list of values.
Prepare = Callable[[Any], Function]


def _only(values: Values, lanes: np.ndarray) -> list[np.ndarray]:
    return [value if value.shape[-1] == 1 else value.take(lanes, -1) for value in values]


def _blank(like: Values, lanes: int) -> list[np.ndarray]:
    return [np.empty((*value.shape[:-1], lanes), value.dtype) for value in like]


def _store(results: Values, lanes: np.ndarray, values: Values) -> None:
    for result, value in zip(results, values, strict=True):
        result[..., lanes] = value


def _while(op: Operation, prepare: Prepare) -> Function:
    test = prepare(op.options["cond_jaxpr"])
    body = prepare(op.options["body_jaxpr"])
    first = op.options["cond_nconsts"]
    second = first + op.options["body_nconsts"]

    def loop(meter: Any, *operands: np.ndarray) -> Values:
        tested: Values
        read: Values
        state: Values
        tested = operands[:first]
        read = operands[first:second]
        state = operands[second:]
        results: list[np.ndarray] | None = None
        while True:
            # Under `vmap` there is a test for each entry along the state's first axes.
            (tests,) = test(meter, [*tested, *state])
            going = tests if tests.ndim == 1 else tests.reshape(-1, tests.shape[-1]).any(0)
            count = np.count_nonzero(going)
            if not count:
                break
            if count < going.size:
                if results is None:
                    results = _blank(state, going.size)
                    running = np.arange(going.size)
                ended = np.flatnonzero(~going)
                left = np.flatnonzero(going)
                _store(results, running[ended], _only(state, ended))
                tested, read, state = (_only(values, left) for values in (tested, read, state))
                tests = tests.take(left, -1)
                running = running[left]
            fresh = body(meter, [*read, *state])
            state = fresh if tests.ndim == 1 else _where(tests, fresh, state)
        if results is None:
            return state
        _store(results, running, state)
        return results

    return loop


def _where(tests: np.ndarray, fresh: Values, stale: Values) -> list[np.ndarray]:
    return [
        np.where(tests[..., *[None] * (new.ndim - tests.ndim), :], new, old)
        for new, old in zip(fresh, stale, strict=True)
    ]


def _scan(op: Operation, prepare: Prepare) -> Function:
    options = op.options
    body = prepare(op.options["jaxpr"])
    fixed, carried = scan_layout(options)
    order = range(options["length"])[:: -1 if options["reverse"] else 1]
    types = options["jaxpr"].out_avals[carried:]

    def scan(meter: Any, *operands: np.ndarray) -> Values:
        read = operands[:fixed]
        state = operands[fixed : fixed + carried]
        stacks = operands[fixed + carried :]
        rows = []
        for i in order:
            results = body(meter, [*read, *state, *(stack[i] for stack in stacks)])
            state = results[:carried]
            rows.append(results[carried:])
        if not rows:
            shapes = zip(op.result_shapes[carried:], types, strict=True)
            return [*state, *(np.empty((*shape, 1), aval.dtype) for shape, aval in shapes)]
        columns = zip(*rows[:: order.step], strict=True)
        return [*state, *(np.array(np.broadcast_arrays(*column)) for column in columns)]

    return scan


def _cond(op: Operation, prepare: Prepare) -> Function:
    branches = [prepare(branch) for branch in op.options["branches"]]

    def branch(meter: Any, index: np.ndarray, *operands: np.ndarray) -> Values:
        taken = np.unique(index)
        if len(taken) == 1:
            return branches[taken[0]](meter, operands)
        results = None
        for i in taken:
            lanes = np.flatnonzero(index == i)
            values = branches[i](meter, _only(operands, lanes))
            results = results or _blank(values, index.size)
            _store(results, lanes, values)
        return results or []

    return branch


CONTROL = {"while": _while, "scan": _scan, "cond": _cond}
