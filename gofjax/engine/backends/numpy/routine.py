"""A graph as a list of NumPy calls on numbered registers, and the loop that makes them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.engine.backends.numpy.graph import NumpyGraph, numpy_form, stored_type, with_lane
from gofjax.engine.backends.numpy.meter import WEIGHTS, Meter
from gofjax.engine.backends.numpy.rules.control import CONTROL
from gofjax.engine.backends.numpy.rules.operation import (
    ELEMENTWISE,
    RULES,
    Function,
    Operation,
    spread,
)
from gofjax.engine.backends.numpy.rules.subnormals import flushed
from gofjax.engine.base.collector import collector_paused
from gofjax.engine.graph.graph import Graph, Node, live_nodes
from gofjax.engine.graph.sizes import Lengths, is_named, resolved

# How a step is called: with one operand, with two, with any number, or with the meter too.
_UNARY, _BINARY, _GENERAL, _METERED = range(4)
# A step is kept ready for so many lengths. The second is the cost of one of scipy's special
# functions, in elements of plain arithmetic.
_LENGTHS_KEPT = 4
_ELEMENTS_IN_A_SPECIAL_FUNCTION = 100


class Routine:
    """It takes and gives values that are whole, with a last axis for the lanes."""

    @collector_paused()
    def __init__(self, closed: Any) -> None:
        graph = NumpyGraph(closed)
        builder = _Builder(graph)
        outputs = list(map(builder.whole, graph.outputs, (aval.shape for aval in closed.out_avals)))
        self._steps, self._registers, self._outputs = _allocate_registers(
            builder, len(graph.inputs), outputs
        )

    def __call__(self, meter: Meter, operands: Sequence[np.ndarray]) -> list[Any]:
        registers = [*operands, *self._registers]
        elements = 0
        for kind, function, a, b, result, weight in self._steps:
            if kind == _BINARY:
                value = function(registers[a], registers[b])
            elif kind == _UNARY:
                value = function(registers[a])
            else:
                values = [registers[i] for i in a]
                value = function(*values) if kind == _GENERAL else function(meter, *values)
                if type(result) is tuple:
                    for i, part in zip(result, value, strict=True):
                        registers[i] = part
                    continue
            if meter.underflowed:
                value = flushed(value)
                meter.underflowed = False
            registers[result] = value
            elements += value.size * weight
        meter.charge(len(self._steps), elements)
        return [registers[i] for i in self._outputs]


def prepared(closed: Any) -> Function:
    """The routine for a jaxpr. It is made when first run, as most of a solver never is."""
    routine = None

    def run(meter: Meter, operands: Sequence[np.ndarray]) -> list[Any]:
        nonlocal routine
        routine = routine or Routine(closed)
        return routine(meter, operands)

    return run


class _Builder:
    """Turns nodes into steps, with constant folding."""

    def __init__(self, graph: Graph) -> None:
        nodes, self._read = live_nodes(graph.nodes, graph.outputs)
        self._count = len(graph.types)
        self.constants = {
            number: flushed(with_lane(value, graph.types[number].dtype))
            for number, value in graph.constants.items()
            if number in self._read
        }
        self.steps: list[tuple[Function, bool, tuple[int, ...], int | tuple[int, ...]]] = []
        # Values that may still have to be broadcast, and the whole value for those that were.
        self._partial: dict[int, int | None] = {}
        for node in nodes:
            self._add(node)

    def whole(self, number: int, shape: Any) -> int:
        if number not in self._partial:
            return number
        if (filled := self._partial[number]) is None:
            filled = self._partial[number] = self._count
            self._count += 1
            self._step(functools.partial(_broadcaster, shape), is_named(shape), (number,), filled)
        return filled

    def _add(self, node: Node) -> None:
        equation = node.equation
        inputs = node.inputs
        outputs = node.outputs
        name = equation.primitive.name
        first = equation.outvars[0].aval
        wanted = tuple([number in self._read for number in outputs])
        if equivalent := numpy_form(equation):
            if isinstance(equivalent, np.ufunc):
                self._step(lambda _: equivalent, False, inputs, outputs[0])
            else:
                self.steps.append(
                    (_numpy_form_or_body(equivalent, equation), True, inputs, outputs[0])
                )
        elif name in ELEMENTWISE:
            dtypes = [stored_type(atom.aval.dtype) for atom in equation.invars]
            op = Operation(equation.params, [], dtypes, [], stored_type(first.dtype), wanted)
            self._step(lambda _: ELEMENTWISE[name](op), False, inputs, outputs[0])
        elif name == "broadcast_in_dim" and not equation.invars[0].aval.shape:
            self._step(lambda _: np.asarray, False, inputs, outputs[0])
        else:
            self._add_shaped(node, wanted)
        if first.shape and (equivalent or name in ELEMENTWISE or name == "broadcast_in_dim"):
            self._partial[outputs[0]] = None

    def _add_shaped(self, node: Node, wanted: tuple[bool, ...]) -> None:
        equation = node.equation
        name = node.equation.primitive.name
        shapes = [atom.aval.shape for atom in equation.invars]
        results = [variable.aval.shape for variable in equation.outvars]
        dtypes = [stored_type(atom.aval.dtype) for atom in equation.invars]
        dtype = stored_type(equation.outvars[0].aval.dtype)

        def make(lengths: Lengths) -> Function:
            options = equation.params
            taken = shapes
            given = results
            if lengths:
                options = {key: resolved(value, lengths) for key, value in options.items()}
                taken = resolved(shapes, lengths)
                given = resolved(results, lengths)
            op = Operation(options, taken, dtypes, given, dtype, wanted)
            if name in CONTROL:
                return CONTROL[name](op, prepared)
            return RULES[name](op)

        inputs = tuple(map(self.whole, node.inputs, shapes))
        outputs = node.outputs if equation.primitive.multiple_results else node.outputs[0]
        if name == "scan":
            sized = functools.lru_cache(_LENGTHS_KEPT)(make)
            self.steps.append((lambda m, *x: sized(m.lengths)(m, *x), True, inputs, outputs))
        elif name in ("conv_general_dilated", "sort") or _is_matrix_product(name, shapes):
            self.steps.append((_charging_its_work(make), True, inputs, outputs))
        elif name in CONTROL:
            self.steps.append((make(()), True, inputs, outputs))
        else:
            self._step(make, is_named([shapes, results]) or name == "dim_as_value", inputs, outputs)

    def _step(self, make: Function, sized: bool, inputs: tuple[int, ...], outputs: Any) -> None:
        """`make(lengths)` gives the function, and needs the lengths only if it is `sized`."""
        if sized:
            made = functools.lru_cache(_LENGTHS_KEPT)(make)
            self.steps.append((lambda m, *x: made(m.lengths)(*x), True, inputs, outputs))
        elif not all(map(self.constants.__contains__, inputs)):
            function = make(())
            if isinstance(function, np.ufunc):
                inputs = tuple(map(self._without_lane, inputs))
            self.steps.append((function, False, inputs, outputs))
        elif type(outputs) is tuple:
            values = make(())(*[self.constants[number] for number in inputs])
            self.constants.update(zip(outputs, values, strict=True))
        else:
            self.constants[outputs] = flushed(make(())(*[self.constants[n] for n in inputs]))

    def _without_lane(self, number: int) -> int:
        """A constant number as a scalar, which spares a ufunc its slower way of broadcasting."""
        if number not in self.constants or self.constants[number].shape != (1,):
            return number
        self.constants[self._count] = self.constants[number].reshape(())
        self._count += 1
        return self._count - 1


def _is_matrix_product(name: str, shapes: list[Any]) -> bool:
    return name == "dot_general" and max(map(len, shapes)) > 1


def _charging_its_work(make: Function) -> Function:
    """For a function that says how much `work` goes into each element of its result."""
    made = functools.lru_cache(_LENGTHS_KEPT)(make)

    def call(meter: Meter, *operands: np.ndarray) -> Any:
        function = made(meter.lengths)
        result = function(*operands)
        first = result[0] if type(result) is list else result
        meter.charge(0, int(function.work * first.size))
        return result

    return call


def _numpy_form_or_body(equivalent: Function, equation: Any) -> Function:
    own = prepared(equation.params["call_jaxpr"])
    shapes = [a.aval.shape for a in equation.invars]

    def call(meter: Meter, *operands: np.ndarray) -> np.ndarray:
        if (result := equivalent(*operands)) is not None:
            meter.charge(0, _ELEMENTS_IN_A_SPECIAL_FUNCTION * result.size)
            return result
        pairs = zip(shapes, operands, strict=True)
        return own(meter, [_broadcaster(shape, meter.lengths)(x) for shape, x in pairs])[0]

    return call


def _broadcaster(shape: Any, lengths: Lengths) -> Function:
    shape = resolved(shape, lengths)
    return lambda x: x if x.shape[:-1] == shape else spread(x, (*shape, x.shape[-1]))


def _allocate_registers(builder: _Builder, inputs: int, outputs: list[int]) -> tuple[Any, ...]:
    """The steps on registers, what the registers after the operands start with, and the outputs.

    A register is reused as soon as its value is dead, which frees memory still in the cache.
    """
    last = {number: i for i, (_, _, operands, _) in enumerate(builder.steps) for number in operands}
    last.update((number, -1) for number in outputs)
    known = [number for number in builder.constants if number in last]
    places = {number: i for i, number in enumerate([*range(inputs), *known])}
    lasting = count = len(places)
    steps: list[tuple[Any, ...]] = []
    free: list[int] = []
    for i, (function, metered, operands, results) in enumerate(builder.steps):
        read = [places[number] for number in operands]
        free += {places[n] for n in operands if last[n] == i and places[n] >= lasting}
        several = type(results) is tuple
        numbers: Any = results if several else (results,)
        for number in numbers:
            places[number], count = (free.pop(), count) if free else (count, count + 1)
        free += [places[number] for number in numbers if number not in last]
        written = tuple(map(places.get, numbers)) if several else places[numbers[0]]
        if metered or several or len(read) not in (1, 2):
            steps.append((_METERED if metered else _GENERAL, function, read, None, written, 1))
        else:
            weight = WEIGHTS.get(function, 1)
            steps.append((len(read) - 1, function, read[0], read[-1], written, weight))
    start = [builder.constants[number] for number in known] + [None] * (count - lasting)
    return steps, start, [places[number] for number in outputs]
