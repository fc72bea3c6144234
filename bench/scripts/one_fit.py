import jax.numpy as jnp

import gofjax as gj
from bench.scripts import data


def model(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


fit = gj.curve_fit(model, *data.peak(100), data.START)
print(fit)
data.answer(fit.theta, fit.flat_stderr)
