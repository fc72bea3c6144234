"""A jaxpr as one list of operations, with a description that is equal only when behaviour is."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from gofjax.core.records import Array, is_traced
from gofjax.core.status import PACKAGE
from gofjax.host.graph import expansion_of

# Derivative rules are fresh objects on every trace, so they are described by what they compute.
_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})
# Errors take second derivatives, and so use the rules of what a rule calls.
_RULES_DEEP = 2
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Operation(NamedTuple):
    primitive: Any
    options: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Its name and options, as text can show them.
    description: tuple[Any, ...]


@dataclasses.dataclass
class Findings:
    """What turns up at any depth of a function."""

    primitives: set[str] = dataclasses.field(default_factory=set)
    # Callbacks and the like, which have no description and so are compared as objects.
    opaque: list[Any] = dataclasses.field(default_factory=list)
    # Whether it has a rule for reverse mode that no rule for forward mode covers.
    reverse_only: bool = False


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
            elif expansion := expansion_of(equation):
                results = self.add(expansion, operands)
            else:
                results = [self.slot() for _ in equation.outvars]
                own = (equation.primitive, equation.params, operands, tuple(results))
                self.operations.append(Operation(*own, self._described(equation)))
            slots.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def text(self, *more: Any) -> str:
        described = [(*op.description, op.inputs, list(op.outputs)) for op in self.operations]
        parts = [described, self._describe([self.literals, list(self.constants), *more])]
        return ADDRESS.sub("", repr(parts))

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

    def _described(self, equation: Any) -> tuple[Any, ...]:
        name, findings = equation.primitive.name, self.findings
        findings.primitives.add(name)
        options = {k: v for k, v in equation.params.items() if k not in _RULES}
        if name not in ("custom_jvp_call", "custom_vjp_call"):
            return name, self._describe(options)
        inner = Assembler(Findings(opaque=findings.opaque), self._depth)
        described = inner._describe(options)
        # Branches beside an exponential or a logarithm are there for accuracy, as in logaddexp.
        if inner.findings.primitives.isdisjoint({"exp", "log", "log1p"}):
            findings.primitives |= inner.findings.primitives
        findings.reverse_only |= name == "custom_vjp_call"
        rule, opaque = _rule(_Call(equation), self._depth) if self._depth else ("", [])
        findings.opaque += opaque
        return name, described, rule

    def _describe(self, value: Any) -> Any:
        if isinstance(value, dict):
            return [(k, self._describe(v)) for k, v in value.items() if v is not None]
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        if isinstance(value, Jaxpr) or hasattr(value, "consts"):
            closed = value if hasattr(value, "consts") else ClosedJaxpr(value, ())
            return _text(closed, self.findings, self._depth)
        if isinstance(value, np.ndarray | jax.Array):
            array = np.asarray(value)
            content = hashlib.sha256(array.tobytes()).hexdigest() if array.ndim else array.item()
            return array.dtype.str, array.shape, content
        if isinstance(value, jax.core.ShapedArray):
            return str(value.dtype), value.shape
        if callable(value):
            self.findings.opaque.append(value)
        return repr(value)


def _text(closed: Any, findings: Findings, depth: int) -> Any:
    inner = Assembler(findings, depth)
    outputs = inner.add(closed, [inner.slot() for _ in closed.jaxpr.invars])
    return _Verbatim(inner.text(inner.constants, outputs))


class _Verbatim(str):
    """Text that nests in other text without its quotes being escaped again at each level."""

    def __repr__(self) -> str:
        return str(self)


class _Call:
    """A call of a function with a derivative rule. JAX traces each rule once, and so do we."""

    def __init__(self, equation: Any) -> None:
        self.equation = equation
        self.rule = equation.params.get("jvp_jaxpr_fun") or equation.params["bwd"]

    def __hash__(self) -> int:
        return id(self.rule)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self.rule is other.rule


@functools.lru_cache(maxsize=64)
def _rule(call: _Call, depth: int) -> tuple[Any, list[Any]]:
    equation, findings = call.equation, Findings()
    if (call.rule.debug_info.func_filename or "").startswith(PACKAGE):
        return "", []
    primitive, options = equation.primitive, equation.params
    operands = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
    floating = [i for i, v in enumerate(operands) if jnp.issubdtype(v.dtype, jnp.inexact)]
    live = [i for i in floating if i >= options["num_consts"]]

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
        return _text(jax.make_jaxpr(derivative)(*operands), findings, depth - 1), findings.opaque
    except Exception:  # a rule may refuse inputs that a fit would never differentiate in
        return "", [call]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]
