"""A careful descent by Cholesky's method, for a fit that proves to be plainly regular.

Under a caller's `vmap`, a library takes a QR or a singular value decomposition one lane at a time,
at many times the cost of the model. This takes the same steps without them, and vouches for its
answer only if nothing was in doubt.
"""

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, replace
from gofjax.model.capabilities.curvature import is_endless, is_factored, magnitude_of
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers import newton, steps
from gofjax.solvers.resolution import Resolution
from gofjax.solvers.solution import Effort, Solution

# A search that needs more steps than this is not plain.
_ITERATIONS = 40
# The cost is probed this many standard errors to each side, and may miss its parabola by the share.
_PROBE = 0.1
_MISFIT = 0.5


def if_regular(
    problem: Problem, start: Array, effort: Effort, strategy: newton.Strategy
) -> tuple[Solution, Array]:
    """Where that descent ends, and whether it is certain to be the careful search's answer."""
    cheaply = replace(effort, stable=False, iterations=_ITERATIONS, spots_runaways=False)
    end = newton.descend(problem, start, cheaply, strategy)
    theta = end.theta
    local = end.local
    resolution = Resolution.at(problem, theta, local, magnitude_of(problem))
    scale = steps.natural_scale(local)

    def is_on_parabola(side: Array) -> Array:
        """On the way to an optimum at infinity, a standard error is a vast distance."""
        point = jnp.clip(theta + side * jnp.sqrt(resolution.variance) / scale, *problem.space.box)
        expected = -steps.predicted_fall(local, point - theta)
        rise = problem.cost(point) - local.value
        return jnp.abs(rise - expected) <= _MISFIT * expected + resolution.close_enough

    regular = local.finite & (end.decrement <= resolution.close_enough)
    regular &= (end.iterations < _ITERATIONS) & jnp.all(scale > 0)
    regular &= jnp.all(jax.vmap(is_on_parabola)(np.array([-_PROBE, _PROBE], theta.dtype)))
    # A change of sign may have been a leap over a pole.
    regular &= ~jnp.any(theta * start < 0)
    if (endless := is_endless(problem, theta)) is not None:
        regular &= ~endless
    if is_factored(problem):
        root = jnp.linalg.cholesky(local.curvature).T
        regular &= jnp.isfinite(root).all()
        local = replace(local, root=root)
    status = jnp.int32(Status.CONVERGED)
    found = Solution(theta, local.value, status, end.iterations, jnp.int32(len(theta)), local)
    return found, regular
