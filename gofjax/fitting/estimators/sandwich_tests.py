"""Several linear contrasts of a robust fit's parameters at once."""

from typing import NamedTuple

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.covariance import Errors
from gofjax.fitting.errors.leverage import Leverage
from gofjax.fitting.estimators.sandwich import Sandwich
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import Spectrum
from gofjax.numerics.tails import chi2_log_sf, f_log_sf


class Joint(NamedTuple):
    """Wald's `statistic` over its `df`, scaled to follow F on those and `error_df`; or χ² / df.

    Combinations with an infinite error say nothing, and are not among the `df`.
    """

    statistic: Array
    df: Array
    error_df: Number | None

    @property
    def log_pvalue(self) -> Array:
        df = xp.maximum(self.df, 1)
        if self.error_df is None:
            return chi2_log_sf(self.statistic * df, df)
        return f_log_sf(self.statistic, df, self.error_df)


def joint_test(fit: Fit, gradients: Array, shifts: Array) -> Joint:
    """For the quantities with these gradients, as rows, which lie `shifts` from their null."""
    assert isinstance(fit.estimator, Sandwich)
    given = (fit.problem, fit.theta, fit.errors, fit.summary.dispersion)
    statistic, df, own = _joint(fit.estimator, *given, gradients, shifts)
    return Joint(statistic[()], df[()], own[()] if fit.traits.own_df else fit.error_df)


def estimable(leverage: Leverage, gradients: Array) -> Array:
    """The matrix that makes orthonormal contrasts of these, with zero rows for what is unseen."""
    contrasts = gradients @ leverage.whitener
    scale = jnp.linalg.norm(contrasts, axis=1)
    unit = Spectrum.of(contrasts @ contrasts.T, None, scale, scale > 0).whitener.T
    # Rows of zeros are given a share too, so that they are not mixed with the others.
    unseen = unit @ contrasts @ leverage.unseen @ contrasts.T @ unit.T + jnp.diag(~unit.any(1))
    shares, turn = jnp.linalg.eigh(unseen)
    return jnp.where(shares < epsilon(shares) ** tolerances.NEGLIGIBLE, turn, 0).T @ unit


@compiled
def _joint(
    estimator: Sandwich,
    problem: Problem,
    theta: Array,
    errors: Errors,
    dispersion: Array,
    gradients: Array,
    shifts: Array,
) -> tuple[Array, Array, Array]:
    leverage = Leverage.of(problem, theta, estimator.clusters, errors.pressure)
    change = estimable(leverage, gradients)
    rows = change @ gradients
    used = jnp.any(change, 1)
    df = jnp.sum(used)
    covariance = rows @ errors.inverse @ rows.T * dispersion
    spectrum = Spectrum.of(covariance, None, jnp.sqrt(jnp.diag(covariance)), used)
    statistic = jnp.sum((change @ shifts @ spectrum.whitener) ** 2) / jnp.maximum(df, 1)
    # With as many contrasts as clusters the sandwich is singular, and so cannot judge them.
    statistic = jnp.where(spectrum.rank < df, 0, statistic)
    if not estimator.own_df:
        return statistic, df, df
    wishart, bias = leverage.law(rows @ leverage.whitener, estimator.power)
    wishart = jnp.minimum(wishart, 1 / epsilon(theta))
    spare = wishart - df + 1  # as for Hotelling's T²
    single = estimator.equivalent_df(problem, wishart, bias)
    scaled = jnp.where(spare > 0, statistic * bias * spare / wishart, 0)
    several = jnp.where(spare > 0, spare, 1)
    return jnp.where(df > 1, scaled, statistic), df, jnp.where(df > 1, several, single)
