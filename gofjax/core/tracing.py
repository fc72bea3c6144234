"""Snapshots of users' functions.

`jax.jit` caches on a function's identity, so it misses a change to a global array, and compiles
again for each new closure. Here a function is traced on every direct call. What it closed over
becomes pytree leaves, and its operations become the key for the compiled program.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from traceback import walk_tb
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.assembly import Assembler, Findings, Operation
from gofjax.core.compilation import in_full_precision
from gofjax.core.lengths import renamed
from gofjax.core.limits import apply
from gofjax.core.named_operations import Length, named_operation
from gofjax.core.records import Array, PyTree, T, record, replace, static
from gofjax.core.reverse_only import with_forward_mode
from gofjax.host.operation import Unsupported

CHANGED = (
    "The model reads a value that has changed since the fit, so it cannot be evaluated at new "
    "points. Restore that value, or fit again."
)
# Operations whose derivative can jump.
_KINKS = frozenset("abs clamp cond max min reduce_max reduce_min select_n sign sort".split())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Code:
    """A traced function as straight-line operations on numbered slots.

    `text` describes all that they do, apart from any callbacks.
    """

    digest: str
    text: str
    findings: Findings
    operations: tuple[Operation, ...]
    literals: dict[int, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    output_tree: Any
    output_shapes: PyTree
    source: Callable[..., Any]
    arguments: PyTree
    pruned: bool
    has_names: bool = False

    def with_names(self, names: Mapping[int, Any]) -> "Code":
        """The same operations, with these names for some lengths. See `lengths`."""
        operations = tuple(named_operation(operation, names) for operation in self.operations)
        described = [(op.description, op.inputs, op.outputs) for op in operations]
        literals = {slot: Length.or_literal(v, names) for slot, v in self.literals.items()}
        typed = [(slot, getattr(v, "dtype", type(v)), v) for slot, v in literals.items()]
        text = repr((described, typed, self.inputs, self.outputs, self.output_tree))
        return dataclasses.replace(
            self,
            digest=hashlib.sha256(text.encode()).hexdigest()[:32],
            operations=operations,
            literals=literals,
            output_shapes=renamed(self.output_shapes, names),
            has_names=True,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and (self.digest, self.findings.opaque) == (
            other.digest,
            other.findings.opaque,
        )

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Code({self.digest})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.source, self.arguments, self.digest, self.pruned)


@record
class Program:
    """A function with a copy of everything that it read, for arguments of fixed shapes."""

    constants: tuple[Array, ...]
    code: Code = static()
    # Whether derivatives are protected at clean limits (see `limits`), which makes them slower.
    guarded: bool = static(default=True)

    def __call__(self, *args: PyTree) -> PyTree:
        code, guarded = self.code, self.guarded

        def run(*arrays: Array) -> list[Array]:
            slots = {i: v.value() if type(v) is Length else v for i, v in code.literals.items()}
            slots.update(zip(code.inputs, arrays, strict=True))
            for primitive, options, inputs, outputs, _ in code.operations:
                values = apply(primitive, options, [slots[i] for i in inputs], guarded)
                slots.update(zip(outputs, values, strict=True))
            return [jnp.asarray(slots[i]) for i in code.outputs]

        function = with_forward_mode(run, trace) if code.findings.reverse_only else run
        return code.output_tree.unflatten(function(*arrays_in(args), *self.constants))

    def for_arguments(self, *args: PyTree) -> "Program":
        """The same function for other shapes; refused if what it reads has since changed."""
        if self.code.has_names:
            raise Unsupported("tracing a user's function again")
        again = trace(self.code.source, *self.code.arguments)
        if again.code.digest != self.code.digest or not all(
            map(_same, again.constants, self.constants)
        ):
            raise ValueError(CHANGED)
        return trace(self.code.source, *args)


def trace(
    function: Callable[..., Any], *args: PyTree, name: str = "the model", prune: bool = False
) -> Program:
    """Snapshot `function` for arguments shaped like `args`. `name` appears in errors.

    With `prune`, whatever it computes and does not return is left out.
    """
    leaves, structure = jax.tree.flatten(args)
    leaves = [_abstract(leaf) if _is_array(leaf) else leaf for leaf in leaves]

    def flat(*arrays: Array) -> PyTree:
        supply = iter(arrays)
        filled = [next(supply) if _is_array(leaf) else leaf for leaf in leaves]
        return function(*jax.tree.unflatten(structure, filled))

    try:
        make = jax.make_jaxpr(in_full_precision(flat), return_shape=True)
        closed, shapes = make(*filter(_is_array, leaves))
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        if any(module.startswith("scipy.integrate") for module in modules):
            raise TypeError(
                f"{name} uses scipy.integrate, which JAX cannot compile. Sum over fixed nodes, as "
                "in u = z[:, None] * jnp.linspace(0, 1, 257), then jnp.trapezoid(g(u), u, axis=1)."
            ) from error
        if isinstance(error, jax.errors.TracerBoolConversionError):
            raise TypeError(
                f"{name} branches in Python (if, and, or, min, max) on a parameter or on data, "
                "which JAX cannot compile. Use jax.numpy.where(condition, a, b) instead."
            ) from error
        raise TypeError(
            f"{name} passes its arguments to numpy, scipy or math, which JAX cannot differentiate. "
            "Write it with jax.numpy: `import jax.numpy as jnp`, then jnp.exp for np.exp or "
            "math.exp, and jnp.asarray(table) for a pandas column or a NumPy array to index."
        ) from error
    return _assemble(closed, shapes, function, jax.tree.unflatten(structure, leaves), prune)


def may_have_kinks(tree: PyTree) -> bool:
    """Whether a derivative can jump in any of the guarded programs in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=_is_program)
    return any(_is_program(n) and n.guarded and n.code.findings.primitives & _KINKS for n in nodes)


def unguarded(tree: T) -> T:
    """`tree` with no guards on its programs' derivatives, which are right where finite."""

    nodes, structure = jax.tree.flatten(tree, is_leaf=_is_program)
    return jax.tree.unflatten(
        structure, [replace(n, guarded=False) if _is_program(n) else n for n in nodes]
    )


def _assemble(
    closed: Any, shapes: PyTree, source: Callable[..., Any], args: PyTree, prune: bool
) -> Program:
    assembler = Assembler(Findings())
    inputs = [assembler.slot() for _ in closed.jaxpr.invars]
    outputs = assembler.add(closed, inputs, prune)
    tree = jax.tree.structure(shapes)
    text = assembler.text(outputs, str(tree), closed.in_avals)
    code = Code(
        hashlib.sha256(text.encode()).hexdigest()[:32],
        text,
        assembler.findings,
        tuple(assembler.operations),
        assembler.literals,
        (*inputs, *assembler.constants),
        tuple(outputs),
        tree,
        shapes,
        source,
        args,
        prune,
    )
    return Program(tuple(assembler.constants.values()), code)


def _restore(source: Callable[..., Any], arguments: PyTree, digest: str, prune: bool) -> Code:
    code = trace(source, *arguments, prune=prune).code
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
    hidden = isinstance(a, jax.core.Tracer) or isinstance(b, jax.core.Tracer)
    return hidden or a is b or np.array_equal(a, b, equal_nan=True)
