"""Snapshots of users' functions.

`jax.jit` caches on a function's identity, so it misses a change to a global array, and compiles
again for each new closure. Here a function is traced on every direct call. What it closed over
becomes pytree leaves, and its operations become the key for the compiled program.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from traceback import walk_tb
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.jax_internals import bind
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, PyTree, nodes_in, record, replace, static
from gofjax.engine.base.trace_cache import TraceBudget
from gofjax.engine.graph.description import Description
from gofjax.engine.graph.graph import Node
from gofjax.engine.graph.guarded_loops import with_guarded_loops
from gofjax.engine.graph.lengths import renamed
from gofjax.engine.graph.marks import LAST_DIGIT
from gofjax.engine.graph.rewriting import rewritten
from gofjax.engine.graph.traits import Unsupported, traits_of
from gofjax.engine.snapshots.discontinuities import jumps_with_parameters, last_digit_values
from gofjax.engine.snapshots.fingerprint import Findings, describe_code, describe_operation
from gofjax.engine.snapshots.graph import SnapshotGraph
from gofjax.engine.snapshots.named_lengths import Length, with_named_sizes
from gofjax.engine.snapshots.reverse_only import with_forward_mode
from gofjax.engine.snapshots.singularities import apply_with_limits, power_for_slopes

CHANGED = (
    "The model reads a value that has changed since the fit, so it cannot be evaluated at new "
    "points. Restore that value, or fit again."
)
# A model adds a few for each new length.
_SNAPSHOTS = TraceBudget(2048)
T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Code:
    """A traced function as the nodes of its graph, without the constants.

    `description` says all that they do, apart from what is opaque in the `findings`.
    """

    digest: str
    description: Description
    findings: Findings
    nodes: tuple[Node, ...]
    # The description of each node's operation.
    operations: tuple[Description, ...]
    literals: dict[int, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    output_tree: Any
    output_shapes: PyTree
    source: Callable[..., Any]
    arguments: PyTree
    # The options of `trace` that it was made with.
    options: Mapping[str, Any]
    # The values whose last digits matter. See `discontinuities`.
    compared: frozenset[int]
    has_names: bool = False

    def with_names(self, names: Mapping[int, Any]) -> "Code":
        """The same operations, with these names for some lengths. See `lengths`."""
        nodes = tuple(with_named_sizes(node, names) for node in self.nodes)
        operations = tuple(operation.with_names(names) for operation in self.operations)
        literals = {slot: Length.or_literal(v, names) for slot, v in self.literals.items()}
        spelled = {slot: v.spelled if type(v) is Length else v for slot, v in literals.items()}
        wiring = (self.inputs, self.outputs, sorted(self.compared))
        description = describe_code(nodes, operations, spelled, *wiring)
        return dataclasses.replace(
            self,
            digest=description.digest,
            description=description,
            nodes=nodes,
            operations=operations,
            literals=literals,
            output_shapes=renamed(self.output_shapes, names),
            has_names=True,
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Code)
            and self.digest == other.digest
            and self.output_tree == other.output_tree
            and self.findings.opaque == other.findings.opaque
        )

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Code({self.digest})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.source, self.arguments, self.digest, self.options)


@record
class Program:
    """A function with a copy of everything that it read, for arguments of fixed shapes."""

    constants: tuple[Array, ...]
    code: Code = static()
    # Whether derivatives are protected at clean limits, which is slower. See `singularities`.
    guarded: bool = static(default=True)

    def __call__(self, *args: PyTree) -> PyTree:
        function: Callable[..., list[Array]] = functools.partial(_evaluate, self.code, self.guarded)
        if self.code.findings.reverse_only:
            function = with_forward_mode(function, _trace_ours)
        return self.code.output_tree.unflatten(function(*arrays_in(args), *self.constants))

    def traced_again(self) -> "Program":
        """A snapshot of the same function, with what it reads now."""
        return trace(self.code.source, *self.code.arguments, **self.code.options)

    def for_arguments(self, *args: PyTree) -> "Program":
        """The same function for other shapes; refused if what it reads has since changed."""
        if self.code.has_names:
            raise Unsupported("tracing a user's function again")
        again = self.traced_again()
        if again.code.digest != self.code.digest or not all(
            map(_same, again.constants, self.constants)
        ):
            raise ValueError(CHANGED)
        return trace(self.code.source, *args, **self.code.options)


def trace(
    function: Callable[..., Any],
    *args: PyTree,
    name: str = "the model",
    parameters: int = 1,
    ours: bool = False,
) -> Program:
    """Snapshot `function` for arguments shaped like `args`. `name` appears in errors.

    So many of the first arguments are `parameters` or random, and the rest are data. If the
    function is `ours`, whatever it computes and does not return is left out, and any user's
    function within it has been prepared for batching already.
    """
    leaves, structure = jax.tree.flatten(args)
    leaves = [_abstract(leaf) if _is_array(leaf) else leaf for leaf in leaves]

    def flat(*arrays: Array) -> PyTree:
        supply = iter(arrays)
        filled = [next(supply) if _is_array(leaf) else leaf for leaf in leaves]
        return function(*jax.tree.unflatten(structure, filled))

    try:
        make = jax.make_jaxpr(in_full_precision(flat), return_shape=True)
        with _SNAPSHOTS.counting():
            closed, shapes = make(*filter(_is_array, leaves))
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise TypeError(_why_untraceable(name, error)) from error
    if not ours:
        closed = with_guarded_loops(rewritten(closed, _one_lane_at_a_time))
    arguments = jax.tree.unflatten(structure, leaves)
    return _assemble(closed, shapes, function, arguments, parameters, ours)


def may_have_kinks(tree: PyTree) -> bool:
    """Whether a derivative can jump in any of the guarded programs in `tree`."""
    programs = (program for program in nodes_in(tree, Program) if program.guarded)
    return any(traits_of(own).kinks for one in programs for own in one.code.findings.primitives)


def may_jump(tree: PyTree) -> bool:
    """Whether the value of a program in `tree` could jump as a parameter moves."""
    return any(program.code.findings.jumps for program in nodes_in(tree, Program))


def may_not_return(tree: PyTree) -> bool:
    """Whether a program in `tree` could raise or never end, as an ODE solver given NaN does."""
    names = ("while", "pure_callback", "io_callback")
    return any(program.code.findings.has(*names) for program in nodes_in(tree, Program))


def unguarded(tree: T) -> T:
    """`tree` with no guards on its programs' derivatives, which are right where finite."""

    nodes, structure = jax.tree.flatten(tree, is_leaf=_is_program)
    return jax.tree.unflatten(
        structure, [replace(n, guarded=False) if _is_program(n) else n for n in nodes]
    )


