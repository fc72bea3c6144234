"""Formulas that would not mean what they seem to, or could never be fitted."""

import math
from typing import Any

from gofjax.core.inputs import join
from gofjax.core.memory import require_room
from gofjax.likelihoods.table import is_time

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
        return frame[factor.expr].nunique() if labelled else 1

    widths = {f: width(f) for f in {factor for term in terms for factor in term.factors}}
    least = {str(t): math.prod(max(widths[f] - 1, 1) for f in t.factors) for t in terms}
    total, widest = sum(least.values()), max(least, key=least.__getitem__, default="")
    remedy = f"Most come from {widest}: drop that term, or merge its levels."
    if total > max(len(frame), _NARROW):
        raise ValueError(
            f"The formula has at least {total:,} coefficients, more than the {len(frame):,} rows "
            f"can determine. {remedy}"
        )
    require_room(8 * _COPIES * total * len(frame), f"A design of {total:,} columns", remedy)
