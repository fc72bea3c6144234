"""Between a systematic's variations at α = ±1: pyhf's codes 4 and 4p.

Each is a sixth-degree polynomial within them, which meets the outer law with two derivatives.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.graph.vector_math import log

_POWERS = np.arange(1, 7)
# The value, slope and curvature of each power of α, at -1 and then at 1.
_AT_ENDS = np.array(
    [
        falling * end ** (_POWERS - order)
        for end in (-1.0, 1.0)
        for order, falling in enumerate([_POWERS**0, _POWERS, _POWERS * (_POWERS - 1)])
    ]
)


def rounded_size(alpha: Array) -> Array:
    """|α|, rounded off within 1. A histosys adds α (hi - lo) / 2 and this × (mean - nominal)."""
    square = alpha**2
    return jnp.where(square < 1, square * (15 + square * (3 * square - 10)) / 8, jnp.abs(alpha))


def factor_table(variations: np.ndarray) -> np.ndarray:
    """From rows of a normsys's lo and hi, the rows that `log_factor` takes."""
    low, high = variations
    down, up = np.log(variations)
    ends = [low - 1, -down * low, down**2 * low, high - 1, up * high, up**2 * high]
    return np.vstack([down, up, np.linalg.solve(_AT_ENDS, np.array(ends))])


def log_factor(alpha: Array, table: Array) -> tuple[Array, Array]:
    """The log of the size of a normsys's factor, which is lo^-α or hi^α outside; and if it is < 0.

    The polynomial dips below 0 where one variation is very large, such as 30.
    """
    inside = jnp.abs(alpha) < 1
    near = jnp.where(inside, alpha, 0)
    down, up, *coefficients = jnp.unstack(table)
    rise = jnp.zeros_like(near)
    for coefficient in reversed(coefficients):
        rise = (rise + coefficient) * near
    outer = jnp.where(alpha > 0, up, -down) * alpha
    return jnp.where(inside, log(jnp.abs(1 + rise)), outer), rise < -1


def slope_and_bend(function: Callable[[Array], Array], alpha: Array) -> tuple[Array, Array]:
    """The first two derivatives of a function that takes each entry by itself."""
    ones = jnp.ones_like(alpha)
    return jax.jvp(lambda at: jax.jvp(function, (at,), (ones,))[1], (alpha,), (ones,))
