"""Finding where a function's result hangs on the last digit of a logarithm, a power or the like.

`floor(log10(x))` at x = 1000 is 2 or 3, by the library that takes the logarithm. NumPy's and our
kernels' differ from XLA's in that digit, so such a function is marked to be run with XLA's alone.
Only data land exactly on an edge, so whatever depends on a parameter is not marked.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gofjax.core.assembly import Operation
from gofjax.core.records import Array
from gofjax.host.primitives import equations_in, traits_of

# The identity. NumPy has no rule for it, and a kernel that holds it makes no approximations.
MARK = Primitive("compared_to_the_last_digit")
MARK.def_impl(lambda value: value)
MARK.def_abstract_eval(lambda value: value)
mlir.register_lowering(MARK, lambda _, value: [value])
ad.deflinear2(MARK, lambda change, _: [change])
batching.defvectorized(MARK)


def marked(value: Array) -> Array:
    return MARK.bind(value)


def compared_slots(
    operations: Sequence[Operation],
    literals: Mapping[int, Any],
    parameters: Collection[int],
    outputs: Collection[int],
) -> frozenset[int]:
    """The slots whose last digits can make the `outputs` jump."""
    generic, rounded, found = set(parameters), set[int](), set[int]()
    for operation in _needed(operations, outputs):
        inner = list(equations_in(operation.options))
        of_data = generic.isdisjoint(operation.inputs)
        rounds = of_data and any(
            traits_of(own.primitive).transcendental for own in [operation, *inner]
        )
        if _jumps(operation, literals):
            found |= rounded.intersection(operation.inputs)
        elif _may_jump_within(operation, inner):
            found |= set(operation.outputs) if rounds else rounded.intersection(operation.inputs)
        if not of_data:
            generic.update(operation.outputs)
        elif rounds or not rounded.isdisjoint(operation.inputs):
            rounded.update(operation.outputs)
    return frozenset(found)


def jumps_with_parameters(
    operations: Sequence[Operation],
    literals: Mapping[int, Any],
    parameters: Collection[int],
    outputs: Collection[int],
) -> bool:
    """Whether the `outputs` hang on a comparison, or a rounding, of something that they move."""
    moved = set(parameters)
    for operation in _needed(operations, outputs):
        if moved.isdisjoint(operation.inputs):
            continue
        inner = list(equations_in(operation.options))
        # A loop's test ends an iteration, whose result is meant to be continuous.
        iterates = any(own.primitive.name == "while" for own in [operation, *inner])
        if _jumps(operation, literals) or (_may_jump_within(operation, inner) and not iterates):
            return True
        moved.update(operation.outputs)
    return False


def _needed(operations: Sequence[Operation], outputs: Collection[int]) -> list[Operation]:
    wanted, kept = set(outputs), []
    for operation in reversed(operations):
        if not wanted.isdisjoint(operation.outputs):
            wanted.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


def _jumps(operation: Operation, literals: Mapping[int, Any]) -> bool:
    if not operation.reads_floats:
        return False
    if operation.primitive.name == "convert_element_type":
        return not jnp.issubdtype(operation.options["new_dtype"], jnp.inexact)
    tests_for_nan = len(set(operation.inputs)) < len(operation.inputs)
    tests_for_infinity = any(np.isinf(literals.get(slot, 0)) for slot in operation.inputs)
    return traits_of(operation.primitive).jumps and not (tests_for_nan or tests_for_infinity)


def _may_jump_within(operation: Operation, inner: Sequence[Any]) -> bool:
    """A function with a derivative rule is taken to be continuous, whatever its branches."""
    if operation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
        return False
    return any(
        traits_of(equation.primitive).jumps
        and jnp.issubdtype(equation.invars[0].aval.dtype, jnp.floating)
        for equation in inner
    )
