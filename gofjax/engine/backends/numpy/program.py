"""A whole traced program: whether NumPy can run it, how large it is, and running it."""

import collections
import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import jaxprs_in_params

from gofjax.engine.backends.interface import Extent
from gofjax.engine.backends.numpy.graph import (
    inlined_call,
    numpy_form,
    passes_through,
    stored_type,
    with_lane,
)
from gofjax.engine.backends.numpy.meter import Meter
from gofjax.engine.backends.numpy.routine import prepared
from gofjax.engine.backends.numpy.rules.control import CONTROL
from gofjax.engine.backends.numpy.rules.operation import ELEMENTWISE, RULES
from gofjax.engine.backends.numpy.rules.subnormals import flushed
from gofjax.engine.base import blas
from gofjax.engine.graph.sizes import Lengths, resolved
from gofjax.engine.graph.traits import Unsupported, objection
from gofjax.engine.graph.work import comparisons_each, summed_lengths

_surveys: weakref.WeakKeyDictionary[Any, dict[Any, "_Survey"]] = weakref.WeakKeyDictionary()


class _Sizes(NamedTuple):
    """An operation's result, and the sizes that multiply its work."""

    shape: tuple[Any, ...]
    repeats: tuple[Any, ...] = ()
    # For a product, the lengths that it sums over. For a sort, its length and how many operands.
    summed: tuple[Any, ...] = ()
    ordered: tuple[Any, ...] = ()

    @staticmethod
    def of(equation: Any) -> "_Sizes":
        name = equation.primitive.name
        shape = equation.outvars[0].aval.shape
        if name in ("slice", "transpose"):  # a view, perhaps of a large matrix that lanes share
            return _Sizes(())
        if name == "conv_general_dilated":
            return _Sizes(shape, repeats=equation.invars[1].aval.shape)
        if name == "dot_general":
            return _Sizes(
                shape, summed=summed_lengths(equation.params, equation.invars[0].aval.shape)
            )
        if name == "sort":
            return _Sizes(
                shape, ordered=(shape[equation.params["dimension"]], len(equation.invars))
            )
        return _Sizes(shape)


class Lanes(NamedTuple):
    """An argument with a value for each lane, along its last axis."""

    values: np.ndarray


class NumpyProgram:
    """Raises `Unsupported`, when it is made or when it is run, for what NumPy cannot do."""

    def __init__(self, closed: Any) -> None:
        if closed.effects:
            raise Unsupported("side effects")
        self._shapes = _survey(closed.jaxpr, (True,) * len(closed.out_avals)).shapes
        self._run = prepared(closed)
        self._types = [aval.dtype for aval in closed.in_avals]
        for dtype in self._types:
            stored_type(dtype)
        if any(stored_type(aval.dtype) != aval.dtype for aval in closed.out_avals):
            raise Unsupported("a key among the results")

    def extent(self, lengths: Lengths) -> Extent:
        return _extent(self._shapes, lengths)

    def operands(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """The first arguments, or all of them, in the form that a call takes."""
        return list(map(_operand, arguments, self._types))

    def __call__(self, meter: Meter, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results, with the lanes last."""
        with blas.one_thread(), np.errstate(all="ignore", under="call", call=meter.note_underflow):
            return self._run(meter, operands)


def elements_in(closed: Any, lengths: Lengths) -> int:
    """The numbers that a program computes, with each `while` taken once."""
    shapes = _survey(closed.jaxpr, (True,) * len(closed.out_avals)).shapes
    return _extent(shapes, lengths).elements


def _extent(shapes: collections.Counter[_Sizes], lengths: Lengths) -> Extent:
    elements = largest = multiplications = comparisons = 0
    for operation, count in shapes.items():
        shape, repeats, summed, ordered = resolved(operation, lengths)
        results = math.prod(shape) * math.prod(repeats) * count
        elements += results
        largest = max(largest, math.prod(shape))
        if summed:
            multiplications += results * math.prod(summed)
        if ordered:
            comparisons += results * comparisons_each(*ordered)
    return Extent(shapes.total(), elements, largest, multiplications, comparisons)


def _operand(argument: Any, dtype: Any) -> Any:
    if argument is None:  # which nothing reads
        return np.zeros(1, dtype)
    if type(argument) is Lanes:
        return flushed(np.asarray(argument.values, dtype))
    return flushed(with_lane(argument, dtype))


class _Survey(NamedTuple):
    """How many operations have each of some `_Sizes`, and which inputs the wanted results read."""

    shapes: collections.Counter[_Sizes]
    read: list[bool]


def _survey(jaxpr: Any, wanted: tuple[bool, ...]) -> _Survey:
    """An operation that no `wanted` result needs is never run, so it counts with no size."""
    known = _surveys.setdefault(jaxpr, {})
    if wanted in known:
        return known[wanted]
    shapes: collections.Counter[_Sizes] = collections.Counter()
    live = set(map(id, itertools.compress(jaxpr.outvars, wanted)))
    for equation in reversed(jaxpr.eqns):
        if equation.outvars:
            needed = tuple(id(result) in live for result in equation.outvars)
            live.update(map(id, _count(equation, needed, shapes)))
    return known.setdefault(wanted, _Survey(shapes, [id(own) in live for own in jaxpr.invars]))


def _count(
    equation: Any, needed: tuple[bool, ...], shapes: collections.Counter[_Sizes]
) -> Iterable[Any]:
    """Add an equation's operations to `shapes`, and give the operands that it reads."""
    name = equation.primitive.name
    runs = any(needed)
    if unknown := objection(equation.primitive, equation.params):
        raise Unsupported(unknown)
    if (equivalent := numpy_form(equation)) and not isinstance(equivalent, np.ufunc):
        shapes.update(_survey(equation.params["call_jaxpr"].jaxpr, needed).shapes)
    elif name in ELEMENTWISE or name in RULES or equivalent:
        shapes[_Sizes.of(equation) if runs else _Sizes(())] += 1
    elif call := inlined_call(equation):
        body, operands = call
        inner = _survey(getattr(body, "jaxpr", body), needed)
        shapes.update(inner.shapes)
        return itertools.compress(operands, inner.read)
    elif name in CONTROL:
        more = (equation.params["length"],) if name == "scan" else ()
        for body in jaxprs_in_params(equation.params):
            within = _survey(body, (runs,) * len(body.outvars)).shapes
            shapes.update({s._replace(repeats=s.repeats + more): n for s, n in within.items()})
    elif not (passes_through(equation) or name == "platform_index"):
        raise Unsupported(f"the operation {name}")
    return equation.invars if runs else ()
