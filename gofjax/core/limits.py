"""Derivatives of a user's function where it reaches a clean limit through 0 or infinity.

`top / (1 + (ec50 / x) ** n)` is exactly 0 at x = 0, and so are its derivatives, but the chain rule
gives 0 * inf. Here such an element counts as a constant. Values are never changed.
"""

import functools
import operator
from typing import Any

import jax.numpy as jnp
from jax import lax

from gofjax.core.records import Array, is_traced
from gofjax.host.primitives import traits_of


def apply(
    primitive: Any, options: dict[str, Any], operands: list[Array], guarded: bool
) -> list[Array]:
    """Evaluate one operation of a traced function."""

    def bind(*values: Array) -> Any:
        return primitive.bind(*values, **primitive.get_bind_params(options))

    name = primitive.name
    may_be_singular = traits_of(primitive).singular or (name == "integer_pow" and options["y"] < 0)
    if not (guarded and may_be_singular) or not is_traced(operands):
        return bind(*operands) if primitive.multiple_results else [bind(*operands)]
    still = lax.stop_gradient(operands)
    value = bind(*still)
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return [bind(*operands)]
    singular = ~functools.reduce(operator.and_, map(jnp.isfinite, [value, *still]))
    if name in ("sqrt", "cbrt"):
        singular |= value == 0
    elif name == "pow":
        singular |= (still[0] == 0) & (still[1] < 2) & (still[1] != 1)
    # Masking the operands protects reverse mode, and masking the result protects forward mode.
    masked = [
        jnp.where(singular, fixed, live) if is_traced(live) else live
        for fixed, live in zip(still, operands, strict=True)
    ]
    return [jnp.where(singular, value, bind(*masked))]
