"""Bootstraps of large fits and of statistics."""

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.large.common import (
    X100,
    ByHand,
    counts,
    design,
    gauss_newton,
    job,
    keys,
    mapped,
    peak,
    peak_fit,
    picks,
    rng,
    same_spread,
    size,
    supernovae,
)


def by_chords(fit, X, y, slope, count, label=None):
    """Four steps by the fit's own curvature. `slope` is that of a row's log-likelihood."""
    columns = X.shape[1]

    def one(key, X, y, beta, cov, label):
        w = counts(key, len(y)) if label is None else counts(key, groups)[label]
        return jax.lax.fori_loop(0, 4, lambda _, b: b + cov @ ((w * slope(y, X @ b)) @ X), beta)

    groups = None if label is None else int(label.max()) + 1
    shared = (X, y, fit.theta[:columns], fit.cov[:columns, :columns], label)
    return mapped(one, keys(count), size(50, 50, 500), *shared)


def logistic_slope(y, eta):
    return y - jax.nn.sigmoid(eta)


def logistic_fit(n, columns):
    X, table, formula = design(n, columns)
    y = (rng.random(n) < 1 / (1 + np.exp(-X @ rng.normal(0, 0.2, columns)))).astype(float)
    return gj.glm(formula, table.assign(y=y), "binomial"), X, y


def linear_fit(n, columns, shifts=0.0):
    X, table, formula = design(n, columns)
    y = X.sum(1) + shifts + rng.normal(size=n) * (1 + np.abs(X[:, 1]))
    return gj.ols(formula, table.assign(y=y)), X, y


@job
def logistic_bootstrap():
    count = size(100, 500, 2000)
    fit, X, y = logistic_fit(size(5000, 20_000, 200_000), 40)
    hand = by_chords(fit, X, y, logistic_slope, count)
    return lambda: gj.bootstrap(fit, count).values, hand, same_spread


@job
def poisson_bootstrap():
    n = size(2000, 50_000, 500_000)
    count = size(100, 500, 2000)
    X, table, formula = design(n, 6)
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.3, 6))).astype(float)
    fit = gj.glm(formula, table.assign(y=y), "poisson")
    hand = by_chords(fit, X, y, lambda y, eta: y - jnp.exp(eta), count)
    return lambda: gj.bootstrap(fit, count).values, hand, same_spread


@job
def gamma_bootstrap():
    """Ours refits the shape too."""
    n = size(2000, 30_000, 300_000)
    count = size(100, 500, 2000)
    X, table, formula = design(n, 15)
    y = rng.gamma(3, np.exp(X @ rng.normal(0, 0.2, 15)) / 3)
    fit = gj.glm(formula, table.assign(y=y), "gamma", link="log")
    hand = by_chords(fit, X, y, lambda y, eta: fit.theta[-1] * (y * jnp.exp(-eta) - 1), count)
    return lambda: gj.bootstrap(fit, count).values[:, :15], hand, same_spread


@job
def logistic_clusters():
    n = size(4000, 50_000, 500_000)
    count = size(100, 500, 2000)
    fit, X, y = logistic_fit(n, 12)
    label = rng.integers(0, 400, n)
    hand = by_chords(fit, X, y, logistic_slope, count, label)
    return lambda: gj.bootstrap(fit, count, clusters=label).values, hand, same_spread


@job
def cluster_bootstrap():
    n = size(5000, 100_000, 1_000_000)
    groups = size(200, 1000, 1000)
    count = size(100, 500, 2000)
    label = rng.integers(0, groups, n)
    fit, X, y = linear_fit(n, 20, rng.normal(size=groups)[label])

    def run(keys, Z, label):
        sums = jax.ops.segment_sum(Z[:, :, None] * Z[:, None, :], label, groups)
        total = jnp.tensordot(jax.vmap(lambda key: counts(key, groups))(keys) * 1.0, sums, 1)
        return jnp.linalg.solve(total[:, :-1, :-1], total[:, :-1, -1:])[..., 0]

    hand = ByHand(run, (keys(count), np.column_stack([X, y]), label))
    return lambda: gj.bootstrap(fit, count, clusters=label).values, hand, same_spread


@job
def linear_bootstrap():
    count = size(100, 500, 2000)
    fit, X, y = linear_fit(size(3000, 50_000, 500_000), 25)
    hand = by_chords(fit, X, y, lambda y, eta: (y - eta) / fit.scale**2, count)
    return lambda: gj.bootstrap(fit, count).values, hand, same_spread


def by_residuals(kind, draw):
    count = size(100, 2000, 10_000)
    fit, X, y = linear_fit(size(3000, 50_000, 500_000), 20)

    def one(key, residuals, solver, beta):
        return beta + solver @ draw(key, residuals)

    shared = (y - X @ fit.theta, np.linalg.pinv(X), fit.theta)
    hand = mapped(one, keys(count), size(50, 50, 200), *shared)
    return lambda: gj.bootstrap(fit, count, kind=kind).values, hand, same_spread


@job
def wild_bootstrap():
    return by_residuals("wild", lambda key, e: e * jax.random.rademacher(key, e.shape))


@job
def residual_bootstrap():
    return by_residuals("residuals", lambda key, e: e[picks(key, len(e))])


@job
def curve_bootstrap():
    fit, _ = peak_fit()
    count = size(1000, 200_000, 2**22)

    def one(key):
        y = peak(X100, *fit.theta) + 0.5 * jax.random.normal(key, (100,))
        return gauss_newton(lambda p: peak(X100, *p) - y, jnp.asarray(fit.theta), 3)

    hand = mapped(one, keys(count), size(500, 500, 2**18))
    return lambda: gj.bootstrap(fit, count, kind="parametric").values, hand, same_spread


@job
def supernova_bootstrap():
    fit, magnitude, y, root = supernovae()
    count = size(100, 1000, 50_000)

    def one(key, whiten):
        white = whiten @ magnitude(*fit.theta) + jax.random.normal(key, y.shape)
        return gauss_newton(lambda p: whiten @ magnitude(*p) - white, jnp.asarray(fit.theta), 4)

    hand = mapped(one, keys(count), size(50, 100, 5000), np.linalg.inv(root))
    return lambda: gj.bootstrap(fit, count).values, hand, same_spread


def of_statistic(ours, function, columns, count):
    def one(key, *columns):
        rows = picks(key, len(columns[0]))
        return function(*(column[rows] for column in columns))

    def run():
        return gj.bootstrap_statistic(ours, columns, n_resamples=count).values[:, 0]

    return run, mapped(one, keys(count), size(10, 10, 500), *columns), same_spread


@job
def mean_bootstrap():
    x = rng.lognormal(size=size(5000, 100_000, 1_000_000))
    return of_statistic("mean", jnp.mean, (x,), size(100, 2000, 10_000))


@job
def median_bootstrap():
    x = rng.lognormal(size=size(5000, 20_000, 200_000))
    return of_statistic("median", jnp.median, (x,), size(100, 1000, 10_000))


@job
def auc_bootstrap():
    n = size(1000, 10_000, 100_000)
    label = (rng.random(n) < 0.3).astype(float)

    def auc(score, label):
        ranked = label[jnp.argsort(score)]
        return jnp.sum(ranked * jnp.cumsum(1 - ranked)) / (label.sum() * (1 - label).sum())

    return of_statistic(auc, auc, (rng.normal(size=n) + label, label), size(100, 1000, 10_000))
