"""A jaxpr as a flat list of nodes: calls written out, and nothing computed twice or in vain."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from gofjax.host.elementwise import EQUIVALENTS
from gofjax.host.keys import joined
from gofjax.host.operation import Unsupported
from gofjax.host.primitives import traits_of
from gofjax.host.subnormals import flushed

# These have no derivative rule but that of their expansion.
_PLAIN_COMPOSITES = frozenset({"SearchSorted", "Einsum", "Nonzero"})
_DTYPES = {dtype: dtype for dtype in map(np.dtype, "?bBhHiIlLqQfd")}


class Node(NamedTuple):
    """`inputs` and `outputs` are the numbers of values."""

    equation: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def stored_type(dtype: Any) -> np.dtype:
    """The NumPy type that holds one of JAX's."""
    if (own := _DTYPES.get(dtype)) is not None:
        return own
    if str(dtype) == "key<fry>":
        return np.dtype(np.uint64)
    if dtype == jax.dtypes.float0:  # the tangent of an integer, which nothing reads
        return np.dtype(bool)
    raise Unsupported(f"values of type {dtype}")


def with_lane(value: Any, dtype: Any) -> np.ndarray:
    """A value that all the lanes share."""
    if dtype in _DTYPES:
        return np.asarray(value, dtype)[..., None]
    if stored_type(dtype).kind == "b":
        return np.zeros((*np.shape(value), 1), bool)
    words = np.asarray(jax.random.key_data(value))
    return joined(words[..., :1], words[..., 1:])


def equivalent_of(equation: Any) -> Any:
    """NumPy's own function for a call of one of ours, or None."""
    if equation.primitive.name != "custom_jvp_call":
        return None
    shapes = {atom.aval.shape for atom in equation.invars}
    if not shapes <= {(), equation.outvars[0].aval.shape}:  # `vmap` has moved their axes about
        return None
    source = equation.params["call_jaxpr"].jaxpr.debug_info
    return EQUIVALENTS.get((source.func_name, source.func_filename))


def expansion_of(equation: Any) -> Any:
    """The jaxpr of a composite: a function that, from JAX 0.12, is one primitive until lowered."""
    lowered = functools.partial(equation.primitive.to_lojax, **equation.params)
    return jax.make_jaxpr(lowered)(*(atom.aval for atom in equation.invars))


def is_plain_composite(equation: Any) -> bool:
    """Whether its expansion may stand in for it before it is differentiated."""
    return type(equation.params.get("_prim")).__name__ in _PLAIN_COMPOSITES


def body_of(equation: Any) -> tuple[Any, list[Any]] | None:
    """If an equation only calls a jaxpr: that, and its operands."""
    name, options, operands = equation.primitive.name, equation.params, equation.invars
    if body := traits_of(equation.primitive).body:
        return None if equivalent_of(equation) else (options[body], operands)
    if name == "call_hi_primitive":
        return expansion_of(equation), operands
    if name == "cond" and (platforms := options.get("branches_platforms")):
        ours = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        return options["branches"][ours], operands[1:]
    if name == "custom_linear_solve":
        sizes = options["const_lengths"]
        first = sizes.matvec + sizes.vecmat
        return options["jaxprs"].solve, [*operands[first:][: sizes.solve], *operands[sum(sizes) :]]
    return None


def passes_through(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "convert_element_type":
        return equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype
    return traits_of(equation.primitive).identity


class Graph:
    """Values are numbered from the inputs. `constants` holds those that are known."""

    def __init__(self, closed: Any) -> None:
        self.constants: dict[int, np.ndarray] = {}
        self._nodes: list[Node] = []
        self._known: dict[Any, Any] = {}
        # Arrays are known by their identity, which a freed one would pass on to another.
        self._arrays: list[Any] = []
        self.size = self.inputs = len(closed.jaxpr.invars)
        self.outputs = self._add(closed, range(self.inputs))

    def needed(self) -> tuple[list[Node], set[int]]:
        """The nodes that the outputs depend on, and the values that are read."""
        read, kept = set(self.outputs), []
        for node in reversed(self._nodes):
            if not read.isdisjoint(node.outputs):
                read.update(node.inputs)
                kept.append(node)
        return kept[::-1], read

    def _add(self, closed: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            numbers[variable] = self._constant(value, variable.aval)

        def read(atoms: Any) -> tuple[int, ...]:
            return tuple(
                [self._constant(a.val, a.aval) if type(a) is Literal else numbers[a] for a in atoms]
            )

        for equation in jaxpr.eqns:
            results: Sequence[int]
            if body := body_of(equation):
                results = self._add(body[0], read(body[1]))
            elif passes_through(equation):
                results = read(equation.invars)
            else:
                results = self._node(equation, read(equation.invars))
            numbers.update(zip(equation.outvars, results, strict=True))
        return list(read(jaxpr.outvars))

    def _node(self, equation: Any, inputs: tuple[int, ...]) -> tuple[int, ...]:
        options = equivalent_of(equation) or tuple(equation.params.values())
        key = (equation.primitive, options, inputs)
        if (outputs := self._known.get(key)) is None:
            outputs = self._known[key] = tuple(range(self.size, self.size + len(equation.outvars)))
            self.size += len(outputs)
            self._nodes.append(Node(equation, inputs, outputs))
        return outputs

    def _constant(self, value: Any, aval: Any) -> int:
        array = with_lane(value, aval.dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size == 1 else id(value)
        if (number := self._known.get(key)) is None:
            number = self._known[key] = self.size
            self.constants[number] = flushed(array)
            self._arrays.append(value)
            self.size += 1
        return number
