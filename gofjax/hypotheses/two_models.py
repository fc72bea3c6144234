"""The ratio test for a null that was written as a model of its own, and whether it is nested."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.backends.job import Outcome
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.compilation import compiled, for_each
from gofjax.estimation.alternatives import Mismatch, theta_of
from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.job import FitJob
from gofjax.estimation.misfit import misfit
from gofjax.estimation.refit import Refit
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import Request, by_simulation, calibrate
from gofjax.hypotheses.null import require_worse
from gofjax.hypotheses.result import Calibration, TestResult
from gofjax.hypotheses.wilks import bartlett_factor, corrected_table, table, wilks_objection
from gofjax.likelihoods.capabilities.drawing import Drawing, redrawn
from gofjax.likelihoods.capabilities.expectation import asimov
from gofjax.likelihoods.capabilities.scale import dispersion_of, estimates_scale
from gofjax.likelihoods.capabilities.support import confined
from gofjax.likelihoods.model import Point
from gofjax.likelihoods.observations import weigh
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.response import Response
from gofjax.results.status import Status
from gofjax.solvers.solution import THOROUGH, Solution

# A search that is still closing on the null, as on a limit, counts as there within this χ².
_NEARLY = 1e-2
# In standard errors: further from a bound than such a search can have stopped short of it.
_CLEAR = 0.1


def between_models(fit: Fit, null: Fit, request: Request) -> TestResult:
    gap, nearest = _nearest(fit, null)
    nested = gap < (epsilon(fit.theta) ** 0.35 if nearest.success else _NEARLY)
    if not nested and request.method != "simulate":
        raise ValueError(
            "The fits are not nested: no parameters were found at which the wider model is the "
            f"null (the nearest are Δχ² = {gap:.3g} away), so no table applies. Compare them by "
            'AIC and gj.gof, or pass method="simulate" to test the null by toys drawn from it.'
        )
    if nested:
        require_worse(fit, null)
    df = max(int(fit.rank - null.rank), 1)
    estimated = estimates_scale(fit.problem)
    gain = (
        2 * (null.summary.cost - fit.summary.cost) / df
        if estimated
        else 2 * (fit.loglik - null.loglik)
    )
    value = np.maximum(gain / fit.scale**2, 0 if nested else -np.inf)
    error_df = fit.df if estimated else None

    def toys(why: str) -> Calibration:
        narrow, wide = (Refit.of(one, finite=False).for_simulation(True) for one in (null, fit))
        # Toys lie about the null. Only where part of the model is idle there is it a poor start.
        if not (nested and fit.success) or nearest.rank == fit.rank:
            wide = replace(wide, theta=nearest.theta)
        job = _TwoModels(narrow, wide, df, nested)
        return by_simulation(job, value, request, f"toys from the fitted null, {why}")

    from_law = functools.partial(table, value, df, error_df, 0, 0)
    objection, factor = _judged(fit, null, nearest) if nested else (None, None)
    cautions: tuple[str, ...] = ()
    if factor and request.method == "auto":
        calibration = corrected_table(value, df, factor)
    else:
        draws = null.problem.offers(Drawing)
        calibration, cautions = calibrate(request.method, objection, from_law, toys, draws)
    result = TestResult(value, df, calibration, "Likelihood-ratio test of nested fits")
    result = replace(result, cautions=cautions + misfit(fit), error_df=error_df, two_sided=True)
    if nested:
        return result
    name = "Likelihood-ratio test of the null against a model that does not hold it"
    return replace(result, name=name, df=None, error_df=None, reference="", two_sided=False)


def _judged(fit: Fit, null: Fit, nearest: Solution) -> tuple[str | None, float | None]:
    """Any objection to the table, and Bartlett's factor if that answers it."""
    if irregularity := _irregularity(fit, null, nearest):
        return irregularity, None
    rows = _tested_rows(fit, null, nearest.theta)
    test = (fit, tuple(range(len(rows))), nearest.theta, rows)
    objection = wilks_objection(*test)
    return objection, bartlett_factor(*test) if objection else None


def _irregularity(fit: Fit, null: Fit, nearest: Solution) -> str | None:
    lower, upper = fit.space.box
    clearance = np.minimum(nearest.theta - lower, upper - nearest.theta)
    if not np.all((clearance > _CLEAR * fit.flat_stderr) | np.isinf(clearance)):
        return "the null may lie on a bound of the wider model"
    if nearest.status == Status.NO_FINITE_OPTIMUM or nearest.rank < fit.rank:
        return "the null is a limit of the wider model, or leaves part of it idle"
    return "a nuisance parameter is on a bound" if null.flat_at_bound.any() else None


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
class _TwoModels(FitJob):
    null: Refit
    wider: Refit
    df: Number
    nested: bool = static()

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        narrow = redrawn(self.null.problem, key, self.null.theta)
        wide = self.wider.problem.with_data_of(narrow)
        first = self.null.solve(narrow, careful)
        second = self.wider.solve(wide, careful)
        if estimates_scale(wide):
            variance = dispersion_of(wide, second.cost, self.wider.rank)
            value = 2 * (first.cost - second.cost) / self.df / variance
        else:
            value = 2 * (wide.log_likelihood(second.theta) - narrow.log_likelihood(first.theta))
        return jnp.maximum(value, 0) if self.nested else value, first.is_answer(
            narrow.space
        ) & second.is_answer(wide.space)
