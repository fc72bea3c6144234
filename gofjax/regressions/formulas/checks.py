"""Formulas that would not mean what they seem to, or could never be fitted."""

import collections
import copy
import math
import re
from typing import Any, NamedTuple

import numpy as np

from gofjax.inputs.arrays import join
from gofjax.inputs.memory import require_room
from gofjax.inputs.tables import is_time

# Up to this many columns a design is quick to build, and the fit itself says if it is too wide.
_NARROW = 1000
# A fit holds about this many arrays of the size of its design matrix.
_COPIES = 6


def refuse_idle_operators(formula: str) -> None:
    """Refuse arithmetic, such as x**2 or a - b, which formulaic takes for algebra on terms."""
    from formulaic.parser import DefaultFormulaParser

    def terms(node: Any) -> set[str]:
        return set(map(str, node.to_terms())) - {"0", "1"}

    def visit(node: Any) -> None:
        operands = getattr(node, "args", [])
        for operand in operands:
            visit(operand)
        if getattr(getattr(node, "operator", None), "symbol", None) == ".":
            raise ValueError(f'The formula {formula!r} has "." for all columns. Name each of them.')
        symbol = node.operator.symbol if len(operands) == 2 else None
        if symbol not in ("**", "^", "*", ":", "/", "-"):
            return
        left, right = map(terms, operands)
        if symbol == "-":
            idle = bool(right) and not left & right
        else:
            idle = len(left) == 1 and (symbol in ("**", "^") or left == right)
        if idle:
            first, second = (join(sorted(side), "+") for side in (left, right))
            written = f"{first} {symbol.replace('^', '**')} {second}".strip()
            raise ValueError(
                f"In a formula, {symbol} combines terms and is not arithmetic, so in {formula!r} "
                f"it would do nothing. Put arithmetic inside I(...), as in I({written})."
            )

    visit(DefaultFormulaParser().get_ast(formula))


def refuse_foreign(formula: str, right: Any) -> None:
    """Refuse what R would read as an offset, or as a second formula."""
    if isinstance(right, tuple):
        raise ValueError(
            f"The formula {formula!r} has several parts. Give gj.glm the others by name, as in "
            'formulas={"zero": "x"}.'
        )
    if any(factor.expr.startswith("offset(") for term in right for factor in term.factors):
        raise ValueError(
            f"The formula {formula!r} has an offset. Give gj.glm offset= or exposure=."
        )
    if not len(right):
        raise ValueError(f"The formula {formula!r} has no terms.")


def refuse_times(factors: list[Any], frame: Any) -> None:
    for name in (f.expr for f in factors if f.eval_method.value == "lookup"):
        if is_time(frame[name]):
            raise ValueError(
                f"{name} holds dates or times, which have no unit. Make a column of numbers, such "
                f"as the days since a start, or write C({name}) for a level for each."
            )


def refuse_lone_flag(spec: Any, flags: list[str]) -> None:
    """A boolean has one column, so its false rows need the same term without it."""
    terms = [frozenset(factor.expr for factor in term.factors) - {"1"} for term in spec.formula]
    labels = {name for name, (kind, _) in spec.encoder_state.items() if kind.value == "categorical"}
    # Labels give a column to every row, so they make up for a term that lacks them.
    spanned = {*terms, *(term - labels for term in terms)}
    for term in terms:
        own = sorted(term.intersection(flags))
        if len(own) == 1 and term - {own[0]} not in spanned:
            raise ValueError(
                f"In {':'.join(sorted(term))}, the rows where {own[0]} is false would have no "
                f"coefficient. Write C({own[0]}) for one for each value, or I(1 * {own[0]}) if "
                "that is meant."
            )


class _Labels(NamedTuple):
    """What C(...) was given."""

    values: Any
    levels: Any = None


def refuse_unlisted_levels(factors: list[Any], frame: Any, spec: Any = None) -> None:
    """Refuse a label that `spec` did not fit, or that C(..., levels=) leaves out.

    formulaic would only warn, and take it for the first level.
    """
    import pandas as pd

    for factor in dict.fromkeys(factors):
        state = spec.encoder_state.get(factor.expr) if spec is not None else None
        fitted = state[1].get("categories") if state else None
        if fitted is None and "levels" not in factor.expr:
            continue
        labels = _labels_of(factor, frame, spec)
        levels = fitted if labels.levels is None else labels.levels
        if levels is None:
            continue
        if unlisted := set(pd.unique(np.asarray(labels.values, object))).difference(levels):
            shown = sorted(repr(v.item() if isinstance(v, np.generic) else v) for v in unlisted)
            raise ValueError(
                f"In {factor.expr} there is a level that was not fitted, or that the formula does "
                f"not list: {join(shown)}."
            )


def _labels_of(factor: Any, frame: Any, spec: Any) -> _Labels:
    from formulaic.errors import FactorEvaluationError
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.layered_mapping import LayeredMapping
    from formulaic.utils.stateful_transforms import stateful_eval

    if factor.eval_method.value != "python":
        return _Labels(frame[factor.expr])

    def labels(values: Any, *_: Any, levels: Any = None, **__: Any) -> _Labels:
        return _Labels(values, levels)

    columns = LayeredMapping(dict(frame.items()), name="data")
    names = LayeredMapping(columns, {"C": labels}, TRANSFORMS)
    state = {} if spec is None else copy.deepcopy(spec.transform_state)
    try:
        found = stateful_eval(factor.expr, names, {}, state, spec)
    except Exception as error:  # a user's expression can fail in any way
        raise FactorEvaluationError(f"{factor.expr} cannot be worked out: {error}") from None
    if isinstance(found, _Labels):
        return found
    return _Labels(found)


def refuse_shared_state(spec: Any, frame: Any) -> None:
    """formulaic keeps a transform's state under its column's name, less any punctuation."""
    spellings = collections.defaultdict(list)
    for name in map(str, frame.columns):
        spellings[re.sub(r"^(?=\d)|\W", "_", name)].append(name)
    for spelling, names in spellings.items():
        if len(names) > 1 and any(spelling in call for call in spec.transform_state):
            raise ValueError(
                f"The columns {join(names)} differ only in punctuation, so a transform such as "
                "center would confuse them. Rename one."
            )


def refuse_too_wide(terms: Any, frame: Any) -> None:
    """Count the columns from each factor's own, before any interaction is built."""
    import formulaic
    from formulaic.parser.types import Term

    def width(factor: Any) -> int:
        if factor.eval_method.value == "python":
            alone: Any = formulaic.Formula([Term([factor])])
            matrix = alone.get_model_matrix(frame, context={}, na_action="ignore", output="sparse")
            return matrix.shape[1]
        labelled = factor.eval_method.value == "lookup" and frame[factor.expr].dtype.kind == "O"
        if labelled:
            return frame[factor.expr].nunique()
        return 1

    widths = {f: width(f) for f in {factor for term in terms for factor in term.factors}}
    least = {str(t): math.prod(max(widths[f] - 1, 1) for f in t.factors) for t in terms}
    total = sum(least.values())
    widest = max(least, key=least.__getitem__, default="")
    remedy = f"Most come from {widest}: drop that term, or merge its levels."
    if total > max(len(frame), _NARROW):
        raise ValueError(
            f"The formula has at least {total:,} coefficients, more than the {len(frame):,} rows "
            f"can determine. {remedy}"
        )
    require_room(8 * _COPIES * total * len(frame), f"A design of {total:,} columns", remedy)
