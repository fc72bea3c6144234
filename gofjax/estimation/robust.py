"""Errors that do not rely on the model's own account of the scatter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned_with
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_labels, label_codes, require_choice
from gofjax.core.records import Array, record, replace, static, to_host
from gofjax.core.shell import holds
from gofjax.estimation.errors import Errors, invert_information
from gofjax.estimation.estimators import Estimator, MaximumLikelihood
from gofjax.estimation.requirements import require_maximum, require_observations
from gofjax.estimation.result import Fit
from gofjax.estimation.summary import Traits
from gofjax.likelihoods.capabilities.cases import case_count, case_labels, scores_at
from gofjax.likelihoods.capabilities.curvature import auxiliary_information
from gofjax.likelihoods.capabilities.reporting import sample_size_of
from gofjax.likelihoods.capabilities.residuals import dispersion_of, estimates_scale, leverage_at
from gofjax.likelihoods.capabilities.support import confined
from gofjax.likelihoods.expansion import Expansion
from gofjax.likelihoods.observations import weigh
from gofjax.likelihoods.problem import Problem
from gofjax.numerics.linalg import epsilon


def robust(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Fit:
    """The fit with sandwich errors, which intervals, Wald tests and propagation then use.

    `kind` is "HC0", "HC1" (scaled by n / df), or for residuals "HC2" or "HC3" (by leverage). The
    default is "HC3" where the scale is estimated, and otherwise "HC0". With `clusters`, a label
    for each row, it is "HC1": the usual small-sample factor, and t on one less than the clusters.
    """
    require_maximum(fit)
    require_observations(fit)
    if holds(fit.summary.sample_size <= fit.rank):
        raise ValueError(
            f"Sandwich errors need more observations than parameters; there are "
            f"{fit.summary.sample_size:g} and {fit.rank}."
        )
    estimated = estimates_scale(fit.problem)
    kind = kind or ("HC1" if clusters is not None else "HC3" if estimated else "HC0")
    require_choice(
        "kind", kind, ("HC0", "HC1") if clusters is not None else ("HC0", "HC1", "HC2", "HC3")
    )
    codes = None if clusters is None else case_codes("clusters", clusters, fit)
    estimator = Sandwich(codes, 0 if codes is None else int(codes.max()) + 1, kind)
    if estimator.count == 1:
        raise ValueError("clusters has a single label, and errors need several clusters.")
    errors = to_host(compiled(Sandwich.errors)(estimator, fit.problem, fit.theta))
    traits = Traits.of(fit.problem, estimator)
    return replace(fit, estimator=estimator, eager_errors=errors, traits=traits)


def sandwich(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Array:
    """The covariance matrix of `robust(fit, ...)`."""
    return robust(fit, kind, clusters=clusters).cov


def case_codes(name: str, labels: Any, fit: Fit) -> np.ndarray:
    require_aligned_with(fit.row_labels, name, labels)
    return label_codes(name, case_labels(fit.problem, as_labels(labels)), case_count(fit.problem))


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

    @property
    def convention(self) -> str:
        return f"sandwich ({self.kind})" + f", over {self.count} clusters" * bool(self.count)

    def for_replicates(self) -> Estimator:
        return MaximumLikelihood()

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        usual = invert_information(confined(problem), theta, local)
        rows, weights = scores_at(problem, theta)
        cases = case_count(problem)  # any further rows are constraints
        rows, weights = rows[:cases], None if weights is None else weights[:cases]
        present = rows if weights is None else jnp.where(weights[:, None] > 0, rows, 0)
        influence = present @ usual.inverse
        if self.kind in ("HC2", "HC3"):
            exponent = 0.5 if self.kind == "HC2" else 1
            influence /= spare(leverage_at(problem, theta))[:, None] ** exponent
        n = sample_size_of(problem)
        factor = n / (n - usual.rank) if self.kind == "HC1" else 1.0
        if self.clusters is None:
            spread = weigh(influence.T, weights) @ influence
        else:
            sums = jax.ops.segment_sum(weigh(influence.T, weights).T, self.clusters, self.count)
            spread = sums.T @ sums
            factor *= self.count / (self.count - 1) * (n - 1) / n if self.kind == "HC1" else 1.0
        dispersion = dispersion_of(problem, problem.cost(theta), usual.rank)
        known = auxiliary_information(problem, theta)
        held = usual.inverse @ (known + jnp.diag(usual.pressure)) @ usual.inverse
        return replace(usual, inverse=(factor * spread / dispersion + held).astype(theta.dtype))
