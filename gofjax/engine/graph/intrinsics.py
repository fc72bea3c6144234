"""Intrinsics: functions of ours that the passes know by a label, and need not look into.

A back end may compute one in its own way, and a snapshot need not describe its derivative rule.
The body of such a function ends in a primitive that returns the results, and that also takes the
arguments. So a call is recognised only if it is that function of its own operands.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gofjax.engine.base.arrays import is_traced
from gofjax.engine.base.records import PyTree
from gofjax.engine.graph.traits import traits_of

F = TypeVar("F", bound=Callable[..., Any])

# By label. One that is not a ufunc may give None, for operands that it would not get right.
NUMPY_FORMS: dict[str, Callable[..., Any]] = {}

# The first `count` operands are the results. They are `aligned` unless `vmap` has put the axis
# of its batch in different places.
_INTRINSIC = Primitive("intrinsic")
_INTRINSIC.multiple_results = True


def intrinsic(label: str, in_numpy: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """Label a function, directly beneath its `jax.jit` or `jax.custom_jvp`.

    `in_numpy` is NumPy's own form of it, if it is elementwise.
    """
    if in_numpy is not None:
        NUMPY_FORMS[label] = in_numpy

    def decorate(function: F) -> Any:
        @functools.wraps(function)
        def call(*args: PyTree) -> PyTree:
            value = function(*args)
            operands = list(filter(is_traced, jax.tree.leaves(args)))
            if not operands:
                return value
            results, structure = jax.tree.flatten(value)
            options = {"label": label, "count": len(results), "aligned": True}
            return jax.tree.unflatten(structure, _INTRINSIC.bind(*results, *operands, **options))

        return call

    return decorate


def calls_intrinsic(equation: Any) -> bool:
    """Whether an equation calls an intrinsic, however that has been batched."""
    return _labelling(equation) is not None


def intrinsic_label(equation: Any) -> str | None:
    """The label of the intrinsic that an equation calls, if its results are just that one's."""
    found = _labelling(equation)
    if found is None or not found.params["aligned"]:
        return None
    body = _body(equation)
    takes_constants = len(found.invars) - found.params["count"] < len(body.invars)
    if takes_constants or not _identical(found.outvars, body.outvars):
        return None
    return found.params["label"]


def _body(equation: Any) -> Any:
    body = equation.params[traits_of(equation.primitive).body]
    return getattr(body, "jaxpr", body)


def _labelling(equation: Any) -> Any:
    """The equation that labels the body of a call, or None."""
    if traits_of(equation.primitive).body is None:
        return None
    body = _body(equation)
    arguments = body.invars[equation.params.get("num_consts", 0) :]
    for last in reversed(body.eqns):
        if last.primitive is _INTRINSIC:
            operands = last.invars[last.params["count"] :]
            if _identical(operands, arguments):
                return last
            return None
        if not traits_of(last.primitive).view:  # with which `vmap` puts its axes in place
            break
    return None


def _identical(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _results(*values: Any, count: int, **_: Any) -> list[Any]:
    return list(values[:count])


def _jvp(primals: Any, tangents: Any, *, count: int, **_: Any) -> tuple[Any, Any]:
    """A derivative is another function, and so has no label."""
    return primals[:count], tangents[:count]


def _transpose(cotangents: Any, *values: Any, count: int, **_: Any) -> list[Any]:
    return [*cotangents, *[None] * (len(values) - count)]


def _batch(values: Any, axes: Any, *, label: str, count: int, aligned: bool) -> tuple[Any, Any]:
    places = {axis for value, axis in zip(values, axes, strict=True) if np.ndim(value)}
    aligned = aligned and len(places) == 1
    return _INTRINSIC.bind(*values, label=label, count=count, aligned=aligned), axes[:count]


_INTRINSIC.def_impl(_results)
_INTRINSIC.def_abstract_eval(_results)
mlir.register_lowering(_INTRINSIC, lambda _, *values, **options: _results(*values, **options))
ad.primitive_jvps[_INTRINSIC] = _jvp
ad.primitive_transposes[_INTRINSIC] = _transpose
batching.primitive_batchers[_INTRINSIC] = _batch
