"""With no sigma, repeated measurements show the scatter that a right model would leave."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled, evaluated
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.laws import Law, from_table
from gofjax.inference.calibration.policy import Request, calibrate
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.testing.goodness.discrepancies import Discrepancy
from gofjax.inference.testing.goodness.refitting import by_refitting
from gofjax.inference.testing.goodness.unequal_scatter import Scatter
from gofjax.model.capabilities.prediction import Predicting
from gofjax.model.capabilities.residuals import Residuals, residuals_at
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances

NO_SCALE = (
    "The scale of the errors was estimated from the residuals, so χ² equals its degrees of "
    "freedom by construction and tests nothing. Give sigma, or repeat some values of x and use "
    "the default test; or judge the fit by its residual scatter (fit.scale), R² and a plot, or "
    "against a wider model (gj.lr_test)."
)
_TAKEN_ALIKE = 'This takes the scatter to be alike in every row. method="auto" would not.'


def repeats(fit: Fit) -> np.ndarray | None:
    """For each row, a number that it shares with the rows made under the same conditions.

    None unless some are repeated, and there are more conditions than the fit can match.
    """
    problem = fit.problem
    if not (problem.sole_offers(Predicting) and problem.sole(Residuals).model.noise.is_independent):
        return None
    at = problem.sole(Predicting, fit.theta)
    own = problem.sole(Residuals, fit.theta)
    # A model may read more than x, so rows must share their fitted value too.
    fitted = evaluated(lambda: own.model.mean(own.params))
    order = np.argsort(fitted)
    slack = 1e3 * epsilon(fitted) * np.max(np.abs(fitted))
    level = np.cumsum(np.diff(fitted[order], prepend=-np.inf) > slack)[np.argsort(order)]
    conditions = np.column_stack([level, at.model.conditions()])
    groups = np.unique(conditions, axis=0, return_inverse=True)[1].reshape(-1)
    if fit.rank <= groups.max() < len(groups) - 1:
        return groups
    return None


def lack_of_fit(fit: Fit, request: Request) -> TestResult:
    require_direct("Finding the repeated values of x", fit)
    if (groups := repeats(fit)) is None or request.method == "press":
        raise ValueError(NO_SCALE)
    count = int(groups.max()) + 1
    df = count - int(fit.rank)
    error_df = len(groups) - count
    measure = _OverPureError(groups, error_df / df, count)
    value = to_host(compiled(_OverPureError.__call__)(measure, fit.problem, fit.theta))
    if fit.summary.exact or not value * df * epsilon(value) ** tolerances.NEGLIGIBLE < error_df:
        raise ValueError(
            "Rows with the same x have the same y, so they show no scatter to test against. "
            "If they are copies, remove them; otherwise give sigma."
        )
    objection = "a parameter is on a bound" if fit.flat_at_bound.any() else None
    if not (objection or fit.traits.linear) and fit.space.size:
        objection = WilksConditions(fit, fit.theta).objection(np.eye(fit.space.size))
    from_law = functools.partial(Law(df, error_df).calibration, value)
    simulation = functools.partial(by_refitting, Refit.of(fit), None, measure, value, request)
    name = "Lack-of-fit test against repeats"
    scatter = Scatter.of(fit, groups)
    unequal = fit.traits.robust or scatter.is_unequal
    is_default = request.method == "auto"
    result = functools.partial(TestResult, value, df, error_df=error_df)
    if unequal and is_default:
        how = "Box's approximation, since the scatter may differ between the repeats"
        test = result(from_table(scatter.log_pvalue(), how), name, reference="")
    else:
        calibration, cautions = calibrate(request.method, objection, from_law, simulation)
        if unequal:
            cautions += (_TAKEN_ALIKE,)
        test = result(calibration, name, cautions=cautions)
    if is_default and (least := scatter.least_log_pvalue()) > test.calibration.log_upper:
        how = "a bound, since a small group of repeats may be noisier than it looks"
        return result(from_table(least, how), name, reference="")
    return test


@record
class _OverPureError(Discrepancy):
    """The F ratio of the scatter between groups of repeats to that within them."""

    groups: Array
    freedom_ratio: Number
    count: int = static()

    def __call__(self, problem: Problem, theta: Array) -> Array:
        residuals = residuals_at(problem, theta)
        weights = problem.sole(Residuals).model.noise.whitener

        def by_group(values: Array) -> Array:
            return jax.ops.segment_sum(values, self.groups, self.count)

        shared = (by_group(weights * residuals) / by_group(weights**2))[self.groups] * weights
        return self.freedom_ratio * jnp.sum(shared**2) / jnp.sum((residuals - shared) ** 2)
