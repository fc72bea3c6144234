"""The bootstrap and the jackknife of a fit."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.compilation import compiled, in_full_precision
from gofjax.core.inputs import as_count, as_key, require_choice
from gofjax.core.records import Array, PyTree, namespace, record, replace, static, to_host
from gofjax.estimation.fit import Fit
from gofjax.estimation.refit import Refit, require_observations
from gofjax.estimation.robust import case_codes
from gofjax.likelihoods.problem import Problem
from gofjax.solvers.solution import Solution
from gofjax.uncertainty.designs import Design
from gofjax.uncertainty.draws import Draws, Source
from gofjax.uncertainty.jackknife import Jackknife
from gofjax.uncertainty.quantiles import skew_over_six
from gofjax.uncertainty.quantity import Quantity
from gofjax.uncertainty.schemes import KINDS, Cases, Scheme, make_scheme

_SCORE_DRAWS = 20_000


def bootstrap(
    fit: Fit,
    n_resamples: int = 9999,
    *,
    kind: str | None = None,
    statistic: Callable[[PyTree], PyTree] | None = None,
    clusters: Any = None,
    strata: Any = None,
    block: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Draws:
    """Refit `n_resamples` replicates of the data, and keep the parameters or `statistic(params)`.

    `"cases"` resamples the observations, and is the default where they are exchangeable.
    `"parametric"` draws from the fitted model, `"residuals"` resamples a curve's residuals, and
    `"wild"` flips their signs. `clusters` and `strata` give a label for each row; `block` is the
    length of the runs of rows to keep together.
    """
    refit, plan = Refit.of(fit), Plan.of(key, run, fit.problem)
    count, design = (
        as_count("n_resamples", n_resamples, 2),
        _design(fit, clusters, strata, block),
    )
    kind = kind or (
        "cases" if fit.problem.likelihood.exchangeable or not design.plain else "parametric"
    )
    require_choice("kind", kind, KINDS)
    scheme, refit = make_scheme(kind, refit, design)
    job = _Bootstrap(
        refit.anchored() if design.plain else refit, scheme, *_quantity(fit, statistic)
    )
    values, success = replicate(job, count, plan)
    title = f"{kind.capitalize()} bootstrap{design.label}"
    source = _FitSource(job, as_key(plan.key), plan.first)
    centre = to_host(_evaluate(job.quantity, fit.theta))
    return Draws(
        values,
        success,
        centre,
        job.quantity.layout,
        title,
        source,
        plan.range_of(count),
        None if statistic else fit.full_cov,
    ).announced()


def jackknife(
    fit: Fit,
    *,
    statistic: Callable[[PyTree], PyTree] | None = None,
    clusters: Any = None,
    **run: Unpack[RunOptions],
) -> Jackknife:
    """Refit with each row, or each cluster, left out in turn."""
    refit, design = Refit.of(fit), _design(fit, clusters, None, None)
    require_observations(fit)
    if not _has_cases(fit.problem):
        raise ValueError(
            "The jackknife needs exchangeable rows without frequencies. Use gj.bootstrap."
        )
    job = _Bootstrap(refit, Cases(design), *_quantity(fit, statistic))
    values, success = replicate(
        _LeftOut(job, design.deletions(None)), design.count, Plan.of(0, run)
    )
    centre = to_host(_evaluate(job.quantity, fit.theta))
    return Jackknife(
        values, success, centre, job.quantity.layout, f"Jackknife{design.label}"
    ).announced()


def _design(fit: Fit, clusters: Any, strata: Any, block: int | None) -> Design:
    problem = fit.problem
    rows = problem.likelihood.cases(problem.data)
    if clusters is None and strata is None and block is None:
        return Design(rows)
    if not problem.likelihood.separable:
        raise ValueError(
            'These rows are not independent, so they cannot be resampled. Use kind="parametric".'
        )
    require_observations(fit)
    if block is not None and any(w.frequencies is not None for w in problem.all_weights):
        raise ValueError("block is for a series in order, which a table of frequencies is not.")
    named = {"clusters": clusters, "strata": strata}
    codes = [None if v is None else case_codes(k, v, fit) for k, v in named.items()]
    return Design.of(rows, codes[0], codes[1], block)


def _has_cases(problem: Problem) -> bool:
    """Whether leaving out a row is leaving out one observation."""
    return problem.likelihood.separable and all(w.count is None for w in problem.all_weights)


@in_full_precision
def _quantity(fit: Fit, statistic: Any) -> tuple[Quantity, Array]:
    """What to keep, and which of its entries the data determine; the others are arbitrary."""
    quantity = Quantity.of(statistic, fit.space, "statistic")
    known = np.ones(quantity.layout.size, bool)
    if namespace(fit) is np and fit.rank < fit.space.size:
        known = ~np.isinf(quantity.covariance_factors(jnp.asarray(fit.theta), fit.errors)[2])
    return quantity, known


@compiled
def _evaluate(quantity: Quantity, theta: Array) -> Array:
    return quantity(theta)


@record
class _Bootstrap(Job):
    refit: Refit
    scheme: Scheme
    quantity: Quantity
    known: Array
    # Whether to give each replicate's standard errors in place of its values.
    errors: bool = static(default=False)

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        return self.outcome(self.scheme(key, self.refit.problem, self.refit.theta), careful, 1e-2)

    def outcome(self, problem: Problem, careful: bool, tolerance: float) -> Outcome:
        found = self.refit.solve(problem, careful, tolerance)
        values = self.quantity(found.theta)
        ok = self.refit.determined(found) & jnp.isfinite(values).all()
        values = self.stderr(problem, found) if self.errors else values
        return jnp.where(ok & self.known, values, jnp.nan), ok

    def stderr(self, problem: Problem, found: Solution) -> Array:
        errors = self.refit.estimator.errors(problem, found)
        left, right, state = self.quantity.covariance_factors(found.theta, errors)
        return state * jnp.sqrt(
            jnp.sum(left * right, 1) * problem.dispersion(problem.cost(found.theta), errors.rank)
        )

    @property
    def size(self) -> int:
        return self.refit.size


@record
class _LeftOut(Job):
    job: _Bootstrap
    deletions: Array
    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        assert isinstance(self.job.scheme, Cases)
        design = self.job.scheme.design
        kept = design.to_rows(jnp.ones(design.count).at[self.deletions[index]].set(0))
        # Leaving out one of n rows moves the estimate by only 1 / √n standard errors.
        return self.job.outcome(self.job.refit.problem.reweighted(kept), careful, 1e-6)

    @property
    def size(self) -> int:
        return self.job.size


@record
class _Scores(Job):
    """A replicate's estimate to first order, which needs no refit."""

    job: _Bootstrap
    sensitivity: Array
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        refit = self.job.refit
        problem = self.job.scheme(key, refit.problem, refit.theta)
        return -self.sensitivity @ jax.grad(problem.cost)(refit.theta), jnp.ones((), bool)

    @property
    def size(self) -> int:
        return self.job.size


