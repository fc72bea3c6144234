"""Following the profile likelihood along rays from the estimate, to where it crosses a level."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon, select, xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace
from gofjax.engine.base.shell import for_derivatives, inspects
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.covariance import Quality
from gofjax.inference.profile.direct_ends import direct_end
from gofjax.inference.profile.holds import HeldFit, Hold, Pinned, better_start, held_fit, unit_moves
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.model.capabilities.support import confined, edge_parameters
from gofjax.results.status import Status
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort

# Enough for bisection alone to reach the last digits.
MOST_STEPS = 100
# A fall in χ² beyond this, on the way out, means that the fit was not at the best optimum.
BETTER_OPTIMUM = 1e-3
# Steps aim this many σ further at most, so as not to leap a wall into another valley.
STRIDE = 0.8
# A ray is open if it is still inside this many times as far out as a Wald interval reaches.
FAR = 1e7
# A profile has levelled off if going e times as far would add less than this to Δχ².
_LEVELLED = 1e-3
# A profile is taken to reach its bound if it would even at this many times its present slope.
_STEEPENING = 4
# Coming in from an estimate near infinity, the root of Δχ² stays below the first of these for
# orders of magnitude. Steps then cover the second's share of what is left, and not a half.
PLATEAU = 0.05
_LONG_STEP = 0.9
_MANY_ROWS = 1000
_ROWS_EACH = 100


class End(enum.IntEnum):
    CROSSED = 0
    ON_BOUND = 1
    OPEN = 2
    LOST = 3
    EDGE = 4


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


def follow(fit: Fit, chosen: Array, directions: Array, levels: Array, plan: Plan) -> RayEnds:
    """The ends of some rays, which are as `Rays` describes them."""
    directions = directions.astype(fit.theta.dtype)
    levels = levels.astype(fit.theta.dtype)
    job = Rays(Refit.of(fit, finite=False), fit.summary.dispersion, chosen, directions, levels)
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
    """Distances are in multiples of the ray, and from `theta`: the last point found inside.

    From the estimate they would lose their digits, where that is 1e15 and the end is 12.
    """

    theta: Array
    travelled: Array
    # Whether the profile has levelled off at `theta`.
    levelled: Array
    # Whether it would still be inside at its bound, to judge by the last fit that settled.
    reaches_bound: Array
    # The next distance to try.
    ahead: Array
    # The nearest point found outside, which is infinite until there is one.
    outside: Array
    # What the end is if the search closes in on that point, and whether its fit was a success.
    ending: Array
    certain: Array
    # Whether it has been fitted again from nearer.
    rechecked: Array
    lowest: Array
    end: Array
    steps: Array
    done: Array


def _is_least(found: HeldFit) -> Array:
    """Whether a held fit's cost is the profile's, as it all but is where a nuisance runs off."""
    return found.is_answer | (found.status == Status.RUNAWAY)


def profiled(refit: Refit, hold: Hold) -> HeldFit:
    """One point of the fit's profile, found carefully."""
    effort = Effort.for_replicate(True, PROFILE_TOLERANCE)
    return held_fit(refit.problem, hold, effort, refit.estimator)


