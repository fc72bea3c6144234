"""One large fit, many small ones, and derivatives through fits inside the caller's `jit`."""

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.large.common import (
    START,
    X100,
    ByHand,
    events,
    gauss_newton,
    job,
    log_density,
    mapped,
    newton,
    peak,
    peaks,
    same_values,
    size,
)

GUESS = [9.0, 0.0, 1.0, 1.0]


@job
def many_curves():
    ys = jnp.asarray(peaks(size(1000, 100_000, 2**20)))

    def one(y):
        def residuals(p):
            return (peak(X100, *p) - y) / 0.5

        best = gauss_newton(residuals, jnp.array(GUESS), 6)
        J = jax.jacfwd(residuals)(best)
        return best / jnp.sqrt(jnp.diag(jnp.linalg.inv(J.T @ J)))

    def ours():
        fits = gj.fit_many(lambda y: gj.curve_fit(peak, X100, y, GUESS, sigma=0.5), ys)
        return np.asarray(fits.theta / fits.flat_stderr)

    return ours, mapped(one, ys, size(500, 500, 2**18)), same_values


@job
def unbinned_fit():
    x = jnp.asarray(events(size(50_000, 1_000_000, 20_000_000)))

    def hand(x):
        def cost(p):
            return -log_density(dict(zip(START, p, strict=True)), x).sum()

        return newton(cost, jnp.array(list(START.values())), 6)

    def ours():
        fit = gj.mle(log_density, x, START)
        return np.array([fit.params[name] for name in START])

    return ours, ByHand(hand, (x,)), same_values


def through_fits(derivative):
    """A derivative of a loss through a batch of fits. The peer is optimistix."""
    import optimistix as optx

    ys = jnp.asarray(peaks(size(16, 256, 4096)))
    start = jnp.array(GUESS)
    solver = optx.LevenbergMarquardt(1e-8, 1e-8)

    def ours(y):
        return gj.curve_fit(peak, X100, y, start, sigma=0.5).theta

    def theirs(y):
        return optx.least_squares(
            lambda p, y: peak(X100, *p) - y, solver, start, y, throw=False
        ).value

    def step(solve):
        def loss(gain):
            return 100 * jnp.mean(jax.vmap(solve)(ys * gain)[:, 2] ** 2)

        return ByHand(derivative(loss), (np.ones(100),))

    return step(ours), step(theirs), same_values


@job
def training_step():
    return through_fits(jax.grad)


@job
def curvature_step():
    """A product of the loss's Hessian with a vector."""
    return through_fits(lambda loss: lambda gain: jax.jvp(jax.grad(loss), (gain,), (X100,))[1])
