"""Keeping a loop from running in lanes that never reach it.

Under `vmap` every lane takes every branch of a `cond`, and goes on round a `while` until the last
has finished. A loop within either is then given values that it was guarded from, and may never
end. So each such loop also tests whether its lane has reached it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.jax_internals import scan_layout
from gofjax.engine.base.records import Array
from gofjax.engine.graph.rewriting import apply_equation, equations_in, evaluate
from gofjax.engine.graph.traits import is_known, traits_of

_FLAG = jax.ShapeDtypeStruct((), bool)


def with_guarded_loops(closed: Any) -> Any:
    """A jaxpr with the same results, whose loops end under `vmap` if they do without it."""
    if not any(map(_guards_a_loop, equations_in({"jaxpr": closed}))):
        return closed
    return jax.make_jaxpr(functools.partial(_run, closed, np.ones((), bool)))(*closed.in_avals)


def _guards_a_loop(equation: Any) -> bool:
    return equation.primitive.name in ("cond", "while") and _holds_a_loop(equation)


def _holds_a_loop(equation: Any) -> bool:
    return any(map(_is_plain_loop, equations_in(equation.params)))


def _is_plain_loop(equation: Any) -> bool:
    """A test with a primitive of its own, as Equinox's has, sees to its own batching."""
    if equation.primitive.name != "while" or not is_known(equation):
        return False
    return all(map(is_known, equations_in({"jaxpr": equation.params["cond_jaxpr"]})))


def _run(closed: Any, reached: Array, *operands: Array) -> list[Array]:
    def step(equation: Any, values: list[Array]) -> list[Array]:
        name = equation.primitive.name
        if _is_plain_loop(equation):
            return _while(equation, reached, values)
        if not (is_known(equation) and _holds_a_loop(equation)):
            return apply_equation(equation, values)
        if name in _WITH_BLOCKS:
            return _WITH_BLOCKS[name](equation, reached, values)
        body = traits_of(equation.primitive).body
        if body is None or name == "custom_vjp_call":  # whose rules take no further operand
            return apply_equation(equation, values)
        return _run(equation.params[body], reached, *values)

    return evaluate(closed, operands, step)


def _while(equation: Any, reached: Array, values: Sequence[Array]) -> list[Array]:
    test = equation.params["cond_jaxpr"]
    body = equation.params["body_jaxpr"]
    tested = equation.params["cond_nconsts"]
    read = equation.params["body_nconsts"]

    def going(reached: Array, *operands: Array) -> list[Array]:
        return [_run(test, reached, *operands)[0] & reached]

    def advance(reached: Array, *operands: Array) -> list[Array]:
        if _holds_a_loop(equation):
            reached = jnp.any(going(reached, *operands[:tested], *operands[tested + read :])[0])
        return _run(body, reached, *operands[tested:])

    options = {
        "cond_jaxpr": jax.make_jaxpr(going)(_FLAG, *test.in_avals),
        "cond_nconsts": 1 + tested,
        "body_jaxpr": jax.make_jaxpr(advance)(_FLAG, *test.in_avals[:tested], *body.in_avals),
        "body_nconsts": 1 + tested + read,
    }
    return apply_equation(
        equation.replace(params=options), [reached, *values[:tested], reached, *values]
    )


def _cond(equation: Any, reached: Array, values: Sequence[Array]) -> list[Array]:
    if equation.params.get("branches_platforms"):
        return apply_equation(equation, values)
    index, *operands = values
    branches = [
        functools.partial(_run, branch, reached & (index == i))
        for i, branch in enumerate(equation.params["branches"])
    ]
    return lax.switch(index, branches, *operands)


def _scan(equation: Any, reached: Array, values: Sequence[Array]) -> list[Array]:
    options = equation.params
    constants, carried = scan_layout(options)

    def advance(state: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = _run(options["jaxpr"], reached, *values[:constants], *state, *rows)
        return results[:carried], results[carried:]

    start = values[constants : constants + carried]
    stacks = values[constants + carried :]
    end, rows = lax.scan(advance, list(start), list(stacks), options["length"], options["reverse"])
    return [*end, *rows]


def _custom_jvp(equation: Any, reached: Array, values: Sequence[Array]) -> list[Array]:
    """The flag goes among the constants, which the derivative rule is not given."""
    body = equation.params["call_jaxpr"]
    options = {
        "call_jaxpr": jax.make_jaxpr(functools.partial(_run, body))(_FLAG, *body.in_avals),
        "num_consts": 1 + equation.params["num_consts"],
    }
    return apply_equation(equation.replace(params=equation.params | options), [reached, *values])


_WITH_BLOCKS: dict[str, Callable[[Any, Array, Sequence[Array]], list[Array]]] = {
    "cond": _cond,
    "scan": _scan,
    "custom_jvp_call": _custom_jvp,
}
