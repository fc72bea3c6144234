"""Fits inside jit, vmap and grad, and with other libraries' optimisers."""

import subprocess
import sys

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from tests.reference import decay, line

X = np.linspace(0, 4, 15)
Y = 3 * np.exp(-0.7 * X) + 0.1 * np.sin(7 * X)
COUNTS = np.round(10 * Y + 2)


def curve(t):
    """t reaches the data, sigma, a closed-over value and a fixed parameter."""
    fit = gj.curve_fit(
        lambda x, a, k, c: decay(x, a, k) + c + 0.02 * t * x,
        X, Y + 0.1 * t * X**0.5, [1, 1],
        sigma=1 + t * X / 4, absolute_sigma=False, fixed={"c": t / 10},
    )  # fmt: skip
    return fit.params["k"] + 10 * fit.stderr["k"]


def at_a_bound(t):
    fit = gj.fit_counts(
        lambda a, k: decay(X, a, k) + t, COUNTS * (1 + t), [1, 0.1], bounds={"k": (0, t)}
    )
    return fit.params["a"] + fit.params["k"] + fit.stderr["a"]


def weighted_sample(t):
    fit = gj.fit_distribution("gamma", Y + 1 + t, weights=1 + t * X)
    return fit.params["shape"] + fit.stderr["shape"]


def differences(f, t=0.3, h=2e-3):
    values = np.array([f(t + k * h) for k in range(-2, 3)])
    return values @ [1, -8, 0, 8, -1] / (12 * h), values @ [-1, 16, -30, 16, -1] / (12 * h**2)


TRANSFORMS = {
    "grad": (1, lambda f: jax.grad(f)),
    "jit of forward": (1, lambda f: jax.jit(jax.jacfwd(f))),
    "grad of jit": (1, lambda f: jax.grad(jax.jit(f))),
    "vmap of grad": (1, lambda f: lambda t: jax.jit(jax.vmap(jax.grad(f)))(jnp.array([0.1, t]))[1]),
    "grad of vmap": (1, lambda f: jax.jit(jax.grad(lambda t: jax.vmap(f)(jnp.array([0.1, t]))[1]))),
    "reverse of reverse": (2, lambda f: jax.jit(jax.grad(jax.grad(f)))),
    "forward of reverse": (2, lambda f: jax.jit(jax.hessian(f))),
    "reverse of forward": (2, lambda f: jax.jit(jax.grad(jax.jacfwd(f)))),
    "forward of forward": (2, lambda f: jax.jit(jax.jacfwd(jax.jacfwd(f)))),
}


@pytest.fixture(scope="module")
def curve_derivatives():
    return differences(jax.jit(curve))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_match_finite_differences(name, curve_derivatives):
    order, transform = TRANSFORMS[name]
    assert_allclose(transform(curve)(0.3), curve_derivatives[order - 1], rtol=1e-6)


@pytest.mark.parametrize("f", [at_a_bound, weighted_sample])
def test_derivatives_of_other_fits(f):
    value_and_slope = jax.jit(jax.value_and_grad(f))
    assert_allclose(
        value_and_slope(0.3)[1], differences(lambda t: value_and_slope(t)[0])[0], rtol=1e-6
    )


def test_ten_thousand_fits_and_one_bad_one():
    ys = Y + 0.1 * np.random.default_rng(0).normal(size=(10_000, 15))
    ys[7] = np.nan

    def fit_one(y):
        return gj.curve_fit(decay, X, y, [1, 1])

    plain = jax.vmap(fit_one)(ys)
    with pytest.warns(gj.GofjaxWarning, match="1 of 10,000 fits failed"):
        quick = gj.fit_many(fit_one, ys)
    assert list(np.flatnonzero(~plain.success)) == list(np.flatnonzero(~quick.success)) == [7]
    assert_allclose(quick.params["k"], plain.params["k"], rtol=1e-6)
    assert_allclose(quick.stderr["a"], plain.stderr["a"], rtol=1e-6)
    assert_allclose(gj.conf_int(quick)["k"][3], gj.conf_int(fit_one(ys[3]))["k"], rtol=1e-6)


def test_many_data_sets_of_unequal_length():
    xs, ys = ([values[:n] for n in (6, 15, 9)] for values in (X, Y))
    fits = gj.fit_many(lambda x, y: gj.curve_fit(decay, x, y, [1, 1]), xs, ys)
    alone = gj.curve_fit(decay, xs[0], ys[0], [1, 1])
    assert list(fits.df) == [4, 13, 7]
    assert_allclose(
        [*fits.theta[0], *fits.flat_stderr[0], fits.aic[0]],
        [*alone.theta, *alone.flat_stderr, alone.aic],
        rtol=1e-6,
    )
    samples = gj.fit_many(lambda y: gj.fit_distribution("normal", y), ys)
    assert_allclose(samples.params["scale"], [y.std() for y in ys])


@pytest.mark.filterwarnings("ignore:JAXopt")
@pytest.mark.parametrize("name", ["lbfgs", "adam", "minibatch", "jaxopt class", "jaxopt residuals"])
def test_other_optimisers_give_the_same_fit(name):
    import jaxopt

    solver = {
        "lbfgs": optax.lbfgs(),
        "adam": optax.adam(0.05),
        "minibatch": gj.Training(optax.adam(0.02), 1500, batch_size=4),
        "jaxopt class": jaxopt.BFGS,
        "jaxopt residuals": jaxopt.LevenbergMarquardt(lambda p: p),
    }[name]
    fit, plain = (gj.curve_fit(decay, X, Y, [1, 1], solver=s) for s in (solver, None))
    assert fit.success and fit.iterations != plain.iterations
    assert_allclose([fit.theta, fit.flat_stderr], [plain.theta, plain.flat_stderr], rtol=1e-8)


