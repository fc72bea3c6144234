"""Snapshots of users' functions.

`jax.jit` caches on a function's identity, so it misses a change to a global array, and compiles
again for each new closure. Here a function is traced on every direct call. What it closed over
becomes pytree leaves, and its operations become the key for the compiled program.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from traceback import walk_tb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from gofjax.core.compilation import in_full_precision
from gofjax.core.limits import apply
from gofjax.core.records import Array, PyTree, T, record, static

# Derivative rules are fresh objects on every trace, and follow from the primal program.
_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"})


class _Operation(NamedTuple):
    primitive: Any
    options: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Code:
    """A traced function as straight-line operations on numbered slots. Equal by `digest`."""

    digest: str
    operations: tuple[_Operation, ...]
    literals: dict[int, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    output_tree: Any
    output_shapes: PyTree
    source: Callable[..., Any]
    arguments: PyTree

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Code({self.digest})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.source, self.arguments, self.digest)


@record
class Program:
    """A function with a copy of everything that it read, for arguments of fixed shapes."""

    constants: tuple[Array, ...]
    code: Code = static()
    # Whether derivatives are protected at clean limits (see `limits`), which makes them slower.
    guarded: bool = static(default=True)

    def __call__(self, *args: PyTree) -> PyTree:
        code = self.code
        arrays = [leaf for leaf in jax.tree.leaves(args) if _is_array(leaf)]
        slots = code.literals | dict(zip(code.inputs, [*arrays, *self.constants], strict=True))
        for primitive, options, inputs, outputs in code.operations:
            values = apply(primitive, options, [slots[i] for i in inputs], self.guarded)
            slots.update(zip(outputs, values, strict=True))
        return code.output_tree.unflatten([jnp.asarray(slots[i]) for i in code.outputs])

    def for_arguments(self, *args: PyTree) -> "Program":
        """The same function for other shapes; refused if what it reads has since changed."""
        again = trace(self.code.source, *self.code.arguments)
        if again.code != self.code or not all(map(_same, again.constants, self.constants)):
            raise ValueError(
                "The model reads a value that has changed since the fit, so it cannot be "
                "evaluated at new points. Restore that value, or fit again."
            )
        return trace(self.code.source, *args)


def trace(function: Callable[..., Any], *args: PyTree, name: str = "the model") -> Program:
    """Snapshot `function` for arguments shaped like `args`. `name` appears in errors."""
    leaves, structure = jax.tree.flatten(args)
    leaves = [_abstract(leaf) if _is_array(leaf) else leaf for leaf in leaves]

    def flat(*arrays: Array) -> PyTree:
        supply = iter(arrays)
        filled = [next(supply) if _is_array(leaf) else leaf for leaf in leaves]
        return function(*jax.tree.unflatten(structure, filled))

    try:
        closed, shapes = jax.make_jaxpr(in_full_precision(flat), return_shape=True)(
            *filter(_is_array, leaves)
        )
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
            "math.exp, and jnp.asarray(table)[i] to index a NumPy array."
        ) from error
    return _assemble(closed, shapes, function, jax.tree.unflatten(structure, leaves))


def unguarded(tree: T) -> T:
    """`tree` with plain derivatives in all its programs. Where those are finite, they are right."""

    def is_program(node: Any) -> bool:
        return isinstance(node, Program)

    return jax.tree.map(
        lambda n: Program(n.constants, n.code, False) if is_program(n) else n,
        tree,
        is_leaf=is_program,
    )


class _Assembler:
    """Flattens nested jaxprs into one list of operations, lifting out every array constant."""

    def __init__(self) -> None:
        self.operations: list[_Operation] = []
        self.literals: dict[int, Any] = {}
        self.constants: dict[int, Array] = {}
        self.slots = 0

    def slot(self) -> int:
        self.slots += 1
        return self.slots

    def constant(self, value: Any, *, inline: bool = False) -> int:
        slot = self.slot()
        if not isinstance(value, jax.Array | int | float | complex):
            value = np.array(value)  # a copy: the user may change theirs in place
        (self.literals if inline and np.ndim(value) == 0 else self.constants)[slot] = value
        return slot

    def add(self, closed: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots.update(zip(jaxpr.constvars, map(self.constant, closed.consts), strict=True))

        def read(atom: Any) -> int:
            return (
                self.constant(atom.val, inline=True) if isinstance(atom, Literal) else slots[atom]
            )

        for equation in jaxpr.eqns:
            operands = tuple(map(read, equation.invars))
            if equation.primitive.name == "jit":
                results = self.add(equation.params["jaxpr"], operands)
            else:
                results = [self.slot() for _ in equation.outvars]
                self.operations.append(
                    _Operation(equation.primitive, equation.params, operands, tuple(results))
                )
            slots.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def describe(self) -> list[Any]:
        operations = [
            (op.primitive.name, _describe(op.options), op.inputs, op.outputs)
            for op in self.operations
        ]
        return [operations, _describe(self.literals), list(self.constants)]


def _assemble(closed: Any, shapes: PyTree, source: Callable[..., Any], args: PyTree) -> Program:
    assembler = _Assembler()
    inputs = [assembler.slot() for _ in closed.jaxpr.invars]
    outputs = assembler.add(closed, inputs)
    tree = jax.tree.structure(shapes)
    text = repr([assembler.describe(), outputs, str(tree), _describe(closed.in_avals)])
    code = Code(
        hashlib.sha256(text.encode()).hexdigest()[:32],
        tuple(assembler.operations),
        assembler.literals,
        (*inputs, *assembler.constants),
        tuple(outputs),
        tree,
        shapes,
        source,
        args,
    )
    return Program(tuple(assembler.constants.values()), code)


def _describe(value: Any) -> Any:
    """A description of an operation's option that is equal exactly when behaviour is."""
    if isinstance(value, dict):
        return [(k, _describe(v)) for k, v in value.items() if k not in _RULES and v is not None]
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, Jaxpr) or hasattr(value, "consts"):
        closed = value if hasattr(value, "consts") else ClosedJaxpr(value, ())
        inner = _Assembler()
        outputs = inner.add(closed, [inner.slot() for _ in closed.jaxpr.invars])
        return [inner.describe(), _describe(inner.constants), outputs]
    if isinstance(value, np.ndarray | jax.Array):
        array = np.asarray(value)
        return (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
    if isinstance(value, jax.core.ShapedArray):
        return (str(value.dtype), value.shape)
    return repr(value)


def _restore(source: Callable[..., Any], arguments: PyTree, digest: str) -> Code:
    code = trace(source, *arguments).code
    if code.digest != digest:
        raise ValueError("The model has changed since this result was pickled; fit it again.")
    return code


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and hasattr(leaf, "shape")


def _abstract(leaf: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _same(a: Array, b: Array) -> bool:
    hidden = isinstance(a, jax.core.Tracer) or isinstance(b, jax.core.Tracer)
    return hidden or a is b or np.array_equal(a, b, equal_nan=True)
