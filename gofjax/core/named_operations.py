"""The operations of a user's function, with names for some of the lengths in them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from gofjax.core.assembly import SIZES, Operation
from gofjax.core.derivatives import jvp_of_perturbed
from gofjax.core.lengths import substituted
from gofjax.core.records import Array
from gofjax.core.rewriting import evaluate
from gofjax.host.graph import expansion_of, is_plain_composite
from gofjax.host.operation import Unsupported
from gofjax.host.primitives import objection

Names = Mapping[int, Any]

_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}


@dataclasses.dataclass(frozen=True)
class Length:
    """A literal that equals a length, as the divisor of a mean does."""

    name: Any
    dtype: np.dtype

    @staticmethod
    def or_literal(value: Any, names: Names) -> Any:
        name = names.get(np.asarray(value).item())
        return value if name is None else Length(name, jnp.result_type(value))

    @property
    def spelled(self) -> str:
        return f"{self.name} as {self.dtype}"

    def value(self) -> Array:
        return jnp.asarray(self.name, self.dtype)


def named_operation(operation: Operation, names: Names) -> Operation:
    primitive, options = _named(operation.primitive, operation.options, names)
    description = operation.description.with_names(names)
    return operation._replace(primitive=primitive, options=options, description=description)


def _named(primitive: Any, options: dict[str, Any], names: Names) -> tuple[Any, dict[str, Any]]:
    if unknown := objection(primitive, options):
        raise Unsupported(unknown)
    if primitive.name == "call_hi_primitive":
        raise Unsupported("a composite that was traced for one length")
    if primitive.name in ("jit", "custom_jvp_call"):
        return _Call(primitive, options, names), {}
    if any(_has_any(inner, names) for inner in jaxprs_in_params(options)):
        if primitive.name not in _BODIES:
            raise Unsupported(f"a {primitive.name} that was traced for one length")
        options = options | {k: _retraced(options[k], names) for k in _BODIES[primitive.name]}
    return primitive, options | {k: substituted(options[k], names) for k in SIZES if k in options}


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
    sizes += [np.ravel(e.params[key]) for e in jaxpr.eqns for key in SIZES if key in e.params]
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
            return self.primitive.bind(*values, **self.primitive.get_bind_params(self.options))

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
        made = primitive.bind(*values, **primitive.get_bind_params(options))
        return made if primitive.multiple_results else [made]

    return evaluate(closed, operands, step)
