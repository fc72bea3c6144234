"""The search along one ray: Newton's method on the root of Δχ², safeguarded by bisection.

Its thresholds are the project's own, from the hard cases in its tests.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array
from gofjax.fitting.core.refit import Refit
from gofjax.inference.profile.holds import HeldFit, Hold, Pinned, better_start, held_fit
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.model.capabilities.support import confined
from gofjax.results.status import Status
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort

# Enough for bisection alone to reach the last digits.
MOST_STEPS = 100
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


class End(enum.IntEnum):
    CROSSED = 0
    ON_BOUND = 1
    OPEN = 2
    LOST = 3
    EDGE = 4


def _is_least(found: HeldFit) -> Array:
    """Whether a held fit's cost is the profile's, as it all but is where a nuisance runs off."""
    return found.is_answer | (found.status == Status.RUNAWAY)


def profiled(refit: Refit, hold: Hold) -> HeldFit:
    """One point of the fit's profile, found carefully."""
    effort = Effort.for_replicate(True, PROFILE_TOLERANCE)
    return held_fit(refit.problem, hold, effort, refit.estimator)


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


class _Trial(NamedTuple):
    """The held fit at one point of the ray."""

    found: HeldFit
    travelled: Array
    rise: Array
    root: Array
    # Of the cost, along the ray.
    slope: Array
    # Whether it is inside the interval. Even a fit that did not converge proves that much.
    within: Array
    # Whether its cost is the profile's, and whether that is at the level.
    settled: Array
    crossed: Array


