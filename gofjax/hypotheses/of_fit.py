"""Simulating a test of fit: draw from the fitted model, fit again, and measure."""

import jax.numpy as jnp

from gofjax.engine.backends.job import Outcome
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, record, replace
from gofjax.engine.compilation import compiled
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.job import FitJob
from gofjax.estimation.refit import Refit
from gofjax.hypotheses.calibration import Request, by_simulation
from gofjax.hypotheses.discrepancies import Discrepancy
from gofjax.hypotheses.result import Calibration
from gofjax.likelihoods.capabilities.drawing import recorded_like, redrawn
from gofjax.likelihoods.problem import Problem
from gofjax.solvers.solution import THOROUGH


def simulating(refit: Refit, raw: bool) -> tuple[Refit, str | None]:
    """Ready to draw replicates that are recorded as the data were; and how, if that is special.

    They are drawn from an efficient estimate, which is nearly independent of the statistic. The
    error of any other moves the statistic and its supposed law apart, and rejects too often.
    """
    if refit.problem.space.size and not refit.estimator.efficient:
        refit = replace(refit, theta=to_host(_efficient(refit.problem, refit.theta)))
    ready = refit.for_simulation(raw)
    problem, how = recorded_like(ready.problem, refit.theta)
    return replace(ready, problem=problem), how


@compiled
def _efficient(problem: Problem, theta: Array) -> Array:
    found = MaximumLikelihood().solve(problem, theta, THOROUGH)
    return jnp.where(found.success, found.theta, theta)


def by_refitting(
    ready: Refit, how: str | None, measure: Discrepancy, value: Array, request: Request, why: str
) -> Calibration:
    why = f"{why}; each is {how}" if how else why
    return by_simulation(_Replicate(ready.anchored(), measure), value, request, why)


@record
class _Replicate(FitJob):
    refit: Refit
    measure: Discrepancy

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        problem = redrawn(self.refit.problem, key, self.refit.theta)
        found = self.refit.solve(problem, careful, self.measure.tolerance)
        value = self.measure(problem, found.theta)
        return value, found.is_answer(problem.space) & ~jnp.isnan(value)
