"""Turning what users pass into arrays, and refusing what cannot be used."""

import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import is_traced, widest_float, xp
from gofjax.engine.base.devices import is_worth_keeping
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.base.shell import check, holds
from gofjax.inputs.alignment import require_aligned

T = TypeVar("T")

# A message lists so many items, and counts the rest.
_LISTED = 8
# Rounding to float32 may move data by this fraction of their spread before it counts as damage.
_ROUNDING_ALLOWED = 1e-3
NOT_FREQUENCIES = (
    "These weights are frequencies: how many times each value was seen. For weights of single "
    "events, use gj.fit_distribution with event_weights=."
)
NOT_COUNTS = (
    "Counts are numbers of events. For sums of event weights, use gj.fit_counts or "
    "gj.fit_histogram with variances=, each cell's sum of squared weights. For expected (Asimov) "
    "counts, the variances are the counts themselves."
)
# From this size, a copy is aligned so that XLA need not make another.
_LARGE_BYTES = 2**20


def join(items: Iterable[Any], word: str = "and") -> str:
    """'a, b and c', cut short when there are many."""
    texts = [str(item) for item in items]
    if len(texts) > _LISTED:
        return f"{', '.join(texts[:_LISTED])} and {len(texts) - _LISTED} more"
    if len(texts) > 1:
        return f"{', '.join(texts[:-1])} {word} {texts[-1]}"
    return "".join(texts)


def describe_rows(bad: Any, unit: str = "row") -> str:
    """'rows 6 and 8 (counting from 0)', for the true entries of `bad`."""
    bad = np.atleast_1d(bad)
    places = np.argwhere(bad)
    labels = [p[0] if bad.ndim == 1 else tuple(p.tolist()) for p in places[:_LISTED]]
    listed = join(labels)
    if len(places) > _LISTED:
        listed = f"{', '.join(map(str, labels))} and {len(places) - _LISTED} more"
    return f"{unit}{'s' * (len(places) > 1)} {listed} (counting from 0)"


def refuse_rows(bad: Array | bool, problem: str, remedy: str, unit: str = "row") -> None:
    """Raise if any entry of `bad` is true. Traced values pass: their status will tell."""
    if holds(bad):
        place = f" in {describe_rows(bad, unit)}" if np.ndim(bad) else ""
        raise ValueError(f"{problem}{place}. {remedy}")


@check
def require_finite(name: str, values: Array, remedy: str = "Remove or correct them.") -> None:
    """Refuse NaN and infinity."""
    refuse_rows(~xp.isfinite(values), f"{name} is missing (NaN or masked) or infinite", remedy)


