"""One operation for many lanes, in the form that is quickest on the device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array
from gofjax.engine.graph import vector_math
from gofjax.engine.graph.rewriting import apply_equation
from gofjax.engine.graph.traits import is_known

# Longer sums are left to XLA, which adds them in pairs and so keeps more digits.
_SUMMED = range(12, 2**14)
# On a CPU, XLA compiles a loop that touches fewer bytes as one function, which can hold no barrier.
_SMALL_LOOP_BYTES = 1024
# Beyond this, our sine cannot take out the whole turns exactly.
_LARGEST_ANGLE = 2.0**28
_ELEMENTARY: dict[str, Callable[..., Array]] = {
    "log": vector_math.log,
    "pow": vector_math.power,
    "sin": vector_math.sine,
    "cos": functools.partial(vector_math.sine, quarters=1),
}


class Value(NamedTuple):
    """An array that the lanes share, or one that `varies` along its first axis."""

    array: Array
    varies: bool

    def by_lane(self, lanes: int) -> Array:
        if self.varies:
            return self.array
        return lax.broadcast(self.array, [lanes])


def varying(arrays: Sequence[Array]) -> list[Value]:
    return [Value(array, True) for array in arrays]


def chosen(flags: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    """`new` in the lanes that are flagged, and `old` in the others."""
    pairs = zip(new, old, strict=True)
    return [
        jnp.where(flags.reshape(flags.shape + (1,) * (b.ndim - flags.ndim)), a, b) for a, b in pairs
    ]


def in_memory(array: Array) -> Array:
    """The array, which XLA must store and not compute again inside what reads it."""
    small = array.size * array.dtype.itemsize < _SMALL_LOOP_BYTES
    if small:
        return array
    return lax.optimization_barrier(array)


def applied(
    equation: Any, operands: list[Value], lanes: int, on_cpu: bool, approximates: bool
) -> list[Value]:
    """The results of one operation. If it `approximates`, their last digits may not be XLA's."""
    arrays = [o.array for o in operands]
    axes = tuple(0 if o.varies else None for o in operands)
    if 0 not in axes and not (equation.effects and lanes > 1):
        return [Value(result, False) for result in apply_equation(equation, arrays)]
    if on_cpu and None not in axes and sums_rows(equation):
        return varying([_row_sums(arrays)])
    if on_cpu and equation.primitive.name == "gather" and operands[1].varies:
        arrays[1] = in_memory(arrays[1])  # or the indices are not vectorised either
    if on_cpu and approximates and (quicker := _in_vectors(equation, arrays)):
        quicker = jax.vmap(quicker, axes)
        if equation.primitive.name not in ("sin", "cos"):
            return varying([quicker(*arrays)])
        too_large = jnp.any(jnp.abs(arrays[0]) > _LARGEST_ANGLE)
        return varying(
            [lax.cond(too_large, lambda x: apply_equation(equation, [x])[0], quicker, *arrays)]
        )
    return varying(
        jax.vmap(lambda *own: apply_equation(equation, own), axes, axis_size=lanes)(*arrays)
    )


def batched(
    function: Callable[..., Sequence[Array]], operands: list[Value], lanes: int
) -> list[Value]:
    """The results of a function of one lane's operands, by plain `vmap`."""
    axes = tuple(0 if operand.varies else None for operand in operands)
    arrays = [operand.array for operand in operands]
    return varying(jax.vmap(function, axes, axis_size=lanes)(*arrays))


def _in_vectors(equation: Any, operands: list[Array]) -> Callable[..., Array] | None:
    """Our own form of a function for which XLA would call the C library with each element."""
    name = equation.primitive.name
    last = operands[-1]
    if name not in _ELEMENTARY or any(a.aval.dtype != np.float64 for a in equation.invars):
        return None
    if not is_known(equation) or equation.params.get("accuracy") is not None:
        return None
    multiplies = name == "pow" and not isinstance(last, jax.Array) and np.all(2 * last % 1 == 0)
    return None if multiplies else _ELEMENTARY[name]


def sums_rows(equation: Any) -> bool:
    """Whether it adds up a long last axis, of one array or of the product of two vectors."""
    types = [a.aval for a in (*equation.invars, *equation.outvars)]
    name = equation.primitive.name
    if name == "reduce_sum":
        along_last = tuple(equation.params["axes"]) == (types[0].ndim - 1,)
    else:
        along_last = name == "dot_general" and [t.ndim for t in types] == [1, 1, 0]
    floats = along_last and all(t.dtype == types[0].dtype and t.dtype.kind == "f" for t in types)
    return floats and types[0].shape[-1] in _SUMMED and is_known(equation)


def _row_sums(factors: list[Array]) -> Array:
    """A few stretches are added to each other, and the rest is a product with ones.

    That is up to twice as quick as XLA's own sum on a CPU, which is not vectorised.
    """
    count = factors[0].shape[-1]
    pieces = min((5, 4, 6, 3), key=lambda pieces: count % (4 * pieces))
    width = 4 * (count // (4 * pieces))

    def terms(first: int, end: int) -> Array:
        return functools.reduce(lax.mul, [factor[..., first:end] for factor in factors])

    def total(terms: Array) -> Array:
        if terms.shape[-1] <= 4:
            return functools.reduce(lax.add, jnp.unstack(terms, axis=-1))
        return in_memory(terms) @ jnp.ones(terms.shape[-1], terms.dtype)

    most = total(
        functools.reduce(lax.add, [terms(i * width, (i + 1) * width) for i in range(pieces)])
    )
    if pieces * width == count:
        return most
    return most + total(terms(pieces * width, count))
