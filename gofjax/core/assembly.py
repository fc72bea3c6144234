"""A jaxpr as one list of operations, with a description that is equal only when behaviour is."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from gofjax.core.description import Describer, Description
from gofjax.core.records import Array, is_traced
from gofjax.core.status import PACKAGE
from gofjax.host.graph import expansion_of, is_plain_composite
from gofjax.host.primitives import traits_of

# The options that hold lengths, which `lengths` may give names to.
SIZES = ("shape", "new_sizes", "start_indices", "limit_indices", "slice_sizes", "sizes", "length")
# Derivative rules are fresh objects on every trace, so they are described by what they compute.
_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "_prim"})
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "call_hi_primitive")
# Errors take second derivatives, and so use the rules of what a rule calls.
_RULES_DEEP = 2
_NO_RULE = Description("", (), ())
_FLOATS = frozenset(map(np.dtype, (jnp.float64, jnp.float32, jnp.float16, jnp.bfloat16)))


class Operation(NamedTuple):
    primitive: Any
    options: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Of its name and options.
    description: Description
    reads_floats: bool


@dataclasses.dataclass
class Findings:
    """What turns up at any depth of a function."""

    primitives: set[Any] = dataclasses.field(default_factory=set)
    # Callbacks and other objects, which have no full description and so are compared by `==`.
    opaque: list[Any] = dataclasses.field(default_factory=list)
    # Whether it has a rule for reverse mode that no rule for forward mode covers.
    reverse_only: bool = False
    # Whether it compares or rounds something that depends on a parameter.
    jumps: bool = False

    def has(self, *names: str) -> bool:
        return any(primitive.name in names for primitive in self.primitives)


class Assembler:
    """Flattens nested jaxprs, lifting out every array constant."""

    def __init__(self, findings: Findings, depth: int = _RULES_DEEP) -> None:
        self.findings, self._depth = findings, depth
        self.operations: list[Operation] = []
        self.literals: dict[int, Any] = {}
        self.constants: dict[int, Array] = {}
        self._slots = 0

    def slot(self) -> int:
        self._slots += 1
        return self._slots

    def add(self, closed: Any, inputs: Sequence[int], prune: bool = False) -> list[int]:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots.update(zip(jaxpr.constvars, map(self._constant, closed.consts), strict=True))

        def read(atom: Any) -> int:
            return (
                self._constant(atom.val, inline=True) if isinstance(atom, Literal) else slots[atom]
            )

        for equation in _needed(jaxpr) if prune else jaxpr.eqns:
            operands = tuple(map(read, equation.invars))
            if equation.primitive.name == "jit":
                results = self.add(equation.params["jaxpr"], operands)
            elif is_plain_composite(equation):
                results = self.add(expansion_of(equation), operands)
            else:
                results = [self.slot() for _ in equation.outvars]
                operation = Operation(
                    equation.primitive,
                    equation.params,
                    operands,
                    tuple(results),
                    self._described(equation),
                    bool(operands) and getattr(equation.invars[0].aval, "dtype", None) in _FLOATS,
                )
                self.operations.append(operation)
            slots.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: Any, *, inline: bool = False) -> int:
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            return self._key(value)
        slot = self.slot()
        if not isinstance(value, jax.Array | int | float | complex):
            value = np.array(value)  # a copy: the user may change theirs in place
        (self.literals if inline and np.ndim(value) == 0 else self.constants)[slot] = value
        return slot

    def _key(self, key: Array) -> int:
        """A random key is kept as its words, which unlike it can be copied, hashed and saved."""
        if is_traced(key):
            words: Array = jax.random.key_data(key)
        else:
            with jax.core.eval_context():
                words = np.array(jax.random.key_data(key))
        wrap = functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(key))
        return self.add(jax.make_jaxpr(wrap)(words), [self._constant(words)])[0]

    def _described(self, equation: Any) -> Description:
        name, findings = equation.primitive.name, self.findings
        findings.primitives.add(equation.primitive)
        if name not in _WITH_RULES:
            describer = _OptionDescriber(findings, self._depth)
            describer.add_options(name, equation.params)
            return describer.finished()
        within = Findings(opaque=findings.opaque)
        describer = _OptionDescriber(within, self._depth)
        describer.add_options(name, equation.params)
        if name == "call_hi_primitive":
            describer.add(expansion_of(equation))
        # Branches beside an exponential or a logarithm are there for accuracy, as in logaddexp.
        if not within.has("exp", "log", "log1p"):
            findings.primitives |= within.primitives
        else:
            findings.primitives |= {own for own in within.primitives if not traits_of(own).kinks}
        findings.reverse_only |= name == "custom_vjp_call"
        if self._depth:
            rule, opaque = _rule(_Call(equation), self._depth)
            describer.include(rule)
            findings.opaque += opaque
        return describer.finished()


def describe_code(
    operations: Sequence[Operation], literals: Mapping[int, Any], *more: Any
) -> Description:
    """Of some operations, the numbers that they read, and whatever else tells them from others."""
    describer = Describer()
    for operation in operations:
        describer.include(operation.description)
        describer.write(f"{operation.inputs}{operation.outputs}")
    describer.add((literals, *more))
    return describer.finished()


class _OptionDescriber(Describer):
    """It also looks into jaxprs."""

    def __init__(self, findings: Findings, depth: int) -> None:
        super().__init__(findings.opaque)
        self._findings, self._depth = findings, depth

    def add_options(self, name: str, options: Mapping[str, Any]) -> None:
        self.write(name)
        for option, value in options.items():
            if value is None or option in _RULES:
                continue
            self.write(option)
            if option in SIZES:
                self.add_sizes(value)
            else:
                self.add(value)

    def add_object(self, value: Any) -> None:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            closed = value if hasattr(value, "consts") else ClosedJaxpr(value, ())
            self.include(_of_jaxpr(closed, self._findings, self._depth))
        elif isinstance(value, jax.core.ShapedArray):
            self.write(f"{value.dtype}{value.shape}")
        else:
            super().add_object(value)


def _of_jaxpr(closed: Any, findings: Findings, depth: int) -> Description:
    inner = Assembler(findings, depth)
    outputs = inner.add(closed, [inner.slot() for _ in closed.jaxpr.invars])
    return describe_code(inner.operations, inner.literals, inner.constants, outputs)


class _Call:
    """A call of a function with a derivative rule. JAX traces each rule once, and so do we."""

    def __init__(self, equation: Any) -> None:
        self.equation = equation
        options = equation.params
        self.rule = options.get("jvp_jaxpr_fun") or options.get("bwd") or options["_prim"]

    def __hash__(self) -> int:
        return id(self.rule)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self.rule is other.rule


@functools.lru_cache(maxsize=64)
def _rule(call: _Call, depth: int) -> tuple[Description, list[Any]]:
    equation, findings = call.equation, Findings()
    source = getattr(call.rule, "debug_info", None)
    if source is not None and (source.func_filename or "").startswith(PACKAGE):
        return _NO_RULE, []
    primitive, options = equation.primitive, equation.params
    if "bwd" in options and options["symbolic_zeros"]:
        # Such a rule depends on which inputs are perturbed, and JAX keeps only the last trace of
        # its residuals. A trial would spoil the one that a fit needs.
        return _NO_RULE, [call]
    operands = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
    floating = [i for i, v in enumerate(operands) if jnp.issubdtype(v.dtype, jnp.inexact)]
    live = [i for i in floating if i >= options.get("num_consts", 0)]

    def derivative(*values: Array) -> Any:
        def of_live(*changed: Array) -> Any:
            given = dict(enumerate(values)) | dict(zip(live, changed, strict=True))
            results = primitive.bind(*given.values(), **primitive.get_bind_params(options))
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        point = [values[i] for i in live]
        if "bwd" not in options:
            return jax.jvp(of_live, point, point)
        results, pull_back = jax.vjp(of_live, *point)
        return pull_back(results)

    try:
        closed = jax.make_jaxpr(derivative)(*operands)
        return _of_jaxpr(closed, findings, depth - 1), findings.opaque
    except Exception:  # a rule may refuse inputs that a fit would never differentiate in
        return _NO_RULE, [call]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]