@check
def require_whole(name: str, values: Array, remedy: str) -> None:
    """Refuse fractions. Rounding error, as in a share times a total, is let through."""
    if xp.array_equal(values, xp.rint(values)):
        return
    slack = 16 * np.finfo(values.dtype).eps * np.abs(values)
    refuse_rows(np.abs(values - np.round(values)) > slack, f"{name} is not a whole number", remedy)


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not one of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def as_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`; 1e5 is accepted."""
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    if not whole or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def require_level(level: float, name: str = "level") -> None:
    """Refuse a probability outside (0, 1), such as 95 for 0.95."""
    if np.ndim(level) or isinstance(level, str) or not 0 < level < 1:
        raise ValueError(f"{name} is one probability between 0 and 1, such as 0.95; got {level!r}.")


def as_array(name: str, values: Any) -> Array:
    """A private numeric copy of a list, array or column. Masked and null entries become NaN.

    A large one on an accelerator is copied there.
    """
    if is_traced(values):
        return _at_least_single(jnp.asarray(values))
    if is_worth_keeping(values) and not jnp.iscomplexobj(values):  # whose owner may yet donate it
        with jax.core.eval_context():
            return _at_least_single(jnp.copy(values))
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = _aligned_copy(values) if _is_large(values) else np.array(values)
        if array.dtype.kind == "O":
            import pandas as pd

            if text := [item for item in array.flat if isinstance(item, str)][:1]:
                raise TypeError(f"it holds text, such as {text[0]!r}. Convert it first.")
            array = np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    array = _at_least_single(array)  # type: ignore[assignment]
    if array.dtype.kind not in "biuf":
        remedy = {
            "c": "Stack the real and imaginary parts.",
            "M": "Subtract a start time and divide by a unit, such as np.timedelta64(1, 's').",
            "m": "Divide by a unit, such as np.timedelta64(1, 's').",
        }.get(array.dtype.kind, "Convert it first.")
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. {remedy}")
    return array


def _at_least_single(array: Array) -> Array:
    """A network's outputs may be bfloat16 or narrower, in which sums lose all their digits."""
    narrow = array.dtype.itemsize < 4 and jnp.issubdtype(array.dtype, jnp.floating)
    if narrow:
        return array.astype(np.float32)
    return array


def _is_large(values: Any) -> bool:
    is_plain = type(values) is np.ndarray or isinstance(values, jax.Array)
    return is_plain and values.dtype.kind == "f" and values.nbytes > _LARGE_BYTES


def _aligned_copy(values: np.ndarray) -> np.ndarray:
    """On a CPU, XLA reads an array in place only if it starts at a multiple of 64 bytes."""
    room = np.empty(values.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def without_masked(columns: T) -> T:
    """A tree of columns without the rows that a masked array among them masks."""
    leaves, structure = jax.tree.flatten(columns, is_leaf=is_column)
    masks = [np.ma.getmaskarray(a).reshape(len(a), -1).any(1) for a in leaves if _has_mask(a)]
    if not masks or len({mask.shape for mask in masks}) > 1:
        return columns
    kept = ~np.any(masks, axis=0)
    return jax.tree.unflatten(
        structure, [np.asarray(a)[kept] if np.shape(a)[:1] == kept.shape else a for a in leaves]
    )


def masks_of(tree: PyTree) -> list[Any]:
    """The masks of the masked arrays in a tree."""
    return [np.ma.getmaskarray(a) for a in jax.tree.leaves(tree, is_leaf=is_column) if _has_mask(a)]


def _has_mask(values: Any) -> bool:
    return isinstance(values, np.ma.MaskedArray) and values.ndim > 0 and np.ma.is_masked(values)


def is_column(node: Any) -> bool:
    """Whether a list or a tuple holds numbers, and not further arrays."""
    if isinstance(node, list):
        first = node[0] if node else []
        return isinstance(first, list) or (not isinstance(first, dict) and np.ndim(first) == 0)
    return isinstance(node, tuple) and len(node) > 0 and all(map(np.isscalar, node))


def as_floats(name: str, values: Any, dtype: Any = None) -> Array:
    """`values` in the precision of the computation, refused if that would visibly damage them."""
    array = as_array(name, values)
    dtype = np.dtype(dtype or widest_float())
    if is_traced(array) or dtype.itemsize == 8 or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = array.astype(dtype)
        columns = np.where(np.isfinite(array), array, np.nan).astype(float)
        if np.isfinite(columns).any():
            axis = 0 if columns.ndim == 2 and len(columns) > columns.shape[1] else None
            spread = np.fmax.reduce(columns, axis) - np.fmin.reduce(columns, axis)
            allowed = _ROUNDING_ALLOWED * np.where(spread > 0, spread, np.abs(columns))
            refuse_rows(
                np.abs(narrow - columns) > allowed,
                f"{name} would be visibly damaged by rounding to float32",
                "Subtract an offset or rescale it, or compute in float64: turn on JAX's 64-bit "
                "mode (JAX_ENABLE_X64=1) and give float64 starting values.",
            )
    return narrow


def as_tree(name: str, values: Any) -> PyTree:
    """Data as a pytree of arrays: lists of numbers are arrays, and tables are dicts of columns."""
    if hasattr(values, "columns"):
        values = {column: values[column] for column in values.columns}

    require_aligned(**{name: values})

    def convert(path: Any, leaf: Any) -> Array:
        return as_array(name + jax.tree_util.keystr(path), leaf)

    return jax.tree.map_with_path(convert, values, is_leaf=is_column)


def with_promoted(name: str, tree: PyTree, dtype: Any, use: Callable[[PyTree], T]) -> T:
    """Call `use` on `tree` in floating point, so that powers of integers cannot overflow.

    If that fails and there are integers, the function may index with them, so they are kept.
    """

    def promote(kinds: str) -> PyTree:
        def one(leaf: Array) -> Array:
            if leaf.dtype.kind in kinds:
                return as_floats(name, leaf, dtype)
            return leaf.astype(jax.dtypes.canonicalize_dtype(bool if leaf.dtype == bool else int))

        return jax.tree.map(one, tree)

    promoted = promote("iuf")
    try:
        return use(promoted)
    except (TypeError, IndexError, ValueError, AssertionError):
        if not any(leaf.dtype.kind in "iu" for leaf in jax.tree.leaves(tree)):
            raise
    return use(promote("f"))


def as_column(name: str, values: Any, dtype: Any, length: int | None = None) -> Array:
    """One value for each observation."""
    column = as_floats(name, values, dtype)
    if column.ndim == 2 and 1 in column.shape:
        column = column.reshape(-1)
    if column.ndim != 1 or not len(column):
        raise ValueError(f"{name} must be one column of values; got shape {column.shape}.")
    if length not in (None, len(column)):
        raise ValueError(f"{name} has {len(column)} rows but data has {length}. Give one for each.")
    return column


def as_flags(name: str, values: Array) -> Array:
    refuse_rows((values != 0) & (values != 1), f"{name} is not true or false", "Give booleans.")
    return values == 1


def as_labels(labels: Any) -> np.ndarray:
    """Labels as an array that keeps each one's type, so that NaN among text is still missing."""
    if isinstance(labels, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(labels), np.array(None), labels.data.astype(object))
    return np.asarray(labels, None if hasattr(labels, "dtype") else object)


def is_blank(label: Any) -> bool:
    return isinstance(label, str) and not label.strip()


def label_codes(name: str, labels: Any, count: int) -> np.ndarray:
    """Labels of any type as the numbers 0, 1, ..."""
    import pandas as pd

    labels = as_labels(labels)
    if labels.shape != (count,):
        raise ValueError(
            f"{name} must have one label for each of the {count} rows; got shape {labels.shape}."
        )
    codes, levels = pd.factorize(labels)
    blank = np.array([*map(is_blank, levels), True])  # the last is for the code -1
    refuse_rows(blank[codes], f"{name} is missing", "Give every row a label.")
    return codes.astype(np.int32)
