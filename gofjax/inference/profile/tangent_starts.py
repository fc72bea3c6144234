"""Where to begin the profile of a function, when an estimate runs to infinity.

At the estimate both the likelihood and the function may be too flat to steer by. So each ray first
goes part of the way along the profile of the function's tangent, which never saturates.
"""

import jax
import jax.numpy as jnp

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.refit import Refit
from gofjax.inference.profile.derived_rays import DerivedRays, Reached, first_steps
from gofjax.inference.profile.quantity import Quantity
from gofjax.inference.profile.ray_search import End
from gofjax.model import expansion
from gofjax.solvers.newton import Strategy, descend
from gofjax.solvers.solution import Effort

_ROUGHLY = Effort(careful=True, tolerance=0.1, iterations=200)
# A slope that rounds to zero is taken at the next of these shares of the way from the start.
_SHARES = (1.0, 0.3, 0.03)
# A cost within this of the least has all but reached the supremum.
_NEAR_SUPREMUM = 0.1


@record
class _Tangent(Quantity):
    rows: Array

    def __call__(self, theta: Array) -> Array:
        return self.rows @ theta

    def of_params(self, params: PyTree) -> Array:
        return self(self.space.restrict(super().of_params(params)))


def started_along_tangents(job: DerivedRays, run: RunOptions) -> DerivedRays:
    """The same rays, each from a point that has a slope to follow."""
    straight, job = _from_nearby(job)
    plan = Plan.of(0, for_step(run, "tangents"))
    return _from_ends(job, replicate(straight, len(job.errors), plan, "profiles")[0])


@compiled
def _from_nearby(job: DerivedRays) -> tuple[DerivedRays, DerivedRays]:
    """Rays for the tangent and for the function, from where the supremum is all but reached."""
    theta, stderr = _nearby(job.refit)
    own = job.quantity
    start = own.space.start
    slopes = jax.vmap(lambda share: own.gradients(start + share * (theta - start)))(
        jnp.array(_SHARES, theta.dtype)
    )
    sizes = jnp.abs(slopes * stderr).max(-1, keepdims=True)
    usable = (sizes > 0) & (sizes < jnp.inf)
    rows = jnp.take_along_axis(jnp.where(usable, slopes / sizes, 0), usable.argmax(0)[None], 0)[0]

    def rays(quantity: Quantity, thresholds: Array) -> DerivedRays:
        steps = first_steps(quantity, theta, stderr, jnp.full_like(thresholds[::2], jnp.inf))
        return DerivedRays(job.refit, job.dispersion, quantity, thresholds, *steps)

    return rays(_Tangent(None, own.space, own.layout, rows), job.thresholds / 2), rays(
        own, job.thresholds
    )


def _nearby(refit: Refit) -> tuple[Array, Array]:
    problem = refit.problem
    theta = descend(problem, problem.space.start, _ROUGHLY, Strategy()).theta
    theta = jnp.where(
        problem.cost(theta) - problem.cost(refit.theta) < _NEAR_SUPREMUM, theta, refit.theta
    )
    errors = jnp.diag(expansion.exact(problem.cost, theta).curvature) ** -0.5
    return theta, jnp.where(errors < jnp.inf, errors, jnp.maximum(jnp.abs(theta) / 10, 1))


@compiled
def _from_ends(job: DerivedRays, reached: Reached) -> DerivedRays:
    def gain(ray: Array) -> Array:
        moved = job.quantity(reached.theta[ray]) - job.quantity(job.origins[ray])
        return jnp.where(ray % 2, 1, -1) * moved[ray // 2]

    gains = jax.lax.map(gain, jnp.arange(len(job.errors)))
    further = (reached.end == End.CROSSED) & (gains > 0) & (gains < jnp.inf)
    returns = further & ~jax.vmap(job.slid_off)(reached.theta, job.starts)
    return replace(
        job,
        afresh=True,
        origins=jnp.where(further[:, None], reached.theta, job.origins),
        errors=jnp.where(further, gains, job.errors),
        starts=jnp.where(returns[:, None], reached.theta, job.starts),
    )
