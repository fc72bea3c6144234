"""Each row's residual from a regression, and its influence on it."""

import jax.numpy as jnp

from gofjax.distributions.base.family import Params, log_difference
from gofjax.distributions.families.real_line import normal_quantile
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.numerics.linalg import Spectrum
from gofjax.numerics.special import Tails
from gofjax.regressions.families.outcomes import CensoredOutcome, Outcome
from gofjax.regressions.generalised.model import RegressionModel


def of_kind(at: Point[RegressionModel], kind: str, u: Array) -> Array:
    """`u` places each quantile residual within the range that its response allows."""
    outcome = at.model.outcome
    inputs = at.model.inputs_at(at)
    if kind == "quantile":
        return normal_scores(outcome, inputs, at.values, u)
    if kind == "deviance":
        return at.model.deviance_residuals(inputs, at.values) * outcome.dispersion(inputs) ** 0.5
    if isinstance(outcome, CensoredOutcome):
        raise ValueError(
            f'A censored response has no {kind} residual. Use "quantile" or "deviance".'
        )
    if kind == "pearson":
        return at.model.pulls(inputs, at.values) * outcome.dispersion(inputs) ** 0.5
    return (at.values - outcome.moments(inputs)[0]) / outcome.trials(inputs)


def normal_scores(outcome: Outcome, inputs: Params, values: PyTree, u: Number) -> Array:
    """Dunn and Smyth's (1996) residuals, which are standard normal if the model is right."""
    foot, top = outcome.tails_about(inputs, values)
    if foot is top:
        return deviate(top)
    mass = jnp.where(foot[0] < top[0], jnp.exp(log_difference(foot, top)), 0)
    return _deviate(jnp.exp(foot[0]) + u * mass, jnp.exp(top[1]) + (1 - u) * mass)


def deviate(tails: Tails) -> Array:
    return _deviate(jnp.exp(tails[0]), jnp.exp(tails[1]))


def _deviate(below: Array, above: Array) -> Array:
    tiny = jnp.finfo(below.dtype).tiny
    return normal_quantile(jnp.maximum(below, tiny), jnp.maximum(above, tiny))


def working_weights(at: Point[RegressionModel], inputs: Params) -> Array:
    """What one observation in each row tells of its main predictor."""
    return jnp.maximum(at.model.row_information(inputs, at.values)[0][0], 0)


def free_columns(at: Point[RegressionModel]) -> Array:
    """Of the main design, in their best conditioned form."""
    design = at.model.designs[0]
    free = at.space.sources[at.model.entries(at)[0]] >= 0
    if free.all():
        return design.stable
    return design.columns[free]


def row_influence(at: Point[RegressionModel]) -> tuple[Array, Array, Array, Array]:
    """As `RowDiagnostics` describes it."""
    inputs = at.model.inputs_at(at)
    columns = free_columns(at)
    weights = working_weights(at, inputs)
    products = (columns * weigh(weights, at.observed.factor)) @ columns.T
    scale = jnp.sqrt(jnp.diag(products))
    whitener = Spectrum.of(products, None, scale, scale > 0).whitener
    reach = jnp.sum((whitener.T @ columns) ** 2, 0)
    moves = reach * at.model.slopes(inputs, at.values)[0] ** 2
    dispersion = jnp.asarray(at.model.outcome.dispersion(inputs), reach.dtype)
    return at.model.deviance_residuals(inputs, at.values), reach * weights, moves, dispersion
