"""Whether a traced function treats each row of its data by itself: by proof, or by trial."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.engine.graph.description import described
from gofjax.engine.graph.traits import is_known, traits_of
from gofjax.engine.snapshots.program import Program, arrays_in

# Proofs use this many rows. It is prime, so that a function's row axis can be told from its others.
BLOCK = 4001
# Two ways of computing one value agree to this power of the precision.
_AGREEMENT = 0.6


def is_proved(whole: Program, rows: int, params: PyTree, data: PyTree) -> bool:
    """Whether a function of `data`, which have `rows` rows, must do the same to each."""

    def resized(leaf: Array) -> Any:
        shape = [BLOCK if length == rows else length for length in leaf.shape]
        return jax.ShapeDtypeStruct(shape, leaf.dtype)

    block = for_block(whole, BLOCK, params, jax.tree.map(resized, data))
    return block is not None and BLOCK in getattr(block.code.output_shapes, "shape", ())


@inspects(otherwise=None)
def probe(program: Program, params: PyTree, data: PyTree) -> np.ndarray | None:
    """The function at `params` and at a point nearby, since a start of 0 can hide much of a model.

    None if the values are traced.
    """

    arrays = list(map(np.asarray, arrays_in(params)))
    with jax.core.eval_context():
        return np.stack([_call(program, a, data) for a in (arrays, list(map(nudged, arrays)))])


def nudged(values: Array) -> Array:
    """Each value raised by a different few percent."""
    uneven = 0.06 + 0.04 * np.cos(2.4 * np.arange(values.size))
    moved = values + uneven.reshape(values.shape) * xp.where(values == 0, 1, abs(values))
    return xp.asarray(moved, values.dtype)


_call = compiled(Program.__call__)


def agree(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Whether two results of `probe` are known to be equal, to rounding."""
    if first is None or second is None or first.shape != second.shape:
        return False
    sizes = np.abs(first[np.isfinite(first)])
    slack = np.finfo(first.dtype).eps ** _AGREEMENT
    return bool(sizes.size) and np.allclose(first, second, slack, slack * np.median(sizes), True)


def for_block(whole: Program, rows: int, *args: PyTree) -> Program | None:
    """The function for `args`, whose data have `rows` rows, if it does the same to each row."""
    try:
        block = whole.for_arguments(*args)
    except (
        TypeError,
        ValueError,
        IndexError,
        AssertionError,
    ):  # it holds an array as long as the whole data
        return None

    def outline(program: Program) -> list[Any]:
        names = [node.name for node in program.code.nodes]
        return [
            names,
            described(program.code.literals).digest,
            list(map(np.shape, program.constants)),
        ]

    arrays = arrays_in(args)
    same = outline(block) == outline(whole)  # not so if it uses the number of rows
    if same and _keeps_rows(jax.make_jaxpr(lambda *arrays: block(*arrays))(*arrays).jaxpr, rows):
        return block
    return None


def _keeps_rows(jaxpr: Any, rows: int) -> bool:
    for equation in jaxpr.eqns:
        taken, made = (
            [v.aval.shape.count(rows) for v in side] for side in (equation.invars, equation.outvars)
        )
        traits = traits_of(equation.primitive)
        if traits.body:
            fine = all(_keeps_rows(inner, rows) for inner in jaxprs_in_params(equation.params))
        else:
            looks_up = equation.primitive.name == "gather" and not taken[0]
            safe = (traits.keeps_rows or looks_up) and is_known(equation)
            fine = not any(taken + made) or (safe and set(made) == {1})
        if not fine:
            return False
    return True
