"""How often some tests reject a null, at one size and one truth: by toys, or by their laws."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gofjax.batch.budget import affordable
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import PyTree, record, replace
from gofjax.engine.base.shell import kept_in
from gofjax.engine.snapshots.program import Program, trace
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import SIDES
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.planning.experiments import (
    Experiment,
    design,
    growth,
)
from gofjax.inference.planning.noncentral import Noncentral
from gofjax.inference.planning.simple_hypotheses import separation
from gofjax.inference.profile.holds import Eliminated, held_fit
from gofjax.inference.testing.goodness.discrepancies import CellSum, Discrepancy
from gofjax.inference.testing.goodness.distances import EDF_TESTS, EdfDistance
from gofjax.inference.testing.goodness.tables import CELL_TESTS
from gofjax.inference.testing.parameters.statistics import ParameterStatistic
from gofjax.inference.testing.parameters.tests import PARAMETER_TESTS
from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.drawing import (
    data_for_statistic,
    for_simulation,
)
from gofjax.model.capabilities.scale import estimates_scale
from gofjax.model.capabilities.tabulation import binned
from gofjax.model.parameters import Space, check_start
from gofjax.model.problem import Problem
from gofjax.solvers.solution import Effort

_OF_FIT = dict.fromkeys(CELL_TESTS, CellSum) | dict.fromkeys(EDF_TESTS, EdfDistance)
# A statistic that scatters by more than this is on the scale of a χ², where four decimals are
# exact.
_CHI2_LIKE = 0.1
# Unless their number is stated, a point gets as many toys as the work pays for, within these.
FEWEST_TOYS = 799
MOST_TOYS = 9999


class Rate(NamedTuple):
    """A power, and its Monte Carlo error, which is NaN if it is from a law."""

    power: float
    error: float


@dataclasses.dataclass
class Rejections:
    """The arguments of `gj.power` that all its rows share, and what has been found of them."""

    model: Experiment
    null: Mapping[str, Any]
    tests: list[Any]
    alpha: float
    bounds: PyTree
    fixed: PyTree
    _laws: dict[Any, Noncentral] = dataclasses.field(default_factory=dict)
    _null_toys: dict[Any, np.ndarray] = dataclasses.field(default_factory=dict)

    def posed(self, truth: Mapping[str, Any], size: int | None) -> tuple[Problem, Space]:
        """The experiment, which starts at the truth, and its space under the null."""
        problem = design(self.model, truth, size, self.bounds, self.fixed)
        held = problem.space.under(self.null)
        check_start(held, "null")
        return problem, held

    def by_laws(self, truth: Mapping[str, Any], size: int | None) -> list[Rate]:
        """Those of a fit's tests are found once, for its own size, and grow from there."""
        own_size = None if isinstance(self.model, Fit) else size
        problem, held = self.posed(truth, own_size)
        point = (problem.space.values.tobytes(), own_size)
        law = kept_in(self._laws, point, lambda: Noncentral.of(problem, held, self.model))
        if size != own_size and size is not None:
            law = law.repeated(growth(problem, size))
        return [Rate(_by_law(problem, held, test, law, self.alpha), np.nan) for test in self.tests]

    def by_toys(
        self, truth: Mapping[str, Any], size: int | None, count: int, plans: Sequence[Plan]
    ) -> list[Rate]:
        """With a second plan, for toys under the null, the critical values are from those."""
        problem, held = self.posed(truth, size)
        job, statistics = _job(problem, held, self.tests)
        drawn = replicate(job, count, plans[0], "toys")[0].T
        if len(plans) == 1:
            pairs = zip(statistics, drawn, strict=True)
            return [Rate(*_by_table(problem, held, *pair, self.alpha)) for pair in pairs]
        at_null = problem.space.restrict(held.values)

        def null_toys() -> np.ndarray:
            return replicate(replace(job, truth=at_null), count, plans[1], "toys")[0].T

        nulls = kept_in(self._null_toys, (at_null.tobytes(), size, count), null_toys)
        return [Rate(*_by_toys(*pair, self.alpha)) for pair in zip(nulls, drawn, strict=True)]

    def toy_count(self, truth: Mapping[str, Any], size: int | None, runs: int) -> int:
        """The default for each of so many runs like this one."""
        job, _ = _job(*self.posed(truth, size), self.tests)
        return int(np.clip(affordable(job, 1 / runs), FEWEST_TOYS, MOST_TOYS))

    def table_holds(self, truth: Mapping[str, Any], size: int) -> bool:
        """Whether the default test would take its table, in a pilot's design at this size."""
        problem, held = self.posed(truth, size)
        pilot = self.model
        if not isinstance(pilot, Fit) or pilot.names != problem.space.names:
            return False
        theta = problem.space.restrict(held.values)
        conditions = WilksConditions(replace(pilot, problem=problem, theta=theta), theta)
        return not conditions.objection(problem.space.tested_by(held), _tested(problem, held))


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
    tested = _tested(problem, held)
    if not tested or (side and len(tested) > 1):
        raise ValueError("null must hold some free parameter, and only one for a one-sided test.")
    return PARAMETER_TESTS[name](
        held, len(tested), problem.space.size, tuple(tested), SIDES[side or "two-sided"]
    )


def _tested(problem: Problem, held: Space) -> list[int]:
    return np.flatnonzero(np.isin(problem.space.free, held.held)).tolist()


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