class Ray:
    """It moves the `chosen` entries of theta along `direction`, until Δχ² is `level`."""

    def __init__(
        self, refit: Refit, dispersion: Array, chosen: Array, direction: Array, level: Array
    ) -> None:
        self._refit = refit
        self._dispersion = dispersion
        self._chosen = chosen
        self._direction = direction
        self._moving = chosen & (direction != 0)
        self._goal = jnp.sqrt(level)
        self._least = refit.problem.cost(refit.theta)
        self._box = lower, upper = confined(refit.problem).space.box
        self._wall = jnp.where(direction > 0, upper, lower)
        self._nowhere = jnp.where(direction > 0, jnp.inf, -jnp.inf).astype(refit.theta.dtype)
        self._tolerance = epsilon(refit.theta) ** 0.5

    def followed(self) -> tuple[Array, Array, Array]:
        """The point where it ends, how it ends, and the lowest Δχ² on its way."""
        last = lax.while_loop(lambda now: ~now.done, self._step, self._start())
        on_wall = self._moved(last.theta, self._distance(last.theta, self._wall))
        theta = jnp.where(last.end == End.ON_BOUND, on_wall, last.theta)
        theta = jnp.where(self._moving & (last.end == End.OPEN), self._nowhere, theta)
        return theta, last.end, last.lowest

    def _start(self) -> _Search:
        best = self._refit.theta
        zero = jnp.zeros((), best.dtype)
        count = jnp.zeros((), jnp.int32)
        no = jnp.zeros((), bool)
        first = jnp.minimum(jnp.minimum(self._goal, STRIDE / 2), self._distance(best, self._wall))
        return _Search(
            theta=best,
            travelled=zero,
            levelled=no,
            reaches_bound=no,
            ahead=first.astype(best.dtype),
            outside=self._nowhere,
            ending=count,
            certain=~no,
            rechecked=no,
            lowest=zero,
            end=count,
            steps=count,
            done=no,
        )

    def _step(self, now: _Search) -> _Search:
        trial = self._tried(now)
        known = self._narrowed(now, trial)
        gap = self._distance(known.theta, known.outside)
        room = self._distance(known.theta, self._wall)
        ahead = self._next_distance(known, trial, gap)
        end, done = self._ending(known, trial, gap, room)
        return known._replace(
            ahead=jnp.minimum(ahead, room),
            lowest=jnp.fmin(now.lowest, trial.rise),
            end=end,
            steps=now.steps + 1,
            done=done,
        )

    def _tried(self, now: _Search) -> _Trial:
        problem = self._refit.problem
        chosen = self._chosen
        place = self._moved(now.theta, now.ahead)
        followed = jnp.where(
            chosen, place, jnp.clip(now.theta + now.ahead * self._direction, *self._box)
        )
        stayed = jnp.where(chosen, place, now.theta)
        found = profiled(self._refit, Pinned(chosen, better_start(problem, followed, stayed)))
        found = found._replace(theta=jnp.where(chosen, place, found.theta))
        rise = delta_chi2(found.cost, self._least, self._dispersion)
        root = jnp.sqrt(jnp.maximum(rise, 0))
        # At a conditional optimum, the profile's slope is the cost's own in what is held.
        _, slope = jax.jvp(problem.cost, (found.theta,), (jnp.where(chosen, self._direction, 0),))
        settled = _is_least(found)
        return _Trial(
            found=found,
            travelled=now.travelled + now.ahead,
            rise=rise,
            root=root,
            slope=slope,
            within=root < self._goal,
            settled=settled,
            crossed=settled & (jnp.abs(root - self._goal) < self._tolerance),
        )

    def _narrowed(self, now: _Search, trial: _Trial) -> _Search:
        """The bracket, with the trial as its inner or its outer point."""
        theta = trial.found.theta
        overturned = now.ahead >= self._distance(now.theta, now.outside)
        climb = 2 * jnp.abs(trial.slope) / self._dispersion
        on_plateau = (trial.root < PLATEAU) & (trial.travelled > 1)
        at_wall = trial.rise + _STEEPENING * climb * self._distance(theta, self._wall)
        inner = now._replace(
            theta=theta,
            travelled=trial.travelled,
            levelled=(climb * trial.travelled < _LEVELLED) | on_plateau,
            reaches_bound=jnp.where(trial.settled, at_wall < self._goal**2, now.reaches_bound),
            outside=jnp.where(overturned, self._nowhere, now.outside),
        )
        unsettled = jnp.where(jnp.isfinite(trial.rise), End.LOST, End.EDGE)
        outer = now._replace(
            outside=theta,
            ending=jnp.where(trial.settled, End.CROSSED, unsettled).astype(jnp.int32),
            certain=trial.found.status == Status.CONVERGED,
            rechecked=overturned,
        )
        return select(trial.within | trial.crossed, inner, outer)

    def _next_distance(self, known: _Search, trial: _Trial, gap: Array) -> Array:
        """Newton's step if it stays in the bracket, which is `gap` wide; or else part of that."""
        root = trial.root
        newton = jnp.minimum(self._goal - root, STRIDE) * root * self._dispersion / trial.slope
        newton += jnp.where(trial.within, 0, known.ahead)
        farthest = jnp.minimum(gap, 3 * trial.travelled - known.travelled)
        share = jnp.where(trial.within & (root < PLATEAU), _LONG_STEP, 0.5)
        # An estimate that ran off has a vast error, so the first step may overflow by far.
        share = jnp.where((known.travelled == 0) & ~trial.settled, 1 - _LONG_STEP, share)
        fallback = jnp.where(gap < jnp.inf, share * gap, farthest)
        near = trial.within | trial.settled & (root < self._goal + STRIDE)
        ahead = jnp.where(near & (newton > 0) & (newton < farthest), newton, fallback)
        # A fit that failed out there may have had only a poor start.
        recheck = trial.within & (newton >= gap) & ~known.certain & ~known.rechecked
        return jnp.where(recheck, gap, ahead)

    def _ending(
        self, known: _Search, trial: _Trial, gap: Array, room: Array
    ) -> tuple[Array, Array]:
        """How the ray would end here, with so much `room` to its bound; and whether it does."""
        size = jnp.max(jnp.where(self._moving, jnp.abs(known.theta / self._direction), 0))
        negligible = self._tolerance * trial.travelled
        exhausted = known.steps >= MOST_STEPS
        narrow = (gap <= negligible) & ((gap <= self._tolerance * size) | exhausted)
        closed = narrow | (gap <= 4 * epsilon(known.theta) * size)
        # Level all the way to where the arithmetic fails, as exp does, it has no end.
        fades = (closed | exhausted) & known.levelled & ~known.certain
        # The arithmetic can also fail short of a bound, as where a nuisance underflows.
        true_edge = (known.ending == End.EDGE) & (room > negligible)
        cut_short = closed & known.reaches_bound & ~known.certain & ~true_edge
        at_bound = trial.within & (room <= 0) | cut_short
        endless = trial.within & (trial.travelled > FAR) | fades
        end = jnp.select(
            [trial.crossed, at_bound, endless, closed],
            [End.CROSSED, End.ON_BOUND, End.OPEN, known.ending],
            End.LOST,
        ).astype(jnp.int32)
        return end, (end != End.LOST) | closed | exhausted | ~jnp.isfinite(self._least)

    def _distance(self, start: Array, end: Array) -> Array:
        return jnp.min(jnp.where(self._moving, (end - start) / self._direction, jnp.inf))

    def _moved(self, theta: Array, ahead: Array) -> Array:
        """With what is held moved so far, and exactly onto any bound that it reaches."""
        moved = jnp.clip(theta + ahead * self._direction, *self._box)
        moved = jnp.where(ahead >= (self._wall - theta) / self._direction, self._wall, moved)
        return jnp.where(self._moving, moved, theta)
