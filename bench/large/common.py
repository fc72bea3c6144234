"""What the large jobs share: their sizes, their data, and the tools of the hand-written side.

Both sides work in float64, make their own draws and bring the answer back to NumPy. The
hand-written side checks nothing, takes a fixed number of steps, and has its data on the device.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import gofjax as gj

JOBS = {}
rng = np.random.default_rng(0)


@dataclasses.dataclass
class Sizes:
    """Which sizes the jobs take. `small` ones only show that a job runs and agrees."""

    # Whether to take an accelerator's, even where there is none.
    accelerator: bool = False
    small: bool = False

    def __call__(self, small, on_cpu, on_accelerator):
        if self.small:
            return small
        return on_accelerator if self.accelerator or jax.default_backend() != "cpu" else on_cpu


size = Sizes()


@dataclasses.dataclass
class ByHand:
    """A compiled function and its arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __post_init__(self):
        self.function = jax.jit(self.function)
        self.arguments = jax.device_put(self.arguments)

    def __call__(self):
        return np.asarray(self.function(*self.arguments))


def job(make):
    """`make()` gives our call, the hand-written one, and a test of whether their answers agree."""
    JOBS[make.__name__] = make
    return make


def mapped(one, inputs, batch, *shared):
    def each(inputs, *shared):
        return jax.lax.map(lambda own: one(own, *shared), inputs, batch_size=batch)

    return ByHand(each, (inputs, *shared))


def same_spread(ours, hand):
    """For replicates with different draws: within five Monte Carlo errors."""
    return np.max(np.abs(np.nanstd(ours, 0) / np.std(hand, 0) - 1)) < 5 / len(hand) ** 0.5


def same_values(ours, hand):
    return np.nanquantile(np.abs(np.ravel(ours) - np.ravel(hand)), 0.99) < 0.01


def keys(count):
    return jax.random.split(jax.random.key(1), count)


def picks(key, n):
    return jax.random.randint(key, (n,), 0, n, dtype=jnp.int32)


def counts(key, n):
    return jnp.zeros(n, jnp.int32).at[picks(key, n)].add(1)


def mesh(grid):
    return jnp.stack(jnp.meshgrid(*grid.values(), indexing="ij"), -1).reshape(-1, len(grid))


def gauss_newton(residuals, start, steps):
    def step(_, p):
        J = jax.jacfwd(residuals)(p)
        return p - jax.scipy.linalg.solve(J.T @ J, J.T @ residuals(p), assume_a="pos")

    return jax.lax.fori_loop(0, steps, step, start)


def newton(cost, start, steps):
    def step(_, p):
        return p - jnp.linalg.solve(jax.jacfwd(jax.jacfwd(cost))(p), jax.jacfwd(cost)(p))

    return jax.lax.fori_loop(0, steps, step, start)


def design(rows, columns):
    """A matrix with an intercept, its other columns as a table, and their formula."""
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    table = pd.DataFrame(X[:, 1:], columns=[f"x{j}" for j in range(1, columns)])
    return X, table, "y ~ " + " + ".join(table.columns)


X100 = np.linspace(-5, 5, 100)
TRUTH = np.array([10.0, 0.2, 1.1, 2.0])


def peak(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


def peaks(*count):
    return np.asarray(peak(X100, *TRUTH)) + rng.normal(0, 0.5, (*count, 100))


def peak_fit():
    y = peaks()
    return gj.curve_fit(peak, X100, y, list(TRUTH), sigma=0.5), y


START = {"mu": 3.03, "s": 0.32, "f": 0.21, "k": 0.48}


def log_density(p, x):
    signal = jax.scipy.stats.norm.pdf(x, p["mu"], p["s"])
    return jnp.log(p["f"] * signal + (1 - p["f"]) * p["k"] * jnp.exp(-p["k"] * x))


def events(n):
    return np.where(rng.random(n) < 0.2, rng.normal(3, 0.3, n), rng.exponential(2, n))


def supernovae():
    """A fit to 1,500 magnitudes with a dense covariance, its model, the data and their factor."""
    n = size(300, 1500, 1500)
    z = np.sort(rng.uniform(0.02, 1.5, n))
    stretch = rng.normal(size=n)
    colour = rng.normal(0, 0.1, n)
    shifts = rng.normal(0, 0.005, (n, 30))
    steps = np.linspace(0, 1.5, 151)
    cov = 0.12**2 * np.eye(n) + shifts @ shifts.T
    root = np.linalg.cholesky(cov)

    def magnitude(z, om, w, M, alpha, beta):
        slope = (om * (1 + steps) ** 3 + (1 - om) * (1 + steps) ** (3 + 3 * w)) ** -0.5
        distance = jnp.concatenate([jnp.zeros(1), jnp.cumsum(slope[1:] + slope[:-1]) * 0.005])
        modulus = 5 * jnp.log10((1 + z) * jnp.interp(z, steps, distance))
        return modulus + M - alpha * stretch + beta * colour

    y = np.asarray(magnitude(z, 0.3, -1, 24, 0.14, 3)) + root @ rng.normal(size=n)
    start = {"om": 0.3, "w": -1, "M": 24, "alpha": 0.1, "beta": 3}
    fit = gj.curve_fit(magnitude, z, y, start, sigma=cov)
    return fit, lambda *p: magnitude(z, *p), y, root
