import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from tests.reference import CONC, RATE, decay, enzyme, line

X = np.linspace(0, 4, 20)
Y = 3 * np.exp(-0.7 * X) + 0.05 * np.random.default_rng(0).normal(size=20)


def normal(params, data):
    return norm.logpdf(data, params["mean"], params["sd"])


def test_enzyme_fit_matches_published_values():
    fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])
    assert fit.names == ("Vm", "K")
    assert_allclose(fit.theta, [212.68374314253614, 0.06412128168156712], rtol=1e-11)
    assert_allclose(fit.flat_stderr, [6.947155160040723, 0.00828094949848036], rtol=1e-10)
    residuals = RATE - enzyme(CONC, **fit.params)
    assert_allclose(fit.loglik, stats.norm.logpdf(residuals, 0, np.sqrt(fit.chi2 / 12)).sum())
    assert_allclose([fit.aic, fit.bic], np.array([6, 3 * np.log(12)]) - 2 * fit.loglik)
    assert_allclose(fit.r_squared, 1 - fit.chi2 / (12 * RATE.var()))
    text = repr(fit)
    assert "212.7" in text and "6.9" in text and "0.0641" in text and "no χ² test" in text
    assert_allclose(pickle.loads(pickle.dumps(fit)).cov, fit.cov)


def test_full_covariance_is_generalised_least_squares():
    cov = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20)))
    design = np.column_stack([np.ones(20), X])
    information = design.T @ np.linalg.solve(cov, design)
    best = np.linalg.solve(information, design.T @ np.linalg.solve(cov, Y))
    fit = gj.curve_fit(line, X, Y, [0, 0], sigma=cov)
    assert_allclose(fit.theta, best)
    assert_allclose(fit.cov, np.linalg.inv(information))
    assert_allclose(fit.loglik, stats.multivariate_normal(design @ best, cov).logpdf(Y))
    draws = gj.bootstrap(fit, 20_000)
    assert_allclose(np.cov(draws.values.T), fit.cov, rtol=0.05)


@given(st.integers(0, 10_000), st.floats(-6, 6))
def test_bounded_fits_match_bounded_least_squares(seed, log_units):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(12, 4)) + 2 * rng.normal(size=(12, 1))
    y, units = rng.normal(size=12), 10**log_units
    best = optimize.lsq_linear(design, y, (0, 0.3), method="bvls", tol=1e-14).x
    p0, bounds = {"w": np.zeros(4)}, {"w": (0, 0.3 * units)}
    fit = gj.curve_fit(lambda x, w: x @ w, design, y * units, p0, bounds=bounds)
    assert fit.success
    assert_allclose(fit.params["w"] / units, best, atol=1e-9)
    assert list(fit.at_bound["w"]) == list((best < 1e-12) | (best > 0.3 - 1e-12))


def test_fixed_parameters_may_be_left_out_of_p0():
    fit = gj.curve_fit(lambda x, a, k, c: decay(x, a, k) + c, X, Y, [1, 1], fixed={"c": 0.0})
    assert_allclose(fit.theta, gj.curve_fit(decay, X, Y, [1, 1]).theta)
    assert (fit.params["c"], fit.stderr["c"], fit.names, fit.df) == (0, 0, ("a", "k"), 18)
    nothing_free = gj.curve_fit(decay, X, Y, {}, sigma=0.05, fixed={"a": 3, "k": 0.7})
    assert nothing_free.df == 20
    assert_allclose(nothing_free.chi2, np.sum((Y - 3 * np.exp(-0.7 * X)) ** 2) / 0.05**2)


def test_x_may_be_a_tree_and_may_index():
    group = np.arange(20) % 2
    y = np.where(group, 5.0, 1.0) + 2 * X
    fit = gj.curve_fit(
        lambda x, level, b: level[x["group"]] + b * x["t"], {"group": group, "t": X}, y, [[0, 0], 1]
    )
    assert fit.names == ("level[0]", "level[1]", "b")
    assert_allclose(fit.theta, [1, 5, 2])
    assert "exact" in repr(fit)


def test_an_image_with_a_missing_pixel():
    grid = np.meshgrid(np.arange(5.0), np.arange(4.0))
    image = 2 * grid[0] - grid[1]
    image[1, 2] = np.nan
    fit = gj.curve_fit(
        lambda xy, a, b: a * xy[0] + b * xy[1], grid, image, [1, 1], sigma=1, nan_policy="omit"
    )
    assert fit.n == 19
    assert_allclose(fit.theta, [2, -1])


def test_poisson_counts_use_the_observed_information():
    counts = np.array([41, 27, 15, 11, 6, 3, 0, 2, 0, 1])
    x = np.arange(10.0)
    fit = gj.fit_counts(
        lambda a, k, c: decay(x, a, k) + c, counts, [30, 0.3, 0.5], fixed={"c": 0.5}
    )

    def loglik(p):
        return jax.scipy.stats.poisson.logpmf(counts, decay(x, *p) + 0.5).sum()

    assert_allclose(fit.loglik, stats.poisson.logpmf(counts, decay(x, *fit.theta) + 0.5).sum())
    assert_allclose(fit.cov, np.linalg.inv(-jax.hessian(loglik)(fit.theta)))
    assert_allclose(gj.fisher_information(fit), np.linalg.inv(fit.cov))
    assert_allclose(gj.score(fit, {"a": 35}), jax.grad(loglik)(np.array([35, fit.theta[1]])))
    assert "gj.gof" in repr(fit)


