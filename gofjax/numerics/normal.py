"""The normal law for results: by scipy in a direct call, and by JAX under a transform."""

import jax.numpy as jnp
from jax.scipy import special as traced
from scipy import special

from gofjax.engine.base.arrays import ByOperands

erf = ByOperands(special.erf, traced.erf)
ndtr = ByOperands(special.ndtr, traced.ndtr)
ndtri = ByOperands(special.ndtri, traced.ndtri)
ndtri_exp = ByOperands(special.ndtri_exp, lambda log_p: traced.ndtri(jnp.exp(log_p)))
