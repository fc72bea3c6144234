import jax.numpy as jnp

import gofjax as gj
from bench.scripts import data


def expected(s, b, t):
    return s * jnp.exp(-(((data.ENERGY - 5) / 0.4) ** 2) / 2) + b * jnp.exp(-data.ENERGY / t)


fit = gj.fit_counts(expected, data.counts(), {"s": 5, "b": 30, "t": 3}, bounds={"s": (0, None)})
print(fit)
intervals = gj.conf_int(fit, 0.95, method="profile")
print(intervals)
ratio = gj.lr_test(fit, {"s": 0})
print(ratio)
test = gj.gof(fit, "deviance", method="simulate", n_resamples=9999)
print(test)
data.answer([intervals[name] for name in "sbt"], ratio.statistic, test.statistic, test.pvalue)
