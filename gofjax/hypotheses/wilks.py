"""The large-sample law of a test of parameters, and where it is known to hold."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds, inspects
from gofjax.engine.compilation import compiled
from gofjax.estimation import bartlett
from gofjax.estimation.asymptotics import Asymptotics
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import from_table
from gofjax.hypotheses.result import Calibration
from gofjax.likelihoods.capabilities.curvature import information_in
from gofjax.likelihoods.capabilities.drawing import UNCHECKED, Drawing
from gofjax.likelihoods.capabilities.support import edge_parameters
from gofjax.likelihoods.capabilities.tabulation import Tabulation
from gofjax.likelihoods.problem import Problem, total
from gofjax.numerics.tails import chi2_log_sf, f_log_sf
from gofjax.results.status import Status

# With this many counts behind a test, skewness moves a 5% size by about a third of a percent.
ENOUGH_COUNTS = 30.0
# A single cell makes the statistic coarse, and needs this many more.
_MORE_FOR_ONE_CELL = 170.0
# A mean that is too high by this share, over the root of the degrees of freedom, moves a 5% size
# by half a percent; and by the second, to about 8%.
EXCESS_ALLOWED = 0.04
_GROSS_EXCESS = 0.25


def table(
    value: Array, df: Number, error_df: Number | None, side: int, on_bound: Number, why: str
) -> Calibration:
    """The large-sample p-value of a `Contrast`."""

    def log_tail(chi2: Array, df: Number) -> Array:
        return chi2_log_sf(chi2, df) if error_df is None else f_log_sf(chi2 / df, df, error_df)

    with np.errstate(divide="ignore", invalid="ignore"):
        if side:
            half = log_tail(value**2, 1) - math.log(2)
            law = "normal" if error_df is None else "t"
            upper = xp.where(value > 0, half, xp.log1p(-xp.exp(half)))[()]
            return from_table(upper, f"asymptotic {law} table, {why}")
        chi2 = value if error_df is None else value * df
        whole = log_tail(chi2, df)
        fewer = xp.where(df > 1, log_tail(chi2, xp.maximum(df - 1, 1)), -np.inf)
        mixed = xp.where(chi2 > 0, xp.logaddexp(whole, fewer) - math.log(2), 0)
    law = "χ² table" if error_df is None else "F table"
    if holds(on_bound):
        law = (
            f"50:50 mixture of the {law} on {df - 1} and {df} degrees of freedom, for a value "
            "on its bound"
        )
    return from_table(xp.where(on_bound > 0, mixed, whole)[()], f"asymptotic {law}, {why}")


def bounds_tested(fit: Fit, tested: tuple[int, ...], null_theta: Array) -> Array:
    """How many of the tested values are on a bound."""
    return fit.space.on_bound(null_theta)[np.array(tested)].sum()


def wilks_objection(
    fit: Fit,
    tested: tuple[int, ...],
    null_theta: Array,
    rows: Array | None = None,
    excess_allowed: float = EXCESS_ALLOWED,
) -> str | None:
    """Why no table holds at `null_theta`, or None. `rows` are for a null that ties parameters."""
    nuisance = ~np.isin(np.arange(len(null_theta)), tested)
    problem = fit.problem
    gradients = np.eye(len(null_theta))[~nuisance] if rows is None else rows
    if fit.status == Status.NO_FINITE_OPTIMUM:
        return "an estimate runs to infinity"
    if bounds_tested(fit, tested, null_theta) > 1:
        return "several tested values are on bounds"
    moves = nuisance & np.less(*fit.space.box)
    if (fit.space.on_bound(null_theta) | fit.flat_at_bound)[moves].any():
        return "a nuisance parameter is on a bound"
    if set(fit.names) & edge_parameters(problem):
        return "the support depends on a parameter"
    has_prior = not all(at.units for at in problem.at())
    if has_prior and _prior_share(problem, null_theta, fit.errors.inverse) > EXCESS_ALLOWED:
        return "a prior bears on the estimates"
    checkable = problem.offers(Drawing) or problem.offers(Tabulation)
    if (law := Asymptotics.at(problem, null_theta)) is None:
        unknown = "nothing shows how near this likelihood is to its large-sample law"
        return unknown if checkable else UNCHECKED
    excess = law.excess(gradients) * len(tested) ** 0.5
    crowded = f"the data hold little information for each of the {fit.rank} parameters"
    if not checkable:  # a row may hold any amount of data, so few rows prove nothing
        return crowded if excess > _GROSS_EXCESS and fit.rank > 2 else UNCHECKED
    for some in [gradients, *gradients[: len(tested) * (len(tested) > 1), None]]:
        count, dominance = law.count(some)
        if count < ENOUGH_COUNTS + _MORE_FOR_ONE_CELL * dominance**4:
            return f"the counts are small (the test rests on about {count:.3g} events)"
    if excess > excess_allowed:
        return crowded
    if law.curvature(fit.summary.dispersion) ** 2 / 4 > EXCESS_ALLOWED:
        return "the model is far from linear within its errors"
    return None


@inspects(otherwise=None)
def bartlett_factor(
    fit: Fit, tested: tuple[int, ...], null_theta: Array, rows: Array
) -> float | None:
    """What to divide a regression's ratio by, if that is enough for the table to hold."""
    regular = fit.success and fit.rank == fit.space.size and not fit.space.narrowed
    if not (regular and fit.error_df is None and fit.traits.coefficients):
        return None
    df = len(rows)
    if bartlett.applies(fit.problem):
        (excess,) = bartlett.excesses(fit.problem, null_theta, [rows])
        return 1 + excess / df if abs(excess) < bartlett.MOST_TRUSTED * df**0.5 else None
    # A rough factor is good to about a half, so it leaves no more than the plain table may.
    if wilks_objection(fit, tested, null_theta, rows, 2 * EXCESS_ALLOWED):
        return None
    law = Asymptotics.at(fit.problem, null_theta)
    return None if law is None else 1 + law.excess(rows)


def corrected_table(value: Array, df: Number, factor: float) -> Calibration:
    return table(value / factor, df, None, 0, 0, f"with Bartlett's factor {factor:.2f}")


@compiled
def _prior_share(problem: Problem, theta: Array, covariance: Array) -> Array:
    """How much of the information a prior holds, and the square of its pull, in σ."""
    priors = [at for at in problem.at(theta) if not at.units]
    pull = total(jax.grad(at.cost)(theta) for at in priors)
    return jnp.sum(total(map(information_in, priors)) * covariance) + pull @ covariance @ pull
