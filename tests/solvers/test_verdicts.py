"""A fit succeeds exactly when it is at a finite optimum, judged by methods that share no code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import gofjax as gj
from gofjax.model.capabilities.cases import resampled

pytestmark = [
    pytest.mark.usefixtures("both_ways"),
    pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning"),
]


def logistic(b, data):
    eta = data[0] @ b
    return data[1] * eta - jnp.logaddexp(0, eta)


def is_separated(X, y):
    """Whether some direction moves no row the wrong way and some row the right way."""
    signed = X / np.abs(X).max(0) * (2 * y - 1)[:, None]
    return optimize.linprog(-signed.sum(0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-7


def small_studies(count):
    rng, rows = default_rng(0), 14
    group = np.arange(rows) < 3
    Xs = np.array([np.c_[np.ones(rows), rng.normal(50, 20, rows), ~group] for _ in range(count)])
    Xs[::2, :, 2] = group  # so the separated group is the reference in half of them
    chance = 1 / (1 + np.exp(-(Xs[:, :, 1] - 50) / 12))
    return Xs, 1.0 * (rng.random(chance.shape) < chance)


@pytest.mark.slow
@pytest.mark.parametrize("many", [False, True])
def test_separation_is_found_where_linear_programming_finds_it(many):
    Xs, ys = small_studies(200)

    def fit_one(X, y):
        return gj.mle(logistic, (X, y), np.zeros(3))

    status = (
        gj.fit_many(fit_one, Xs, ys).status if many else [f.status for f in map(fit_one, Xs, ys)]
    )
    separated = np.array(list(map(is_separated, Xs, ys)))
    assert 0.2 < separated.mean() < 0.8
    assert_array_equal(status, np.where(separated, gj.Status.NO_FINITE_OPTIMUM, 0))


def test_one_separated_row_among_many_is_found_and_a_bound_stops_it():
    rng = default_rng(4)
    X = np.c_[np.ones(300), rng.normal(100, 30, (300, 4)), np.arange(300) == 7]
    y = (rng.random(300) < 0.4) * (1.0 - X[:, -1])
    assert gj.mle(logistic, (X, y), np.zeros(6)).status == gj.Status.NO_FINITE_OPTIMUM
    bounded = gj.mle(logistic, (X, y), np.zeros(6), bounds={"p[5]": (-200, None)})
    without = gj.mle(logistic, (np.delete(X, 7, 0)[:, :5], np.delete(y, 7)), np.zeros(5))
    assert bounded.success and bounded.theta[5] == -200
    assert_allclose(bounded.theta[:5], without.theta, rtol=1e-6)


def test_separated_resamples_fail_and_do_not_widen_the_bootstrap():
    Xs, ys = small_studies(40)
    X, y = next((X, y) for X, y in zip(Xs, ys, strict=True) if not is_separated(X, y))
    fit = gj.mle(logistic, (X, y), np.zeros(3))
    draws = gj.bootstrap(fit, 100, key=1)
    for i, succeeded in enumerate(draws.success):
        key = jax.random.fold_in(jax.random.key(1), i)
        rows = np.asarray(resampled(fit.problem, key, fit.theta).terms[0].observed.count) > 0
        determined = np.linalg.matrix_rank(X[rows]) == 3 and not is_separated(X[rows], y[rows])
        assert succeeded == determined


def test_a_group_with_no_counts_has_no_finite_log_rate():
    fit = gj.fit_counts(
        lambda a, b: jnp.exp(a + b * (np.arange(6) > 2)), [4, 7, 5, 0, 0, 0], [0, 0]
    )
    assert fit.status == gj.Status.NO_FINITE_OPTIMUM


def stick(x, a, b, c):
    return a + b * jnp.minimum(x, c)


def test_a_broken_stick_converges_wherever_its_break_falls():
    x = np.repeat(np.arange(8.0), 3)
    ys = 2 + 1.5 * np.minimum(x, 4) + default_rng(0).normal(0, 0.5, (100, 24))
    on_a_point = 0
    for y in ys:
        fit = gj.curve_fit(stick, x, y, [1, 1, 3.5])
        assert fit.success

        def squares(c, y=y):
            return np.polyfit(np.minimum(x, c), y, 1, full=True)[1][0]

        c = fit.params["c"]
        assert fit.chi2 <= min(squares(c + step) for step in (-1e-3, 0, 1e-3)) * (1 + 1e-7)
        on_a_point += abs(c - 4) < 1e-5
    assert on_a_point > 5
    assert gj.bootstrap(fit, 300, kind="residuals").n_failed == 0


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "size"), [(50, 2), (200, 6)])
def test_a_median_regression_is_verified_and_has_no_false_errors(rows, size):
    rng = default_rng(3)
    for unit in [1e-3, 1, 1e3] * 7:
        X = np.c_[np.ones(rows), rng.normal(size=(rows, size - 1))]
        y = X @ np.arange(size) + rng.laplace(size=rows)
        fit = gj.mle(lambda b, d: -jnp.abs(d[1] - d[0] @ b), (X, unit * y), np.zeros(size))
        dual = optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(size), bounds=(-1, 1))
        assert fit.success and np.isnan(fit.flat_stderr).all()
        assert_allclose(fit.loglik, unit * dual.fun, rtol=1e-8)


def test_a_jump_is_no_optimum():
    fit = gj.mle(lambda m, d: m * d - 100 * jnp.where(m > 1, 1.0, 0.0), np.ones(5), 0.0)
    assert not fit.success


@pytest.mark.slow
def test_a_weak_peak_is_never_said_to_run_to_infinity():
    x = np.linspace(0.1, 9.9, 40)

    def model(s, b, at):
        return s / (1 + ((x - at) / 0.4) ** 2) + b * np.exp(-x / 6)

    bounds, start = {"s": (0, None), "at": (1, 9)}, {"s": 3.0, "b": 50.0, "at": 5.0}
    for seed in range(800):
        counts = default_rng(seed).poisson(60 * np.exp(-x / 6))
        assert gj.fit_counts(model, counts, start, bounds=bounds).success, seed


def test_a_saturation_curve_through_a_convex_line_has_no_finite_optimum():
    x = np.linspace(0.5, 4, 8)
    fit = gj.curve_fit(lambda x, top, half: top * x / (half + x), x, x + 0.05 * x**2, [5, 2])
    assert fit.status == gj.Status.NO_FINITE_OPTIMUM


def test_errors_beside_pinned_parameters_agree_with_the_profile():
    rng, edges = default_rng(2), np.linspace(0, 2, 11)
    flat, peak = (
        np.diff(stats.truncexpon(1, 0, 2).cdf(edges)),
        np.diff(stats.norm(1, 0.1).cdf(edges)),
    )
    data = [rng.poisson(750 * flat + 250 * peak), rng.poisson(500 * peak)]
    model = gj.counts(lambda nb, ns, s: nb * flat + ns * s / s.sum()) + gj.counts(lambda s: s)
    p0 = {"nb": 750, "ns": 250, "s": 1.0 * data[1]}

    def fit_one(*data):
        return gj.fit(model, list(data), p0, bounds=dict.fromkeys(p0, (0, None)))

    fit = fit_one(*data)
    assert fit.flat_at_bound.sum() > 3
    points = fit.params["ns"] + fit.stderr["ns"] * np.array([-1, 1])
    assert_allclose(gj.scan(fit, {"ns": points}).delta_chi2, 1, atol=0.1)
    assert_allclose(
        gj.fit_many(fit_one, *(d[None] for d in data)).flat_stderr[0], fit.flat_stderr, 1e-3
    )


def test_a_pressed_bound_narrows_errors_but_is_not_counted_twice_in_the_posterior():
    fit = gj.curve_fit(
        lambda x, m: m + 0 * x, [0.0], [-2.0], [1.0], sigma=1, bounds={"m": (0, None)}
    )
    assert_allclose(fit.stderr["m"], 5**-0.5)
    law = stats.truncnorm(2, np.inf, loc=-2)
    assert_allclose(gj.posterior(fit, 20_000).values.mean(), law.mean(), rtol=0.03)