def _why_untraceable(name: str, error: Exception) -> str:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    if any(module.startswith("scipy.integrate") for module in modules):
        return (
            f"{name} uses scipy.integrate, which JAX cannot compile. Sum over fixed nodes, as "
            "in u = z[:, None] * jnp.linspace(0, 1, 257), then jnp.trapezoid(g(u), u, axis=1)."
        )
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return (
            f"{name} branches in Python (if, and, or, min, max) on a parameter or on data, "
            "which JAX cannot compile. Use jax.numpy.where(condition, a, b) instead."
        )
    return (
        f"{name} passes its arguments to numpy, scipy or math, which JAX cannot differentiate. "
        "Write it with jax.numpy: `import jax.numpy as jnp`, then jnp.exp for np.exp or "
        "math.exp, and jnp.asarray(table) for a pandas column or a NumPy array to index."
    )


def _evaluate(code: Code, guarded: bool, *arrays: Array) -> list[Array]:
    values = {i: own.value() if type(own) is Length else own for i, own in code.literals.items()}
    values.update(zip(code.inputs, arrays, strict=True))
    for node in code.nodes:
        equation = node.equation
        operands = [values[i] for i in node.inputs]
        if equation.primitive is lax.div_p and node.inputs[1] in code.literals:
            results = [_over_a_constant(*operands)]
        elif guarded:
            results = apply_with_limits(equation, operands)
        elif equation.primitive is lax.pow_p and node.inputs[1] not in code.literals:
            results = [power_for_slopes(*operands)]
        else:
            results = bind(equation.primitive, equation.params, operands)
        values.update(zip(node.outputs, results, strict=True))
        for i in code.compared.intersection(node.outputs):
            values[i] = LAST_DIGIT.bind(values[i])
    return [jnp.asarray(values[i]) for i in code.outputs]


def _over_a_constant(dividend: Array, divisor: Any) -> Array:
    """XLA multiplies by the reciprocal. Written out, that rounds alike on both engines."""
    dtype = jnp.result_type(divisor)
    if not jnp.issubdtype(dtype, jnp.floating):
        return lax.div(dividend, divisor)
    with np.errstate(all="ignore"):
        return lax.mul(dividend, 1 / xp.asarray(divisor, dtype))


def _one_lane_at_a_time(equation: Any) -> Any:
    """A callback that does not say how to batch it is called once for each replicate."""
    if equation.primitive.name != "pure_callback" or equation.params["vmap_method"] is not None:
        return None
    return equation.replace(params=equation.params | {"vmap_method": "sequential"})


def _trace_ours(function: Callable[..., Any], *args: PyTree) -> Program:
    return trace(function, *args, ours=True)


def _assemble(
    closed: Any,
    shapes: PyTree,
    source: Callable[..., Any],
    args: PyTree,
    parameters: int,
    ours: bool,
) -> Program:
    graph = SnapshotGraph(closed)
    findings = Findings()
    compared: frozenset[int] = frozenset()
    if ours:
        graph.eliminate_dead_code()
    else:
        moving = graph.inputs[: len(arrays_in(args[:parameters]))]
        compared = last_digit_values(graph, moving)
        findings.jumps = jumps_with_parameters(graph, moving)

    operations = tuple(describe_operation(node.equation, findings) for node in graph.nodes)
    tree = jax.tree.structure(shapes)
    types = [(str(aval.dtype), aval.shape) for aval in closed.in_avals]
    wiring = (list(graph.constants), graph.outputs, sorted(compared), tree, types)
    description = describe_code(graph.nodes, operations, graph.literals, *wiring)
    code = Code(
        digest=description.digest,
        description=description,
        findings=findings,
        nodes=tuple(graph.nodes),
        operations=operations,
        literals=graph.literals,
        inputs=(*graph.inputs, *graph.constants),
        outputs=graph.outputs,
        output_tree=tree,
        output_shapes=shapes,
        source=source,
        arguments=args,
        options={"parameters": parameters, "ours": ours},
        compared=compared,
    )
    return Program(tuple(graph.constants.values()), code)


def _restore(
    source: Callable[..., Any], arguments: PyTree, digest: str, options: Mapping[str, Any]
) -> Code:
    code = trace(source, *arguments, **options).code
    if code.digest != digest:
        raise ValueError("The model has changed since this result was pickled; fit it again.")
    return code


def arrays_in(tree: PyTree) -> list[Array]:
    """The leaves that a program reads. It takes them in place of the tree that holds them."""
    return [leaf for leaf in jax.tree.leaves(tree) if _is_array(leaf)]


def _is_program(node: Any) -> bool:
    return isinstance(node, Program)


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and hasattr(leaf, "shape")


def _abstract(leaf: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _same(a: Array, b: Array) -> bool:
    return is_traced(a, b) or a is b or np.array_equal(a, b, equal_nan=True)
