"""Errors that do not rely on the model's own account of the scatter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned_with
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_labels, label_codes, require_choice
from gofjax.core.records import Array, is_traced, record, replace, static, to_host
from gofjax.estimation.errors import Errors, invert_information
from gofjax.estimation.estimators import Estimator, MaximumLikelihood
from gofjax.estimation.fit import Fit
from gofjax.estimation.refit import require_maximum, require_observations
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.weights import weigh
from gofjax.numerics import linalg
from gofjax.numerics.linalg import epsilon
from gofjax.solvers.solution import Solution


def robust(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Fit:
    """The fit with sandwich errors, which intervals, Wald tests and propagation then use.

    `kind` is "HC0", "HC1" (scaled by n / df), or for residuals "HC2" or "HC3" (by leverage). The
    default is "HC3" where the scale is estimated, and otherwise "HC0". With `clusters`, a label
    for each row, it is "HC1": the usual small-sample factor, and t on one less than the clusters.
    """
    require_maximum(fit)
    require_observations(fit)
    if not is_traced(fit) and fit.summary.sample_size <= fit.rank:
        raise ValueError(
            f"Sandwich errors need more observations than parameters; there are "
            f"{fit.summary.sample_size:g} and {fit.rank}."
        )
    estimated = fit.problem.likelihood.estimates_scale
    kind = kind or ("HC1" if clusters is not None else "HC3" if estimated else "HC0")
    require_choice(
        "kind", kind, ("HC0", "HC1") if clusters is not None else ("HC0", "HC1", "HC2", "HC3")
    )
    codes = None if clusters is None else case_codes("clusters", clusters, fit)
    estimator = Sandwich(codes, 0 if codes is None else int(codes.max()) + 1, kind)
    if estimator.count == 1:
        raise ValueError("clusters has a single label, and errors need several clusters.")
    return replace(
        fit, estimator=estimator, eager_errors=to_host(_errors(estimator, fit.problem, fit.theta))
    )


def sandwich(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Array:
    """The covariance matrix of `robust(fit, ...)`."""
    return robust(fit, kind, clusters=clusters).cov


def case_codes(name: str, labels: Any, fit: Fit) -> np.ndarray:
    require_aligned_with(fit.row_labels, name, labels)
    likelihood = fit.problem.likelihood
    return label_codes(
        name, likelihood.select_cases(as_labels(labels)), likelihood.cases(fit.problem.data)
    )


@compiled
def leverage_at(problem: Problem, theta: Array) -> Array:
    """The diagonal of the hat matrix."""
    return linalg.leverage(jax.jacfwd(problem.residuals)(theta))


def spare(leverage: Array) -> Array:
    """1 - leverage; or 1 for a row that fixes a parameter by itself, whose residual is zero."""
    return jnp.where(leverage < 1 - epsilon(leverage) ** 0.5, 1 - leverage, 1)


@record
class Sandwich(MaximumLikelihood):
    clusters: Array | None
    count: int = static()
    kind: str = static()
    model_based = False

    @property
    def error_df(self) -> int | None:
        return self.count - 1 if self.count else None

    def convention(self, likelihood: Likelihood) -> str:
        return f"sandwich ({self.kind})" + f", over {self.count} clusters" * bool(self.count)

    def for_replicates(self) -> Estimator:
        return MaximumLikelihood()

    def errors(self, problem: Problem, solution: Solution) -> Errors:
        theta = solution.theta
        plain = invert_information(problem.confined(), theta, solution.expansion)
        rows, weights = problem.scores(theta)
        cases = problem.likelihood.cases(problem.data)  # any further rows are constraints
        rows, weights = rows[:cases], None if weights is None else weights[:cases]
        influence = (
            rows if weights is None else jnp.where(weights[:, None] > 0, rows, 0)
        ) @ plain.inverse
        if self.kind in ("HC2", "HC3"):
            influence /= spare(leverage_at(problem, theta))[:, None] ** (
                0.5 if self.kind == "HC2" else 1
            )
        n = problem.likelihood.sample_size(problem.data, problem.weights)
        factor = n / (n - plain.rank) if self.kind == "HC1" else 1.0
        if self.clusters is None:
            spread = weigh(influence.T, weights) @ influence
        else:
            sums = jax.ops.segment_sum(weigh(influence.T, weights).T, self.clusters, self.count)
            spread = sums.T @ sums
            factor *= self.count / (self.count - 1) * (n - 1) / n if self.kind == "HC1" else 1.0
        dispersion = problem.dispersion(problem.cost(theta), plain.rank)
        known = problem.likelihood.auxiliary_information(
            problem.space.unpack, theta, problem.data, problem.weights
        )
        held = plain.inverse @ (known + jnp.diag(plain.pressure)) @ plain.inverse
        return replace(plain, inverse=(factor * spread / dispersion + held).astype(theta.dtype))


@compiled
def _errors(estimator: Sandwich, problem: Problem, theta: Array) -> Errors:
    return estimator.errors(problem, Solution(theta, None, None, None, None))
