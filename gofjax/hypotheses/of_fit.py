"""Simulating a test of fit: draw from the fitted model, fit again, and measure."""

import jax
import jax.numpy as jnp

from gofjax.batch.kernel import Job, Outcome
from gofjax.core.records import Array, record, replace, static
from gofjax.estimation.refit import Refit
from gofjax.hypotheses.calibration import Request, by_double_bootstrap, by_simulation
from gofjax.hypotheses.discrepancies import Discrepancy
from gofjax.hypotheses.result import Calibration
from gofjax.likelihoods.capabilities.drawing import recorded_like, redrawn


def simulating(refit: Refit, raw: bool) -> tuple[Refit, str | None]:
    """Ready to draw replicates that are recorded as the data were; and how, if that is special."""
    ready = refit.for_simulation(raw)
    problem, how = recorded_like(ready.problem, refit.theta)
    return replace(ready, problem=problem), how


def by_refitting(
    ready: Refit, how: str | None, measure: Discrepancy, value: Array, request: Request, why: str
) -> Calibration:
    """An efficient estimate is nearly independent of the statistic, so the error in it hardly moves
    the p-value. Any other needs a second level of replicates.
    """
    job = _Replicate(ready, measure)
    found = by_simulation(job, value, request, f"{why}; each is {how}" if how else why)
    if ready.estimator.efficient or not ready.problem.space.size:
        return found
    return by_double_bootstrap(found, replace(job, levels=2), request)


@record
class _Replicate(Job):
    refit: Refit
    measure: Discrepancy
    levels: int = static(default=1)

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        problem, theta, ok = self.refit.problem, self.refit.theta, jnp.ones((), bool)
        for level in range(self.levels):
            problem = redrawn(problem, jax.random.fold_in(key, level) if level else key, theta)
            found = self.refit.solve(problem, careful, self.measure.tolerance, theta)
            theta, ok = found.theta, ok & found.is_answer(problem.space)
        value = self.measure(problem, theta)
        return value, ok & ~jnp.isnan(value)
