"""Each replicate's own standard errors, by which the default interval studentises a fit."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.errors.covariance import assess_quickly
from gofjax.model.capabilities.cases import (
    case_count,
    case_weights,
    score_squares,
    scores_at,
)
from gofjax.model.capabilities.curvature import auxiliary_information
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.capabilities.support import confined
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem

if TYPE_CHECKING:
    from gofjax.inference.bootstrap.refits import Refits


def errors_of_replicates(job: "Refits", values: Array, plan: Plan) -> Array:
    """For the replicates that `plan` made, which gave these `values`."""
    # The parameters of each replicate are known, unless only a statistic of them was kept.
    thetas = job.refit.problem.space.restrict(values) if job.quantity.function is None else None
    studentizing = _Studentizing(job, thetas, plan.first)
    return replicate(studentizing, len(values), plan, "errors", resident=True)[0]


@record
class _Studentizing(FitJob):
    job: "Refits"
    thetas: Array | None
    first: Number

    @property
    def retries(self) -> bool:
        return self.thetas is None

    @property
    def size(self) -> int:
        if self._by_sums:
            return self.job.scheme.design.count * self.parameters
        return super().size

    @property
    def _by_sums(self) -> bool:
        return self.job.needs_no_rows and self.job.scheme.design.clusters is not None

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        job = self.job
        ok: Array = jnp.ones((), bool)
        if self.thetas is None:
            problem, found = job.solved(key, careful)
            theta = found.theta
            ok = found.success
        else:
            problem = job.scheme(key, job.refit.problem, job.refit.theta)
            theta = jnp.asarray(self.thetas)[index - self.first]
        if self._by_sums:
            errors = _sandwich_errors(job, job.summed(key), theta, None)
        else:
            errors = own_errors(job, problem, theta)
        return jnp.where(ok, errors, jnp.nan), ok


@compiled
def own_errors(job: "Refits", problem: Problem, theta: Array) -> Array:
    """Errors that assume no more than the resampling does, so that they make a pivot."""
    refit = job.refit
    design = job.scheme.design
    if not refit.estimator.maximises:
        return job.errors_of(problem, theta)
    # With few parameters each replicate can afford its own curvature, and with clusters it must.
    steady = problem.fixed_curvature is not None and problem.fixed_curvature.steady
    if len(theta) <= MOST_UNROLLED or design.clusters is not None or not steady:
        problem = replace(problem, fixed_curvature=None)
    if job.scheme.kind in ("cases", "wild") and not problem.weighted:
        return _sandwich_errors(job, problem, theta, design.clusters)
    errors, regular = assess_quickly(confined(problem), theta)
    left, right, _ = job.quantity.covariance_factors(theta, errors)
    dispersion = dispersion_of(problem, problem.cost(theta), refit.rank, theta)
    return jnp.where(regular, jnp.sqrt(jnp.sum(left * right, 1) * dispersion), jnp.nan)


def _sandwich_errors(
    job: "Refits", problem: Problem, theta: Array, clusters: Array | None
) -> Array:
    errors, regular = assess_quickly(confined(problem), theta)
    left = job.quantity.covariance_factors(theta, errors)[0]
    if clusters is None:
        variance = score_squares(problem, theta, left)
    else:
        variance = _cluster_squares(job, problem, theta, left)
    known = auxiliary_information(problem, theta)
    variance += jnp.sum(left @ known * left, 1)
    return jnp.where(regular, jnp.sqrt(variance), jnp.nan).astype(theta.dtype)


def _cluster_squares(job: "Refits", problem: Problem, theta: Array, directions: Array) -> Array:
    """`score_squares` of the clusters. One that is drawn twice is two clusters."""
    design = job.scheme.design
    assert design.clusters is not None
    scores, drawn = scores_at(problem, theta)
    cases = case_count(problem)
    drawn = jnp.ones(cases, theta.dtype) if drawn is None else drawn[:cases]
    held = case_weights(job.refit.problem)
    own, times, sums = (
        jax.ops.segment_sum(by_case, design.clusters, design.count)
        for by_case in (
            jnp.ones_like(drawn) if held is None else held,
            drawn,
            weigh(scores[:cases], drawn[:, None]),
        )
    )
    return jnp.where(times > 0, own / times, 0) @ (sums @ directions.T) ** 2
