"""The Δχ² at which a profile interval ends: by its table, and as calibration has changed it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds, inspects
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.wilks import is_scatter, scatter_law
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.capabilities.support import confined, edge_parameters
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem, total
from gofjax.numerics.jacobians import jacobian

RAISED = "raised where the likelihood falls exponentially"
# A threshold that moves by less than this share has not been calibrated.
_ROUNDING = 1e-6
# Data whose log-probability is within this of 0 are certain.
_CERTAIN = 1e-4


class Thresholds(NamedTuple):
    """Each quantity has two `values`, for its lower and its upper end, and one of the `methods`."""

    values: Array
    methods: tuple[str, ...]
    facts: tuple[tuple[str, str], ...] = ()
    # The quantities whose likelihood falls exponentially, and whose law is known for that.
    exponential: Array = np.zeros(1, bool)
    # Each of the values over the table's.
    factors: Array = np.ones(1)

    def moved_to(self, values: Array, how: str | None) -> "Thresholds":
        """With other values, and `how` they were found if that is to be said."""
        factors = values / self.values
        methods, facts = described(factors, how) or (self.methods, {})
        said = tuple((dict(self.facts) | facts).items())
        return Thresholds(values, methods, said, self.exponential, factors)


@inspects(otherwise=None)
def described(factors: Array, how: str | None) -> tuple[tuple[str, ...], dict[str, str]]:
    """Each quantity's method, and facts for a printout. `factors` may have a batch's axes first."""
    facts = {"calibration": how} if how else {}
    moved = np.abs(factors - 1) > _ROUNDING
    if not moved.any():
        return ("profile",), facts
    facts["Δχ²"] = f"{factors[moved].min():.2f} to {factors[moved].max():.2f} times the table's"
    any_moved = moved.reshape(-1, factors.shape[-1] // 2, 2).sum((0, 2)) > 0
    return tuple("calibrated profile" if own else "profile" for own in any_moved), facts


def table_thresholds(fit: Fit, level: float, gradients: Array, calibrated: bool) -> Thresholds:
    """For quantities with these gradients. If `calibrated`, by any exact law that is known."""
    plain = Law(1, fit.error_df)
    values = plain.threshold(level)
    exponential, steep = _exponential_thresholds(fit, level, gradients, calibrated)
    values = xp.where(exponential, steep, values)
    if calibrated and (law := scatter_law(fit, plain)):
        of_the_mean = ~xp.any(gradients[:, is_scatter(fit)] != 0, 1)
        values = xp.where(of_the_mean, law.threshold(level), values)
    facts = []
    if holds(exponential.any()):
        facts.append(("threshold", RAISED))
    if not fit.problem.offers(Drawing):
        facts.append(("calibration", "χ² table, unchecked, since the model cannot be simulated"))
    values = xp.repeat(values, 2)
    return Thresholds(values, ("profile",), tuple(facts), exponential, xp.ones_like(values))


def _exponential_thresholds(
    fit: Fit, level: float, gradients: Array, calibrated: bool
) -> tuple[Array, Number]:
    """Which quantities' likelihoods fall exponentially, as from an edge; and the Δχ² for those.

    Twice the log ratio is then χ² on 2 degrees of freedom.
    """
    sides = _edge_sides(fit.problem, fit.theta) if edge_parameters(fit.problem) else np.zeros(1)
    irregular = sides != 0
    stopped = fit.flat_at_bound | ~fit.success
    if calibrated and not fit.problem.offers(Residuals) and not holds(~stopped.any()):
        irregular = irregular | stopped & _certain(fit.problem, fit.theta)
    # One with no slope at all, as a share that has rounded to 1, may depend on any parameter.
    depends = (gradients != 0) | ~xp.any(gradients != 0, 1, keepdims=True)
    exponential = xp.any(depends & irregular, 1)
    if holds(~exponential.any()):
        return exponential, 0.0
    # Two edges whose errors add, as in the width of a support, have 2 degrees each.
    adding = xp.maximum(*((sign * sides * gradients > 0).sum(1) for sign in (1, -1))) > 1
    steep = xp.where(adding, Law(4).threshold(level), Law(2).threshold(level))
    if calibrated:  # with k parameters fitted, the gap at an edge is wider by n / (n - k + 1)
        gaps = fit.n / xp.maximum(fit.n - fit.space.size + 1, 1)
        steep *= xp.where(xp.any(gradients * sides != 0, 1), gaps, 1)
    return exponential, steep


@compiled
def _edge_sides(problem: Problem, theta: Array) -> Array:
    """1 for a parameter that the data keep from being lower, -1 from being higher, or else 0."""
    lower, upper = confined(problem).space.box
    return ((theta <= lower) * 1 - (theta >= upper)) * ~problem.space.on_bound(theta)


@compiled
def _certain(problem: Problem, theta: Array) -> Array:
    """The parameters whose data are the only outcome that the estimate allows, as no events are.

    The likelihood ratio is then the chance of those data, and so is itself their p-value.
    """

    def own(at: Point) -> Array:
        def terms(theta: Array) -> Array:
            logs = at.model.log_prob(at.space.unpack(theta), at.values)
            return weigh(logs, at.observed.factor)

        logs, slopes = jacobian(terms, at.theta, reverse=False)
        bearing = jnp.where(slopes != 0, logs, 0).sum(1)
        return jnp.stack([jnp.abs(bearing), jnp.abs(logs.sum()) * slopes.any(1)])

    return jnp.min(total(map(own, problem.at(theta))), 0) < _CERTAIN
