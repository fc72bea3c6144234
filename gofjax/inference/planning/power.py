"""How likely a test is to detect a departure."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import PyTree, record, replace
from gofjax.engine.base.shell import require_direct
from gofjax.engine.base.warning import warn
from gofjax.engine.snapshots.program import Program, trace
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import SIDES
from gofjax.inference.planning.experiments import (
    Experiment,
    design,
    growth,
    require_simulated,
    why_not_simulated,
)
from gofjax.inference.planning.noncentral import Noncentral
from gofjax.inference.planning.simple_hypotheses import separation
from gofjax.inference.profile.holds import Eliminated, held_fit
from gofjax.inference.testing.goodness.discrepancies import CellSum, Discrepancy
from gofjax.inference.testing.goodness.distances import EDF_TESTS, EdfDistance
from gofjax.inference.testing.goodness.tables import CELL_TESTS
from gofjax.inference.testing.parameters.statistics import ParameterStatistic
from gofjax.inference.testing.parameters.tests import PARAMETER_TESTS
from gofjax.inputs.arrays import as_count, as_floats, join, require_choice, require_level
from gofjax.model.capabilities.drawing import (
    data_for_statistic,
    for_simulation,
)
from gofjax.model.capabilities.scale import estimates_scale
from gofjax.model.capabilities.tabulation import binned
from gofjax.model.parameters import Space, check_start
from gofjax.model.problem import Problem
from gofjax.results.tabular import Column, Tabular, columns_of
from gofjax.solvers.solution import Effort

_OF_FIT = dict.fromkeys(CELL_TESTS, CellSum) | dict.fromkeys(EDF_TESTS, EdfDistance)
# Powers within this are equal. One that stays below the second as the size grows has stalled.
_EQUAL = 1e-12
_HIGH_POWER = 0.9
# A statistic that scatters by more than this is on the scale of a χ², where four decimals are
# exact.
_CHI2_LIKE = 0.1


@record
class Power(Tabular):
    """A row for each size, true value and test. `best` marks the most powerful test there."""

    _: dataclasses.KW_ONLY
    alpha: float


def power(
    model: Experiment,
    null: Mapping[str, Any],
    truth: Mapping[str, Any],
    *,
    tests: Mapping[str, Any] | Sequence[str] = ("lr",),
    sizes: Sequence[int] | int | None = None,
    alpha: float = 0.05,
    method: str = "auto",
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Power:
    """The chance of rejecting `null` at each true value and sample size.

    Parameters
    ----------
    model
        A family, a likelihood, or a function from a size to a likelihood. Or a pilot fit, whose
        design is used again, with its scatter, its dispersion and any robust errors.
    null
        The values to test.
    truth
        One value or a list for each free parameter; the lists are crossed. Where it is silent, a
        fit's estimates stand in.
    tests
        Each is "lr", "score" or "wald", perhaps followed by "greater" or "less"; a statistic that
        `gj.gof` takes; or a JAX function of the data that is large under the alternative.
    sizes
        Numbers of observations. A fit's rows are repeated, in clusters of the same size.
    alpha
        The size of the tests.
    method
        `"simulate"` finds each critical value from toys too, so that the size is `alpha`. `"table"`
        simulates the test with its asymptotic critical value, and so shows its true size.
        `"asymptotic"` uses the noncentral χ² or F. `"auto"` simulates, unless the model cannot draw
        data like the fit's, as for a quasi family or robust errors.
    bounds, fixed
        As for `gj.fit`.
    n_resamples, key, **run
        The number of toys at each point, their seed, and where they run.

    Returns
    -------
    Power

    Examples
    --------
    >>> truth = {"loc": 1, "scale": 1}
    >>> found = gj.power("normal", {"loc": 0}, truth, sizes=10, method="asymptotic")
    >>> found["power"].round(3)
    array([0.803])
    """
    require_direct("Power")
    require_level(alpha, "alpha")
    require_choice("method", method, ("auto", *_METHODS))
    if method == "auto":
        method = "asymptotic" if why_not_simulated(model) else "simulate"
    if method != "asymptotic":
        require_simulated(model)
    count = as_count("n_resamples", n_resamples, 100)
    if isinstance(tests, str):
        tests = [tests]
    tests = dict(tests) if isinstance(tests, Mapping) else {t: t for t in tests}
    axes = {
        name: np.atleast_1d(as_floats(f"truth[{name!r}]", values)) for name, values in truth.items()
    }
    plan = Plan.of(key, run, list(axes.values()))
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    rows: list[dict[str, Any]] = []
    for size in [None] if sizes is None else np.atleast_1d(sizes).tolist():
        nulls: dict[Any, np.ndarray] = {}
        for point in points:
            # The laws of a fit's tests are known for its own size, and grow from there.
            scaled = method == "asymptotic" and isinstance(model, Fit)
            problem = design(model, point, None if scaled else size, bounds, fixed)
            held = problem.space.under(null)
            check_start(held, "null")
            if method == "asymptotic":
                law = Noncentral.of(problem, held, model)
                if scaled and size is not None:
                    law = law.repeated(growth(problem, size))
                found = [(_by_law(problem, held, t, law, alpha), np.nan) for t in tests.values()]
            else:
                job, statistics = _job(problem, held, list(tests.values()))
                drawn = replicate(job, count, plan.part(2 * len(rows)))[0]
                at_null = problem.space.restrict(held.values)
                if method == "simulate" and at_null.tobytes() not in nulls:
                    nulls[at_null.tobytes()] = replicate(
                        replace(job, truth=at_null), count, plan.part(2 * len(rows) + 1)
                    )[0]
                found = [
                    _by_table(problem, held, test, drawn[:, i], alpha)
                    if method == "table"
                    else _by_toys(nulls[at_null.tobytes()][:, i], drawn[:, i], alpha)
                    for i, test in enumerate(statistics)
                ]
            most = max(value for value, _ in found)
            for label, (value, error) in zip(tests, found, strict=True):
                best = value >= most - 2 * np.nan_to_num(error) - _EQUAL
                figures = {"test": label, "power": value, "power_error": error, "best": best}
                rows.append({"size": size or int(problem.rows)} | point | figures)
    columns = columns_of(rows)
    facts = {"null": join(f"{k} = {v}" for k, v in null.items()), "α": f"{alpha:g}"}
    facts["method"] = _METHODS[method].format(count)
    doubts = misfit(model) if isinstance(model, Fit) else ()
    for doubt in doubts:
        warn(doubt)
    return Power("Power", columns, facts, (*_findings(columns, null, alpha), *doubts), alpha=alpha)


_METHODS = {
    "simulate": "{:,} toys at each point, with critical values from as many under the null",
    "table": "{:,} toys at each point, with asymptotic critical values",
    "asymptotic": "noncentral χ² or F, from expected data",
}


def _findings(columns: dict[str, Column], null: Mapping[str, Any], alpha: float) -> tuple[str, ...]:
    slack = 3 * np.nan_to_num(columns["power_error"]) + 1e-9
    sizes = columns["size"]
    notes = []
    known = {
        k: columns.get(v) if isinstance(v, str) else v for k, v in null.items() if k in columns
    }
    departs = np.any([columns[k] != v for k, v in known.items()] or [[True] * len(sizes)], axis=0)
    for label in dict.fromkeys(columns["test"]):
        own = columns["test"] == label
        if np.any(own & departs & (columns["power"] < alpha - slack)):
            notes.append(f"{label} is biased: at some alternatives it rejects less often than α.")
        if np.any(own & ~departs & (np.abs(columns["power"] - alpha) > slack)):
            notes.append(f"{label} does not have size α.")
        first, last = (own & departs & (sizes == size) for size in (sizes.min(), sizes.max()))
        before = columns["power"][first]
        after = columns["power"][last]
        stalls = (after < before + np.hypot(slack[first], slack[last])) & (after < _HIGH_POWER)
        if sizes.max() >= 2 * sizes.min() and stalls.any():
            notes.append(
                f"{label} may be inconsistent: at some alternatives its power does not "
                "grow with size."
            )
    return tuple(notes)


def _by_toys(null: np.ndarray, drawn: np.ndarray, alpha: float) -> tuple[float, float]:
    # Rounded, so that refits which stop just short of their optimum still tie.
    both = (v.round(4) if np.nanstd(null) > _CHI2_LIKE else v for v in (null, drawn))
    decision = separation(*(values[~np.isnan(values)] for values in both)).at(alpha)
    return decision.power, decision.power_error


def _by_table(
    problem: Problem, held: Space, test: Any, drawn: np.ndarray, alpha: float
) -> tuple[float, float]:
    if not isinstance(test, ParameterStatistic):
        raise ValueError('method="table" is for "lr", "score" and "wald".')
    drawn = drawn[~np.isnan(drawn)]
    on_bound = _on_bound(problem, held, test)
    law = Law(test.df, _error_df(problem), test.side, on_bound)
    log_p = law.calibration(drawn, "").log_upper
    share = np.mean(log_p <= np.log(alpha))
    return share, np.sqrt(share * (1 - share) / len(drawn))


def _by_law(problem: Problem, held: Space, spec: Any, law: Noncentral, alpha: float) -> float:
    test = _test(problem, held, spec)
    if not isinstance(test, ParameterStatistic):
        raise ValueError('method="asymptotic" is for "lr", "score" and "wald". Use "simulate".')
    if not _on_bound(problem, held, test):
        return law.power(alpha, test.side)
    if test.df > 1:
        raise ValueError(
            'With several tested values and a bound there is no noncentral law. Use "simulate".'
        )
    return law.power(alpha, test.side or law.sign or 1)


def _error_df(problem: Problem) -> int | None:
    if estimates_scale(problem):
        return problem.units - problem.space.size
    return None


def _on_bound(problem: Problem, held: Space, test: ParameterStatistic) -> int:
    return int(problem.space.on_bound(problem.space.restrict(held.values))[list(test.tested)].sum())


def _test(problem: Problem, held: Space, spec: Any) -> Any:
    if callable(spec):
        return _OfData(trace(spec, data_for_statistic(problem), name="a test", parameters=0))
    name, _, side = str(spec).partition(" ")
    require_choice("tests", name, [*PARAMETER_TESTS, *_OF_FIT])
    if name in _OF_FIT:
        return _OfFit(_OF_FIT[name](name), held)
    require_choice("a test's side", side or "two-sided", SIDES)
    tested = np.flatnonzero(np.isin(problem.space.free, held.held)).tolist()
    if not tested or (side and len(tested) > 1):
        raise ValueError("null must hold some free parameter, and only one for a one-sided test.")
    return PARAMETER_TESTS[name](
        held, len(tested), problem.space.size, tuple(tested), SIDES[side or "two-sided"]
    )


def _job(problem: Problem, held: Space, specs: list[Any]) -> tuple[Toys, list[Any]]:
    truth = problem.space.start
    simulated = for_simulation(problem, truth, raw=True)
    if any(_OF_FIT.get(spec) is CellSum for spec in specs):
        simulated = binned(simulated, problem.space.restrict(held.values))
    tests = [_test(simulated, held, spec) for spec in specs]
    return Toys(simulated, truth, _Tests(tests)), tests


@record
class _OfData(ToyStatistic):
    function: Program

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        return self.function(problem.data).reshape(()), jnp.ones((), bool)


@record
class _OfFit(ToyStatistic):
    measure: Discrepancy
    null_space: Space

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        effort = Effort.for_replicate(careful, self.measure.tolerance)
        found = held_fit(problem, Eliminated(self.null_space), effort)
        theta = self.null_space.restrict(problem.space.fill(found.theta))
        return self.measure(problem.within(self.null_space), theta), found.stationary


@record
class _Tests(ToyStatistic):
    """Several tests of one toy, each NaN if its own fits failed."""

    tests: list[Any]

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        values, ok = map(jnp.stack, zip(*(t(problem, careful) for t in self.tests), strict=True))
        return jnp.where(ok, values, jnp.nan), ok.all()