@record
class Rays(FitJob):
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

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        if careful or self.covariance is None or self.least is None:
            return self._followed(index)
        towards = jnp.where(self.chosen[index], jnp.sign(self.directions[index]), 0)
        rise = self.levels[index] * self.dispersion / 2
        refit = self.refit
        problem = refit.for_pass(refit.problem, careful=False)
        theta, lowest, found = direct_end(
            problem, refit.theta, self.least, self.covariance, towards, rise
        )
        return (theta, jnp.int32(End.CROSSED), 2 * lowest / self.dispersion), found

    def _followed(self, index: Array) -> Replicate:
        """Newton's method on the root of Δχ², safeguarded by bisection."""
        problem = self.refit.problem
        best = self.refit.theta
        chosen = self.chosen[index]
        direction = self.directions[index]
        moving = chosen & (direction != 0)
        goal = jnp.sqrt(self.levels[index])
        least = problem.cost(best)
        lower, upper = confined(problem).space.box
        wall = jnp.where(direction > 0, upper, lower)
        nowhere = jnp.where(direction > 0, jnp.inf, -jnp.inf).astype(best.dtype)
        tolerance = epsilon(best) ** 0.5

        def distance(start: Array, end: Array) -> Array:
            return jnp.min(jnp.where(moving, (end - start) / direction, jnp.inf))

        def place_at(theta: Array, ahead: Array) -> Array:
            """With what is held moved so far, and exactly onto any bound that it reaches."""
            moved = jnp.clip(theta + ahead * direction, lower, upper)
            place = jnp.where(ahead >= (wall - theta) / direction, wall, moved)
            return jnp.where(moving, place, theta)

        def refitted(now: _Search) -> HeldFit:
            followed = jnp.clip(now.theta + now.ahead * direction, lower, upper)
            place = place_at(now.theta, now.ahead)
            followed, stayed = (jnp.where(chosen, place, start) for start in (followed, now.theta))
            found = profiled(self.refit, Pinned(chosen, better_start(problem, followed, stayed)))
            return found._replace(theta=jnp.where(chosen, place, found.theta))

        def step(now: _Search) -> _Search:
            found = refitted(now)
            rise = delta_chi2(found.cost, least, self.dispersion)
            root = jnp.sqrt(jnp.maximum(rise, 0))
            # At a conditional optimum, the profile's slope is the cost's own in what is held.
            slope = jax.jvp(problem.cost, (found.theta,), (jnp.where(chosen, direction, 0),))[1]
            within = root < goal  # even a fit that did not converge proves this much
            settled = _is_least(found)
            crossed = settled & (jnp.abs(root - goal) < tolerance)
            reached = now.travelled + now.ahead

            overturned = now.ahead >= distance(now.theta, now.outside)
            climb = 2 * jnp.abs(slope) * reached / self.dispersion
            to_bound = 2 * jnp.abs(slope) * distance(found.theta, wall) / self.dispersion
            at_most = rise + _STEEPENING * to_bound
            inner = now._replace(
                theta=found.theta,
                travelled=reached,
                levelled=(climb < _LEVELLED) | (root < PLATEAU) & (reached > 1),
                reaches_bound=jnp.where(settled, at_most < goal**2, now.reaches_bound),
                outside=jnp.where(overturned, nowhere, now.outside),
            )
            unsettled = jnp.where(jnp.isfinite(rise), End.LOST, End.EDGE)
            outer = now._replace(
                outside=found.theta,
                ending=jnp.where(settled, End.CROSSED, unsettled).astype(jnp.int32),
                certain=found.status == Status.CONVERGED,
                rechecked=overturned,
            )
            known = select(within | crossed, inner, outer)
            gap = distance(known.theta, known.outside)
            room = distance(known.theta, wall)

            newton = jnp.minimum(goal - root, STRIDE) * root * self.dispersion / slope
            newton += jnp.where(within, 0, now.ahead)
            farthest = jnp.minimum(gap, 3 * reached - known.travelled)
            share = jnp.where(within & (root < PLATEAU), _LONG_STEP, 0.5)
            # An estimate that ran off has a vast error, so the first step may overflow by far.
            share = jnp.where((known.travelled == 0) & ~settled, 1 - _LONG_STEP, share)
            fallback = jnp.where(gap < jnp.inf, share * gap, farthest)
            near = within | settled & (root < goal + STRIDE)
            ahead = jnp.where(near & (newton > 0) & (newton < farthest), newton, fallback)
            # A fit that failed out there may have had only a poor start.
            recheck = within & (newton >= gap) & ~known.certain & ~known.rechecked
            ahead = jnp.where(recheck, gap, ahead)

            size = jnp.max(jnp.where(moving, jnp.abs(known.theta / direction), 0))
            exhausted = now.steps >= MOST_STEPS
            narrow = (gap <= tolerance * reached) & ((gap <= tolerance * size) | exhausted)
            closed = narrow | (gap <= 4 * epsilon(best) * size)
            # Level all the way to where the arithmetic fails, as exp does, it has no end.
            fades = (closed | exhausted) & known.levelled & ~known.certain
            # The arithmetic can also fail short of a bound, as where a nuisance underflows.
            true_edge = (known.ending == End.EDGE) & (room > tolerance * reached)
            cut_short = closed & known.reaches_bound & ~known.certain & ~true_edge
            at_bound = within & (room <= 0) | cut_short
            end = jnp.select(
                [crossed, at_bound, within & (reached > FAR) | fades, closed],
                [End.CROSSED, End.ON_BOUND, End.OPEN, known.ending],
                End.LOST,
            ).astype(jnp.int32)
            return known._replace(
                ahead=jnp.minimum(ahead, room),
                lowest=jnp.fmin(now.lowest, rise),
                end=end,
                steps=now.steps + 1,
                done=(end != End.LOST) | closed | exhausted | ~jnp.isfinite(least),
            )

        zero = jnp.zeros((), best.dtype)
        count = jnp.zeros((), jnp.int32)
        no = jnp.zeros((), bool)
        first = jnp.minimum(jnp.minimum(goal, STRIDE / 2), distance(best, wall))
        start = _Search(
            theta=best,
            travelled=zero,
            levelled=no,
            reaches_bound=no,
            ahead=first.astype(best.dtype),
            outside=nowhere,
            ending=count,
            certain=~no,
            rechecked=no,
            lowest=zero,
            end=count,
            steps=count,
            done=no,
        )
        last = lax.while_loop(lambda now: ~now.done, step, start)
        theta = jnp.where(moving & (last.end == End.OPEN), nowhere, last.theta)
        on_wall = place_at(last.theta, distance(last.theta, wall))
        theta = jnp.where(last.end == End.ON_BOUND, on_wall, theta)
        return (theta, last.end, last.lowest), last.end != End.LOST

    @property
    def size(self) -> int:
        return 256 * super().size  # rays take very different times, so few share a chunk
