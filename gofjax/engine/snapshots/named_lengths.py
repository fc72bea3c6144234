"""The operations of a user's function, with names for some of the lengths in them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from gofjax.engine.base.derivatives import jvp_of_perturbed
from gofjax.engine.base.jax_internals import bind, expansion_of, is_plain_composite
from gofjax.engine.base.records import Array
from gofjax.engine.graph.graph import Node
from gofjax.engine.graph.lengths import substituted
from gofjax.engine.graph.rewriting import evaluate
from gofjax.engine.graph.traits import SIZE_OPTIONS, Unsupported, objection, traits_of

Names = Mapping[int, Any]


@dataclasses.dataclass(frozen=True)
class Length:
    """A literal that equals a length, as the divisor of a mean does."""

    name: Any
    dtype: np.dtype

    @staticmethod
    def or_literal(value: Any, names: Names) -> Any:
        name = names.get(np.asarray(value).item())
        if name is None:
            return value
        return Length(name, jnp.result_type(value))

    @property
    def spelled(self) -> str:
        return f"{self.name} as {self.dtype}"

    def value(self) -> Array:
        return jnp.asarray(self.name, self.dtype)


def with_named_sizes(node: Node, names: Names) -> Node:
    """The same node, for lengths that have these names."""
    primitive, options = _named(node.equation.primitive, node.equation.params, names)
    return dataclasses.replace(
        node, equation=node.equation.replace(primitive=primitive, params=options)
    )


def _named(primitive: Any, options: dict[str, Any], names: Names) -> tuple[Any, dict[str, Any]]:
    if unknown := objection(primitive, options):
        raise Unsupported(unknown)
    if primitive.name == "call_hi_primitive":
        raise Unsupported("a composite that was traced for one length")
    if primitive.name in ("jit", "custom_jvp_call"):
        return _Call(primitive, options, names), {}
    if any(_has_any(inner, names) for inner in jaxprs_in_params(options)):
        blocks = traits_of(primitive).blocks
        if not blocks:
            raise Unsupported(f"a {primitive.name} that was traced for one length")
        options = options | {k: _retraced(options[k], names) for k in blocks}
    return primitive, options | {
        k: substituted(options[k], names) for k in SIZE_OPTIONS if k in options
    }


def _retraced(closed: Any, names: Names) -> Any:
    if isinstance(closed, tuple):
        return tuple(_retraced(branch, names) for branch in closed)
    types = [
        jax.ShapeDtypeStruct(substituted(aval.shape, names), aval.dtype, weak_type=aval.weak_type)
        for aval in closed.in_avals
    ]
    return jax.make_jaxpr(lambda *operands: _evaluate(closed, operands, names))(*types)


def _has_any(jaxpr: Any, names: Names) -> bool:
    """Whether one of the lengths is anywhere within."""
    variables = [*jaxpr.invars, *(v for equation in jaxpr.eqns for v in equation.outvars)]
    inner = (inner for equation in jaxpr.eqns for inner in jaxprs_in_params(equation.params))
    sizes = [v.aval.shape for v in variables]
    sizes += [
        np.ravel(e.params[key]) for e in jaxpr.eqns for key in SIZE_OPTIONS if key in e.params
    ]
    return not all(map(names.keys().isdisjoint, sizes)) or any(_has_any(j, names) for j in inner)


@dataclasses.dataclass(frozen=True)
class _Call:
    """In place of a primitive that calls a jaxpr, perhaps with a rule for its derivative."""

    primitive: Any
    options: dict[str, Any]
    names: Names

    name = "call"
    multiple_results = True

    def get_bind_params(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def bind(self, *operands: Array) -> list[Array]:
        if self.primitive.name == "jit":
            return _evaluate(self.options["jaxpr"], operands, self.names)
        body = self.options["call_jaxpr"]
        function = jax.custom_jvp(lambda *values: _evaluate(body, values, self.names))
        function.defjvp(self._derivative, symbolic_zeros=True)
        return function(*operands)

    def _derivative(self, primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
        """The rule is traced at the lengths that it was made for, and then given the names."""
        zero = jax.custom_derivatives.SymbolicZero
        live = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, zero)]
        types = [
            jax.ShapeDtypeStruct(a.shape, a.dtype) for a in self.options["call_jaxpr"].in_avals
        ]

        def original(*values: Array) -> list[Array]:
            return bind(self.primitive, self.options, values)

        def rule(values: list[Array], changes: list[Array]) -> Any:
            given = dict(enumerate(tangents)) | dict(zip(live, changes, strict=True))
            return jvp_of_perturbed(original, values, given.values())

        closed = jax.make_jaxpr(rule)(types, [types[i] for i in live])
        results = _evaluate(closed, [*primals, *(tangents[i] for i in live)], self.names)
        return results[: len(results) // 2], results[len(results) // 2 :]


def _evaluate(closed: Any, operands: Sequence[Array], names: Names) -> list[Array]:
    def step(equation: Any, values: list[Array]) -> list[Array]:
        if is_plain_composite(equation):
            return _evaluate(expansion_of(equation), values, names)
        primitive, options = _named(equation.primitive, equation.params, names)
        return bind(primitive, options, values)

    return evaluate(closed, operands, step)
