"""The ways to make a bootstrap replicate of a fit's data."""

import jax.numpy as jnp

from gofjax.core.compilation import compiled
from gofjax.core.inputs import require_choice
from gofjax.core.records import Array, record, static, to_host
from gofjax.estimation.refit import Refit
from gofjax.estimation.robust import spare
from gofjax.likelihoods.capabilities.cases import case_weights, resampled, reweighted
from gofjax.likelihoods.capabilities.drawing import redrawn
from gofjax.likelihoods.capabilities.residuals import leverage_at, residuals_at, with_residuals
from gofjax.likelihoods.problem import Problem
from gofjax.uncertainty.designs import Design

KINDS = ("cases", "parametric", "residuals", "wild")


@record
class Scheme:
    kind: str = static()
    design: Design
    # For the last two kinds, what is resampled, or kept in place with random signs.
    residuals: Array | None = None

    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem:
        design, residuals = self.design, self.residuals
        if self.kind == "parametric":
            return redrawn(problem, key, theta)
        if residuals is not None and self.kind == "wild":
            return with_residuals(
                problem, key, theta, residuals * design.signs(key).astype(theta.dtype)
            )
        if residuals is not None:
            return with_residuals(problem, key, theta, residuals[design.draw(key)])
        if design.is_simple:
            return resampled(problem, key, theta)
        held = case_weights(problem)
        if held is None or design.clusters is not None or design.strata is None:
            return reweighted(problem, design.counts(key))
        # The observations are what is drawn, and a row holds several of them, or none.
        return reweighted(problem, design.redistribute(key, held) / jnp.where(held > 0, held, 1))


def make_scheme(kind: str, refit: Refit, design: Design) -> tuple[Scheme, Refit]:
    require_choice("kind", kind, KINDS)
    if kind == "parametric" and not design.is_simple:
        raise ValueError('clusters, strata and block do not apply to kind="parametric".')
    if kind in ("cases", "parametric"):
        return Scheme(kind, design), refit if kind == "cases" else refit.for_simulation()
    residuals = to_host(_restored(refit.problem, refit.theta, centred=kind == "residuals"))
    if kind == "residuals" and (
        design.clusters is not None or case_weights(refit.problem) is not None
    ):
        raise ValueError(
            'Residuals cannot be swapped between clusters or masked rows. Use kind="wild".'
        )
    return Scheme(kind, design, residuals), refit


@compiled
def _restored(problem: Problem, theta: Array, *, centred: bool) -> Array:
    """Residuals with the variance put back that fitting takes out of them."""
    residuals = residuals_at(problem, theta) / jnp.sqrt(spare(leverage_at(problem, theta)))
    return residuals - centred * residuals.mean()
