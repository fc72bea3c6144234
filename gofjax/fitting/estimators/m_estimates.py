"""M-estimates: least squares with a loss that grows slowly, so that outliers have little say."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.derivatives import jvp_of_perturbed
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.fitting.core.estimators import Estimator
from gofjax.fitting.errors.covariance import Errors, invert_information
from gofjax.inputs.arrays import require_choice
from gofjax.likelihoods.common.response import Response
from gofjax.model.arrow import Grouping
from gofjax.model.capabilities.curvature import Grouped, magnitude_of
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.capabilities.scale import FittedScatter, Scale, estimates_scale
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances, weighted
from gofjax.numerics.elementary import log1p
from gofjax.solvers.implicit import as_optimum
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import Effort, Solution

# Of the squared residual in units of the tuning constant, each as that square for a small one. The
# constants keep 95% of the efficiency of least squares where the errors are normal.
LOSSES: dict[str, tuple[Callable[[Array], Array], float]] = {
    "huber": (lambda z: jnp.where(z < 1, z, 2 * jnp.sqrt(jnp.where(z < 1, 1, z)) - 1), 1.345),
    "soft_l1": (lambda z: 2 * z / (jnp.sqrt(1 + z) + 1), 1.287),
    "cauchy": (log1p, 2.385),
    "bisquare": (lambda z: jnp.where(z < 1, z * (1 - z + z**2 / 3), 1 / 3), 4.685),
}
# The median distance from the mean of a normal variable, rounded as R and statsmodels round it.
_MEDIAN_DISTANCE = 0.6745
_MOST_ROUNDS = 100
_UNDAMPED = 20
# A scale that is shrinking to nothing comes to rest within this factor of its floor.
_NEAR_ROUNDING = 10
# The first stage only finds a start, and ends once the scale moves by less than this share.
_ROUGH_SCALE = 0.03


def resistant(loss: Any) -> "Resistant":
    """For a name, or a name and the residual in sigmas at which the loss bends."""
    name, *given = loss if isinstance(loss, tuple | list) and len(loss) == 2 else [loss]
    require_choice("loss", name, LOSSES)
    if not 0 < (tuning := float(given[0]) if given else LOSSES[name][1]) < float("inf"):
        raise ValueError(f"The loss must bend at a positive number of sigmas; got {tuning:g}.")
    return Resistant(name, tuning)


def require_plain_errors(problem: Problem) -> None:
    for at in problem.each(Residuals, auxiliary=False):
        if not at.model.noise.is_independent or isinstance(at.model, FittedScatter):
            raise ValueError("A robust loss needs independent errors that are given as numbers.")


@record
class Resistant(Estimator):
    """An unknown scale is the median residual's, and is found together with the parameters."""

    loss: str = static()
    tuning: float = static()

    efficient = False
    own_df = resists_outliers = True
    convention = "Huber's, from the residuals, so t applies"

    @property
    def name(self) -> str:
        return f"the {self.loss} loss at {self.tuning:g} σ"

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        """Huber's loss comes first, since one that levels off has other minima."""
        still, start = lax.stop_gradient((problem, jnp.asarray(start)))
        unknown = estimates_scale(problem)
        close = max((effort.tolerance or 0) / 10, epsilon(start) ** tolerances.NEGLIGIBLE)

        def another(state: PyTree) -> PyTree:
            rounds, last, scale, first, _ = state
            own = replace(effort, follows_kinks=~first)  # a start need not be exact
            found = minimize(self._softened(still, scale, first), last.theta, own)
            found = replace(found, iterations=found.iterations + last.iterations, expansion=None)
            new: Any = _spread(still, found.theta)
            if not unknown:
                new = jnp.where(first, jnp.maximum(new, 1), 1)
            settled = ~(jnp.abs(new / scale - 1) > jnp.where(first, _ROUGH_SCALE, close))
            ends = settled & ~first
            new = jnp.where(rounds < _UNDAMPED, new, (new + scale) / 2)  # which breaks a cycle
            new = jnp.where(ends, scale, new if unknown else jnp.where(settled, 1, new))
            return rounds + 1, found, new, first & ~settled & (rounds < _UNDAMPED), ends

        zero = jnp.zeros((), jnp.int32)
        yes = jnp.ones((), bool)
        scale: Array = jnp.maximum(_spread(still, start), 1 - unknown)
        state = (0, Solution(start, 0 * scale, zero, zero, zero), scale, yes, ~yes)
        _, found, scale, *_ = lax.while_loop(
            lambda s: (s[0] < _MOST_ROUNDS) & ~s[4], another, state
        )
        if unknown:
            scale = _following(self, problem, found.theta, scale)
        theta = as_optimum(self._softened(problem, scale, ~yes), found.theta)
        return replace(found, theta=theta, cost=problem.cost(theta))

    def dispersion(self, problem: Problem, theta: Array, rank: Number) -> Array:
        if estimates_scale(problem):
            return _spread(problem, theta) ** 2
        return jnp.ones((), theta.dtype)

    def sees_no_scatter(self, problem: Problem, theta: Array) -> Array:
        return _spread(problem, theta) <= _NEAR_ROUNDING * _least_spread(problem, theta)

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        """Those of least squares, for the scatter that the loss leaves (Huber 1981, 7.6)."""
        dispersion = self.dispersion(problem, theta, 0)
        pulls, counts = _pulls(problem, theta)
        own = _Softened(None, self.loss, self.tuning * dispersion**0.5, jnp.zeros(()))
        force, slope = jax.jvp(lambda r: own.loss_slope(r, r), (pulls,), (jnp.ones_like(pulls),))
        n = counts.sum()
        size = len(theta)
        mean = counts @ slope / n
        correction = 1 + size * (counts @ (slope - mean) ** 2) / ((n - 1) * n * mean**2)
        variance = counts @ force**2 / (n - size) * (correction / mean) ** 2 / dispersion
        variance = jnp.where(
            (n > size) & (mean > 0), jnp.maximum(variance, epsilon(theta)), jnp.nan
        )

        def rescaled(at: Point) -> Observations:
            if at.model.auxiliary:
                return at.observed
            return at.observed.times("resampled", jnp.full(at.units, 1 / variance))

        errors = invert_information(problem.given(map(rescaled, problem.at(theta))), theta)
        return replace(errors, df=jnp.full_like(theta, n - errors.rank))

    def _softened(self, problem: Problem, scale: Array, first: Array) -> Problem:
        def change(at: Point[Residuals]) -> Bound:
            if at.model.auxiliary:
                return at.model, at.observed
            bend = jnp.where(first, LOSSES["huber"][1], self.tuning) * scale
            return _Softened(at.model, self.loss, bend, first), at.observed

        return problem.changed(Residuals, change)


