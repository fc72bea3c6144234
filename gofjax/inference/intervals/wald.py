"""Wald intervals that hold only values which the parameters, and functions of them, can take."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import select, xp
from gofjax.engine.base.records import Array, Number, PyTree, record
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.quantity import Quantity
from gofjax.model.capabilities.support import confined, edge_parameters
from gofjax.model.problem import Problem

# Steps of the Frank-Wolfe method, towards a function's extreme on the ellipsoid.
_CLIMBS = 24
# A pole is looked for if it would lie within this share of the way on. Just past one, the function
# has fallen by the second times its rise.
_NEAR_A_POLE = 0.01
_PAST_A_POLE = 1.5


@record
class BoundsMap:
    """Keeps parameters within `bounds`, which has a row for the lower ends and one for the upper.

    Towards one that `is_open`, since the model does not exist there, they go on a log scale.
    """

    centre: Array
    bounds: Array
    is_open: Array

    @staticmethod
    def of(fit: Fit, ends: Array, careful: bool) -> "BoundsMap":
        """For Wald `ends`, as two such rows. It is only the bounds unless it is `careful`."""
        problem = fit.problem
        bounds = xp.stack(fit.space.box)
        careful = careful and bool(problem.terms) and not fit.batch_shape
        if careful and edge_parameters(problem):
            bounds = xp.stack(compiled(confined)(problem).space.box)
        reached = xp.stack([ends[0] < bounds[0], ends[1] > bounds[1]])
        if careful and fit.space.bounded and not holds(~reached.any()):
            return BoundsMap(fit.theta, bounds, reached & _impossible(problem, fit.theta, bounds))
        return BoundsMap(fit.theta, bounds, xp.zeros_like(reached))

    def __call__(self, theta: Array) -> Array:
        bent = theta
        for bound, is_open in zip(self.bounds, self.is_open, strict=True):
            room = xp.where(is_open & (bound != self.centre), self.centre - bound, 1)
            towards = xp.minimum(xp.where(is_open, theta - self.centre, 0) / room, 0)
            bent = xp.where(towards < 0, self.centre + room * xp.expm1(towards), bent)
        return xp.clip(bent, *self.bounds)


def reach(level: float, df: Number | None) -> Number:
    """How many standard errors an interval goes to each side."""
    return threshold(level, 1, df) ** 0.5


def plain_ends(fit: Fit, level: float) -> Array:
    """A row of lower ends and one of upper ends, wherever they fall."""
    half = (reach(level, fit.flat_df) * fit.flat_stderr).astype(fit.theta.dtype)
    return xp.stack([fit.theta - half, fit.theta + half])


@compiled
def _impossible(problem: Problem, theta: Array, bounds: Array) -> Array:
    def at(i: Array, bound: Array) -> Array:
        return ~jnp.isfinite(problem.cost(jnp.asarray(theta).at[i].set(bound)))

    places = np.tile(np.arange(len(theta)), 2)
    bounds = jnp.ravel(bounds)
    return lax.map(lambda pair: at(*pair), (places, bounds)).reshape(2, -1)


@compiled
def over_ellipsoid(
    quantity: Quantity, into_bounds: BoundsMap, covariance: Array, radii: Array, hints: Array
) -> Array:
    """The least and the most of each entry, within so many standard errors of the estimate.

    For a linear function that is the delta method's interval. Where there is no slope to follow,
    each end takes that at its row of `hints`.
    """

    def extreme(entry: Array, radius: Array, sign: Array, hint: Array) -> tuple[Array, Array]:
        def height(shift: Array) -> Array:
            return sign * quantity(into_bounds(into_bounds.centre + shift))[entry]

        def uphill(shift: Array) -> tuple[Array, Array]:
            """The way to the best point of the edge were it linear, and what that would gain."""
            slopes = jax.vmap(jax.grad(height))(jnp.stack([shift, hint - into_bounds.centre]))
            own, other = jnp.nan_to_num(slopes, posinf=0, neginf=0)
            slope = jnp.where(own.any(), own, other)
            variance = slope @ covariance @ slope
            edge = radius * covariance @ slope / jnp.sqrt(jnp.where(variance > 0, variance, 1))
            return edge - shift, own @ (edge - shift)

        def climb(state: PyTree, _: None) -> tuple[PyTree, PyTree]:
            shift, best, share = state
            way, gain = uphill(shift)
            value = height(shift + share * way)
            better = (shift + share * way, value, jnp.minimum(2 * share, 1))
            moved = select(value > best, better, (shift, best, share / 3))
            return moved, (shift, best, way, gain)

        start = jnp.zeros_like(into_bounds.centre)
        first = (start, height(start), jnp.ones_like(radius))
        (_, end, _), path = lax.scan(climb, first, length=_CLIMBS)
        shift, best, way, gain = lax.stop_gradient(jax.tree.map(lambda rows: rows[-1], path))
        # A pole that made all of the rise would be half this share of the way on.
        rise = best - first[1]
        share = 2 * rise / jnp.where(gain > 0, gain, jnp.inf)
        near, far = (height(shift + k * share * way) - best for k in (1, 10))
        steep = (share > 0) & (share < _NEAR_A_POLE)
        wraps = steep & (near < -_PAST_A_POLE * rise) & (far > near + rise / 2)
        peaks = steep & (near > 3 * rise) & (far < 0)
        return sign * jnp.where(peaks, jnp.inf, end), wraps

    def both(own: tuple[Array, Array, Array]) -> Array:
        signs = jnp.array([-1, 1], radii.dtype)
        ends, wraps = jax.vmap(extreme, (None, None, 0, 0))(*own[:2], signs, own[2])
        return jnp.where(wraps.any(), signs * jnp.inf, ends)

    entries = jnp.arange(quantity.layout.size)
    return lax.map(both, (entries, radii, hints.reshape(len(entries), 2, -1)), batch_size=32)
