"""Counts with more zeros than their family gives."""

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.distributions.base.family import Family, Limits, Moments, Params, Settle
from gofjax.distributions.mixture import log_mix
from gofjax.distributions.wrappers import Wrapper
from gofjax.engine.base.records import Array, Number, record
from gofjax.numerics import random, weighted
from gofjax.numerics.elementary import both_tails, log1p
from gofjax.numerics.special import Tails

# Steps of the EM algorithm, which only has to find a start.
_EM_STEPS = 12


@record
class ZeroInflated(Wrapper):
    """0 with the chance `zero`, and otherwise a count from `inner`, which may be 0 too."""

    inner: Family

    @property
    def name(self) -> str:
        return f"zero_inflated_{self.inner.name}"

    @property
    def limits(self) -> Limits:
        return self.inner.limits | {"zero": (0.0, 1.0)}

    def support(self, p: Params) -> tuple[Number, Number]:
        return 0.0, self.inner.support(p)[1]

    def density(self, x: Array, p: Params) -> Array:
        logs = [jnp.where(x == 0, 0, -jnp.inf).astype(x.dtype), self.inner.masked_density(x, p)]
        return log_mix([p["zero"], 1 - p["zero"]], logs)

    def tails(self, x: Array, p: Params) -> Tails:
        lower, upper = self.inner.masked_tails(x, p)
        lower = log_mix([p["zero"], 1 - p["zero"]], [jnp.zeros_like(lower), lower])
        upper += log1p(-p["zero"])
        return both_tails(jnp.minimum(lower, upper), lower < upper)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        first, second = jax.random.split(key)
        extra = random.uniform(first, shape) < p["zero"]
        return jnp.where(extra, 0, self.inner.draw(second, p, shape))

    def shape_moments(self, p: Params) -> Moments:
        mean, v, skewness, kurtosis = self.inner.shape_moments(p)
        zero = p["zero"]
        rest = 1 - p["zero"]
        m3 = skewness * v**1.5
        # from the whole mean to that of each part
        up = zero * mean
        down = rest * mean
        second = rest * (v + up**2) + zero * down**2
        third = rest * (m3 + 3 * v * up + up**3) - zero * down**3
        fourth = rest * ((kurtosis + 3) * v**2 + 4 * m3 * up + 6 * v * up**2 + up**4)
        return down, second, third / second**1.5, (fourth + zero * down**4) / second**2 - 3

    def moment_limit(self, p: Params) -> Number:
        return self.inner.moment_limit(p)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        """Expectation-maximisation, from half of the zeros being extra."""
        zeros = weighted.mean((x == 0).astype(x.dtype), w * jnp.ones_like(x))

        def given(extra: Array) -> Params:
            own = w * jnp.where(x == 0, 1 - extra, 1) / (1 - extra * zeros)
            return self.inner.estimate(x, own, settle) | {"zero": settle("zero", extra * zeros)}

        def improve(_: int, p: Params) -> Params:
            usual = (1 - p["zero"]) * jnp.exp(self.inner.masked_density(jnp.zeros((), x.dtype), p))
            return given(jnp.where(p["zero"] > 0, p["zero"] / (p["zero"] + usual), 0))

        first = 0.5 if self.inner.support(dict.fromkeys(self.limits, zeros))[0] == 0 else 1.0
        return lax.fori_loop(0, _EM_STEPS, improve, given(jnp.asarray(first, x.dtype)))
