import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from gofjax.numerics import counting, elementary, linalg, random, samplers, tails
from tests.reference import hard_case

KEY, N = jax.random.key(1), 400_000
poisson = jax.jit(lambda mean: samplers.poisson(KEY, mean, (N,)))
binomial = jax.jit(lambda trials, p: samplers.binomial(KEY, trials, p, (N,)))


def assert_follows(draws, law):
    """Pearson's test in up to 200 cells cut at the law's own quantiles."""
    cuts = np.unique(law.ppf(np.linspace(0.0005, 0.9995, 200)))
    cuts = cuts[law.sf(cuts) > 1e-5]
    observed = np.bincount(np.searchsorted(cuts, np.asarray(draws)), minlength=len(cuts) + 1)
    expected = len(draws) * np.diff([0, *law.cdf(cuts), 1])
    assert stats.chisquare(observed, expected).pvalue > 1e-4


@pytest.mark.parametrize("mean", [0.01, 0.3, 4, 30, 63.9, 64, 300, 1e4, 1e8])
def test_poisson_has_the_right_law(mean):
    assert_follows(poisson(float(mean)), stats.poisson(mean))


@pytest.mark.parametrize("mean", [*hard_case("S31")[0]["rates"], 1e12, 1e15])
def test_poisson_keeps_its_spread_at_any_mean(mean):
    draws = np.asarray(poisson(mean))
    z = (draws - mean) / np.sqrt(mean)
    assert_allclose([z.mean(), z.var(), (draws % 2).mean()], [0, 1, 0.5], atol=0.008)


def test_invalid_rates_give_nan():
    draws = samplers.poisson(KEY, jnp.array([np.nan, np.inf, -1, 0]))
    assert np.isnan(draws[:3]).all() and draws[3] == 0


@pytest.mark.parametrize(
    ("trials", "p"),
    [(1, 0.3), (12, 1 / 3), (31, 0.5), (32, 0.5), (500, 0.97), (1e9, 1e-8), (1e9, 0.4)],
)
def test_binomial_has_the_right_law(trials, p):
    assert_follows(binomial(float(trials), p), stats.binom(int(trials), p))


def test_multinomial_has_the_right_moments():
    p = np.array([0.5, 0, 0.3, 0.199, 0.001, 0])
    keys = jax.random.split(KEY, 100_000)
    draws = np.asarray(jax.jit(jax.vmap(lambda k: samplers.multinomial(k, 200, 3 * p)))(keys))
    assert (draws.sum(1) == 200).all() and not draws[:, p == 0].any()
    assert_allclose(draws.mean(0), 200 * p, rtol=0.03)
    assert_allclose(np.cov(draws.T), 200 * (np.diag(p) - np.outer(p, p)), rtol=0.03, atol=0.04)


def test_normals_are_normal_and_independent_across_keys_and_positions():
    assert_follows(random.normal(KEY, (2_000_000,)), stats.norm)
    neighbours = jax.vmap(jax.random.key)(jnp.arange(100_000))
    draws = np.asarray(jax.vmap(lambda k: random.normal(k, (6,)))(neighbours))
    pairs = np.hstack([draws[1:], draws[:-1], draws[1:] ** 2])
    assert np.abs(np.corrcoef(pairs.T) - np.eye(18)).max() < 0.015


@given(st.floats(1e-300, 1e300) | st.floats(0.999, 1.001))
def test_log_is_accurate(x):
    assert_allclose(elementary.log(x), np.log(x), rtol=6e-16)


def test_log_at_its_edges():
    assert_allclose(
        elementary.log(jnp.array([0, np.inf, -1, np.nan])), [-np.inf, np.inf, np.nan, np.nan]
    )


@pytest.mark.parametrize(("k", "mean"), [(0, 2), (3, 0.1), (2.5, 3), (16, 20), (1e14, 1e14 + 1e7)])
def test_poisson_log_probability(k, mean):
    with mpmath.workdps(50):
        exact = k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)
    assert_allclose(counting.log_poisson(jnp.array(float(k)), float(mean)), float(exact), rtol=1e-9)


