"""Design matrices from formulas, by formulaic."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gofjax.engine.base.collector import collector_paused
from gofjax.engine.graph.description import Describer
from gofjax.inputs.arrays import join, refuse_rows
from gofjax.inputs.memory import aligned_empty
from gofjax.inputs.tables import as_frame, complete_rows, is_flag, select
from gofjax.regressions.formulas import checks as formula_checks
from gofjax.regressions.formulas.row_independence import mixing_terms

# In an expression: a name in backticks or in Q(), quoted text to skip, or a name that is not being
# called, given a value or looked up on something else.
_NAME = re.compile(
    r"""`([^`]+)`|Q\(\s*['"](.+?)['"]\s*\)|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)(?!\w|\s*\(|\s*=[^=])"""
)


# Expressions that make labels or use logic need whole numbers and booleans as they are. In any
# other those become floats, whose products cannot overflow.
_NEEDS_WHOLE = re.compile(r"\bC\(|astype|[&|~\[]")


_FROM_R = {
    "^": "Inside I(...), a power is **.",
    "factor(": "For factor(x), write C(x).",
    "Surv(": "For Surv(time, status), make time the response and pass censored=.",
    "offset(": "Pass an offset as offset= or exposure=.",
}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*m|[⧛⧚]")
_OMIT = 'Correct or remove those rows, or pass nan_policy="omit".'
_ONE_COLUMN = "The response of {!r} must be one column of numbers. Put arithmetic inside I(...)."


class Term(NamedTuple):
    name: str
    factors: frozenset[str]
    columns: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Terms:
    """A formula as it was applied to a table. `state` stands in for `spec` in comparisons."""

    formula: str
    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    state: str
    spec: Any = dataclasses.field(compare=False, repr=False)
    # The columns that the terms read, each with whether it held labels; and those kept whole.
    reads: tuple[tuple[str, bool], ...] = ()
    whole: tuple[str, ...] = ()
    # The terms whose value in one row depends on the other rows.
    mixing: tuple[str, ...] = ()

    def matrix_for(self, table: Any) -> np.ndarray:
        """The same columns for new rows."""
        _refuse_mixing(self.mixing)
        frame = select(as_frame(table), [name for name, _ in self.reads], self.whole)
        complete_rows(frame, "Give a value for each.")
        for name, labelled in self.reads:
            if not labelled and frame[name].dtype == object:
                raise ValueError(f"{name} held numbers when it was fitted, but holds labels here.")
            if labelled:  # as labels, numbers are matched to the fitted levels
                frame[name] = frame[name].astype(object)
        with _explained(self.formula, frame):
            matrix = _evaluate(self.spec, frame)
            _refuse_mixing(_mixing(self.spec, frame, matrix))  # which may show only in these rows
        return matrix


def _refuse_mixing(terms: Sequence[Any]) -> None:
    if terms:
        raise ValueError(
            f"{join(terms)} depends on the other rows, so it would be worked out anew from these. "
            "Use center(x) or scale(x), which remember the fitted table, or make it a column of "
            "its own."
        )


class Materialised(NamedTuple):
    terms: Terms
    matrix: np.ndarray
    y: np.ndarray | None
    # How many rows the table has, and which were complete if some were not.
    rows: int
    kept: np.ndarray | None
    to_sum_contrasts: np.ndarray | None


def materialise(
    formula: str, frame: Any, nan_policy: str, among: np.ndarray | None = None
) -> Materialised:
    """The response and the design; or for the rows that `among` marks, the design alone."""
    with _explained(formula, frame):
        left, right = _sides(formula, among is None)
        sides = [right] if among is not None else [left, right]
        factors = [[f for term in side for f in term.factors] for side in sides]
        every = [f for own in factors for f in own]
        exact = _columns_read([f for f in every if _NEEDS_WHOLE.search(f.expr)], frame)
        flags = [k for k in _columns_read(factors[-1], frame) if k in frame and is_flag(frame[k])]
        whole = select(frame, _columns_read(every, frame), exact)
        formula_checks.refuse_times(every, whole)
        kept = complete_rows(whole, None if nan_policy == "omit" else _OMIT, among)
        frame = _only(whole, kept)
        formula_checks.refuse_unlisted_levels(every, frame)
        formula_checks.refuse_too_wide([term for side in sides for term in side], frame)
        specs, values = zip(*(_applied(side, frame) for side in sides), strict=True)
        formula_checks.refuse_lone_flag(specs[-1], flags)
        for spec in specs:
            formula_checks.refuse_shared_state(spec, frame)
        if among is None and (values[0].shape[1] != 1 or _categorical(specs[0])):
            raise ValueError(_ONE_COLUMN.format(formula))
        mixing = [_mixing(spec, frame, own) for spec, own in zip(specs, values, strict=True)]
        for spec, own, mixed in zip(specs, values, mixing, strict=True):
            own[_unlabelled(spec, frame)] = np.nan
            # A running sum or a lag must see the rows that are left out, too.
            for term in mixed if len(kept) < len(whole) else ():
                columns = spec.term_indices[term]
                own[:, columns] = _among_all_rows(spec, whole, kept)[:, columns]
    spec = specs[-1]
    terms = tuple(
        Term(str(term), frozenset(f.expr for f in term.factors) - {"1"}, tuple(columns))
        for term, columns in spec.term_indices.items()
    )
    described = Terms(
        formula,
        tuple(map(str, spec.column_names)),
        terms,
        _digest_of_state(spec),
        spec,
        tuple((name, frame[name].dtype.kind == "O") for name in _columns_read(factors[-1], frame)),
        tuple(exact),
        tuple(map(str, mixing[-1])),
    )
    some = kept if len(kept) < len(whole) else None
    y = values[0][:, 0] if among is None else None
    to_sum = _to_sum(described, frame, values[-1], flags)
    return Materialised(described, values[-1], y, len(whole), some, to_sum)


def materialise_together(
    formulas: list[str], frame: Any, nan_policy: str, among: np.ndarray
) -> list[Materialised]:
    """Several designs, for those of the rows `among` that are complete and finite in them all."""
    while True:
        if not among.any():
            raise ValueError("No row is complete, so there is nothing to fit.")
        made = [materialise(text, frame, nan_policy, among) for text in formulas]
        usable = among
        for own in made:
            finite = np.zeros(len(among), bool)
            finite[slice(None) if own.kept is None else own.kept] = _finite(own, nan_policy)
            usable = usable & finite
        if all(len(own.matrix) == usable.sum() for own in made):
            return made
        among = usable


def response_of(formula: str, frame: Any) -> tuple[str, Any]:
    """Its name, and its values in every row as numbers or labels; None if the formula has none."""
    import pandas as pd

    with _explained(formula, frame):
        left, _ = _sides(formula, False)
        if left is None:
            return "", None
        factors = [f for term in left for f in term.factors]
        if len(factors) != 1 or factors[0].expr.startswith("cbind"):
            raise ValueError(
                _ONE_COLUMN.format(formula) + " Give a binomial's trials with trials=."
            )
        name = factors[0].expr
        if factors[0].eval_method.value == "lookup":
            formula_checks.refuse_times(factors, own := select(frame, [name], ()))
            return name, own[name]
        # A comparison with a missing value would pass for false.
        complete = complete_rows(
            own := select(frame, reads := _columns_read(factors, frame), reads), None
        )
        formula_checks.refuse_unlisted_levels(factors, own.iloc[complete])
        spec, values = _applied(left, own if len(complete) == len(own) else _only(own, complete))
        if values.shape[1] != 1 or _categorical(spec):
            raise ValueError(_ONE_COLUMN.format(formula))
        return name, pd.Series(values[:, 0], complete).reindex(own.index)


def _sides(formula: str, needs_response: bool) -> tuple[Any, Any]:
    import formulaic

    if not isinstance(formula, str):
        raise TypeError(f'formula must be text, as in "y ~ x"; got {type(formula).__name__}.')
    formula_checks.refuse_idle_operators(formula)
    parsed: Any = formulaic.Formula(formula)
    if needs_response and not hasattr(parsed, "lhs"):
        raise ValueError(f'formula needs a response, as in "y ~ x"; got {formula!r}.')
    left = getattr(parsed, "lhs", None)
    right = getattr(parsed, "rhs", parsed)
    formula_checks.refuse_foreign(formula, right)
    return left, right


def _applied(side: Any, frame: Any) -> tuple[Any, np.ndarray]:
    """The specification and the matrix. Columns of numbers that stand alone need no working out."""
    factors = [term.factors for term in side]
    plain = all(
        len(own) == 1 and (own[0].expr == "1" or _is_number_column(own[0], frame))
        for own in factors
    )
    rows = frame.iloc[:1] if plain else frame
    made = side.get_model_matrix(rows, context={}, na_action="ignore", output="numpy")
    matrix = aligned_empty((made.shape[1], len(frame))).T
    if not plain:
        matrix[:] = made
        return made.model_spec, matrix
    for i, (factor,) in enumerate(factors):
        matrix[:, i] = 1 if factor.eval_method.value == "literal" else frame[factor.expr]
    return made.model_spec, matrix


def _is_number_column(factor: Any, frame: Any) -> bool:
    return factor.eval_method.value == "lookup" and frame[factor.expr].dtype == float


def _finite(made: Materialised, nan_policy: str) -> np.ndarray:
    """Which rows have a number in every column. An infinite one is refused."""
    with np.errstate(all="ignore"):
        if np.isfinite(made.matrix.sum()):
            return np.ones(len(made.matrix), bool)
    kept = np.arange(made.rows) if made.kept is None else made.kept
    faults = {"infinite": np.isinf} | ({} if nan_policy == "omit" else {"NaN": np.isnan})
    for (fault, test), (name, column) in itertools.product(
        faults.items(), zip(made.terms.columns, made.matrix.T, strict=True)
    ):
        bad = np.isin(np.arange(made.rows), kept[test(column)])
        refuse_rows(
            bad, f"{name} is {fault}", _OMIT if fault == "NaN" else "Correct or remove those rows."
        )
    return ~np.isnan(made.matrix).any(1)


@contextlib.contextmanager
def _explained(formula: str, frame: Any) -> Iterator[None]:
    """Turn formulaic's errors into ours."""
    with collector_paused():
        from formulaic.errors import FormulaicError

    try:
        with np.errstate(all="ignore"):  # what is not finite is reported by row later
            yield
    except (FormulaicError, SyntaxError) as error:
        cause = _TERMINAL_CODES.sub("", getattr(error, "msg", None) or str(error))
        raise ValueError(
            f"formula {formula!r} cannot be applied to the columns {join(frame.columns)}: "
            f"{' '.join(cause.split())}{_hints(formula, frame)}"
        ) from None


def _hints(formula: str, frame: Any) -> str:
    hints = [hint for sign, hint in _FROM_R.items() if sign in formula]
    unquoted = re.sub("`[^`]*`", "", formula)
    for name in map(str, frame.columns):
        if name and name in unquoted and not name.isidentifier():
            hints.append(f"Put a name like {name} in backticks, as `{name}`.")
    return "".join(f" {hint}" for hint in hints)


def _columns_read(factors: list[Any], frame: Any) -> list[str]:
    """formulaic's own list leaves out a column that is named like a function, as Treatment is."""
    looked_up = []
    mentioned = set()
    for factor in factors:
        if factor.eval_method.value == "lookup":
            looked_up.append(factor.expr)
        elif factor.eval_method.value == "python":
            mentioned |= {"".join(groups) for groups in _NAME.findall(factor.expr)}
    return list(dict.fromkeys([*looked_up, *(name for name in frame.columns if name in mentioned)]))


def _only(frame: Any, rows: np.ndarray) -> Any:
    if len(rows) == len(frame):
        some = frame.copy(deep=False)
    else:
        some = frame.iloc[rows].reset_index(drop=True)
    for name in some.select_dtypes("category"):  # a level with no rows would be a column of zeros
        some[name] = some[name].cat.remove_unused_categories()
    return some


def _evaluate(spec: Any, frame: Any) -> np.ndarray:
    """The matrix for a table, with the levels and the transforms that were fitted."""
    factors = [factor for term in spec.formula for factor in term.factors]
    formula_checks.refuse_unlisted_levels(factors, frame, spec)
    return np.array(spec.get_model_matrix(frame, context={}), float)


def _among_all_rows(spec: Any, frame: Any, rows: np.ndarray) -> np.ndarray:
    """The matrix for some `rows` of a table, whose others may lack a label that was fitted."""
    factors = [factor for term in spec.formula for factor in term.factors]
    computed = _columns_read([f for f in factors if f.eval_method.value == "python"], frame)
    wanted = np.isin(np.arange(len(frame)), rows)
    frame = frame.copy(deep=False)
    for name in _categorical(spec).intersection(frame.columns).difference(computed):
        frame[name] = frame[name].where(wanted, frame[name].iloc[rows[0]])
    return np.array(spec.get_model_matrix(frame, context={}), float)[rows]


def _computed(spec: Any) -> set[str]:
    return {f.expr for t in spec.formula for f in t.factors if f.eval_method.value == "python"}


def _mixing(spec: Any, frame: Any, matrix: np.ndarray) -> list[Any]:
    return mixing_terms(spec, frame, matrix, functools.partial(_evaluate, spec))


def _unlabelled(spec: Any, frame: Any) -> list[int]:
    """The rows where an expression gives no label, which would pass for the first level."""
    rows: set[int] = set()
    if _computed(spec) & _categorical(spec):
        spec.update(na_action="drop").get_model_matrix(frame, context={}, drop_rows=rows)
    return sorted(rows)


def _categorical(spec: Any) -> set[str]:
    return {name for name, (kind, _) in spec.encoder_state.items() if kind.value == "categorical"}


def _to_sum(
    terms: Terms, frame: Any, matrix: np.ndarray, flags: list[str] | None
) -> np.ndarray | None:
    """M such that `matrix @ M` has sum-to-zero contrasts. It matters only under interactions."""
    import formulaic
    from formulaic.parser.types import Factor
    from formulaic.parser.types import Term as FormulaTerm

    def is_comparison(factor: Any) -> bool:
        if factor.eval_method.value != "python" or not re.search("[<>]|[=!]=", factor.expr):
            return False
        alone: Any = formulaic.Formula([FormulaTerm([factor])])
        return bool(np.isin(alone.get_model_matrix(frame, context={}), (0, 1)).all())

    # True and false are two levels, though they have one column like a number.
    crossed = {f for term in terms.spec.formula if len(term.factors) > 1 for f in term.factors}
    two_levels = {
        f.expr for f in crossed if flags is not None and (f.expr in flags or is_comparison(f))
    } - _categorical(terms.spec)
    categorical = _categorical(terms.spec) | two_levels
    if (
        not any(len(t.factors) > 1 and t.factors & categorical for t in terms.terms)
        or not np.isfinite(matrix).all()
    ):
        return None

    def recoded(factor: Any) -> Any:
        if factor.expr not in categorical:
            return factor
        inner = f"Q({factor.expr!r})" if factor.eval_method.value == "lookup" else factor.expr
        coding = "I(2 * ({}) - 1)" if factor.expr in two_levels else "C({}, contr.sum)"
        return Factor(coding.format(inner), eval_method="python")

    recoded_terms = [FormulaTerm(map(recoded, term.factors)) for term in terms.spec.formula]
    formula: Any = formulaic.Formula(recoded_terms, _ordering="none")
    wanted = formula.get_model_matrix(frame, context={}, na_action="ignore", output="numpy")
    norms = np.linalg.norm(matrix, axis=0) + (matrix == 0).all(0)
    change = np.linalg.lstsq(matrix / norms, np.asarray(wanted, float))[0] / norms[:, None]
    # Without its main effects, an interaction in another coding is another model.
    same = np.allclose(matrix @ change, wanted, 0, 1e-6 * np.abs(wanted).max(0))
    if two_levels and not same:
        return _to_sum(terms, frame, matrix, None)
    return change


def _digest_of_state(spec: Any) -> str:
    """Of what the formula's transforms learnt from the table, such as knots and levels."""
    describer = _StateDescriber()
    describer.add((spec.transform_state, spec.encoder_state))
    return describer.finished().digest


class _StateDescriber(Describer):
    """A level may be a date or any other object, and nothing will compare those by `==`."""

    def add_object(self, value: Any) -> None:
        import cloudpickle

        self.write(hashlib.sha256(cloudpickle.dumps(value)).hexdigest())
