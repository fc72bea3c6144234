"""The No-U-Turn sampler from blackjax, started and preconditioned from a fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program
from gofjax.fitting.core.job import FitJob
from gofjax.inputs.extras import require
from gofjax.model.capabilities.scale import NO_LIKELIHOOD, estimates_scale, is_quasi
from gofjax.model.capabilities.support import confined
from gofjax.model.problem import Problem
from gofjax.numerics.bijections import constrain, unconstrain
from gofjax.numerics.linalg import covariance_root

# Above Stan's 0.8, for fewer divergences at little cost in few dimensions.
_ACCEPTANCE = 0.9


@record
class Chains(FitJob):
    """Chain i starts from `starts[i]`, in coordinates z where the posterior is nearly standard."""

    problem: Problem
    prior: Program | None
    centre: Array
    root: Array
    starts: Array
    warmup: int = static()
    length: int = static()
    random = False
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        blackjax = require("blackjax", "mcmc")
        warming, sampling = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, self._log_density, target_acceptance_rate=_ACCEPTANCE
        )
        (state, tuning), _ = adaptation.run(warming, self.starts[index], num_steps=self.warmup)
        kernel = blackjax.nuts(self._log_density, **tuning)

        def step(state: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
            state, info = kernel.step(key, state)
            return state, (self._theta(state.position), info.is_divergent)

        _, outputs = lax.scan(step, state, jax.random.split(sampling, self.length))
        return outputs, jnp.isfinite(state.logdensity)

    def _theta(self, z: Array) -> Array:
        return constrain(
            (self.centre + self.root @ z).astype(self.centre.dtype), *self.problem.space.box
        )

    def _log_density(self, z: Array) -> Array:
        problem = self.problem
        u = (self.centre + self.root @ z).astype(self.centre.dtype)
        box = problem.space.box
        theta, stretch = jax.jvp(lambda u: constrain(u, *box), (u,), (jnp.ones_like(u),))
        cost = problem.cost(theta)
        if estimates_scale(problem):  # integrated out under the prior 1 / scale
            cost = problem.rows / 2 * jnp.log(cost)
        prior = 0.0 if self.prior is None else self.prior(problem.space.unpack(theta))
        total = prior - cost + jnp.sum(jnp.log(jnp.abs(stretch)))
        return jnp.where(jnp.isnan(total), -jnp.inf, total).astype(z.dtype)


@compiled
def chains_from(
    problem: Problem, prior: Program | None, rough: Array, *, warmup: int, length: int
) -> Chains:
    """Chains that start at, and take their metric from, rough draws of the posterior."""
    if is_quasi(problem):
        raise ValueError(NO_LIKELIHOOD)
    problem = confined(problem)
    u = unconstrain(rough, *problem.space.box)
    good = jnp.isfinite(u).all(1) & jnp.isfinite(lax.map(problem.cost, rough))
    u = u[jnp.nonzero(good, size=len(u), fill_value=jnp.argmax(good))[0]]
    centre = u.mean(0)
    root = covariance_root(jnp.atleast_2d(jnp.cov(u.T)))
    starts = jnp.linalg.solve(root, (u - centre).T).T
    return Chains(problem, prior, centre, root, starts.astype(float), warmup, length)


def diagnose(thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and the effective sample size, for an array by chain, draw and parameter."""
    diagnostics = require("blackjax", "mcmc").diagnostics
    half = thetas.shape[1] // 2
    split = np.concatenate([thetas[:, :half], thetas[:, half : 2 * half]])
    measures = (diagnostics.potential_scale_reduction, diagnostics.effective_sample_size)
    r_hat, size = (np.atleast_1d(jax.jit(measure)(split)) for measure in measures)
    return r_hat, size