def test_multinomial_gene_frequency():
    counts = np.array([233, 385, 129])
    fit = gj.fit_counts(
        lambda p: jnp.array([p**2, 2 * p * (1 - p), (1 - p) ** 2]),
        counts,
        [0.1],
        sampling="multinomial",
    )
    p = (2 * 233 + 385) / (2 * 747)
    assert_allclose([fit.params["p"], fit.stderr["p"]], [p, np.sqrt(p * (1 - p) / (2 * 747))])
    assert fit.df == 1
    assert_allclose(
        fit.loglik, stats.multinomial.logpmf(counts, 747, stats.binom.pmf([2, 1, 0], 2, p))
    )
    assert_allclose(gj.fisher_information(fit, "expected"), 2 * 747 / (p * (1 - p)))


def test_empty_counts_reach_the_bound_exactly():
    fit = gj.fit_counts(lambda s: s * jnp.ones(3) + 2, [0, 1, 0], [5], bounds={"s": (0, None)})
    assert fit.success and fit.params["s"] == 0 and fit.at_bound["s"]


def test_mle_with_a_nested_tree():
    def log_prob(p, data):
        return norm.logpdf(data["y"], data["x"] @ p["line"]["w"] + p["line"]["b"], p["sd"])

    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, 2))
    y = x @ [1, -2] + rng.normal(size=50)
    p0 = {"sd": 5.0, "line": {"w": np.zeros(2), "b": 0.0}}
    fit = gj.mle(
        log_prob, {"x": x, "y": y}, p0, bounds={"sd": (0, None)}, fixed={"line": {"b": 0.0}}
    )
    w, (squares,), *_ = np.linalg.lstsq(x, y)
    assert fit.names == ("sd", "line.w[0]", "line.w[1]")
    assert_allclose(fit.theta, [np.sqrt(squares / 50), *w])
    assert_allclose(fit.stderr["line"]["w"] ** 2, np.diag(np.linalg.inv(x.T @ x)) * squares / 50)


@pytest.mark.parametrize("units", [1e-9, 1, 1e9])
def test_mle_does_not_depend_on_units(units):
    fit = gj.mle(normal, Y * units, {"mean": 20 * units, "sd": 0.01 * units})
    assert_allclose(fit.theta / units, [Y.mean(), Y.std()], rtol=1e-10)
    assert_allclose(fit.flat_stderr / units, Y.std() / np.sqrt([20, 40]), rtol=1e-9)


def test_steps_into_nan_are_rejected():
    fit = gj.curve_fit(lambda x, a: jnp.log(a) + 0 * x, X, Y - 8, [50.0])
    assert_allclose(fit.params["a"], np.exp(Y.mean() - 8))


def test_a_symmetric_start_is_not_mistaken_for_an_optimum():
    assert_allclose(gj.curve_fit(lambda x, a: a**2 * x, X, 4 * X, [0.0]).theta ** 2, 4)
    fit = gj.mle(lambda p, d: norm.logpdf(d, p**2), Y, 0.0)
    assert_allclose(fit.params**2, Y.mean())


@pytest.mark.parametrize(
    ("status", "attempt"),
    [
        (
            gj.Status.NO_FINITE_OPTIMUM,
            lambda: gj.mle(lambda b, d: jax.nn.log_sigmoid(b * d), X + 0.1, 0.0),
        ),
        (
            gj.Status.FLAT,
            lambda: gj.curve_fit(lambda x, a, m: a * jnp.exp(-((x - m) ** 2)), X, Y, [1, 900]),
        ),
        (
            gj.Status.UNBOUNDED,
            lambda: gj.mle(lambda m, d: -0.5 * jnp.log(d - m) - (d - m) / 100, X, -1.0),
        ),
        (gj.Status.STALLED, lambda: gj.mle(lambda m, d: m * d + 0 * jnp.sqrt(1 - m), X, 0.3)),
    ],
)
def test_failures_say_why(status, attempt):
    with pytest.warns(gj.GofjaxWarning):
        fit = attempt()
    assert not fit.success and fit.status == status
    assert "FAILED" in repr(fit)
    with pytest.raises(ValueError, match="did not converge"):
        gj.bootstrap(fit)


def test_a_failed_lane_harms_no_other():
    ys = np.stack([Y, np.full(20, np.nan), 2 * Y])
    fits = jax.jit(jax.vmap(lambda y: gj.curve_fit(decay, X, y, [1, 1])))(ys)
    assert list(fits.success) == [True, False, True]
    assert np.isnan(fits.params["a"][1])
    alone = gj.curve_fit(decay, X, 2 * Y, [1, 1])
    assert_allclose(fits.theta[2], alone.theta)
    assert_allclose(fits.stderr["k"][2], alone.stderr["k"])


