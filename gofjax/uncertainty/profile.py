"""Following the profile likelihood along rays from the estimate, to where it crosses a level."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.core.records import Array, Number, PyTree, namespace, record, replace, select
from gofjax.core.shell import for_derivatives, inspects
from gofjax.core.status import Status
from gofjax.core.tracing import unguarded
from gofjax.estimation.errors import Quality
from gofjax.estimation.refit import Refit
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.support import confined, edge_parameters
from gofjax.numerics.linalg import epsilon
from gofjax.solvers.solution import Solution
from gofjax.uncertainty.direct_ends import direct_end

MOST_STEPS = 100
# A fall in χ² beyond this, on the way out, means that the fit was not at the best optimum.
BETTER_OPTIMUM = 1e-3
# Steps aim this many σ further at most, so as not to leap a wall into another valley.
STRIDE = 0.8
# A ray is open if it is still inside this many times as far out as a Wald interval reaches.
FAR = 1e7
_MANY_ROWS, _ROWS_EACH = 1000, 100


class End(enum.IntEnum):
    CROSSED = 0
    ON_BOUND = 1
    OPEN = 2
    LOST = 3


ENDINGS = {
    End.ON_BOUND: "stops at a bound",
    End.OPEN: "never closes, so it is infinite",
    End.LOST: "is only as far as the profile could be followed",
}


def better_optimum(lowest: Number) -> list[str]:
    if not lowest < -BETTER_OPTIMUM:
        return []
    return [f"A better optimum than the fit's exists (Δχ² = {lowest:.3g}). Fit again from there."]


def guide(fit: Fit) -> Array:
    """The covariance, with a rough variance standing in wherever there is none."""
    xp = namespace(fit)
    known = xp.isfinite(fit.flat_stderr) & (fit.flat_stderr > 0)
    rough = xp.where(known, 0, xp.where(fit.theta != 0, fit.theta / 10, 1))
    # Estimates that run to infinity do so together, in proportion.
    together = xp.where(fit.status == Status.NO_FINITE_OPTIMUM, 0.999, 0.0).astype(rough.dtype)
    guessed = together * xp.outer(rough, rough) + (1 - together) * xp.diag(rough**2)
    return xp.where(known & known[:, None], fit.cov, 0) + guessed


def follow(
    fit: Fit, chosen: Array, directions: Array, levels: Array, plan: Plan
) -> tuple[Array, Array, Array]:
    """Where each ray ends, how, and the lowest Δχ² on its way."""
    directions, levels = directions.astype(fit.theta.dtype), levels.astype(fit.theta.dtype)
    job = Rays(Refit.of(fit, finite=False), fit.summary.dispersion, chosen, directions, levels)
    if (covariance := _if_regular(fit, chosen)) is not None:
        job = replace(job, covariance=covariance, least=fit.summary.cost)
    return replicate(without_derivatives(job), len(chosen), plan, "profiles")[0]


@inspects(otherwise=None)
def _if_regular(fit: Fit, chosen: Array) -> Array | None:
    """The inverse curvature, if the rays are of one parameter each and suit `direct_end`."""
    many = fit.problem.units >= max(_MANY_ROWS, _ROWS_EACH * fit.space.size)
    if not (many and fit.success and np.all(chosen.sum(1) == 1)) or fit.flat_at_bound.any():
        return None
    regular = fit.errors.quality == Quality.ACCURATE and fit.rank == fit.space.size
    return fit.errors.inverse if regular and not edge_parameters(fit.problem) else None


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
    levels: Array,
    slopes: Callable[[Array], Array],
) -> Array:
    """Ends that move as they must to keep Δχ² at its level, where they `crossed` it.

    `slopes` gives the profile's own at the `thetas`.
    """
    thetas = lax.stop_gradient(jnp.where(crossed[:, None], thetas, fit.theta))
    costs = jax.vmap(fit.problem.cost)(thetas)
    excess = costs - fit.summary.cost - levels * fit.summary.dispersion / 2
    rates = lax.stop_gradient(jnp.where(crossed, slopes(thetas), jnp.inf))
    return ends - ((excess - lax.stop_gradient(excess)) / rates).astype(ends.dtype)


class _Search(NamedTuple):
    """Distances are in multiples of the ray. `outside` is infinite until the level is passed."""

    at: Array
    inside: Array
    outside: Array
    theta: Array
    lowest: Array
    end: Array
    steps: Array
    done: Array


def profiled(refit: Refit, chosen: Array, start: Array) -> Solution:
    """The best fit with the `chosen` entries held where `start` has them."""
    problem = refit.problem.within(refit.problem.space.pinned(chosen, start))
    return refit.solve(problem, True, 1e-4, start)


@record
class Rays(Job):
    """Ray i moves the entries `chosen[i]` along `directions[i]`, until Δχ² is `levels[i]`.

    The rest of a direction says how the other parameters are expected to follow.
    """

    refit: Refit
    dispersion: Array
    chosen: Array
    directions: Array
    levels: Array
    # If present, ends are first sought directly, from this inverse curvature and least cost.
    covariance: Array | None = None
    least: Array | None = None

    random = False

    @property
    def retries(self) -> bool:
        return self.covariance is not None

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        if careful or self.covariance is None or self.least is None:
            return self._followed(index)
        towards = jnp.where(self.chosen[index], jnp.sign(self.directions[index]), 0)
        rise, refit = self.levels[index] * self.dispersion / 2, self.refit
        problem = unguarded(refit.problem) if refit.unguarded else refit.problem
        theta, lowest, found = direct_end(
            problem, refit.theta, self.least, self.covariance, towards, rise
        )
        return (theta, jnp.int32(End.CROSSED), 2 * lowest / self.dispersion), found

    def _followed(self, index: Array) -> Outcome:
        problem, best = self.refit.problem, self.refit.theta
        chosen, direction = self.chosen[index], self.directions[index]
        goal, least = jnp.sqrt(self.levels[index]), problem.cost(best)
        lower, upper = confined(problem).space.box
        wall = jnp.where(direction > 0, upper, lower)
        room = jnp.min(jnp.where(chosen & (direction != 0), (wall - best) / direction, jnp.inf))
        tolerance = epsilon(best) ** 0.5

        def step(now: _Search) -> _Search:
            place = jnp.clip(best + now.at * direction, lower, upper)
            place = jnp.where((now.at >= room) & ((wall - best) / direction <= room), wall, place)
            followed = jnp.clip(now.theta + (now.at - now.inside) * direction, lower, upper)
            followed, stayed = (jnp.where(chosen, place, start) for start in (followed, now.theta))
            start = jnp.where(problem.cost(followed) < problem.cost(stayed), followed, stayed)
            found = profiled(self.refit, chosen, start)
            rise = 2 * (found.cost - least) / self.dispersion
            root = jnp.sqrt(jnp.maximum(rise, 0))
            # At a conditional optimum, the profile's slope is the cost's own in what is held.
            slope = jax.jvp(problem.cost, (found.theta,), (jnp.where(chosen, direction, 0),))[1]
            within = root < goal  # even a fit that did not converge proves this much
            inside = jnp.where(within, now.at, now.inside)
            outside = jnp.where(within, now.outside, now.at)
            newton = now.at + jnp.minimum(goal - root, STRIDE) * root * self.dispersion / slope
            farthest = jnp.minimum(outside, 3 * now.at)
            usable = (newton > inside) & (newton < farthest)
            fallback = jnp.where(outside < jnp.inf, (inside + outside) / 2, farthest)
            crossed = found.stationary & (jnp.abs(root - goal) < tolerance)
            end = jnp.select(
                [crossed, within & (now.at >= room), within & (now.at > FAR)],
                [End.CROSSED, End.ON_BOUND, End.OPEN],
                End.LOST,
            ).astype(jnp.int32)
            done = (end != End.LOST) | (outside - inside < epsilon(best) * 4 * now.at)
            return _Search(
                jnp.where(done, now.at, jnp.minimum(jnp.where(usable, newton, fallback), room)),
                inside,
                outside,
                jnp.where(within | crossed, found.theta, now.theta),
                jnp.fmin(now.lowest, rise),
                end,
                now.steps + 1,
                done | (now.steps >= MOST_STEPS) | ~jnp.isfinite(least),
            )

        zero, count = jnp.zeros((), best.dtype), jnp.zeros((), jnp.int32)
        first = jnp.minimum(jnp.minimum(goal, STRIDE / 2), room).astype(best.dtype)
        start = _Search(first, zero, zero + jnp.inf, best, zero, count, count, count > 0)
        last = lax.while_loop(lambda now: ~now.done, step, start)
        endless = jnp.where(chosen & (direction != 0), jnp.sign(direction) * jnp.inf, last.theta)
        theta = select(last.end == End.OPEN, endless, last.theta)
        return (theta, last.end, last.lowest), last.end != End.LOST

    @property
    def size(self) -> int:
        return 256 * super().size  # rays take very different times, so few share a chunk
