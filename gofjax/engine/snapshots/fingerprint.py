"""The fingerprint of a user's function: a description that is equal only when behaviour is."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

from gofjax.engine.base.jax_internals import bind, derivative_rule, expansion_of
from gofjax.engine.base.records import Array
from gofjax.engine.graph.description import Describer, Description
from gofjax.engine.graph.graph import Node
from gofjax.engine.graph.intrinsics import calls_intrinsic
from gofjax.engine.graph.rewriting import operand_types
from gofjax.engine.graph.traits import SIZE_OPTIONS, traits_of
from gofjax.engine.snapshots.graph import SnapshotGraph

# Derivative rules are fresh objects on every trace, so they are described by what they compute.
_RULE_OPTIONS = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "_prim"})
# Errors take second derivatives, and so use the rules of what a rule calls.
_RULES_DEEP = 2
_NO_RULE = Description("", (), ())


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


def describe_operation(equation: Any, findings: Findings, depth: int = _RULES_DEEP) -> Description:
    """Of its name, its options, and its derivative rules to some `depth`. Adds to the findings."""
    name = equation.primitive.name
    findings.primitives.add(equation.primitive)
    if not traits_of(equation.primitive).has_rule:
        describer = _OptionDescriber(findings, depth)
        describer.add_options(name, equation.params)
        return describer.finished()

    within = Findings(opaque=findings.opaque)
    describer = _OptionDescriber(within, depth)
    describer.add_options(name, equation.params)
    if name == "call_hi_primitive":
        describer.add(expansion_of(equation))
    # Branches beside an exponential or a logarithm are there for accuracy, as in logaddexp.
    if within.has("exp", "log", "log1p"):
        findings.primitives |= {own for own in within.primitives if not traits_of(own).kinks}
    else:
        findings.primitives |= within.primitives
    findings.reverse_only |= name == "custom_vjp_call"
    if depth and not calls_intrinsic(equation):
        rule, opaque = _describe_rule(_CallWithRule(equation), depth)
        describer.include(rule)
        findings.opaque += opaque
    return describer.finished()


def describe_code(
    nodes: Sequence[Node], operations: Sequence[Description], *more: Any
) -> Description:
    """Of some nodes, given their `operations`, and whatever else tells them from others."""
    describer = Describer()
    for node, operation in zip(nodes, operations, strict=True):
        describer.include(operation)
        describer.write(f"{node.inputs}{node.outputs}")
    describer.add(more)
    return describer.finished()


class _OptionDescriber(Describer):
    """It also looks into jaxprs."""

    def __init__(self, findings: Findings, depth: int) -> None:
        super().__init__(findings.opaque)
        self._findings = findings
        self._depth = depth

    def add_options(self, name: str, options: Mapping[str, Any]) -> None:
        self.write(name)
        for option, value in options.items():
            if value is None or option in _RULE_OPTIONS:
                continue
            self.write(option)
            if option in SIZE_OPTIONS:
                self.add_sizes(value)
            else:
                self.add(value)

    def add_object(self, value: Any) -> None:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            closed = value if hasattr(value, "consts") else ClosedJaxpr(value, ())
            self.include(_describe_jaxpr(closed, self._findings, self._depth))
        elif isinstance(value, jax.core.ShapedArray):
            self.write(f"{value.dtype}{value.shape}")
        else:
            super().add_object(value)


def _describe_jaxpr(closed: Any, findings: Findings, depth: int) -> Description:
    graph = SnapshotGraph(closed)
    operations = [describe_operation(node.equation, findings, depth) for node in graph.nodes]
    return describe_code(graph.nodes, operations, graph.literals, graph.constants, graph.outputs)


class _CallWithRule:
    """Equal to any call with the same rule. JAX traces each rule once, and so do we."""

    def __init__(self, equation: Any) -> None:
        self.equation = equation
        self.rule = derivative_rule(equation)

    def __hash__(self) -> int:
        return id(self.rule)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CallWithRule) and self.rule is other.rule


@functools.lru_cache(maxsize=64)
def _describe_rule(call: _CallWithRule, depth: int) -> tuple[Description, list[Any]]:
    """Of the derivative that a rule gives, with what is opaque in it."""
    equation = call.equation
    options = equation.params
    if "bwd" in options and options["symbolic_zeros"]:
        # Such a rule depends on which inputs are perturbed, and JAX keeps only the last trace of
        # its residuals. A trial would spoil the one that a fit needs.
        return _NO_RULE, [call]
    operands = operand_types(equation)
    floating = [i for i, v in enumerate(operands) if jnp.issubdtype(v.dtype, jnp.inexact)]
    live = [i for i in floating if i >= options.get("num_consts", 0)]

    def derivative(*values: Array) -> Any:
        def of_live(*changed: Array) -> Any:
            given = dict(enumerate(values)) | dict(zip(live, changed, strict=True))
            results = bind(equation.primitive, options, list(given.values()))
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        point = [values[i] for i in live]
        if "bwd" not in options:
            return jax.jvp(of_live, point, point)
        results, pull_back = jax.vjp(of_live, *point)
        return pull_back(results)

    findings = Findings()
    try:
        closed = jax.make_jaxpr(derivative)(*operands)
        return _describe_jaxpr(closed, findings, depth - 1), findings.opaque
    except Exception:  # a rule may refuse inputs that a fit would never differentiate in
        return _NO_RULE, [call]
