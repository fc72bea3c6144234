"""How a replicate's data are made from a fit's: by cases, by its residuals, or by its model."""

import jax.numpy as jnp

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.estimators.sandwich import spare
from gofjax.inference.bootstrap.designs import Design
from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.cases import case_weights, is_separable, resampled, reweighted
from gofjax.model.capabilities.curvature import is_factored
from gofjax.model.capabilities.drawing import redrawn
from gofjax.model.capabilities.residuals import leverage_at, residuals_at, with_residuals
from gofjax.model.problem import Problem

KINDS = ("cases", "parametric", "residuals", "wild")


@record
class Scheme:
    kind: str = static()
    design: Design
    # For the last two kinds, what is resampled, or kept in place with random signs.
    residuals: Array | None = None

    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem:
        design = self.design
        residuals = self.residuals
        if self.kind == "parametric":
            return redrawn(problem, key, theta)
        if residuals is not None and self.kind == "wild":
            signs = design.to_rows(design.signs(key).astype(theta.dtype))
            return with_residuals(problem, key, theta, residuals * signs)
        if residuals is not None:
            return with_residuals(problem, key, theta, residuals[design.draw(key)])
        if design.is_simple:
            return resampled(problem, key, theta)
        held = case_weights(problem)
        if held is None or design.clusters is not None or design.strata is None:
            return reweighted(problem, design.to_rows(design.counts(key)))
        # The observations are what is drawn, and a row holds several of them, or none.
        return reweighted(problem, design.redistribute(key, held) / jnp.where(held > 0, held, 1))

    def weighs_groups(self, problem: Problem) -> bool:
        """Whether `by_group` says all that a replicate does to the gradient at the estimate."""
        has_priors = len(problem.data_terms) < len(problem.terms)
        if has_priors or problem.weighted or not (is_factored(problem) and is_separable(problem)):
            return False
        if self.design.clusters is not None:
            return True
        return self.kind == "cases" and problem.alone and case_weights(problem) is None

    def by_group(self, key: Array, theta: Array) -> tuple[Array | None, Array | None]:
        """How often a replicate takes each group, or else the sign that it gives each."""
        if self.kind == "wild":
            return None, self.design.signs(key).astype(theta.dtype)
        return self.design.counts(key).astype(theta.dtype), None

    def unflipped(self, problem: Problem, theta: Array) -> Problem:
        """The wild replicate whose signs are all positive."""
        assert self.residuals is not None
        return with_residuals(problem, typed_key(as_key(0)), theta, self.residuals)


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
        raise ValueError('Residuals cannot be swapped across clusters or masks. Use kind="wild".')
    return Scheme(kind, design, residuals), refit


@compiled
def _restored(problem: Problem, theta: Array, *, centred: bool) -> Array:
    """Residuals with the variance put back that fitting takes out of them."""
    residuals = residuals_at(problem, theta) / jnp.sqrt(spare(leverage_at(problem, theta)))
    return residuals - centred * residuals.mean()
