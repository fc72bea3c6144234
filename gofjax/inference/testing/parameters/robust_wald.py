"""The Wald test of a fit with sandwich errors: by its table, or by the wild bootstrap."""

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.provenance import Observed
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.leverage import Leverage
from gofjax.fitting.estimators.sandwich import Sandwich
from gofjax.fitting.estimators.sandwich_tests import estimable, joint_test
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.calibration.simulation import by_simulation
from gofjax.inference.calibration.wilks import bounds_tested
from gofjax.inference.profile.null import Null
from gofjax.model.capabilities.cases import case_weights
from gofjax.model.problem import Problem, total
from gofjax.numerics import random, samplers, tolerances
from gofjax.numerics.linalg import solve_definite

# Signs alone give few clusters too few outcomes, so those get Webb's six weights.
_FEW_CLUSTERS = 12
_WEBB = np.sqrt([0.5, 1.0, 1.5])


def robust_wald(fit: Fit, null: Null, side: int, request: Request, name: str) -> TestResult:
    theta = null.theta(fit)
    gradients = null.rows(fit)
    shifts = gradients @ (fit.theta - theta)
    if holds((fit.errors.unavailable | np.isin(fit.names, _aliased(fit)))[gradients.any(0)]):
        raise ValueError("A tested parameter has no standard error. Use gj.lr_test.")
    value, df, error_df = joint_test(fit, gradients, shifts)
    cautions = _cautions(value, df, len(null.tested), shifts)
    df = xp.maximum(df, 1)
    on_bound = bounds_tested(fit, null.tested, theta)
    if side:
        value = side * xp.sign(shifts[0]) * xp.sqrt(value)
    elif error_df is None:
        value = value * df
    if request.method == "simulate":
        job, value = _prepared(fit, null, gradients, side)
        units = "clusters" if fit.traits.error_df else "rows"
        why = f"by the wild bootstrap of the {units} under the null, as requested"
        calibration = by_simulation(job, value, request, why)
        error_df = None
    else:
        why = "with the sandwich's own degrees of freedom" if fit.traits.own_df else "unchecked"
        calibration = Law(df, error_df, side, on_bound).calibration(value, why)
    result = TestResult(value, df, calibration, name, cautions=cautions, error_df=error_df)
    return result.sided(side, on_bound)


def _aliased(fit: Fit) -> tuple[str, ...]:
    if holds(fit.rank < fit.space.size):
        return fit.undetermined
    return ()


def _cautions(value: Array, df: Array, tested: int, shifts: Array) -> tuple[str, ...]:
    if holds(df < tested):
        left = f"so only {df} of the {tested} can be tested" if df else "so nothing can be shown"
        return (f"An error that rests on a single row or cluster is infinite, {left}.",)
    if holds(value == 0) and shifts.any():
        return (f"The clusters are too few to judge {tested} parameters at once. Test fewer.",)
    return ()


def _prepared(fit: Fit, null: Null, gradients: Array, side: int) -> tuple["_Wild", Array]:
    if any(at.model.auxiliary and at.units for at in fit.problem.at()):
        raise ValueError(
            'The wild bootstrap resamples rows, and a constraint has none. Use method="auto".'
        )
    if holds(~null.fit.success):
        raise ValueError(f"The fit under the null failed: {null.fit.message}.")
    assert isinstance(fit.estimator, Sandwich)
    return _linearised(fit.estimator, fit.problem, null.theta(fit), gradients, side=side)


@compiled
def _linearised(
    estimator: Sandwich, problem: Problem, null: Array, gradients: Array, *, side: int
) -> tuple["_Wild", Array]:
    """The job, and the data's own statistic in its terms. For a linear model that is Wald's."""
    leverage = Leverage.of(problem, null, estimator.clusters, jnp.zeros_like(null))
    change = estimable(leverage, gradients)
    if side:
        change = jnp.abs(change)
    combinations = change @ gradients @ leverage.whitener
    parts = []
    for block in leverage.blocks:
        scores = block.scores @ leverage.whitener
        pulls = (scores + block.restored(scores, estimator.power)) @ combinations.T
        weights = block.axes @ combinations.T * block.inflation(estimator.power)[..., None]
        parts.append(_Part(scores, pulls, block.axes, weights, block.times))
    tabled = estimator.clusters is None and case_weights(problem) is not None
    few = not tabled and (estimator.error_df or _FEW_CLUSTERS) + 1 < _FEW_CLUSTERS
    job = _Wild(parts, combinations, side, tabled, few)
    return job, job.statistic([(part.times, part.times) for part in parts])


@record
class _Part:
    """Some clusters: their scores under the null, and how those and a refit move the contrasts."""

    scores: Array
    pulls: Array
    axes: Array
    weights: Array
    times: Array


@record
class _Wild(Job, Observed):
    """Each cluster's score is given a random weight. The refit is one step, so needs no search."""

    parts: list[_Part]
    combinations: Array
    side: int = static()
    # Whether a row stands for several observations, each with a weight of its own.
    tabled: bool = static()
    few: bool = static()

    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        keys = jax.random.split(key, len(self.parts))
        value = self.statistic(list(map(self._draw, keys, self.parts)))
        return value, ~jnp.isnan(value)

    def statistic(self, drawn: list[tuple[Array, Array]]) -> Array:
        """From each cluster's sum of weights, and of their squares."""
        pairs = list(zip(self.parts, drawn, strict=True))
        step = total(sums @ part.scores for part, (sums, _) in pairs)

        def scatter(part: _Part, sums: Array, squares: Array) -> Array:
            taken = jnp.einsum("gk,gks->gs", part.axes @ step, part.weights)
            crossed = (part.pulls.T * sums) @ taken
            own = (part.pulls.T * squares) @ part.pulls + (taken.T * part.times) @ taken
            return own - crossed - crossed.T

        covariance = total(scatter(part, *weights) for part, weights in pairs)
        unit = jnp.maximum(jnp.max(covariance), jnp.finfo(step.dtype).tiny)
        shifts = self.combinations @ step / jnp.sqrt(unit)
        solved, pivot = solve_definite(
            covariance / unit + jnp.diag(~self.combinations.any(1)), shifts
        )
        value = jnp.where(pivot > epsilon(step) ** tolerances.NEGLIGIBLE, shifts @ solved, 0)
        if self.side:
            return self.side * jnp.sign(shifts[0]) * jnp.sqrt(value)
        return value

    def _draw(self, key: Array, part: _Part) -> tuple[Array, Array]:
        times = part.times
        if self.tabled:
            return 2 * samplers.binomial(key, times, jnp.array(0.5)).astype(
                times.dtype
            ) - times, times
        u = random.uniform(key, times.shape)
        sizes = jnp.asarray(_WEBB)[(6 * u).astype(int) % 3] if self.few else 1
        weights = (jnp.where(u < 0.5, -1, 1) * sizes).astype(times.dtype)
        return weights, weights**2

    def observations(self) -> list[Array]:
        return [part.times for part in self.parts]

    @property
    def size(self) -> int:
        return sum(part.axes.shape[0] * part.axes.shape[1] for part in self.parts)
