"""Errors that do not rely on the model's own account of the scatter."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon, to_host, xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.engine.base.warning import warn
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.core.requirements import require_maximum, require_observations
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.summary import Traits
from gofjax.fitting.errors.covariance import Errors, invert_information
from gofjax.fitting.errors.leverage import Block, Clusters, Leverage
from gofjax.inputs.alignment import require_aligned_with
from gofjax.inputs.arrays import as_labels, label_codes, require_choice
from gofjax.model.capabilities.cases import case_count, case_labels
from gofjax.model.capabilities.curvature import auxiliary_information
from gofjax.model.capabilities.reporting import Reporting, sample_size_of
from gofjax.model.capabilities.residuals import Residuals, leverage_at
from gofjax.model.capabilities.scale import dispersion_of, estimates_scale
from gofjax.model.capabilities.support import confined
from gofjax.model.expansion import Expansion, outer_sum
from gofjax.model.problem import Problem, total
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import column_basis

# Each kind divides a score by this power of one less its leverage.
_POWERS = {"HC0": 0.0, "HC1": 0.0, "CR2": 0.5, "HC2": 0.5, "HC3": 1.0}
_MOST_DF = 1e9


def robust(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Fit:
    """The fit with sandwich errors, which intervals, Wald tests and propagation then use.

    With `clusters`, a label for each row or a column's name, the default is "CR2", which is free of
    bias. Otherwise it is "HC3" where the scale is estimated, and else "HC0". The defaults and "CR2"
    give each parameter its own degrees of freedom. "HC0", "HC1" (scaled by n / df) and "HC2" and
    "HC3" (by leverage), if they are named, keep the textbook's. An error that rests on a single
    row or cluster is infinite.
    """
    require_maximum(fit)
    require_observations(fit)
    if holds(fit.summary.sample_size <= fit.rank):
        raise ValueError(
            f"Sandwich errors need more observations than parameters; there are "
            f"{fit.summary.sample_size:g} and {fit.rank}."
        )
    if _counts_by_weights(fit):
        warn(
            "weights= were whole numbers, so these errors take each row to be that many "
            "independent ones. If so, pass them as frequencies=. If they are a survey's, divide "
            "them by their mean."
        )
    own_df = kind in (None, "CR2")
    estimated = estimates_scale(fit.problem)
    kind = kind or ("CR2" if clusters is not None else "HC3" if estimated else "HC0")
    require_choice("kind", kind, list(_POWERS)[: None if clusters is None else 3])
    groups = None if clusters is None else Clusters.of(case_codes("clusters", clusters, fit))
    if groups and groups.count == 1:
        raise ValueError("clusters has a single label, and errors need several clusters.")
    estimator = Sandwich(groups, kind, own_df)
    errors = to_host(compiled(Sandwich.errors)(estimator, fit.problem, fit.theta))
    traits = Traits.of(fit.problem, estimator)
    result = replace(fit, estimator=estimator, eager_errors=errors, traits=traits)
    return result.with_table(vars(fit).get("_table"))


def _counts_by_weights(fit: Fit) -> bool:
    return any(at.model.counts_by_weights for at in fit.problem.offering(Reporting))


def sandwich(fit: Fit, kind: str | None = None, *, clusters: Any = None) -> Array:
    """The covariance matrix of `robust(fit, ...)`."""
    return robust(fit, kind, clusters=clusters).cov


def case_codes(name: str, labels: Any, fit: Fit) -> np.ndarray:
    if isinstance(labels, str):
        labels = fit.column(name, labels)
    require_aligned_with(fit.row_labels, name, labels)
    return label_codes(name, case_labels(fit.problem, as_labels(labels)), case_count(fit.problem))


def spare(leverage: Array) -> Array:
    """1 - leverage; or 1 for a row that fixes a parameter by itself, whose residual is zero."""
    return jnp.where(leverage < 1 - epsilon(leverage) ** 0.5, 1 - leverage, 1)


def error_df_of(fit: Fit, gradients: Array) -> Number | None:
    """The degrees of freedom of the error of each quantity with these gradients, given as rows."""
    if not fit.traits.own_df:
        return fit.error_df
    if isinstance(fit.estimator, Sandwich):
        return _each_df(fit.estimator, fit.problem, fit.theta, fit.errors.pressure, gradients)
    # It was loaded, and knows only its parameters'.
    return xp.where(gradients != 0, fit.flat_df, _MOST_DF).min(-1)


@compiled
def _each_df(
    estimator: "Sandwich", problem: Problem, theta: Array, pressure: Array, gradients: Array
) -> Array:
    leverage = Leverage.of(problem, theta, estimator.clusters, pressure)
    return estimator.equivalent_df(problem, *leverage.laws(gradients, estimator.power))


@record
class Sandwich(MaximumLikelihood):
    clusters: Clusters | None
    kind: str = static()
    own_df: bool = static()

    model_based = False

    @property
    def power(self) -> float:
        return _POWERS[self.kind]

    @property
    def error_df(self) -> int | None:
        if self.clusters:
            return self.clusters.count - 1
        return None

    @property
    def convention(self) -> str:
        over = f", over {self.clusters.count} clusters" if self.clusters else ""
        return f"sandwich ({self.kind}){over}" + (", each with its own df" if self.own_df else "")

    def for_replicates(self) -> Estimator:
        return MaximumLikelihood()

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        usual = invert_information(confined(problem), theta, local)
        if not len(theta):
            return usual
        leverage = Leverage.of(problem, theta, self.clusters, usual.pressure)

        def scatter(block: Block) -> Array:
            scores = block.scores
            if self.kind == "CR2" or (self.power and not problem.offers(Residuals, False)):
                scores += block.restored(scores @ leverage.whitener, self.power) @ leverage.colour
            elif self.power:  # in the form that has derivatives
                scores /= spare(leverage_at(problem, theta))[:, None] ** self.power
            return outer_sum(scores @ usual.inverse, block.times)

        spread = total(map(scatter, leverage.blocks))
        if self.kind == "HC1":
            n = sample_size_of(problem)
            count = self.clusters and self.clusters.count
            spread *= (count / (count - 1) * (n - 1) if count else n) / (n - usual.rank)
        dispersion = dispersion_of(problem, problem.cost(theta), usual.rank, theta)
        known = auxiliary_information(problem, theta) + jnp.diag(usual.pressure)
        inverse = spread / dispersion + usual.inverse @ known @ usual.inverse
        errors = _without_unseen(replace(usual, inverse=inverse.astype(theta.dtype)), leverage)
        if not self.own_df:
            return errors
        laws = leverage.laws(jnp.eye(len(theta), dtype=theta.dtype), self.power)
        return replace(errors, df=self.equivalent_df(problem, *laws))

    def equivalent_df(self, problem: Problem, df: Array, bias: Array) -> Array:
        """Those of the t law with the right 95% point, for a variance whose mean is `bias`."""
        if self.kind != "CR2":
            shares, logs = (jnp.asarray(column, df.dtype) for column in _t_points())
            wanted = jnp.interp(1 / df, shares, logs) - jnp.log(bias) / 2
            df = 1 / jnp.interp(wanted, logs, shares)
        most = problem.rows - problem.space.size if estimates_scale(problem) else _MOST_DF
        df = jnp.where(jnp.isnan(df), 1, jnp.minimum(df, jnp.maximum(most, 1)))
        return lax.stop_gradient(df).astype(problem.space.dtype)


def _without_unseen(errors: Errors, leverage: Leverage) -> Errors:
    """Errors that are infinite in every direction whose scatter the data cannot show."""
    missed = jnp.all(leverage.whitener == 0, 1) & ~errors.unavailable
    shares, directions = jnp.linalg.eigh(leverage.unseen)
    unseen = errors.scale[:, None] * leverage.whitener @ jnp.where(shares > 0.5, directions, 0)
    columns = jnp.concatenate([errors.null, unseen, jnp.diag(missed)], 1)
    null = lax.stop_gradient(column_basis(lax.stop_gradient(columns), epsilon(shares) ** 0.5))
    undetermined = (
        jnp.sum(null**2, 1) > epsilon(shares) ** tolerances.NEGLIGIBLE
    ) & ~errors.unavailable
    return replace(errors, null=null.astype(errors.null.dtype), undetermined=undetermined)


@functools.cache
def _t_points() -> tuple[np.ndarray, np.ndarray]:
    """One over some degrees of freedom, and the log of t's two-sided 95% point on each."""
    from scipy.special import stdtrit

    shares = np.linspace(_MOST_DF**-0.5, 2, 400) ** 2
    return shares, np.log(stdtrit(1 / shares, 0.975))
