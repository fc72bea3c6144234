"""The ratio test for a null that was written as a model of its own, and whether it is nested."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.compilation import compiled, for_each
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.fitting.estimators.alternatives import Mismatch, theta_of
from gofjax.inference.calibration.far_tails import PowerTail, TableTail
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import Judgement, Request, calibrate
from gofjax.inference.calibration.result import Calibration, TestResult
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import WilksConditions
from gofjax.inference.profile.null import require_worse
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.likelihoods.common.response import Response
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import asimov
from gofjax.model.capabilities.scale import dispersion_of, estimates_scale
from gofjax.model.capabilities.support import confined
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers.solution import THOROUGH, Solution

# A search that is still closing on the null, as on a limit, counts as there within this χ².
_NEARLY = 1e-2
# In standard errors: further from a bound than such a search can have stopped short of it.
_CLEAR = 0.1
# One that has converged is there within this power of the precision.
_EXACTLY = 0.35


def between_models(fit: Fit, null: Fit, request: Request) -> TestResult:
    gap, nearest = _nearest(fit, null)
    nested = gap < (epsilon(fit.theta) ** _EXACTLY if nearest.success else _NEARLY)
    if not nested and request.method != "simulate":
        raise ValueError(
            "The fits are not nested: no parameters were found at which the wider model is the "
            f"null (the nearest are Δχ² = {gap:.3g} away), so no table applies. Compare them by "
            'AIC and gj.gof, or pass method="simulate" to test the null by toys drawn from it.'
        )
    if nested:
        require_worse(fit, null)
    df = max(int(fit.rank - null.rank), 1)
    if estimates_scale(fit.problem):
        error_df = fit.df
        value = delta_chi2(null.summary.cost, fit.summary.cost, fit.summary.dispersion) / df
    else:  # the two costs may leave out different constants
        error_df = None
        value = delta_chi2(-null.loglik, -fit.loglik)
    if nested:
        value = np.maximum(value, 0)

    def toys(why: str) -> Calibration:
        narrow, wide = (Refit.of(one, finite=False).for_simulation(True) for one in (null, fit))
        # Toys lie about the null. Only where part of the model is idle there is it a poor start.
        if not (nested and fit.success) or nearest.rank == fit.rank:
            wide = replace(wide, theta=nearest.theta)
        job = Toys(
            narrow.problem, narrow.theta, _TwoModels(narrow.without_data(), wide, df, nested)
        )
        tail = TableTail(plain) if nested else PowerTail()
        return by_simulation(job, value, request, f"toys from the fitted null, {why}", tail=tail)

    plain = Law(df, error_df)
    judgement = _judged(fit, null, nearest, plain) if nested else Judgement(None)
    law, objection = judgement.for_method(request.method, plain)
    table = functools.partial(law.calibration, value)
    draws = null.problem.offers(Drawing)
    calibration, cautions = calibrate(request.method, objection, table, toys, draws)
    result = TestResult(value, df, calibration, "Likelihood-ratio test of nested fits")
    result = replace(result, cautions=cautions + misfit(fit), error_df=error_df, two_sided=True)
    if nested:
        return result
    name = "Likelihood-ratio test of the null against a model that does not hold it"
    return replace(result, name=name, df=None, error_df=None, reference="", two_sided=False)


def _judged(fit: Fit, null: Fit, nearest: Solution, plain: Law) -> Judgement:
    if irregularity := _irregularity(fit, null, nearest):
        return Judgement(irregularity)
    rows = _tested_rows(fit, null, nearest.theta)
    return WilksConditions(fit, nearest.theta).judge_ratio(plain, rows)


def _irregularity(fit: Fit, null: Fit, nearest: Solution) -> str | None:
    lower, upper = fit.space.box
    clearance = np.minimum(nearest.theta - lower, upper - nearest.theta)
    if not np.all((clearance > _CLEAR * fit.flat_stderr) | np.isinf(clearance)):
        return "the null may lie on a bound of the wider model"
    if nearest.status == Status.NO_FINITE_OPTIMUM or nearest.rank < fit.rank:
        return "the null is a limit of the wider model, or leaves part of it idle"
    if null.flat_at_bound.any():
        return "a nuisance parameter is on a bound"
    return None


def _tested_rows(fit: Fit, null: Fit, theta: Array) -> np.ndarray:
    """The combinations of the wider model's parameters that stay put as the null's move."""
    from scipy.linalg import null_space

    errors = np.concatenate([fit.flat_stderr, null.flat_stderr])
    if not (null.space.size and np.isfinite(errors).all() and errors.all()):
        return np.eye(fit.space.size)
    steps = np.clip(null.theta + np.diag(_CLEAR * null.flat_stderr), *null.space.box)
    targets = [_target(fit, null, step.astype(null.theta.dtype)) for step in steps]
    moved = for_each(_closest, [(target, theta) for target in targets])
    tangents = np.array([own.theta - theta for own in moved]) / fit.flat_stderr
    return null_space(np.nan_to_num(tangents)).T / fit.flat_stderr


def _target(fit: Fit, null: Fit, theta: Array) -> Problem:
    """A problem whose cost is how far the wider model is from the null at `theta`."""
    if fit.problem.offers(Response) and null.problem.offers(Response):
        return fit.problem.with_data_of(compiled(asimov)(null.problem, theta))
    wanted = compiled(_terms)(null.problem, theta)
    space = compiled(confined)(fit.problem).space
    return _TermGaps(fit.problem, wanted).over(space, np.sum(wanted**2))


def _nearest(fit: Fit, null: Fit) -> tuple[float, Solution]:
    """How near the wider model comes to the fitted null, as a χ², and where."""
    theirs = dict(zip(null.space.layout.names, null.space.fill(null.theta), strict=True))
    starts: list[Any] = [fit.theta, fit.space.start]
    starts += [[theirs.get(k, v) for k, v in zip(fit.names, s, strict=True)] for s in starts]
    target = _target(fit, null, null.theta)
    inside = np.clip(np.array(starts, fit.theta.dtype), *target.space.box)
    found = for_each(_closest, [(target, start) for start in inside])
    best = min(found, key=lambda one: np.nan_to_num(one.cost, nan=np.inf))
    return float(2 * best.cost / fit.summary.dispersion), best


@compiled
def _closest(target: Problem, start: Array) -> Solution:
    return MaximumLikelihood().solve(target, start, THOROUGH)


def _terms(problem: Problem, theta: Array) -> Array:
    """Each row's log-probability, and then the part that belongs to no row."""
    points = [at for at in problem.at(theta) if at.units]

    def rows(at: Point) -> Array:
        count = at.observed.count
        return weigh(at.model.log_prob(at.params, at.values), None if count is None else count**0.5)

    rest = jnp.asarray(sum(at.model.offset(at.params) for at in points), theta.dtype)
    return jnp.concatenate([*map(rows, points), rest[None]])


@record
class _TermGaps(Mismatch):
    """Two models are the same on these data if they give each row the same probability."""

    of: Problem
    wanted: Array

    def mean(self, params: PyTree) -> Array:
        return _terms(self.of, theta_of(self.of, params)) - self.wanted


@record
class _TwoModels(ToyStatistic):
    """The ratio of a toy from the null, to which each model is fitted by itself."""

    null: Refit
    wider: Refit
    df: Number
    nested: bool = static()

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        wide = self.wider.problem.with_data_of(problem)
        first = self.null.solve(problem, careful)
        second = self.wider.solve(wide, careful)
        if estimates_scale(wide):
            variance = dispersion_of(wide, second.cost, self.wider.rank)
            value = delta_chi2(first.cost, second.cost, variance) / self.df
        else:
            value = delta_chi2(
                -problem.log_likelihood(first.theta), -wide.log_likelihood(second.theta)
            )
        if self.nested:
            value = jnp.maximum(value, 0)
        return value, first.is_answer(problem.space) & second.is_answer(wide.space)
