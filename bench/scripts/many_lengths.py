import jax.numpy as jnp

import gofjax as gj
from bench.scripts import data


def model(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


fits = [gj.curve_fit(model, x, y, data.START) for x, y in data.peaks()]
data.answer([fit.theta for fit in fits], [fit.flat_stderr for fit in fits])
