"""Profile scans in two parameters."""

import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.large.common import (
    START,
    X100,
    events,
    gauss_newton,
    job,
    log_density,
    mapped,
    mesh,
    newton,
    peak,
    peak_fit,
    same_values,
    size,
    supernovae,
)


def around(fit, names, reach, side):
    steps = np.linspace(-reach, reach, side)
    return {name: fit.params[name] + fit.stderr[name] * steps for name in names}


@job
def supernova_scan():
    fit, magnitude, y, root = supernovae()
    side = size(10, 40, 256)
    grid = {"om": np.linspace(0.1, 0.5, side), "w": np.linspace(-1.6, -0.6, side)}

    def one(held, whiten):
        def residuals(p):
            return whiten @ (magnitude(*held, *p) - y)

        best = gauss_newton(residuals, jnp.asarray(fit.theta[2:]), 2)
        return jnp.sum(residuals(best) ** 2) - fit.chi2

    hand = mapped(one, mesh(grid), size(50, 200, 16384), np.linalg.inv(root))
    return lambda: gj.scan(fit, grid).delta_chi2, hand, same_values


@job
def grid_scan():
    fit, y = peak_fit()
    grid = around(fit, ("a", "mu"), 5, size(30, 400, 2048))

    def one(held):
        def residuals(p):
            return (peak(X100, *held, *p) - y) / 0.5

        best = gauss_newton(residuals, jnp.asarray(fit.theta[2:]), 4)
        return jnp.sum(residuals(best) ** 2) - fit.chi2

    hand = mapped(one, mesh(grid), size(100, 500, 2**19))
    return lambda: gj.scan(fit, grid).delta_chi2, hand, same_values


@job
def unbinned_scan():
    x = events(size(2000, 20_000, 1_000_000))
    fit = gj.mle(log_density, x, START)
    grid = around(fit, ("mu", "f"), 4, size(6, 20, 48))

    def one(held, x):
        def cost(p):
            return -log_density({"mu": held[0], "f": held[1], "s": p[0], "k": p[1]}, x).sum()

        best = newton(cost, jnp.array([fit.params["s"], fit.params["k"]]), 2)
        return 2 * (cost(best) + fit.loglik)

    hand = mapped(one, mesh(grid), size(4, 4, 96), x)
    return lambda: gj.scan(fit, grid).delta_chi2, hand, same_values