def test_float32_parameters_keep_float32():
    fit = gj.curve_fit(decay, X, Y, np.ones(2, np.float32))
    assert fit.success and fit.params["a"].dtype == fit.cov.dtype == np.float32
    assert_allclose(fit.theta, gj.curve_fit(decay, X, Y, [1, 1]).theta, rtol=1e-5)
    assert gj.bootstrap(fit, 200, kind="parametric").values.dtype == np.float32
    with pytest.raises(ValueError, match="float32"):
        gj.curve_fit(line, 1.7e9 + 60 * X, Y, np.ones(2, np.float32))


def test_names_stay_text_in_a_notebook():
    fit = gj.mle(lambda p, d: norm.logpdf(d, p["<b>$x$"]), Y, {"<b>$x$": 0.0})
    assert "&lt;b&gt;$x$" in fit._repr_html_() and "<b>" not in fit._repr_html_()


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        (r"y has shape \(19,\).*same length", lambda: gj.curve_fit(decay, X, Y[1:], [1, 1])),
        (r"sigma has shape \(3,\)", lambda: gj.curve_fit(decay, X, Y, [1, 1], sigma=[1, 2, 3])),
        (
            "not positive definite",
            lambda: gj.curve_fit(decay, X, Y, [1, 1], sigma=np.ones((20, 20))),
        ),
        ("x is infinite in row 0", lambda: gj.curve_fit(decay, [np.inf, 1, 2], [1, 2, 3], [1, 1])),
        ("y is NaN in row 1", lambda: gj.curve_fit(decay, [0, 1, 2], [1, None, 3], [1, 1])),
        ("p0 names 'kk'.* a and k", lambda: gj.curve_fit(decay, X, Y, {"a": 1, "kk": 1})),
        ("no starting value for k", lambda: gj.curve_fit(decay, X, Y, {"a": 1})),
        ("p0 has 3 values", lambda: gj.curve_fit(decay, X, Y, [1, 1, 1])),
        ("bounds names 'z'", lambda: gj.curve_fit(decay, X, Y, [1, 1], bounds={"z": (0, 1)})),
        ("fixed names 'z'", lambda: gj.curve_fit(decay, X, Y, [1, 1], fixed={"z": 0})),
        ("low must be below", lambda: gj.curve_fit(decay, X, Y, [1, 1], bounds={"k": (2, 1)})),
        (
            r"p0\['k'\] is 1, outside",
            lambda: gj.curve_fit(decay, X, Y, [1, 1], bounds={"k": (2, 3)}),
        ),
        ("not finite in row 0 ", lambda: gj.curve_fit(lambda x, a: a * jnp.log(x), X, Y, [1])),
        ("counts is negative in row 1", lambda: gj.fit_counts(lambda m: m, [1, -1, 2], [1])),
        ("negative in bins 0 and 1", lambda: gj.fit_counts(lambda m: m, [1, 2], [-1])),
        ("data is missing", lambda: gj.mle(normal, [1, np.nan, 2], {"mean": 0, "sd": 1})),
        ("jax.numpy.where", lambda: gj.curve_fit(lambda x, a: x if a > 0 else -x, X, Y, [1])),
        ("real numbers", lambda: gj.curve_fit(decay, ["a", "b"], [1, 2], [1, 1])),
    ],
)
def test_bad_input_names_its_cause(message, attempt):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize(
    ("separable", "centre"),
    [
        (True, lambda x: 0),
        (False, jnp.mean),
        (False, lambda x: len(x) / 1e6),
        (False, lambda x: x[::-1]),
    ],
)
def test_many_rows_go_in_blocks_only_if_each_stands_by_itself(separable, centre):
    x = np.random.default_rng(0).normal(3, 2, 33_000)
    fit = gj.mle(lambda p, d: normal(p, d - centre(d)), x, {"mean": 0, "sd": 1})
    shifted = x - centre(x)
    assert (fit.problem.terms[0].model.block_density is not None) == separable
    assert_allclose(fit.theta, [shifted.mean(), shifted.std()], rtol=1e-10, atol=1e-12)
    assert_allclose(fit.flat_stderr, shifted.std() / np.sqrt([33_000, 66_000]), rtol=1e-9)


def test_a_poor_start_does_not_end_across_a_pole():
    best = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1]).theta
    for scale in (5, 12, 30, 100, 1000):
        assert_allclose(
            gj.curve_fit(enzyme, CONC, scale * RATE, [200, 0.1]).theta, best * [scale, 1]
        )


def test_an_adaptive_integral_is_named_as_the_obstacle():
    from scipy.integrate import quad

    def model(x, k):
        return jnp.array([quad(lambda u: jnp.exp(-k * u), 0, end)[0] for end in x])

    with pytest.raises(TypeError, match=r"scipy\.integrate.*fixed nodes"):
        gj.curve_fit(model, X, Y, [1.0])