@compiled
def _original(job: _Bootstrap) -> tuple[Array, Array]:
    """The estimate's standard errors, and how the quantity responds to the score."""
    problem, theta = job.refit.problem, job.refit.theta
    found = Solution(theta, None, None, None, None)
    errors = job.refit.estimator.errors(problem, found)
    return job.stderr(problem, found), job.quantity.covariance_factors(theta, errors)[0]


@record
class _FitSource(Source):
    job: _Bootstrap
    key: Array
    first: int = static()

    @property
    def repeats_rows(self) -> bool:
        return isinstance(self.job.scheme, Cases)

    def origin(self) -> Origin:
        return Origin.of(self.job)

    def acceleration(self) -> Array:
        """From the jackknife where there are cases, and otherwise from the skewness of the
        score.
        """
        scheme = self.job.scheme
        if isinstance(scheme, Cases) and _has_cases(self.job.refit.problem):
            deletions = scheme.design.deletions()
            values, _ = replicate(
                _LeftOut(self.job, deletions), len(deletions), Plan(), "deletions"
            )
            return skew_over_six(scheme.design.influence(values, deletions, namespace(values)))
        job = _Scores(self.job, to_host(_original(self.job))[1])
        linear, _ = replicate(job, _SCORE_DRAWS, Plan(self.key), "scores")
        return skew_over_six(linear - linear.mean(0)) * _SCORE_DRAWS**0.5

    def standard_errors(self, count: int) -> tuple[Array, Array]:
        each, _ = replicate(replace(self.job, errors=True), count, Plan(self.key, first=self.first))
        return to_host(_original(self.job))[0], each