@record
class _Softened(Response, Scale):
    """The residuals of a model under a loss, or `first` under Huber's."""

    of: Any
    name: str = static()
    bend: Array
    first: Array

    separable = exchangeable = True

    @property
    def estimates_scale(self) -> bool:  # type: ignore[override]
        return self.of.estimates_scale

    def viewing(self, space: Space) -> Space:
        return self.of.viewing(space)

    def grouping(self, at: Point) -> Grouping | None:
        return self.of.grouping(at) if isinstance(self.of, Grouped) else None

    def mean(self, params: PyTree) -> Array:
        return self.of.mean(params)

    def log_prob(self, params: PyTree, values: PyTree) -> Array:
        return -self.costs(params, values)

    def predicted(self, params: PyTree, values: PyTree) -> Array:
        return self.of.departures(params, values)

    def loss(self, predicted: Array, values: PyTree) -> Array:
        return self.bend**2 * self._shape((predicted / self.bend) ** 2) / 2

    def loss_slope(self, predicted: Array, values: PyTree) -> Array:
        return predicted * self.working_weights(predicted)

    def working_weights(self, predicted: Array) -> Array:
        """Those of iteratively reweighted least squares, which are never negative."""
        squares = (predicted / self.bend) ** 2
        return jnp.maximum(jax.jvp(self._shape, (squares,), (jnp.ones_like(squares),))[1], 0)

    def magnitude(self, observed: Observations) -> Number:
        return self.of.magnitude(observed)

    def _shape(self, squares: Array) -> Array:
        own = LOSSES[self.name][0](squares)
        if self.name == "huber":
            return own
        return jnp.where(self.first, LOSSES["huber"][0](squares), own)


def _pulls(problem: Problem, theta: Array) -> tuple[Array, Array]:
    points = problem.each(Residuals, theta, auxiliary=False)
    pulls = jnp.concatenate([at.model.departures(at.params, at.values) for at in points])
    counts = jnp.concatenate(
        [weigh(jnp.ones(at.units, theta.dtype), at.observed.factor) for at in points]
    )
    return jnp.where(counts > 0, pulls, 0), counts


def _spread(problem: Problem, theta: Array) -> Array:
    """Never less than rounding error, as it would be where most points lie on the curve."""
    pulls, counts = _pulls(problem, theta)
    median = weighted.quantile(jnp.abs(pulls), counts / counts.sum(), 0.5)
    return jnp.maximum(median / _MEDIAN_DISTANCE, _least_spread(problem, theta))


def _least_spread(problem: Problem, theta: Array) -> Array:
    size = jnp.sqrt(magnitude_of(problem) / _pulls(problem, theta)[1].sum())
    return lax.stop_gradient(epsilon(theta) ** tolerances.LAST_DIGITS * size)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@intrinsic("robust_scale")
def _following(estimator: Resistant, problem: Problem, theta: Array, scale: Array) -> Array:
    """`scale`, moving as the point where it agrees with the residuals does."""
    return scale


def _following_jvp(
    estimator: Resistant, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    problem, theta, scale = primals

    def again(problem: Problem, scale: Array) -> Array:
        softened = estimator._softened(problem, scale, jnp.zeros((), bool))
        return _spread(problem, as_optimum(softened, theta))

    change = jvp_of_perturbed(lambda problem: again(problem, scale), (problem,), tangents[:1])[1]
    return scale, change / (
        1 - jax.jvp(functools.partial(again, problem), (scale,), (jnp.ones_like(scale),))[1]
    )


_following.defjvp(_following_jvp, symbolic_zeros=True)
