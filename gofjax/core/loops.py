"""Marking the loops whose length differs much from one replicate to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

from jax import lax

from gofjax.core.records import Array

T = TypeVar("T")


def uneven_loop(going: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
    """`lax.while_loop`. In a batch, a lane that finishes it makes room for another."""

    def lane_goes_on(state: T) -> Array:
        return going(state)

    return lax.while_loop(lane_goes_on, step, start)


def is_uneven(equation: Any) -> bool:
    if equation.primitive.name != "while":
        return False
    return equation.params["cond_jaxpr"].jaxpr.debug_info.func_name == "lane_goes_on"
