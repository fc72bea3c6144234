"""Following the profile likelihood along rays from the estimate, to where it crosses a level."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace
from gofjax.engine.base.shell import for_derivatives, inspects
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.covariance import Quality
from gofjax.inference.profile.direct_ends import direct_end
from gofjax.inference.profile.holds import unit_moves
from gofjax.inference.profile.ray_search import End, Ray
from gofjax.model.capabilities.support import edge_parameters
from gofjax.results.status import Status

# A fall in χ² beyond this, on the way out, means that the fit was not at the best optimum.
BETTER_OPTIMUM = 1e-3
# Ends are sought directly from so many rows, and so many for each parameter.
_MANY_ROWS = 1000
_ROWS_EACH = 100


ENDINGS = {
    End.ON_BOUND: "stops at a bound",
    End.OPEN: "never closes, so it is infinite",
    End.LOST: "is unknown (NaN), since the profile could not be followed that far",
    End.EDGE: "stops where the model ceases to be finite",
}


def better_optimum(lowest: Number) -> list[str]:
    if not lowest < -BETTER_OPTIMUM:
        return []
    return [f"A better optimum than the fit's exists (Δχ² = {lowest:.3g}). Fit again from there."]


def working_covariance(fit: Fit) -> Array:
    """The covariance, with a rough variance standing in wherever there is none."""
    known = xp.isfinite(fit.flat_stderr) & (fit.flat_stderr > 0)
    rough = xp.where(known, 0, xp.where(fit.theta != 0, fit.theta / 10, 1))
    # Estimates that run to infinity do so together, in proportion.
    together = xp.where(fit.status == Status.NO_FINITE_OPTIMUM, 0.999, 0.0).astype(rough.dtype)
    guessed = together * xp.outer(rough, rough) + (1 - together) * xp.diag(rough**2)
    return xp.where(known & known[:, None], fit.cov, 0) + guessed


class RayEnds(NamedTuple):
    """Where each ray ends, how, and the lowest Δχ² on its way."""

    theta: Array
    end: Array
    lowest: Array


def single_directions(fit: Fit, where: np.ndarray) -> tuple[Array, Array]:
    """The `chosen` and `directions` of two rays for each of some parameters: down, and then up."""
    covariance = working_covariance(fit)
    moves = (unit_moves(covariance) * xp.sqrt(xp.diag(covariance))[:, None])[where]
    signs = np.tile([[-1.0], [1.0]], (len(where), 1))
    chosen = np.arange(fit.space.size) == where[:, None]
    return np.repeat(chosen, 2, axis=0), xp.repeat(moves, 2, 0) * signs


def follow(fit: Fit, chosen: Array, directions: Array, thresholds: Array, plan: Plan) -> RayEnds:
    """The ends of some rays, which are as `Rays` describes them."""
    directions = directions.astype(fit.theta.dtype)
    thresholds = thresholds.astype(fit.theta.dtype)
    job = Rays(Refit.of(fit, finite=False), fit.summary.dispersion, chosen, directions, thresholds)
    if (covariance := _if_regular(fit, chosen)) is not None:
        job = replace(job, covariance=covariance, least=fit.summary.cost)
    return RayEnds(*replicate(without_derivatives(job), len(chosen), plan, "profiles")[0])


@inspects(otherwise=None)
def _if_regular(fit: Fit, chosen: Array) -> Array | None:
    """The inverse curvature, if the rays are of one parameter each and suit `direct_end`."""
    many = fit.problem.units >= max(_MANY_ROWS, _ROWS_EACH * fit.space.size)
    if not (many and fit.success and np.all(chosen.sum(1) == 1)) or fit.flat_at_bound.any():
        return None
    regular = fit.errors.quality == Quality.ACCURATE and fit.rank == fit.space.size
    if regular and not edge_parameters(fit.problem):
        return fit.errors.inverse
    return None


def where_known(ends: Array, states: Array) -> Array:
    """NaN for each end that was lost, since how far a search got is no end of an interval."""
    return xp.where(states == End.LOST.value, np.nan, ends).astype(ends.dtype)


@for_derivatives
def without_derivatives(search: PyTree) -> PyTree:
    """A search has none. Those of its end come from `with_derivatives`."""
    return lax.stop_gradient(search)


@for_derivatives
def with_derivatives(
    ends: Array,
    fit: Fit,
    thetas: Array,
    crossed: Array,
    thresholds: Array,
    slopes: Callable[[Array], Array],
) -> Array:
    """Ends that move as they must to keep Δχ² at its level, where they `crossed` it.

    `slopes` gives the profile's own at the `thetas`.
    """
    thetas = lax.stop_gradient(jnp.where(crossed[:, None], thetas, fit.theta))
    costs = jax.vmap(fit.problem.cost)(thetas)
    excess = costs - fit.summary.cost - thresholds * fit.summary.dispersion / 2
    rates = lax.stop_gradient(jnp.where(crossed, slopes(thetas), jnp.inf))
    return ends - ((excess - lax.stop_gradient(excess)) / rates).astype(ends.dtype)


@record
class Rays(FitJob):
    """Ray i moves the entries `chosen[i]` along `directions[i]`, until Δχ² is `thresholds[i]`.

    The rest of a direction says how the other parameters are expected to follow.
    """

    refit: Refit
    dispersion: Array
    chosen: Array
    directions: Array
    thresholds: Array
    # If present, ends are first sought directly, from this inverse curvature and least cost.
    covariance: Array | None = None
    least: Array | None = None

    random = False

    @property
    def retries(self) -> bool:
        return self.covariance is not None

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        if careful or self.covariance is None or self.least is None:
            ray = Ray(
                self.refit,
                self.dispersion,
                self.chosen[index],
                self.directions[index],
                self.thresholds[index],
            )
            theta, end, lowest = ray.followed()
            return (theta, end, lowest), end != End.LOST
        towards = jnp.where(self.chosen[index], jnp.sign(self.directions[index]), 0)
        rise = self.thresholds[index] * self.dispersion / 2
        refit = self.refit
        problem = refit.for_pass(refit.problem, careful=False)
        theta, lowest, found = direct_end(
            problem, refit.theta, self.least, self.covariance, towards, rise
        )
        return (theta, jnp.int32(End.CROSSED), 2 * lowest / self.dispersion), found

    @property
    def size(self) -> int:
        return 256 * super().size  # rays take very different times, so few share a chunk
