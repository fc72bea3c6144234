"""Derivatives of a user's function where it reaches a clean limit through 0 or infinity.

`top / (1 + (ec50 / x) ** n)` is exactly 0 at x = 0, and so are its derivatives, but the chain rule
gives 0 * inf. Here such an element counts as a constant. Values are never changed.
"""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from gofjax.engine.base.arrays import is_traced
from gofjax.engine.base.jax_internals import bind
from gofjax.engine.base.records import Array
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.engine.graph.traits import traits_of


def apply_with_limits(equation: Any, operands: list[Array]) -> list[Array]:
    """One operation, whose derivatives are 0 wherever it is singular."""
    operation = functools.partial(bind, equation.primitive, equation.params)
    name = equation.primitive.name
    negative_power = name == "integer_pow" and equation.params["y"] < 0
    if not (traits_of(equation.primitive).singular or negative_power) or not is_traced(operands):
        return operation(operands)
    still = lax.stop_gradient(operands)
    (value,) = operation(still)
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return operation(operands)

    singular = ~functools.reduce(operator.and_, map(jnp.isfinite, [value, *still]))
    if name in ("sqrt", "cbrt"):
        singular |= value == 0
    elif name == "pow":
        base, exponent = still
        singular |= (base == 0) & (exponent < 2) & (exponent != 1)
    # Masking the operands protects reverse mode, and masking the result protects forward mode.
    masked = [
        jnp.where(singular, fixed, live) if is_traced(live) else live
        for fixed, live in zip(still, operands, strict=True)
    ]
    return [jnp.where(singular, value, operation(masked)[0])]


def power_for_slopes(base: Array, exponent: Array) -> Array:
    """`lax.pow`, whose slope in the base reuses its value. That slope may be NaN at a base of 0."""
    if jnp.result_type(base) != jnp.result_type(exponent):
        return lax.pow(base, exponent)
    return _power(base, exponent)


@jax.custom_jvp
@intrinsic("power")
def _power(base: Array, exponent: Array) -> Array:
    return lax.pow(base, exponent)


@functools.partial(_power.defjvp, symbolic_zeros=True)
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    base, exponent = primals
    value = _power(base, exponent)
    rates = []
    if not isinstance(tangents[0], SymbolicZero):
        is_flat = (base == 0) & (exponent > 1)
        rates.append(exponent / jnp.where(is_flat, 1, base) * tangents[0])
    if not isinstance(tangents[1], SymbolicZero):
        rates.append(jnp.log(jnp.where(base == 0, 1, base)) * tangents[1])
    return value, value * functools.reduce(operator.add, rates)
