"""The graph that NumPy runs, with every call inlined, and the types that hold its values."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from gofjax.engine.backends.numpy.rules.keys import joined
from gofjax.engine.base.jax_internals import expansion_of
from gofjax.engine.graph.graph import Call, Graph, call_in
from gofjax.engine.graph.intrinsics import NUMPY_FORMS, intrinsic_label
from gofjax.engine.graph.traits import Unsupported, traits_of

_DTYPES = {dtype: dtype for dtype in map(np.dtype, "?bBhHiIlLqQfd")}
_THREEFRY_KEY = jax.random.key_dtype("threefry2x32")


def stored_type(dtype: Any) -> np.dtype:
    """The NumPy type that holds one of JAX's."""
    if (own := _DTYPES.get(dtype)) is not None:
        return own
    if dtype == _THREEFRY_KEY:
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


class NumpyGraph(Graph):
    """Loops and branches stay whole, so that their bodies are prepared only if they are reached."""

    def _call_to_inline(self, equation: Any) -> Call | None:
        return inlined_call(equation)

    def _is_dropped(self, equation: Any) -> bool:
        return passes_through(equation)

    def _options_key(self, equation: Any) -> Hashable:
        return numpy_form(equation) or tuple(equation.params.values())


def numpy_form(equation: Any) -> Any:
    """NumPy's own function for a call of an intrinsic, or None."""
    label = intrinsic_label(equation)
    if label not in NUMPY_FORMS:
        return None
    # Under `vmap`, a scalar for each entry of the batch would broadcast along the wrong axis.
    shapes = {atom.aval.shape for atom in equation.invars}
    if shapes <= {(), equation.outvars[0].aval.shape}:
        return NUMPY_FORMS[label]
    return None


def inlined_call(equation: Any) -> Call | None:
    """The jaxpr that stands for an equation once nothing more will be differentiated."""
    name = equation.primitive.name
    options = equation.params
    operands = equation.invars
    if call := call_in(equation):
        return None if numpy_form(equation) else call
    if name == "call_hi_primitive":
        return Call(expansion_of(equation), operands)
    if name == "cond" and (platforms := options.get("branches_platforms")):
        ours = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        return Call(options["branches"][ours], operands[1:])
    if name == "custom_linear_solve":
        sizes = options["const_lengths"]
        constants = operands[sizes.matvec + sizes.vecmat :][: sizes.solve]
        return Call(options["jaxprs"].solve, [*constants, *operands[sum(sizes) :]])
    return None


def passes_through(equation: Any) -> bool:
    """Whether its first operands can stand for its results."""
    if equation.primitive.name == "convert_element_type":
        return equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype
    return traits_of(equation.primitive).identity