def test_a_large_model_with_a_prior_forms_no_matrix():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(30, 20_000)) / 100, rng.normal(size=30)

    def ridge(y):
        return gj.curve_fit(
            lambda x, w: x @ w,
            design,
            y,
            {"w": np.zeros(20_000)},
            sigma=1,
            log_prior=lambda p: -p["w"] @ p["w"] / 2,
        )

    fit, kernel = ridge(y), design @ design.T
    smoother = kernel @ np.linalg.inv(kernel + np.eye(30))
    assert fit.success and fit.eager_errors is None and "not computed" in repr(fit)
    assert_allclose(design @ fit.params["w"], smoother @ y, atol=1e-6)
    assert_allclose(gj.predict(fit, design[:3]).stderr ** 2, np.diag(smoother)[:3], rtol=1e-6)
    assert_allclose(jax.grad(lambda y: design[0] @ ridge(y).params["w"])(y), smoother[0], atol=1e-8)
    assert_allclose(
        gj.information_diagonal(fit, "expected", n_resamples=200).mean(), 1.003, atol=1e-3
    )


@pytest.mark.parametrize("library", ["flax", "equinox"])
def test_float32_network_parameters(library):
    x = np.column_stack([X, np.cos(X)]).astype(np.float32)
    if library == "flax":
        p0, apply = nn.Dense(1).init(jax.random.key(0), x), nn.Dense(1).apply
    else:
        p0 = eqx.nn.MLP(2, 1, 1, 0, key=jax.random.key(0), dtype=jnp.float32)

        def apply(net, x):
            return jax.vmap(net)(x)

    fit = gj.mle(lambda p, d: -((apply(p, d[0])[:, 0] - d[1]) ** 2) / 2, (x, Y), p0)
    design = np.column_stack([x, np.ones(15)])
    assert fit.success and fit.theta.dtype == apply(fit.params, x).dtype == np.float32
    assert_allclose(apply(fit.params, x)[:, 0], design @ np.linalg.lstsq(design, Y)[0], atol=1e-5)
    if library == "flax":
        slopes = jax.grad(lambda p: jnp.mean(apply(p, x) ** 2) * 0.5)(p0)
        updates, _ = optax.adam(0.1).update(slopes, optax.adam(0.1).init(p0))
        assert {leaf.dtype for leaf in jax.tree.leaves(optax.apply_updates(p0, updates))} == {
            np.dtype("float32")
        }


def test_everything_runs_with_64_bit_mode_off(monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "0")
    script = """
import jax.numpy as jnp, numpy as np, pytest, gofjax as gj
assert jnp.zeros(1).dtype == "float32"
x = np.arange(10.0)
fit = gj.fit_counts(lambda a, k: a * jnp.exp(-k * x), [41, 27, 15, 11, 6, 3, 0, 2, 0, 1], [30, 0.3])
np.testing.assert_allclose(fit.theta, [42.759918, 0.512488], rtol=1e-5)
np.testing.assert_allclose(gj.bootstrap(fit).flat_stderr, fit.flat_stderr, rtol=0.05)
assert 0.3 < gj.gof(gj.fit_distribution("normal", np.sqrt(x)), n_resamples=500).pvalue
with pytest.raises(ValueError, match="float32"):
    gj.curve_fit(lambda x, a, b: a + b * x, 1_700_000_000 + 60 * np.arange(10), x, [0, 0])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_information_products_and_sandwiches_match_dense_algebra():
    fit = gj.fit_counts(lambda a, k: decay(X, a, k) + 1, COUNTS, [1, 1])
    vector = np.array([0.3, -2.0])
    for kind in ("observed", "expected", "empirical"):
        matrix = gj.fisher_information(fit, kind)
        assert_allclose(gj.information_product(fit, vector, kind), matrix @ vector)
        assert_allclose(gj.information_diagonal(fit, kind), np.diag(matrix))
    assert_allclose(
        gj.fisher_information(fit, "expected") @ gj.information_solve(fit, vector), vector
    )
    scores = gj.scores(fit)
    assert_allclose(scores.sum(0), 0, atol=1e-8)
    assert_allclose(gj.sandwich(fit), fit.cov @ scores.T @ scores @ fit.cov)
    sums = scores.reshape(5, 3, 2).sum(1)
    clustered = gj.robust(fit, "HC1", clusters=np.repeat(list("vwxyz"), 3))
    assert_allclose(clustered.cov, fit.cov @ sums.T @ sums @ fit.cov * 5 / 4 * 14 / 13)
    assert clustered.error_df == 4


def test_information_before_there_are_data():
    planned = gj.assume(gj.curve(line, X, 0.5), {"a": 1, "b": 2})
    assert_allclose(planned.stderr["b"], 0.5 / np.sqrt(15 * X.var()))
    assert "planned" in str(planned) and not {"χ²", "AIC", "converged"} & set(str(planned).split())
    assert_allclose(gj.assume("exponential", {"rate": 2}, size=100).stderr["rate"], 0.2)
    cauchy = gj.custom(
        lambda m, d: -jnp.log1p((d - m) ** 2),
        sample=lambda key, m: m + jax.random.cauchy(key, (50,)),
    )
    assert_allclose(gj.assume(cauchy, 0.0).stderr, 0.2, rtol=0.01)
