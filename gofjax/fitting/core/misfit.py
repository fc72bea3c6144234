"""Whether a model fails its own test of fit so grossly that what leans on it is in doubt.

It needs both a large departure and an overwhelming one, and simulates nothing.
"""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.cases import Cases, case_count, is_separable, scores_at
from gofjax.model.capabilities.cdf import default_test
from gofjax.model.capabilities.composition import Composed
from gofjax.model.capabilities.display import Empirical
from gofjax.model.capabilities.scale import FittedScatter
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import covariance_root
from gofjax.numerics.tails import chi2_log_sf
from gofjax.results.formatting import number, plural

# The data scatter at least this many times the model's variance, by more than this chance allows.
_OVERDISPERSED = 1.5
_CHANCE = 1e-5
# Scores judge by their own scatter, which a few wild rows inflate: how far out their mean must be.
_SCORE_SIGMAS = 3.5
# The gap between distribution functions, and that times the root of the sample's size.
_GAP = 0.2
_SCALED_GAP = 1.7

_DOUBT = "So errors, intervals and p-values that lean on the model cannot be trusted."
_REMEDY = 'Use a wider model{}, gj.robust(fit), or gj.bootstrap(fit, kind="cases").'
_FOR_SAMPLES = "gj.plot(fit) shows where a sample or a systematic may be missing."


def misfit(fit: Fit) -> tuple[str, ...]:
    """The caution for an analysis that takes this fit's model at its word, if one is due."""
    return _misfit(fit) or ()


@inspects(otherwise=None)
def _misfit(fit: Fit) -> tuple[str, ...] | None:
    traits = fit.traits
    problem = fit.problem
    if not problem.terms or fit.batch_shape or not (fit.success and fit.estimator.model_based):
        return None
    if fit.estimator.resists_outliers:
        return None
    if traits.estimates_scale or traits.weighted or traits.assumed or not traits.dense:
        return None
    if not np.isnan(fit.chi2) and not any(problem.offering(FittedScatter)):
        found = _by_cells(fit)
    elif default_test(problem) == "ad" and problem.sole_offers(Empirical):
        found = _by_distance(fit)
    else:
        found = _by_scores(fit)
    if not found:
        return None
    remedy = _FOR_SAMPLES if problem.sole_offers(Composed) else _REMEDY.format(found[1])
    return (f"The model does not fit: {found[0]}. {_DOUBT} {remedy}",)


def _by_cells(fit: Fit) -> tuple[str, str] | None:
    chi2 = float(fit.chi2)
    df = int(fit.df)
    if df < 1 or chi2 < _OVERDISPERSED * df or chi2_log_sf(chi2, df) > np.log(_CHANCE):
        return None
    cells = compiled(cells_at)(fit.problem, fit.theta)
    assert cells is not None
    # One event in a cell that expects next to none swells Pearson's sum, but not the deviance.
    if chi2_log_sf(cells.contributions("deviance").sum(), df) > np.log(_CHANCE):
        return None
    stretch = 1 + cells.sparsity @ cells.weight / (2 * df)
    sparse = chi2_log_sf(chi2 / stretch, df / stretch) > np.log(_CHANCE)
    if sparse and cells.contributions("deviance").sum() < _OVERDISPERSED * df:
        return None
    wider = ", such as the negative binomial" if cells.sparsity.any() else ", absolute_sigma=False"
    return f"χ² is {number(chi2)} on {plural(df, 'degree')} of freedom", wider


def _by_distance(fit: Fit) -> tuple[str, str] | None:
    at = fit.problem.sole(Empirical, fit.theta)
    if not at.model.ranked:
        return None
    x, below, _ = at.model.empirical(at.observed)
    fitted = at.model.family.cdf(x, {name: at.params[name] for name in at.model.family.limits})
    # From the middle of each step, so that rounded values are not held against the model.
    gap = np.max(np.abs(below - np.diff(below, prepend=0) / 2 - fitted))
    if gap < max(_GAP, _SCALED_GAP / at.rows**0.5):
        return None
    return f"its distribution function is {gap:.2f} away from the sample's", ""


def _by_scores(fit: Fit) -> tuple[str, str] | None:
    problem = fit.problem
    if not (fit.rank and problem.offers(Cases, False) and is_separable(problem)):
        return None
    ratios, sigmas = _score_scatter(problem, fit.theta, fit.errors.inverse)
    ratio = np.sort(ratios)[::-1][fit.rank // 2]
    if not (ratio > _OVERDISPERSED and sigmas > _SCORE_SIGMAS):
        return None
    return f"its rows' scores have {number(ratio, 2)} times the variance that it gives them", ""


@compiled
def _score_scatter(problem: Problem, theta: Array, covariance: Array) -> tuple[Array, Array]:
    """The scores' variances where the model makes them 1, and the log of their mean in σ."""
    rows, count = scores_at(problem, theta)
    rows = rows[: case_count(problem)]
    count = jnp.ones(rows.shape[0], rows.dtype) if count is None else count[: rows.shape[0]]
    white = jnp.where(count[:, None] > 0, rows, 0) @ covariance_root(covariance)
    each = jnp.sum(white**2, 1)
    total = count @ each
    spread = jnp.sqrt(count @ (each - total / count.sum()) ** 2)
    relative = jnp.maximum(spread / total, jnp.sqrt(2 / (len(theta) * count.sum())))
    return jnp.linalg.eigvalsh((white.T * count) @ white), jnp.log(total / len(theta)) / relative
