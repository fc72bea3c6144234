"""A helper for derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from gofjax.engine.base.records import Array, PyTree


def jvp_of_perturbed(function: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> PyTree:
    """`jax.jvp` in the inputs that have a tangent. A zero tangent of an infinite input is NaN."""
    structure: Any
    leaves, structure = jax.tree.flatten(tuple(primals))
    changes = structure.flatten_up_to(tuple(tangents))
    live = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

    def of_live(*values: Array) -> PyTree:
        given = dict(zip(live, values, strict=True))
        return function(*structure.unflatten(given.get(i, x) for i, x in enumerate(leaves)))

    return jax.jvp(of_live, [leaves[i] for i in live], [changes[i] for i in live])
