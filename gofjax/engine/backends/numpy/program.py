"""A whole traced program: whether NumPy can run it, how large it is, and running it."""

import collections
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import jaxprs_in_params

from gofjax.engine.backends.interface import Extent
from gofjax.engine.backends.numpy import blas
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
from gofjax.engine.graph.sizes import Lengths, resolved
from gofjax.engine.graph.traits import Unsupported, objection

_surveys: weakref.WeakKeyDictionary[Any, collections.Counter[Any]] = weakref.WeakKeyDictionary()


class Lanes(NamedTuple):
    """An argument with a value for each lane, along its last axis."""

    values: np.ndarray


class NumpyProgram:
    """Raises `Unsupported`, when it is made or when it is run, for what NumPy cannot do."""

    def __init__(self, closed: Any) -> None:
        if closed.effects:
            raise Unsupported("side effects")
        self._shapes = _survey(closed.jaxpr)
        self._run = prepared(closed)
        self._types = [aval.dtype for aval in closed.in_avals]
        for dtype in self._types:
            stored_type(dtype)
        if any(stored_type(aval.dtype) != aval.dtype for aval in closed.out_avals):
            raise Unsupported("a key among the results")

    def extent(self, lengths: Lengths) -> Extent:
        total = largest = 0
        for kind, count in self._shapes.items():
            size, repeats = map(math.prod, resolved(kind, lengths))
            total = total + size * repeats * count
            largest = max(largest, size)
        return Extent(self._shapes.total(), total, largest)

    def operands(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """The first arguments, or all of them, in the form that a call takes."""
        return [
            flushed(np.asarray(own.values, dtype) if type(own) is Lanes else with_lane(own, dtype))
            for own, dtype in zip(arguments, self._types, strict=False)
        ]

    def __call__(self, meter: Meter, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results, with the lanes last."""
        with blas.one_thread(), np.errstate(all="ignore", under="call", call=meter.note_underflow):
            return self._run(meter, operands)


def _survey(jaxpr: Any) -> collections.Counter[Any]:
    """How many operations give a value of each shape, with the sizes that multiply their work."""
    if (shapes := _surveys.get(jaxpr)) is not None:
        return shapes
    shapes = collections.Counter()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if not equation.outvars:
            continue
        if unknown := objection(equation.primitive, equation.params):
            raise Unsupported(unknown)
        if (equivalent := numpy_form(equation)) and not isinstance(equivalent, np.ufunc):
            shapes.update(_survey(equation.params["call_jaxpr"].jaxpr))
        elif name in ELEMENTWISE or name in RULES or equivalent:
            taps = equation.invars[1].aval.shape if name == "conv_general_dilated" else ()
            shapes[equation.outvars[0].aval.shape, taps] += 1
        elif body := inlined_call(equation):
            shapes.update(_survey(getattr(body[0], "jaxpr", body[0])))
        elif name in CONTROL:
            more = (equation.params["length"],) if name == "scan" else ()
            for inner in map(_survey, jaxprs_in_params(equation.params)):
                shapes.update({(shape, outer + more): n for (shape, outer), n in inner.items()})
        elif not (passes_through(equation) or name == "platform_index"):
            raise Unsupported(f"the operation {name}")
    return _surveys.setdefault(jaxpr, shapes)
