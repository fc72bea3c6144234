"""Marks: primitives that return their operand, and tell a later pass something about it.

A mark stays in a program through `jit`, `vmap` and derivatives. Each has a row in `traits`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gofjax.engine.base.records import Array

T = TypeVar("T")


def _mark(name: str) -> Primitive:
    mark = Primitive(name)
    mark.def_impl(lambda value: value)
    mark.def_abstract_eval(lambda value: value)
    mlir.register_lowering(mark, lambda _, value: [value])
    ad.deflinear2(mark, lambda change, _: [mark.bind(ad.instantiate_zeros(change))])
    batching.defvectorized(mark)
    return mark


# On a value whose last digit decides a comparison, so that only XLA's own functions may make it.
LAST_DIGIT = _mark("compared_to_the_last_digit")
# On the arguments of our own programs, whose batched factorisations `lapack` rewrites.
LAPACK_GUARD = _mark("lapack_guard")
_UNEVEN_TEST = _mark("uneven_loop_test")


def has_mark(closed: Any, mark: Primitive) -> bool:
    """Whether a jaxpr has the mark among its own equations, and not only within them."""
    return any(equation.primitive is mark for equation in closed.jaxpr.eqns)


def uneven_loop(going: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
    """`lax.while_loop`, for one whose length differs much from one replicate to the next.

    In a kernel, a lane that finishes it makes room for another replicate.
    """
    return lax.while_loop(lambda state: _UNEVEN_TEST.bind(going(state)), step, start)


def where_needed(needed: Array, compute: Callable[[Array], T], operand: Array, otherwise: T) -> T:
    """`lax.cond` for dear work that is seldom needed, and is skipped even under `vmap`.

    If any lane needs it they all do it, the others on an operand of NaN. All the work must hang on
    that operand, or XLA would move it out of the loop. It has no derivative in reverse mode.
    """

    def once(state: tuple[Array, T]) -> tuple[Array, T]:
        return state[0] & False, compute(jnp.where(state[0], operand, jnp.nan))

    return lax.while_loop(lambda state: state[0], once, (needed, otherwise))[1]


def is_uneven(equation: Any) -> bool:
    """Whether it is a loop that `uneven_loop` made."""
    if equation.primitive.name != "while":
        return False
    return has_mark(equation.params["cond_jaxpr"], _UNEVEN_TEST)
