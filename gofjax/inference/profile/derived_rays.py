"""Following the profile likelihood of any function of the parameters, by the penalty method.

A quadratic penalty draws the function towards a target. Wherever the fit then settles is the best
one with that value, so it lies exactly on the profile, and the penalty's slope is the profile's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.records import Array, record, static
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.refit import Refit
from gofjax.inference.profile.holds import Penalised
from gofjax.inference.profile.quantity import Quantity
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.inference.profile.ray_search import FAR, MOST_STEPS, PLATEAU, STRIDE, End, profiled
from gofjax.model.capabilities.support import at_infinity
from gofjax.numerics import tolerances

# The penalty has this many times the curvature of the profile, to hold where that is concave.
_STIFFNESS = 25.0
# However far out, a ray goes on while its root of Δχ² grows as this power of the distance.
_LEAST_RISE = 0.1
_STALLS = 2
_NEARLY = 0.7
# A function has no slope if its linear error is this small a share of how far it really moves.
_NO_SLOPE = 1e-6
# How many standard errors away it is then probed, for the nearest place where it moves.
_PROBES = (0.25, 1.0, 4.0, 16.0)
# After a stall, the scale of the penalty is divided by this.
_STIFFENING = 30


class _Search(NamedTuple):
    """Distances are outwards. `scale` is how far one more σ is from here."""

    aim: Array
    root: Array
    scale: Array
    inside: Array
    outside: Array
    theta: Array
    before: Array
    value: Array
    lowest: Array
    end: Array
    steps: Array
    stalls: Array
    done: Array


class Reached(NamedTuple):
    """An end of an interval, with the fit there and the slope of its cost along the profile."""

    value: Array
    theta: Array
    slope: Array
    end: Array
    lowest: Array
    # Whether it ran through a pole, so that values from the other infinity are allowed too.
    wraps: Array


@record
class DerivedRays(FitJob):
    """Ray i follows the entry i // 2 down, or if i is odd up, from `starts[i]`.

    Its distances are from `origins[i]`, a point inside, where `errors[i]` is a rough standard
    error. `thresholds[i]` is the Δχ² at which it ends.
    """

    refit: Refit
    dispersion: Array
    quantity: Quantity
    thresholds: Array
    origins: Array
    errors: Array
    starts: Array
    # Whether fits begin at the start until nearly there, since one that slid off may never return.
    afresh: bool = static(default=False)

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = self.refit.problem
        best = self.refit.theta
        entry = index // 2
        sign = jnp.where(index % 2, 1, -1).astype(best.dtype)
        eps = epsilon(best)
        centre = self.quantity(self.origins[index])[entry]
        error = self.errors[index]
        goal = jnp.sqrt(self.thresholds[index])
        least = problem.cost(best)
        start = self.starts[index]

        def measured(theta: Array) -> tuple[Array, Array]:
            rise = delta_chi2(problem.cost(theta), least, self.dispersion)
            return sign * (self.quantity(theta)[entry] - centre), rise

        def step(now: _Search) -> _Search:
            target = now.aim + now.root * now.scale / _STIFFNESS
            slack = now.scale / jnp.sqrt(_STIFFNESS * self.dispersion)
            near = now.theta
            if self.afresh:
                nearly_there = measured(near)[1] > _NEARLY * goal**2
                near = jnp.where(nearly_there & ~self.slid_off(near, start), near, start)
            hold = Penalised(self.quantity, entry, centre + sign * target, slack, near)
            found = profiled(self.refit, hold)
            at, rise = measured(found.theta)
            root = jnp.sqrt(jnp.maximum(rise, 0))
            scale = root * now.scale**2 / (_STIFFNESS * (target - at))
            within = root < goal  # even a fit that did not converge proves this much
            inside = jnp.where(within, jnp.maximum(at, now.inside), now.inside)
            outside = jnp.where(within, now.outside, jnp.fmin(at, now.outside))

            wanted = jnp.minimum(goal, root + STRIDE)
            newton = at + (wanted - root) * scale
            farthest = 3 * jnp.maximum(inside, error)
            usable = (newton > inside) & (newton < jnp.minimum(outside, farthest))
            fallback = jnp.where(outside < jnp.inf, (inside + outside) / 2, farthest)
            crossed = (
                found.stationary & (jnp.abs(root - goal) < eps**tolerances.ROUGH) & (scale > 0)
            )
            idle = (
                within
                & ~crossed
                & (at - now.inside <= eps**tolerances.AGREEMENT * (now.inside + error))
            )
            # The profile may only be steep here, so stiffer penalties are tried before giving up.
            stalled = idle & (now.stalls >= _STALLS)
            again = idle & (now.stalls < _STALLS)
            rising = (scale > 0) & (at > _LEAST_RISE * root * scale) & (now.steps < MOST_STEPS // 2)
            end = jnp.select(
                [crossed, within & (at > FAR * error) & ~rising, stalled & found.stationary],
                [End.CROSSED, End.OPEN, End.ON_BOUND],
                End.LOST,
            ).astype(jnp.int32)
            lost = stalled | (outside - inside < 4 * eps * (inside + jnp.abs(centre)))
            theta, before = select(
                within | crossed, (found.theta, now.theta), (now.theta, now.before)
            )
            moved = _Search(
                aim=jnp.where(usable, newton, fallback),
                root=jnp.where(usable, wanted, jnp.minimum(root, goal)),
                scale=jnp.where(usable | crossed, scale, fallback - inside),
                inside=inside,
                outside=outside,
                theta=theta,
                before=before,
                value=jnp.where(crossed, at + (goal - root) * scale, inside),
                lowest=jnp.fmin(now.lowest, rise),
                end=end,
                steps=now.steps + 1,
                stalls=jnp.zeros_like(now.stalls),
                done=(end != End.LOST) | lost | (now.steps >= MOST_STEPS) | ~jnp.isfinite(least),
            )
            return select(
                again, now._replace(scale=now.scale / _STIFFENING, stalls=now.stalls + 1), moved
            )

        zero = jnp.zeros_like(centre)
        count = jnp.zeros((), jnp.int32)
        root = jnp.minimum(goal, STRIDE)
        first = _Search(
            aim=root * error,
            root=root,
            scale=error,
            inside=zero,
            outside=zero + jnp.inf,
            theta=start,
            before=start,
            value=zero,
            lowest=zero,
            end=count,
            steps=count,
            stalls=count,
            done=jnp.zeros((), bool),
        )
        last = lax.while_loop(lambda now: ~now.done, step, first)
        if self.afresh:
            faded = (last.end == End.LOST) & (measured(last.theta)[1] < PLATEAU**2)
            limit = self._at_infinity(last.theta, entry, error)
            last = last._replace(end=jnp.where(faded, limit, last.end))
        endless = last.end == End.OPEN
        crossed = last.end == End.CROSSED
        beyond, rise = measured(jnp.clip(3 * last.theta - 2 * last.before, *problem.space.box))
        stopped = jnp.where(last.inside > 0, self.quantity(last.theta)[entry], centre)
        value = jnp.where(crossed, centre + sign * last.value, stopped)
        value = sign * jnp.fmax(sign * value, sign * self.quantity(best)[entry])
        slope = jnp.where(crossed, sign * goal * self.dispersion / last.scale, 0)
        wraps = endless & (beyond < -error) & (rise < goal**2)
        value = jnp.where(endless, sign * jnp.inf, value)
        return Reached(value, last.theta, slope, last.end, last.lowest, wraps), last.end != End.LOST

    def slid_off(self, theta: Array, start: Array) -> Array:
        """Whether a fit went from `start` towards an infinite estimate, from which none returns."""
        return jnp.any(at_infinity(self.refit.problem, self.refit.theta) & (theta > start))

    def _at_infinity(self, theta: Array, entry: Array, error: Array) -> Array:
        """The end of a ray whose arithmetic failed on the way there, with the fit as good as ever.

        The function goes to infinity too, unless it has levelled off.
        """
        slopes = jax.grad(lambda theta: self.quantity(theta)[entry])(theta)
        saturated = jnp.sum(jnp.abs(slopes * theta)) < _NO_SLOPE * error
        return jnp.where(saturated, End.ON_BOUND, End.OPEN).astype(jnp.int32)

    @property
    def size(self) -> int:
        return 256 * super().size


def first_steps(
    quantity: Quantity, theta: Array, stderr: Array, errors: Array
) -> tuple[Array, Array, Array]:
    """For each ray an origin, a rough error and a start, even where there is no slope."""
    nudges = jnp.concatenate([jnp.diag(stderr), stderr[None]])
    nudges = jnp.concatenate([nudges, -nudges])
    reach = np.array(_PROBES, theta.dtype)
    # A probe stops half way to a bound, where the function may be singular.
    lower, upper = quantity.space.box
    probes = jnp.clip(
        theta + reach[:, None, None] * nudges, (theta + lower) / 2, (theta + upper) / 2
    )
    values = lax.map(jax.vmap(quantity), probes)
    moves = jnp.nan_to_num(values - quantity(theta), posinf=0, neginf=0)
    moves = jnp.stack([-moves, moves], -1)  # by distance, direction, entry and side
    seen = moves.max(1) > 0
    nearest = jnp.argmax(seen, 0)
    sooner = nearest == jnp.argmax(seen.any(-1), 0)[:, None]
    moves = jnp.take_along_axis(moves, nearest[None, None], 0)[0]
    rough = jnp.max(moves.max(0) / jnp.asarray(reach)[nearest] * sooner, 1)
    level = errors <= _NO_SLOPE * rough
    moved = level[:, None] & (moves.max(0) > 0)
    starts = jnp.where(moved[..., None], probes[nearest, moves.argmax(0)], theta)
    errors = jnp.where(~level & (errors < jnp.inf), errors, jnp.where(rough > 0, rough, 1))
    starts = starts.reshape(-1, len(theta))
    return jnp.broadcast_to(theta, starts.shape), jnp.repeat(errors, 2), starts
