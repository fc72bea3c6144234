"""From a formula, a table and a family to a likelihood."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family, Limits, Params
from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.engine.base.warning import warn
from gofjax.engine.compilation import evaluated
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    as_column,
    as_floats,
    is_column,
    join,
    masks_of,
    refuse_rows,
    require_choice,
    require_whole,
)
from gofjax.inputs.tables import as_frame, require_columns
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.likelihoods.samples import censored as censoring
from gofjax.model.missing_rows import Rows
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.regressions.capabilities import GeneralisedModel
from gofjax.regressions.families.links import links_for
from gofjax.regressions.families.outcomes import CensoredOutcome, uncensored
from gofjax.regressions.families.traits import regressed
from gofjax.regressions.families.weights import interpreted
from gofjax.regressions.formulas import design_matrices as formulae
from gofjax.regressions.formulas.axis import Axis
from gofjax.regressions.generalised import responses
from gofjax.regressions.generalised.design import Design
from gofjax.regressions.generalised.edges import edges_of
from gofjax.regressions.generalised.linked import Description
from gofjax.regressions.generalised.model import RegressionModel

_QUASI = {"quasipoisson": "poisson", "quasibinomial": "binomial"}
_NOT_LOGISTIC = (
    'For logistic regression use the "binomial" family. "logistic" is a continuous distribution, '
    "and this response has only two values."
)
_FREQUENCIES = (
    "Frequencies are how many times each row was seen. For a row's precision use weights=, for its "
    "number of trials trials=, and for its time at risk exposure=."
)
# The columns in which a 0 leaves a row out, with the remedy for a value that cannot be.
_SIZES = {
    "frequencies": _FREQUENCIES,
    "trials": "Give each row's number of trials.",
    "weights": "A weight divides its row's variance.",
}


@record
class Covariates(Specification):
    """The data are the responses, one for each row of the table. See `gj.glm`."""

    model: RegressionModel
    # Any of frequencies, censored and lower, for the rows that are `kept` of the table's `rows`.
    columns: Mapping[str, Array]
    kept: Array | None
    rows: int = static()
    nan_policy: str = static()

    @property
    def parameters(self) -> dict[str, bool]:
        return {name: True for own in self.model.groups for name in own}

    @property
    def limits(self) -> Limits:
        return {k: self.model.outcome.family.limits[k] for k in self.model.scatter_parameters}

    def arrange(self, p0: PyTree, fixed: PyTree) -> dict[str, Any]:
        start = dict.fromkeys(self.parameters, 0.0) | dict.fromkeys(self.limits, 0.5)
        if p0 is None:
            return start
        given = dict(p0) if hasattr(p0, "keys") else dict(zip(start, p0, strict=False))
        given = {k: v for k, v in dict(fixed or {}).items() if k in start} | given
        if given.keys() != start.keys() or len(p0) > len(start):
            raise ValueError(f"p0 must give the regression's parameters {join(start)}; got {p0!r}.")
        return {name: given[name] for name in start}

    def typical_data(self, params: Params) -> Array:
        if self.columns.keys() & {"censored", "lower"}:
            raise ValueError(
                "A plan cannot use censored= or lower=, which describe data already seen. Pass a "
                "fit to such data, whose censoring is then drawn again."
            )
        model = self._in(np.result_type(params[self.model.groups[0][0]]))
        own = {name: params[name] for name in self.parameters}
        y = evaluated(lambda: model.sample(jax.random.key(1), own))
        if self.kept is None:
            return y
        return y[np.minimum(np.searchsorted(self.kept, range(self.rows)), len(y) - 1)]

    def bind(self, space: Space, data: Any) -> Problem:
        y = as_column("the response", data, space.dtype)
        if len(y) != self.rows:
            raise ValueError(f"The response has {len(y)} rows, but the table has {self.rows}.")
        model = self._in(space.dtype)
        kept = np.arange(self.rows) if self.kept is None else self.kept
        columns = {name: as_floats(name, v, space.dtype) for name, v in self.columns.items()}
        limited = xp.isinf(y) & ("lower" in columns)  # infinity is then an open end
        judged = {"The response": xp.where(limited | ~self._placed(kept)(True), 0, y)}
        present = Rows((self.rows,)).present(judged, self.nan_policy, masks_of(data))
        if self.kept is not None:
            y = y[kept]
        mask = None
        if is_traced(present):
            mask = present[kept]  # type: ignore[index]
            y = Rows(y.shape).filled(y, ~mask, mask)
        elif present is not None and not present[kept].all():
            some = np.flatnonzero(present[kept])
            model = model.take(some)
            y = y[some]
            kept = kept[some]
            columns = {name: column[some] for name, column in columns.items()}
        model, values = self._checked(model, y, columns, self._placed(kept))
        if edges_of(model.outcome):
            sizes = (1 if model.trials is None else model.trials) * columns.get("frequencies", 1)
            # The penalty is weighted with its row, so it must hold for the lightest.
            powers = np.ones(model.size) if model.powers is None else model.powers
            model = replace(model, most_pull=(powers * sizes).sum() / powers.min())
        mask = None if mask is None else mask.astype(space.dtype)
        observed = Observations(values, mask, columns.get("frequencies"))
        if len(kept) < self.rows:
            observed = replace(observed, cases=kept, given=self.rows)
        return Problem.of(model, observed, space)

    def _checked(
        self, model: RegressionModel, y: Array, columns: dict[str, Array], place: Any
    ) -> tuple[RegressionModel, PyTree]:
        y = responses.as_successes(y, model.trials)
        outcome = model.outcome
        lower = columns.get("lower")
        flags = columns.get("censored")
        if lower is None and flags is None:
            responses.require_allowed(outcome, y, model.trials, model.quasi, place)
            return model, y
        low, high = censoring.as_intervals(y, lower, flags)
        exact = xp.where(low == high, y, np.inf)
        responses.require_allowed(outcome, exact, model.trials, False, place)
        unknown: Any = dict.fromkeys(outcome.family.limits, np.float64("nan"))
        if lower is not None:
            low, high = censoring.opened(low, high, *outcome.family.support(unknown))
        limited = CensoredOutcome(outcome.family, outcome.links, lower is None)
        one_sided = lower is None or censoring.is_one_sided(low, high)
        return replace(model, outcome=limited, one_sided=one_sided), (low, high)

    def _in(self, dtype: Any) -> RegressionModel:
        parts = {name: getattr(self.model, name) for name in ("designs", "trials", "weights")}
        return replace(self.model, **jax.tree.map(lambda a: a.astype(dtype, copy=False), parts))

    def _placed(self, kept: Array) -> Any:
        return functools.partial(_placed, kept, self.rows)


def covariates(
    formula: str,
    table: Any,
    family: Any,
    *,
    link: str | Mapping[str, str] | None = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    weights: Any = None,
    frequencies: Any = None,
    censored: Any = None,
    lower: Any = None,
    formulas: Mapping[str, str] | None = None,
    nan_policy: str = "raise",
) -> Likelihood:
    """The likelihood of a response for each row of `table`, for `gj.fit`, sums and planning.

    `formula` has only the covariates, as in "dose + group". The options are those of `gj.glm`.
    """
    if not isinstance(formula, str) or (formula.partition("~")[0].strip() and "~" in formula):
        raise ValueError(
            f'formula must have only the covariates, as in "x + group"; got {formula!r}.'
        )
    given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
    given |= {"frequencies": frequencies, "censored": censored, "lower": lower}
    return specify(formula, as_frame(table), family, link, formulas, given, nan_policy)[0]


def specify(
    formula: str,
    frame: Any,
    family: Any,
    link: str | Mapping[str, str] | None,
    others: Mapping[str, str] | None,
    given: dict[str, Any],
    nan_policy: str,
) -> tuple[Covariates, np.ndarray | None]:
    """The likelihood, and the response if the formula has one."""
    require_choice("nan_policy", nan_policy, ("raise", "omit"))
    name = "".join(filter(str.isalpha, family.lower())) if isinstance(family, str) else ""
    if name in ("logit", "probit", "cloglog", "bernoulli", "binary", "binom"):
        raise ValueError(f'{family!r} is no family. Use the "binomial" family, with any link.')
    law, main = regressed(catalogue.family(_QUASI.get(name, family)))
    texts = {main: formula} | _other_formulas(law, main, others or {})
    links = _links(law, list(texts), link)
    quasi = name in _QUASI
    given = {option: value for option, value in given.items() if value is not None}
    _require_options(law, links[0][1], quasi, given)

    columns = {option: _column(option, value, frame) for option, value in given.items()}
    response, column = formulae.response_of(formula, frame)
    y, event = (None, None) if column is None else responses.as_numbers(response, column, law)
    if law.name == "logistic" and y is not None and len(np.unique(y[y == y])) == 2:
        raise ValueError(_NOT_LOGISTIC)
    flags = given.get("censored")
    if isinstance(flags, str) and (doubt := censoring.doubt_about_flags(flags)):
        warn(f'{doubt} For the opposite, pass censored=table["{flags}"] == 0.')
    usable = _usable(columns | ({} if y is None else {response: y}), given, len(frame), nan_policy)
    made = formulae.materialise_together(list(texts.values()), frame, nan_policy, usable)
    kept = made[0].kept
    columns = {option: v if kept is None else v[kept] for option, v in columns.items()}
    if "censored" in columns and "lower" not in columns and not columns["censored"].any():
        del columns["censored"]

    exact = given.keys().isdisjoint({"censored", "lower"})
    seen = y if y is None or kept is None else y[kept]
    columns, weights = interpreted(columns, law, seen, quasi, exact)
    if "trials" in columns and "trials" not in given:
        given["trials"] = given.pop("weights")
    offset = columns.pop("offset", None)
    trials = columns.pop("trials", None)
    if "exposure" in columns:
        offset = np.log(columns.pop("exposure")) + (0 if offset is None else offset)
    if trials is None or holds((trials == 1).all()):
        trials = None
    designs = [Design.of(own, f"{k}:", None) for k, own in list(zip(texts, made, strict=True))[1:]]
    designs.insert(0, Design.of(made[0], "", offset))
    named = [(k, v if isinstance(v, str) else None) for k, v in given.items()]
    shown = tuple(pair for pair in named if pair[0] in ("offset", "exposure", "trials", "weights"))
    model = GeneralisedModel(
        uncensored(law, links, trials is None),
        tuple(designs),
        trials,
        Axis.of(frame, [own.terms for own in made], kept),
        len(made[0].matrix),
        Description(name if quasi else law.name, response, event, shown),
        quasi=quasi,
        weights=weights,
    )
    if twice := set(designs[0].names) & set(model.scatter_parameters):
        raise ValueError(
            f"{join(twice)} is both a column and a parameter of the family. Rename it."
        )
    return Covariates(model, columns, kept, len(frame), nan_policy), y


def _other_formulas(family: Family, main: str, given: Mapping[str, str]) -> dict[str, str]:
    names = [name for name in family.limits if name != main and name not in family.known]
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise ValueError(
            f"formulas must be a dict for the {family.name} family's parameters other than {main}, "
            f"which are {join(names) or 'none'}; got {given!r}."
        )
    return {name: given[name].rpartition("~")[2].strip() for name in names if name in given}


def _links(family: Family, names: list[str], link: Any) -> tuple[tuple[str, str], ...]:
    chosen = dict(link) if isinstance(link, Mapping) else {names[0]: link}
    if unknown := [name for name in chosen if name not in names]:
        raise ValueError(f"link names {join(unknown)}, but formulas give only {join(names)}.")
    found = []
    for name in names:
        allowed = links_for(family.limits[name])
        own = chosen.get(name)
        if own is None:
            own = allowed[0]
        else:
            if isinstance(own, str):
                own = own.lower()
        require_choice(f"The link for the {family.name} family's {name}", own, allowed)
        found.append((name, own))
    return tuple(found)


def _require_options(family: Family, link: str, quasi: bool, given: Mapping[str, Any]) -> None:
    if "trials" in given and not family.has_trials:
        raise ValueError(f"trials is for the binomial family, not the {family.name}.")
    if "exposure" in given and link not in ("log", "cloglog"):
        raise ValueError(f'exposure multiplies a rate, so it needs link="log", not {link!r}.')
    if quasi and given.keys() & {"censored", "lower"}:
        raise ValueError("A quasi family has no likelihood, which censored responses need.")


def _column(option: str, value: Any, frame: Any) -> np.ndarray:
    if isinstance(value, str):
        require_columns([value], frame)
        value = frame[value]
    require_aligned(table=frame, **{option: value})
    if is_traced(value):
        raise ValueError(f"{option} belongs to the table, so it cannot be traced by jit or vmap.")
    if not is_column(value) and np.ndim(value) == 0:
        value = np.full(len(frame), value)
    return np.asarray(as_column(option, value, np.float64, len(frame)))


def _usable(
    columns: dict[str, np.ndarray], given: Mapping[str, Any], count: int, nan_policy: str
) -> np.ndarray:
    """The rows that are complete in these columns, and hold some observation."""
    ends = {"lower", *(columns.keys() - given.keys())} if "lower" in given else set()
    judged = {k: np.where(np.isinf(v), 0, v) if k in ends else v for k, v in columns.items()}
    present = Rows((count,)).present(judged, nan_policy, masks_of(given))
    usable = np.ones(count, bool) if present is None else np.array(present)
    for option, remedy in _SIZES.items():
        if option not in given:
            continue
        values = np.where(usable, columns[option], 0)
        refuse_rows(values < 0, f"{option} is negative", remedy)
        if option != "weights":
            require_whole(option, values, remedy)
        usable &= values > 0
    if "exposure" in given:
        empty = usable & (columns["exposure"] <= 0)
        refuse_rows(empty, "exposure is not positive", "Correct or remove those rows.")
    return usable


def _placed(kept: Array, count: int, flags: Any) -> np.ndarray:
    placed = np.zeros(count, bool)
    placed[kept] = flags
    return placed
