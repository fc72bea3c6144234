"""Whether a formula's terms give a row the same value, whatever other rows come with it."""

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

# formulaic's transforms, which remember the fitted table, and NumPy's that are not ufuncs.
_BY_ROW = frozenset(
    "C I Q center scale standardize poly bs cr cc cs where clip round astype isin".split()
)
# These read a whole column. A trial may miss that, as where no fitted row is clipped.
_OF_COLUMNS = frozenset(
    """mean median quantile percentile std var min max amin amax sum average ptp nanmean nanmedian
    nanquantile nanpercentile nanstd nanvar nanmin nanmax nansum mode rank len""".split()
)
# So many rows are evaluated alone, and must agree with the whole table to this share.
_EVENLY_SPACED = 5
_ROUNDING = 1e-9


def mixing_terms(
    spec: Any, frame: Any, matrix: np.ndarray, evaluate: Callable[[Any], np.ndarray]
) -> list[Any]:
    """The terms that depend on other rows. `evaluate` gives the `matrix` for any table."""
    mixing = []
    in_doubt = []
    for term in spec.term_indices:
        computed = (f.expr for f in term.factors if f.eval_method.value == "python")
        verdicts = set(map(_reads_other_rows, computed))
        if True in verdicts:
            mixing.append(term)
        elif None in verdicts:
            in_doubt.append(term)
    if not in_doubt or not len(frame):
        return mixing
    columns = [i for term in in_doubt for i in spec.term_indices[term]]
    differs = np.zeros(matrix.shape[1], bool)
    for row in _telling_rows(frame, matrix[:, columns]):
        differs |= _differs_alone(frame.iloc[[row]].reset_index(drop=True), matrix[row], evaluate)
    return mixing + [term for term in in_doubt if differs[spec.term_indices[term]].any()]


@functools.lru_cache(maxsize=256)
def _reads_other_rows(expression: str) -> bool | None:
    """What an expression's own words prove, or None if it must be tried."""
    from formulaic.utils.code import sanitize_variable_names

    verdict: bool | None = False
    for node in ast.walk(ast.parse(sanitize_variable_names(expression, {}, {}), mode="eval")):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if name in _OF_COLUMNS and _reads_a_column(node):
                return True
            if name not in _BY_ROW and not isinstance(getattr(np, name, None), np.ufunc):
                verdict = None
        elif isinstance(node, ast.Subscript | ast.MatMult | ast.comprehension) or (
            isinstance(node, ast.Attribute) and node.attr in ("size", "shape", "index")
        ):
            verdict = None
    return verdict


def _reads_a_column(call: ast.Call) -> bool:
    """Not so if it runs along an axis, which may be across the columns, or is of plain numbers."""
    along_an_axis = any(keyword.arg == "axis" for keyword in call.keywords)
    of_a_list = any(isinstance(argument, ast.List | ast.Tuple) for argument in call.args[:1])
    owner = getattr(call.func, "value", None)
    of_text = isinstance(owner, ast.Attribute) and owner.attr == "str"
    of_numbers = isinstance(call.func, ast.Name) and all(
        isinstance(argument, ast.Constant) for argument in call.args
    )
    return not (along_an_axis or of_a_list or of_text or of_numbers)


def _telling_rows(frame: Any, values: np.ndarray) -> set[int]:
    """Some that are evenly spaced, and each column's extremes, which any clipping reaches."""
    rows = set(np.linspace(0, len(frame) - 1, _EVENLY_SPACED).astype(int).tolist())
    for column in [*frame.select_dtypes("number").to_numpy(float).T, *values.T[:_EVENLY_SPACED]]:
        if not np.isnan(column).all():
            rows |= {int(np.nanargmin(column)), int(np.nanargmax(column))}
    return rows


def _differs_alone(
    row: Any, among_others: np.ndarray, evaluate: Callable[[Any], np.ndarray]
) -> np.ndarray:
    try:
        alone = evaluate(row)[0]
    except Exception:  # a user's expression can fail in any way on a single row
        return np.ones(len(among_others), bool)
    largest = np.nan_to_num(np.abs(among_others), posinf=0).max(initial=0)
    slack = _ROUNDING * largest * (among_others == 0)
    return ~np.isclose(alone, among_others, _ROUNDING, slack, equal_nan=True)
