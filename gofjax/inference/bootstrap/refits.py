"""A fit, as the bootstrap resamples it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled
from gofjax.fitting.core import sharing
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.requirements import require_observations
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.leverage import Clusters
from gofjax.fitting.estimators.sandwich import Sandwich, case_codes
from gofjax.inference.bootstrap.cluster_sums import ClusterSums
from gofjax.inference.bootstrap.deletion import of_linear_fit
from gofjax.inference.bootstrap.designs import Design
from gofjax.inference.bootstrap.intervals.quantiles import skew_over_six
from gofjax.inference.bootstrap.intervals.sources import Behaviour, within_strata
from gofjax.inference.bootstrap.resampling import Resampling
from gofjax.inference.bootstrap.schemes import Scheme, make_scheme
from gofjax.inference.bootstrap.studentizing import errors_of_replicates, own_errors
from gofjax.inference.profile.quantity import Quantity
from gofjax.inputs.layout import Layout
from gofjax.model.capabilities.cases import (
    Cases,
    case_count,
    case_weights,
    is_exchangeable,
    is_separable,
    reweighted,
)
from gofjax.model.capabilities.curvature import has_kinks, is_quadratic
from gofjax.model.capabilities.reporting import sample_size_of
from gofjax.model.capabilities.support import confined, edge_parameters
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.solvers.implicit import is_on_a_kink
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import Effort, Solution

# Draws of the score need no refit, so there can be many.
_SCORE_DRAWS = 20_000


@record
class Refits(Resampling):
    refit: Refit
    scheme: Scheme
    quantity: Quantity
    known: Array
    layout: Layout = static()
    title: str = static()
    errors: bool = static(default=False)
    # If present, quick solves start from these.
    sums: ClusterSums | None = None

    @staticmethod
    def of(fit: Fit, kind: str | None, design: Design) -> "Refits":
        refit = Refit.of(fit)
        if kind is None:
            natural = not fit.problem.offers(Cases, auxiliary=False) or is_exchangeable(fit.problem)
            kind = "cases" if natural or fit.traits.robust or not design.is_simple else "parametric"

        scheme, refit = make_scheme(kind, refit, design)
        title = f"{kind.capitalize()} bootstrap{design.label}"
        quantity, known = _quantity(fit, None)
        return Refits(refit, scheme, quantity, known, quantity.layout, title)

    def keeping(self, statistic: Any, fit: Fit) -> "Refits":
        """The same replicates, which give a function of the parameters if there is one."""
        if statistic is None:
            return self
        quantity, known = _quantity(fit, statistic)
        return replace(self, quantity=quantity, known=known, layout=quantity.layout)

    def sharing_work(self) -> "Refits":
        """The same replicates, with what they have in common computed beforehand."""
        refit = self.refit
        scheme = self.scheme
        design = scheme.design
        problem = refit.problem
        if refit.takes_steps and sharing.is_large(problem) and scheme.weighs_groups(problem):
            linear = sharing.is_seen_quadratic(problem)
            by_chords = design.clusters is not None and sharing.suits_chords(problem)
            if (linear or by_chords) and ClusterSums.suit(problem, design):
                if scheme.kind == "wild":
                    problem = compiled(Scheme.unflipped)(scheme, problem, refit.theta)
                return replace(self, sums=ClusterSums.of(problem, refit.theta, design, linear))
        shared = refit.with_fixed_curvature(scheme.kind != "cases", design.most_together)
        return replace(self, refit=shared)

    @property
    def samples(self) -> list[Design]:
        if self.scheme.kind == "cases":
            return [self.scheme.design]
        return []

    def estimate(self) -> Array:
        return to_host(compiled(Quantity.__call__)(self.quantity, self.refit.theta))

    def stderr(self) -> Array:
        return to_host(_original(self))[0]

    def limits(self) -> Array | None:
        if self.quantity.function is not None:
            return None
        problem = self.refit.problem
        if edge_parameters(problem):
            space = to_host(compiled(confined)(problem)).space
        else:
            space = problem.space
        return xp.stack([space.lower, space.upper], 1)

    def smooth(self, run: RunOptions) -> Array | bool:
        """Not where the estimate is a row's own value: the end of a support, or on a kink."""
        problem = self.refit.problem
        theta = self.refit.theta
        if edge_parameters(problem) & set(problem.space.names):
            return False
        on_a_kink = self.refit.estimator.maximises and has_kinks(problem)
        return not (on_a_kink and holds(compiled(is_on_a_kink)(problem, theta)))

    def behaviour(self, values: Array, plan: Plan, run: RunOptions) -> Behaviour:
        problem = self.refit.problem
        design = self.scheme.design
        estimator = self.refit.estimator
        found = Behaviour()
        if self.scheme.kind in ("cases", "wild"):
            plain = design.clusters is None and design.block == 1
            units = to_host(compiled(sample_size_of)(problem)) if plain else design.units
            fitted = design.strata_count + plain * (self.refit.rank - 1)
            # The bootknife has made up for what the strata's own means take.
            restored = design.strata_count * (design.strata is not None and self.samples != [])
            found = Behaviour(units - restored, units - fitted)
        if design.strata is not None and self.samples:
            return within_strata(found, values)
        if design.block > 1 or estimator.needs_rows or not estimator.dense:
            return found
        each = errors_of_replicates(self, values, plan)
        return replace(
            found, stderr=to_host(own_errors(self, problem, self.refit.theta)), each=each
        )

    def left_out(self, sample: int, deletions: np.ndarray, plan: Plan) -> Replicate:
        refit = self.refit
        codes = self.scheme.design.clusters
        linear = is_quadratic(refit.problem) and not refit.problem.space.bounded
        if not (linear and refit.estimator.maximises and deletions.shape[1] == 1):
            return replicate(_LeftOut(self, deletions), len(deletions), plan, "deletions")
        found = of_linear_fit(
            refit.problem, refit.theta, None if codes is None else Clusters.of(np.asarray(codes))
        )
        thetas, ok = (part[deletions[:, 0]] for part in found)
        values = _of_each(self.quantity, thetas)
        ok = ok & xp.isfinite(values).all(1)
        return xp.where(ok[:, None] & self.known, values, np.nan), ok

    def acceleration(self, key: Array, run: RunOptions) -> Array:
        """Where a row is not one observation, it comes from the skewness of the score."""
        problem = self.refit.problem
        if self.samples and is_separable(problem) and case_weights(problem) is None:
            return super().acceleration(key, run)
        job = _Scores(self, to_host(_original(self))[1])
        plan = Plan.of(key, for_step(run, "scores"))
        linear, _ = replicate(job, _SCORE_DRAWS, plan, "scores")
        return skew_over_six(linear - linear.mean(0)) * _SCORE_DRAWS**0.5

    @property
    def needs_no_rows(self) -> bool:
        """Whether a quick solve reads only the sums."""
        return self.sums is not None and self.sums.linear

    @property
    def size(self) -> int:
        if self.needs_no_rows:
            return max(self.scheme.design.count, self.parameters**2)
        return super().size

    @property
    def shared(self) -> int:
        if self.needs_no_rows:
            return self.scheme.design.count * self.parameters**2
        return super().shared

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        return self.outcome(*self.solved(key, careful))

    def solved(self, key: Array, careful: bool) -> tuple[Problem, Solution]:
        """A replicate's data, and its fit."""
        refit = self.refit
        problem = self.scheme(key, refit.problem, refit.theta)
        if careful or self.sums is None:
            return problem, refit.solve(problem, careful)
        summed = self.summed(key)
        first = minimize(summed, refit.theta, Effort.for_replicate(careful))
        if self.needs_no_rows:
            return problem, first
        assert summed.fixed_curvature is not None
        own = replace(problem, fixed_curvature=replace(summed.fixed_curvature, exact=False))
        return problem, replace(refit, theta=first.theta).solve(own, careful)

    def summed(self, key: Array) -> Problem:
        """A replicate's cost to second order, whose cases are the clusters."""
        assert self.sums is not None
        theta = self.refit.theta
        return self.sums.posed(self.refit.problem.space, theta, *self.scheme.by_group(key, theta))

    def outcome(self, problem: Problem, found: Solution) -> Replicate:
        values = self.quantity(found.theta)
        ok = self.refit.determined(found) & jnp.isfinite(values).all()
        if self.errors:
            values = self.errors_of(problem, found.theta, found.expansion)
        return jnp.where(ok & self.known, values, jnp.nan), ok

    def errors_of(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Array:
        errors = self.refit.estimator.errors(problem, theta, local)
        left, right, state = self.quantity.covariance_factors(theta, errors)
        return state * jnp.sqrt(
            jnp.sum(left * right, 1) * self.refit.estimator.dispersion(problem, theta, errors.rank)
        )


@compiled
def _of_each(quantity: Quantity, thetas: Array) -> Array:
    return jax.vmap(quantity.__call__)(thetas)


@record
class _LeftOut(FitJob):
    job: Refits
    deletions: Array

    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.job.refit.problem
        design = self.job.samples[0]
        kept = design.to_rows(jnp.ones(design.count).at[self.deletions[index]].set(0))
        if design.clusters is None and (held := case_weights(problem)) is not None:
            kept = jnp.where(kept > 0, 1, 1 - 1 / jnp.maximum(held, 1))  # one of the row's several
        # Leaving out one of n rows moves the estimate by only 1 / √n standard errors.
        problem = reweighted(problem, kept)
        return self.job.outcome(problem, self.job.refit.solve(problem, careful, 1e-6))


def design_for(fit: Fit, clusters: Any, strata: Any, block: int | None) -> Design:
    """A fit with errors by cluster is resampled by those clusters, unless it is told otherwise."""
    problem = fit.problem
    rows = case_count(problem)
    if clusters is None and strata is None and block is None:
        own = fit.estimator.clusters if isinstance(fit.estimator, Sandwich) else None
        if own is None:
            return Design(rows)
        return Design(own.count, own.codes)
    if not is_separable(problem):
        raise ValueError(
            'These rows are not independent, so they cannot be resampled. Use kind="parametric".'
        )
    require_observations(fit)
    if block is not None and any(t.observed.frequencies is not None for t in problem.terms):
        raise ValueError("block is for a series in order, which a table of frequencies is not.")
    named = {"clusters": clusters, "strata": strata}
    codes = [None if v is None else case_codes(k, v, fit) for k, v in named.items()]
    design = Design.of(rows, codes[0], codes[1], block)
    design.require_scatter(case_weights(problem))
    return design


@in_full_precision
def _quantity(fit: Fit, statistic: Any) -> tuple[Quantity, Array]:
    """What to keep, and which of its entries the data determine; the others are arbitrary."""
    quantity = Quantity.of(statistic, fit.space, "statistic")
    known = np.ones(quantity.layout.size, bool)
    if holds(fit.rank < fit.space.size):
        known = ~np.isinf(quantity.covariance_factors(jnp.asarray(fit.theta), fit.errors)[2])
    return quantity, known


@record
class _Scores(FitJob):
    """A replicate's estimate to first order, which needs no refit."""

    job: Refits
    sensitivity: Array
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        refit = self.job.refit
        problem = self.job.scheme(key, refit.problem, refit.theta)
        return -self.sensitivity @ jax.grad(problem.cost)(refit.theta), jnp.ones((), bool)


@compiled
def _original(job: Refits) -> tuple[Array, Array]:
    """The estimate's standard errors, and how the quantity responds to the score."""
    problem = job.refit.problem
    theta = job.refit.theta
    errors = job.refit.estimator.errors(problem, theta)
    return job.errors_of(problem, theta), job.quantity.covariance_factors(theta, errors)[0]
