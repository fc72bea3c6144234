"""Masked entries in the data of a user's own log-density, which may combine its rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.records import PyTree
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program
from gofjax.inputs.arrays import as_tree, describe_rows, is_column, masks_of, without_masked


def unmasked(
    data: Any, params: PyTree, snapshot: Callable[[PyTree], tuple[Program, PyTree]]
) -> tuple[PyTree, np.ndarray | None]:
    """Data with no masked entry, and if there were any, which of the given rows count.

    Rows are dropped if the other terms do not notice. Otherwise they stay, with stand-ins, so long
    as no other term reads those. `snapshot` traces the density for some data.
    """
    masks = [mask.reshape(len(mask), -1).any(1) for mask in masks_of(data)]
    if not masks or len({len(mask) for mask in masks}) > 1:
        return as_tree("data", data), None
    present = ~np.any(masks, axis=0)
    if not present.any():
        raise ValueError("Every row of data is masked, so there is nothing to fit.")
    low, high = (as_tree("data", _filled(data, pick)) for pick in (np.ma.min, np.ma.max))
    density, traced = snapshot(low)
    if getattr(density.code.output_shapes, "shape", ())[:1] != present.shape:
        raise ValueError(
            "Masked rows can be left out only if log_prob gives one term for each row. Return "
            "such terms, or remove those rows first."
        )
    dropped = as_tree("data", without_masked(data))
    if rowwise.is_proved(density, len(present), params, traced):
        return dropped, present

    def terms(data: PyTree, rows: Any) -> np.ndarray | None:
        density, traced = snapshot(data)
        found = rowwise.probe(density, params, traced)
        return None if found is None else found[:, rows]

    whole = terms(low, present)
    if not rowwise.agree(whole, terms(high, present)):
        raise ValueError(
            f"data is masked in {describe_rows(~present)}, but log_prob may use those values for "
            "other rows too. Fill them in, or remove those rows first."
        )
    try:
        harmless = rowwise.agree(whole, terms(dropped, slice(None)))
    except (TypeError, ValueError, IndexError):  # it holds an array as long as the whole data
        harmless = False
    return dropped if harmless else low, present


def _filled(data: Any, pick: Callable[..., Any]) -> Any:
    def fill(leaf: Any) -> Any:
        if isinstance(leaf, np.ma.MaskedArray):
            return leaf.filled(pick(leaf))
        return leaf

    return jax.tree.map(fill, data, is_leaf=is_column)
