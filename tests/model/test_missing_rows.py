"""The model sees the user's x, whatever is omitted, masked, padded or sampled."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize

import gofjax as gj

X = 0.25 * np.arange(40)
GRID = np.array(np.meshgrid(np.linspace(0, 2, 5), np.linspace(0, 1, 4)))


def running(x, a, k):
    return 0.25 * jnp.cumsum(a * jnp.exp(-k * x))


def blurred(x, a, k):
    return jnp.convolve(a * jnp.exp(-k * x), jnp.array([0.25, 0.5, 0.25]), "same")


def two_outputs(x, a, k):
    return jnp.stack([a * jnp.exp(-k * x), -a * jnp.expm1(-k * x)], 1)


def image(x, a, k):
    return a * jnp.exp(-k * (x[0] + x[1] ** 2))


def with_gaps(model, x):
    y = np.array(model(x, 3, 0.4))
    y += default_rng(0).normal(0, 0.03, y.shape)
    y.flat[[0, 4, 5, 6, 13]] = np.nan
    return y


def least_squares(model, x, y):
    found = optimize.least_squares(lambda p: (model(x, *p) - y)[np.isfinite(y)], [2, 1], xtol=1e-14)
    variance = 2 * found.cost / (np.isfinite(y).sum() - 2)
    return found.x, np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))


@pytest.mark.parametrize(
    ("model", "x"), [(running, X), (blurred, X), (two_outputs, X), (image, GRID)]
)
def test_missing_measurements_are_left_out_after_the_model(model, x):
    y = with_gaps(model, x)
    omitted = gj.curve_fit(model, x, y, [2, 1], nan_policy="omit")
    masked = gj.curve_fit(model, x, np.ma.masked_invalid(y), [2, 1])
    for fit in (omitted, masked):
        assert fit.n == y.size - 5
        assert_allclose([fit.theta, fit.flat_stderr], least_squares(model, x, y), rtol=1e-5)
    fitted = np.asarray(model(x, *omitted.theta))[np.isfinite(y)]
    assert_allclose(gj.predict(omitted).value, fitted)


def test_so_they_are_under_a_transform():
    y = with_gaps(running, X)
    fit = jax.jit(lambda y: gj.curve_fit(running, X, y, [2, 1], nan_policy="omit"))(y)
    assert_allclose([fit.theta, fit.flat_stderr], least_squares(running, X, y), rtol=1e-5)


def test_a_missing_x_is_refused_only_if_other_rows_need_it():
    x, y = np.where(X == 1, np.nan, X), np.array(two_outputs(X, 3, 0.4))
    fit = gj.curve_fit(two_outputs, x, y, [2, 1], sigma=0.1, nan_policy="omit")
    assert fit.n == 78
    assert_allclose(gj.score(fit), 0, atol=1e-6)
    with pytest.raises(ValueError, match="x is missing in row 4"):
        gj.curve_fit(running, x, running(X, 3, 0.4), [2, 1], nan_policy="omit")


def test_a_masked_row_may_be_one_where_the_model_is_infinite():
    y = np.ma.array(2 * np.log(X + (X == 0)), mask=X == 0)
    fit = gj.curve_fit(lambda x, a: a * jnp.log(x), X, y, [1], sigma=1)
    assert_allclose([fit.params["a"], gj.score(fit)[0]], [2, 0], atol=1e-8)


def test_so_may_a_masked_cell():
    counts = np.ma.array([0, 10, 5, 5], mask=[1, 0, 0, 0])
    fit = gj.fit_counts(lambda a: a * np.array([np.inf, 2, 1, 1]), counts, [1])
    assert_allclose([fit.params["a"], fit.stderr["a"]], [5, 20**0.5 / 4])


def test_a_log_density_keeps_masked_rows_that_others_count_on():
    y = with_gaps(running, X)
    data = (X, np.ma.masked_invalid(y))
    fit = gj.mle(lambda p, d: -((d[1] - running(d[0], *p)) ** 2), data, np.array([2.0, 1]))
    assert fit.n == 35
    assert_allclose(fit.theta, least_squares(running, X, y)[0], rtol=1e-6)
    with pytest.raises(ValueError, match="other rows"):
        gj.mle(lambda r, d: -((d[1] - r * jnp.roll(d[1], 1)) ** 2), data, 0.0)
    with pytest.raises(ValueError, match="one term for each row"):
        gj.mle(lambda m, d: -jnp.sum((d[1] - m) ** 2), data, 0.0)


def test_minibatches_and_the_search_for_a_start_do_not_cut_a_running_sum():
    x = np.linspace(0, 10, 1200)
    y = running(x, 3, 0.4)
    assert_allclose(list(gj.find_start(running, x, y, n_starts=64).values()), [3, 0.4], rtol=1e-3)
    training = gj.Training(optax.adam(0.01), steps=1500, batch_size=16)
    p0 = {"a": np.full(101, 2.0)}  # too many for Newton's method to finish
    fit = gj.curve_fit(lambda x, a: running(x, a.mean(), 0.4), x, y, p0, sigma=1, solver=training)
    assert_allclose(fit.params["a"].mean(), 3, rtol=1e-3)


def test_a_centred_model_is_not_centred_again_to_predict():
    y = 1 + 2 * X + np.cos(9 * X)
    fit = gj.curve_fit(lambda x, a, b: a + b * (x - x.mean()), X, y, [1, 1])
    for x in ([3.0], X[:10], np.linspace(0, 20, 200)):
        with pytest.raises(ValueError, match="depends on the others"):
            gj.predict(fit, x)
    assert_allclose(gj.predict(fit, X[::-1]).value, np.polyval(np.polyfit(X, y, 1), X[::-1]))
    longer, total = (
        0.25 * np.arange(60),
        gj.curve_fit(running, X, running(X, 3, 0.4), [2, 1], sigma=0.1),
    )
    assert_allclose(gj.predict(total, longer).value, running(longer, 3, 0.4))


def line(x, a, b):
    return a + b * x


@pytest.mark.parametrize(
    ("fit_one", "padded"),
    [
        (lambda x, y: gj.curve_fit(line, x, y, [y.mean(), 1], nan_policy="omit"), True),
        (lambda x, y: gj.curve_fit(lambda x, a, b: a + b * (x - x.mean()), x, y, [0, 0]), False),
        (lambda x, y: gj.curve_fit(line, x, y, [1, 1], sigma=len(y) ** -0.5), False),
        (lambda x, y: gj.curve_fit(line, x, y, [1, 1], fixed={"a": y.mean()}), False),
    ],
)
def test_data_sets_are_padded_only_where_that_changes_nothing(fit_one, padded):
    xs = [np.linspace(0, 1, n) for n in (12, 5, 12)]
    ys = [1 + 2 * x + default_rng(i).normal(0, 0.1, len(x)) for i, x in enumerate(xs)]
    fits = gj.fit_many(fit_one, xs, ys)
    for i, alone in enumerate(map(fit_one, xs, ys)):
        assert_allclose(
            [fits.theta[i], fits.flat_stderr[i]], [alone.theta, alone.flat_stderr], 1e-5
        )
    assert bool(fits.problem.terms) == padded


def corrected(y):
    return gj.one_step(gj.fit_distribution("gamma", y, method="moments"))


def robust(y):
    return gj.robust(gj.fit_distribution("exponential", y))


@pytest.mark.parametrize("fit_one", [robust, pytest.param(corrected, marks=pytest.mark.slow)])
def test_fit_many_runs_all_of_the_function(fit_one):
    ys = default_rng(0).gamma(2, size=(2, 50))
    fits, alone = gj.fit_many(fit_one, ys), fit_one(ys[1])
    assert_allclose([fits.theta[1], fits.flat_stderr[1]], [alone.theta, alone.flat_stderr], 1e-6)
