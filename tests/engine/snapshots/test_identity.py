"""One model is never taken for another, and any JAX function can be a model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.snapshots.program import trace

X = np.linspace(0, 1, 20)


def test_a_likelihood_subclass_reads_its_globals_afresh_and_a_fit_keeps_them():
    state = {"t": np.arange(1.0, 9)}

    @gj.record
    class Line(gj.Likelihood):
        title = "My line"

        def log_prob(self, params, data):
            return -((data - params["a"] * state["t"]) ** 2) / 2

        def sample(self, key, params):
            return params["a"] * state["t"] + jax.random.normal(key, (8,))

    y = 6 * state["t"]
    first = gj.fit(Line(), y, {"a": 1.0})
    state["t"] = 2 * state["t"]
    assert_allclose(gj.fit(Line(), y, {"a": 1.0}).params["a"], 3)
    draws = gj.bootstrap(first, 2000, kind="parametric")
    assert_allclose(draws.stderr["a"], first.stderr["a"], rtol=0.06)
    assert repr(first).startswith("My line")


def test_a_family_subclass_reads_its_globals_afresh():
    state = {"scale": 1.0}

    @gj.record
    class Shifted(gj.Family):
        name, limits = "shifted", {"loc": (None, None)}

        def density(self, x, p):
            return jax.scipy.stats.norm.logpdf(x, p["loc"], state["scale"])

        def tails(self, x, p):
            z = (x - p["loc"]) / state["scale"]
            return jax.scipy.special.log_ndtr(z), jax.scipy.special.log_ndtr(-z)

        def estimate(self, x, w, settle):
            return {"loc": settle("loc", x[0])}

    first = gj.fit_distribution(Shifted(), X)
    state["scale"] = 3.0
    assert_allclose(gj.fit_distribution(Shifted(), X).stderr["loc"], 3 * first.stderr["loc"])
    assert_allclose(Shifted().pdf(0, {"loc": 0}), (18 * np.pi) ** -0.5)
    with pytest.raises(ValueError, match="changed since the fit"):
        gj.gof(first)


def forward(slope):
    same = jax.custom_jvp(lambda a: a * 1.0)
    same.defjvp(lambda p, t: (p[0] * 1.0, slope * t[0]))
    return same


def reverse(slope):
    same = jax.custom_vjp(lambda a: a * 1.0)
    same.defvjp(lambda a: (same(a), None), lambda _, g: (np.asarray([slope])[0] * g,))
    return same


@pytest.mark.parametrize("rule", [forward, reverse])
def test_a_changed_derivative_rule_is_used(rule):
    for slope in (2.0, 1.0):
        fit = gj.curve_fit(lambda x, a, f=rule(slope): f(a) * x, X, 2 * X, [2.0], sigma=0.1)  # noqa: B008
        assert_allclose(fit.stderr["a"], 0.1 / slope / np.linalg.norm(X))
    assert trace(rule(1.0), X).code == trace(rule(1.0), X).code


def test_another_callback_is_another_model():
    def fitted(table):
        def model(x, a):
            return a * jax.pure_callback(lambda x: table * x, x, x, vmap_method="sequential")

        return gj.curve_fit(model, X, 6 * X, [1.0], sigma=1).params["a"]

    assert_allclose([fitted(2.0), fitted(3.0)], [3, 2])


def test_a_model_may_solve_a_differential_equation():
    t = np.linspace(0, 3, 8)
    y = np.exp(-t) + 0.01 * np.cos(9 * t)

    def solved(t, k):
        return odeint(lambda u, t: -k * u, 1.0, t)

    fit = gj.curve_fit(solved, t, y, [0.5], sigma=0.01)
    exact = gj.curve_fit(lambda t, k: jnp.exp(-k * t), t, y, [0.5], sigma=0.01)
    assert_allclose([fit.theta, fit.flat_stderr], [exact.theta, exact.flat_stderr], rtol=1e-5)
    assert_allclose(gj.fisher_information(fit), gj.fisher_information(exact), rtol=1e-5)
    grid = np.linspace(0, 4, 50)
    assert_allclose(gj.predict(fit, grid).value, gj.predict(exact, grid).value, rtol=1e-5)
    with pytest.raises(ValueError, match="depends on the others"):
        gj.predict(fit, [2.0, 2.5])  # which would start the solution at t = 2


def test_a_model_may_hold_a_random_key():
    def fit(seed):
        key = jax.random.key(seed)
        return gj.curve_fit(lambda x, a: a * x * jax.random.uniform(key), X, X, [1.0], sigma=0.1)

    for seed in (1, 2):
        assert_allclose(fit(seed).params["a"], 1 / jax.random.uniform(jax.random.key(seed)))
    draws = gj.bootstrap(fit(1), 2000, kind="parametric")
    assert_allclose(draws.stderr["a"], fit(1).stderr["a"], rtol=0.06)


@pytest.mark.parametrize("kind", [np.float64, np.array, jnp.asarray, float])
def test_constants_that_print_alike_are_told_apart(kind):
    x = np.arange(20.0)
    with np.printoptions(precision=1, legacy="1.13"):
        for t0 in map(kind, 1.7e9 + np.arange(3.0)):

            def model(t, a, k, t0=t0):
                return a * jnp.exp(-k * (t - t0))

            fit = gj.curve_fit(model, float(t0) + x, 5 * np.exp(-0.3 * x), [4, 0.2], sigma=0.01)
            assert_allclose(fit.params["a"], 5)


def test_a_transform_that_prints_alike_is_told_apart():
    def predicted(shift):
        fit = gj.ols("y ~ center(t)", {"t": 1.7e9 + shift + X, "y": X + np.cos(9 * X) / 99})
        return gj.predict(gj.assume(fit, {"center(t)": 1.0}), {"t": [1.7e9]}).value

    with np.printoptions(precision=1, legacy="1.13"):
        assert_allclose(predicted(0) - predicted(3), 3, 1e-6)
