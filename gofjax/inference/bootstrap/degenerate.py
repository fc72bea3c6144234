"""Replicates that failed only in that their optimum is degenerate, or lies at infinity.

They are answers, and extreme ones, so leaving them out would narrow an interval. A resample that
lacks the rows to determine a parameter is another matter, and stays failed.
"""

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, record, replace
from gofjax.engine.base.shell import holds
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.errors.covariance import invert_information
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.bootstrap.refits import Refits
from gofjax.model.capabilities.curvature import is_quadratic
from gofjax.results.status import Status
from gofjax.solvers.solution import Effort

_EFFORT = Effort(careful=True, tolerance=1e-4, iterations=300, attempts=5)


def with_degenerate(draws: Draws, job: Refits, plan: Plan, run: RunOptions) -> Draws:
    refit = job.refit
    if not holds(~draws.success) or is_quadratic(refit.problem) or not refit.estimator.maximises:
        return draws
    failed = np.flatnonzero(~draws.success)
    again = _Again(job, as_key(plan.key), (plan.first + failed).astype(np.int32))
    (found, ran), answered = replicate(again, len(failed), Plan.of(0, for_step(run)), "failures")
    values = draws.values.copy()
    success = draws.success.copy()
    values[failed[answered & ~ran]] = found[answered & ~ran]
    success[failed[answered & ~ran]] = True
    runaways = found[answered & ran] if (answered & ran).any() and success.any() else None
    return replace(draws, values=values, success=success, runaways=runaways)


@record
class _Again(FitJob):
    job: Refits
    words: Array
    indices: Array

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        job = self.job
        refit = self.job.refit
        key = jax.random.fold_in(typed_key(self.words), self.indices[index])
        problem = job.scheme(key, refit.problem, refit.theta)
        informative = invert_information(problem, refit.theta, observed=False).rank >= refit.rank
        found = refit.estimator.solve(
            problem, jnp.where(informative, refit.theta, jnp.nan), _EFFORT
        )
        values = job.quantity(found.theta)
        answered = informative & found.is_answer(problem.space) & jnp.isfinite(values).all()
        ran = found.status == Status.NO_FINITE_OPTIMUM
        return (jnp.where(job.known, values, jnp.nan), ran), answered
