"""Draws from a fit's Gaussian approximation, inside its bounds and under any prior."""

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.distributions.base.family import log_difference
from gofjax.distributions.families.real_line import normal_quantile
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import select
from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program
from gofjax.fitting.errors.covariance import Errors
from gofjax.model.capabilities.support import confined
from gofjax.model.model import Model
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import random, special
from gofjax.numerics.linalg import Spectrum, covariance_root
from gofjax.solvers.minimize import mode_of
from gofjax.solvers.solution import Effort

# Under a prior, each draw is resampled from so many.
CANDIDATES = 256
# Bounds that leave half of the Gaussian turn away all of so many draws once in 65,000 times.
_PLAIN_TRIES = 16
# A direction that the data leave free starts this wide, for a prior to narrow.
_UNDETERMINED = 1e4
# A mass below this power of the smallest float is about to underflow.
_UNDERFLOWING = 0.9


@record
class Target(Model):
    """The Gaussian likelihood times the prior, in coordinates z with theta = centre + root z."""

    centre: Array
    root: Array
    # Where the likelihood would peak but for the bounds.
    peak: Array
    prior: Program | None
    space: Space

    def theta(self, z: Array) -> Array:
        return self.centre + self.root @ z

    def log_prob(self, z: Array, values: None) -> Array:
        prior = 0.0 if self.prior is None else self.prior(self.space.unpack(self.theta(z)))
        return jnp.reshape(prior - jnp.sum((z - self.peak) ** 2) / 2, 1)

    def units(self, values: None) -> int:
        return 1


@record
class GaussianDraws(Job):
    """Each draw picks one of `candidates` by importance. They come from theta = mean + factor e."""

    target: Target
    mean: Array
    factor: Array
    # z = offset + turn e
    offset: Array
    turn: Array
    candidates: int = static(default=CANDIDATES)

    @property
    def retries(self) -> bool:
        """With bounds and no prior, a quick pass takes the first plain draw that is within them."""
        return self.candidates > 1 and self.target.prior is None

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        size = len(self.mean)
        dtype = self.mean.dtype
        box = self.target.space.box
        if self.candidates == 1:
            theta = self.mean + self.factor @ random.normal(key, (size,)).astype(dtype)
            return (jnp.clip(theta, *box), jnp.ones((), dtype)), jnp.ones((), bool)
        if self.retries and not careful:
            normals = random.normal(key, (_PLAIN_TRIES, size), 2).astype(dtype)
            tries = self.mean + normals @ self.factor.T
            inside = jnp.all((tries >= box[0]) & (tries <= box[1]), 1)
            return (tries[jnp.argmax(inside)], jnp.full((), self.candidates, dtype)), inside.any()
        u = random.uniform(key, (self.candidates, size)).astype(dtype)
        thetas, log_weights = jax.vmap(self._candidate)(jnp.minimum(u, 1 - jnp.finfo(dtype).epsneg))
        log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
        gumbel = -jnp.log(random.exponential(key, (self.candidates,), 1))
        ok = jnp.isfinite(log_weights.max())
        effective = 1 / jnp.sum(jax.nn.softmax(log_weights) ** 2)
        theta = jnp.where(ok, thetas[jnp.argmax(log_weights + gumbel)], jnp.nan)
        return (theta, jnp.where(ok, effective, 0)), ok

    def _candidate(self, u: Array) -> tuple[Array, Array]:
        """Draw each entry within its bounds given those before it (the GHK method)."""
        lower, upper = self.target.space.box

        def next_entry(i: Array, state: PyTree) -> tuple[Array, Array]:
            e, log_mass = state
            gaps = jnp.array([lower[i], upper[i]]) - self.mean[i] - self.factor[i] @ e
            ends = gaps / self.factor[i, i]
            below, above = special.normal_tails(jnp.clip(ends, -1e6, 1e6))
            mass = log_difference((below[0], above[0]), (below[1], above[1]))
            inside = jnp.exp(mass)
            shares = jnp.exp(below[0]) + u[i] * inside, jnp.exp(above[1]) + (1 - u[i]) * inside
            # So far out that the mass underflows, the tail is exponential.
            near = ends[jnp.argmin(jnp.abs(ends))]
            usual = jnp.exp(mass) > jnp.finfo(u.dtype).tiny ** _UNDERFLOWING
            value = jnp.where(usual, normal_quantile(*shares), near - jnp.log(u[i]) / near)
            return e.at[i].set(jnp.clip(value, *ends)), log_mass + mass

        e, log_mass = lax.fori_loop(
            0, len(u), next_entry, (jnp.zeros_like(u), jnp.zeros((), u.dtype))
        )
        weight = self.target.log_prob(self.offset + self.turn @ e, None)[0] + e @ e / 2 + log_mass
        return jnp.clip(self.mean + self.factor @ e, lower, upper), weight

    @property
    def size(self) -> int:
        return self.candidates * len(self.mean)


@compiled
def approximate(
    problem: Problem, theta: Array, errors: Errors, dispersion: Array, prior: Program | None
) -> GaussianDraws:
    """The job that draws from the approximation, with its candidates centred on the posterior."""
    space = confined(problem).space
    pressure = jnp.where(space.on_bound(theta), jax.grad(problem.cost)(theta) / dispersion, 0)
    loose = _UNDETERMINED * errors.null / errors.scale[:, None]
    rough = jnp.where(errors.unavailable, jnp.where(pressure != 0, pressure**-2, 1), 0)
    # The draws feel the bounds for themselves, so the errors' allowance for them is taken out.
    pushed = errors.inverse * errors.pressure**0.5
    spare = jnp.eye(len(theta), dtype=theta.dtype) - errors.pressure[:, None] ** 0.5 * pushed
    spectrum = Spectrum.of(spare, None, jnp.ones_like(theta), jnp.ones(len(theta), bool))
    released = pushed @ spectrum.whitener
    root = covariance_root(
        (errors.inverse + released @ released.T + loose @ loose.T) * dispersion + jnp.diag(rough)
    )
    target = Target(theta, root, -pressure @ root, prior, space)
    offset = target.peak
    spread: Array = jnp.eye(len(theta), dtype=theta.dtype)
    if prior is not None:
        found = mode_of(
            target, jnp.zeros_like(theta), Effort(careful=True, tolerance=1e-3, iterations=200)
        )
        assert found.expansion is not None
        narrowed = covariance_root(jnp.linalg.inv(found.expansion.curvature))
        offset, spread = select(found.success, (found.theta, narrowed), (offset, spread))
    basis, triangle = jnp.linalg.qr((root @ spread).T)
    signs = jnp.where(jnp.diag(triangle) < 0, -1, 1)
    return GaussianDraws(
        target, target.theta(offset), triangle.T * signs, offset, spread @ basis * signs
    )
