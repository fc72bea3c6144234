"""Each row's residual, and its influence on the fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inputs.arrays import require_choice
from gofjax.model.capabilities.cases import case_labels
from gofjax.model.capabilities.residuals import (
    RESIDUAL_KINDS,
    Residuals,
    RowDiagnostics,
    leverage_at,
    residuals_at,
)
from gofjax.model.capabilities.scale import NO_LIKELIHOOD, fitted_scatter, is_quasi
from gofjax.model.problem import Problem
from gofjax.numerics import random
from gofjax.results.tabular import Tabular

# A row with this leverage decides its own fitted value, and has no residual to scale.
_WHOLE_LEVERAGE = 1 - 1e-10


def residuals(fit: Fit, kind: str = "quantile", *, key: Any = None) -> Array:
    """A residual for each row that a regression or a curve was fitted to.

    `"quantile"` residuals are standard normal for any right model. Those of counts and of censored
    responses are drawn at random from the range that each allows. `"pearson"`, `"deviance"` and
    `"response"` are as in R.
    """
    require_usable(fit)
    require_choice("kind", kind, RESIDUAL_KINDS)
    if kind == "quantile" and is_quasi(fit.problem):
        raise ValueError(f'{NO_LIKELIHOOD} Its residuals need kind="pearson" or "deviance".')
    words = as_key(Plan.of(key, {}, fit).key)
    found = to_host(_residuals(fit.problem, fit.theta, words, kind=kind))
    if kind == "quantile":
        return found / fit.scale
    return found


@compiled
def _residuals(problem: Problem, theta: Array, words: Array, *, kind: str) -> Array:
    if problem.offers(RowDiagnostics, auxiliary=False):
        parts = []
        for i, term in enumerate(problem.each(RowDiagnostics, theta, auxiliary=False)):
            uniforms = random.uniform(typed_key(words), (term.units,), i)
            parts.append(term.model.residuals_of_kind(term, kind, uniforms))
        return jnp.concatenate(parts).astype(theta.dtype)
    if kind != "response":
        return residuals_at(problem, theta)
    points = problem.each(Residuals, theta, auxiliary=False)
    return jnp.concatenate(
        [at.model.observed_y(at.values) - at.model.mean(at.params) for at in points]
    )


def influence(fit: Fit) -> Tabular:
    """Each row's residual, leverage, studentised residuals and Cook's distance.

    `standardized` divides by the fit's scale, and `studentized` by the scale without that row. For
    `gj.glm` they are deviance residuals, and the last two columns are after one step, as in R.
    """
    require_usable(fit)
    require_direct("Influence", fit)
    with np.errstate(invalid="ignore", divide="ignore"):
        own = _in_regression if fit.problem.sole_offers(RowDiagnostics) else _in_least_squares
        return Tabular("Influence of each row", {"row": case_labels(fit.problem)} | own(fit))


def _in_least_squares(fit: Fit) -> dict[str, Array]:
    residuals = to_host(compiled(residuals_at)(fit.problem, fit.theta))
    leverage = to_host(leverage_at(fit.problem, fit.theta))
    df = fit.df
    usable = (leverage < _WHOLE_LEVERAGE) & ~fit.summary.exact
    standardized = np.where(usable, residuals / (fit.scale * np.sqrt(1 - leverage)), np.nan)
    shrink = (df - 1) / (df - standardized**2) if fit.traits.estimates_scale else 1
    return {
        "residual": residuals,
        "leverage": leverage,
        "standardized": standardized,
        "studentized": standardized * np.sqrt(shrink),
        "cooks_distance": standardized**2 * leverage / ((1 - leverage) * fit.rank),
    }


def _in_regression(fit: Fit) -> dict[str, Array]:
    residuals, leverage, moves, dispersion = to_host(_row_influence(fit.problem, fit.theta))
    count = fit.problem.data_terms[0].observed.count
    if count is None:
        count = np.ones_like(leverage)
    spare = np.where(leverage < _WHOLE_LEVERAGE, 1 - leverage, np.nan)
    scatter: Number = 1.0
    without: Number = 1.0
    if fit.traits.estimates_scale or fitted_scatter(fit.problem):
        scatter = fit.chi2 / dispersion / fit.df
        without = (count @ residuals**2 - residuals**2 / spare) / (fit.df - 1)
    return {
        "residual": residuals * dispersion**0.5,
        "leverage": leverage,
        "standardized": residuals / np.sqrt(scatter * spare),
        "studentized": np.sign(residuals) * np.sqrt((residuals**2 + moves / spare) / without),
        "cooks_distance": moves / (spare**2 * scatter * (count @ leverage)),
    }


@compiled
def _row_influence(problem: Problem, theta: Array) -> tuple[Array, ...]:
    at = problem.sole(RowDiagnostics, theta)
    return at.model.row_influence(at)
