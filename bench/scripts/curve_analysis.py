import jax.numpy as jnp

import gofjax as gj
from bench.scripts import data


def model(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


fit = gj.curve_fit(model, *data.peak(100), data.START)
print(fit)
intervals = gj.conf_int(fit, 0.95, method="profile")
print(intervals)
draws = gj.bootstrap(fit, 9999, kind="cases")
print(draws)
data.answer([intervals[name] for name in data.START], draws.flat_stderr)
