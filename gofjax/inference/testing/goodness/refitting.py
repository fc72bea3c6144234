"""Simulating a test of fit: draw from the fitted model, fit again, and measure."""

import jax.numpy as jnp

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, replace
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.toys import toys_from_fit
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import Calibration
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.testing.goodness.discrepancies import Discrepancy
from gofjax.model.capabilities.drawing import recorded_like
from gofjax.model.problem import Problem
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
    if how:
        why = f"{why}; each is {how}"
    job = toys_from_fit(ready.with_fixed_curvature(), measure, measure.tolerance)
    return by_simulation(job, value, request, why, tail=measure.tail)