@pytest.mark.parametrize(
    ("x", "df"), [(3, 2), (0.5, 1), (30, 7), (990, 1), (50, 40), (2000, 5), (1e6, 1), (2e4, 1e4)]
)
def test_chi2_tail_stays_finite(x, df):
    exact = mpmath.log(mpmath.gammainc(df / 2, x / 2, regularized=True))
    assert_allclose(tails.chi2_log_sf(x, df), float(exact), rtol=1e-11)


@pytest.mark.parametrize("size", [1, 3, 8, 9])
def test_definite_solve(size):
    root = np.random.default_rng(size).normal(size=(size + 2, size))
    solved, pivot = linalg.solve_definite(jnp.array(root.T @ root), jnp.ones(size))
    assert_allclose(root.T @ root @ solved, 1)
    assert pivot > 0
    assert not linalg.solve_definite(jnp.array(-root.T @ root), jnp.ones(size))[1] > 0


def drawn(sampler, count):
    return np.asarray(jax.jit(jax.vmap(sampler))(jax.random.split(jax.random.key(0), count)))


@pytest.mark.parametrize("total", [0, 5, 33, 400, 1e12])
def test_a_multinomial_of_many_cells(total):
    shares = np.append(np.tile([0, 1.0, 0.02, 3], 12), [40, 0])
    p, counts = (
        shares / shares.sum(),
        drawn(lambda k: samplers.multinomial(k, total, shares), 20_000),
    )
    assert (counts.sum(1) == total).all() and not counts[:, p == 0].any()
    if total:
        covariance, spread = total * (np.diag(p) - np.outer(p, p)), np.sqrt(total * p * (1 - p))
        assert np.all(np.abs(counts.mean(0) - total * p) <= 4.5 * spread / 20_000**0.5)
        pair = np.ix_([3, -2], [3, -2])
        assert np.allclose(
            np.cov(counts.T)[pair], covariance[pair], 0, 0.05 * np.outer(*[spread[[3, -2]]] * 2)
        )


@pytest.mark.parametrize("total", [1.7e5, 1e7, 1e13])
def test_a_wide_hypergeometric(total):
    good, taken = 0.5 * total, 0.45 * total
    counts = drawn(lambda k: samplers.hypergeometric(k, good, total - good, taken), 200_000)
    # Its skewness is 0 here, and its excess kurtosis about 1 / variance.
    z = (counts - taken / 2) / np.sqrt(taken / 4 * (total - taken) / (total - 1))
    assert (counts % 1 == 0).all() and stats.kstest(z, "norm").statistic < 0.006
    assert abs(z.mean()) < 0.01 and abs(z.var() - 1) < 0.015 and abs(stats.kurtosis(z)) < 0.05


@pytest.mark.parametrize("n", [1000, 1001, 9216, 40_000])
def test_the_counts_of_a_resample_are_multinomial(n):
    keys = jax.random.split(jax.random.key(n), 2_000_000 // n)
    counts = np.asarray(jax.jit(jax.vmap(lambda k: samplers.resample_counts(k, n, float)))(keys))
    assert np.all(counts.sum(1) == n)
    seen = np.bincount(np.minimum(counts, 7).astype(int).ravel())
    chances = np.diff(stats.binom.cdf([-1, *range(7), n], n, 1 / n))
    assert stats.chisquare(seen, chances * counts.size).pvalue > 1e-3
    # No row is favoured, and each sum has the variance of draws with replacement.
    assert stats.chisquare(counts.sum(0)).pvalue > 1e-3
    tenths = counts[:, : n // 10 * 10].reshape(len(counts), 10, -1).sum(2)
    assert abs(tenths.var() / (0.09 * n) - 1) < 4 * (2 / tenths.size) ** 0.5
