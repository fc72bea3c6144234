"""Groups as a batch axis, against scipy's least squares on the same model written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gofjax as gj
from gofjax.model.arrow import Arrow
from gofjax.model.capabilities.curvature import expand, expand_structured, is_structured
from gofjax.solvers import steps

GROUPS = 24
rng = np.random.default_rng(5)
# Unequal groups in no order, whose labels sort otherwise as text.
CODES = rng.permutation(np.repeat(np.arange(GROUPS), [6] * 20 + [7, 7, 25, 70]))
X = rng.uniform(0, 4, len(CODES))
SIGMA = rng.uniform(0.03, 0.08, len(CODES))
Y = (3 + CODES % 3) * np.exp(-X) + CODES / 10 + SIGMA * rng.normal(size=len(CODES))
START = {"a": 3.0, "k": 0.8, "c": 0.0}
NAMES = [f"{name}.{code}" for name in "ac" for code in range(GROUPS)] + ["k"]


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


def fitted(y=Y, **options):
    return gj.curve_fit(decay, X, y, START, sigma=SIGMA, by=CODES, shared=["k"], **options)


def by_scipy(whole=lambda free: free, size=2 * GROUPS + 1, rows=slice(None), **options):
    """The estimates of what `whole` makes all the parameters of, their errors, and χ²."""

    def pulls(free):
        p = whole(free)
        return ((Y - p[CODES] * np.exp(-p[-1] * X) - p[GROUPS + CODES]) / SIGMA)[rows]

    tolerances = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": "3-point"}
    found = optimize.least_squares(pulls, np.full(size, 0.9), **tolerances, **options)
    return found.x, np.sqrt(np.diag(np.linalg.inv(found.jac.T @ found.jac))), 2 * found.cost


def in_order(fit, values, names=NAMES):
    return values[[fit.names.index(name) for name in names]]


def assert_same(fit, expected, names=NAMES):
    assert fit.success
    assert_allclose(in_order(fit, fit.theta, names), expected[0], atol=1e-7)
    assert_allclose(in_order(fit, fit.flat_stderr, names), expected[1], rtol=1e-6)
    assert_allclose(fit.chi2, expected[2], rtol=1e-9)


def test_estimates_and_errors_are_those_of_the_whole_model():
    fit = fitted()
    assert is_structured(fit.problem)
    assert_same(fit, by_scipy())
    assert fit.params["a"]["10"] == in_order(fit, fit.theta)[10]
    expected = decay(
        np.array([0.5, 1]), fit.params["a"]["7"], fit.params["k"], fit.params["c"]["7"]
    )
    assert_allclose(gj.predict(fit, [0.5, 1], by=7)["value"], expected)


def test_missing_rows_and_a_held_value():
    missing = np.isin(np.arange(len(Y)), [3, 50, 51, 200])
    y = pd.Series(np.where(missing, np.nan, Y))
    fit = fitted(y, nan_policy="omit", fixed={"a.2": 5.0})
    expected = by_scipy(lambda free: np.insert(free, 2, 5.0), 2 * GROUPS, ~missing)
    assert_same(fit, expected, [name for name in NAMES if name != "a.2"])


def test_a_bound_and_a_tie():
    lower = np.where(np.arange(2 * GROUPS + 1) // GROUPS == 1, 0.25, -np.inf)
    theta, _, chi2 = by_scipy(bounds=(lower, np.inf))
    fit = gj.curve_fit(
        decay,
        X,
        Y,
        START | {"c": 1.0},
        sigma=SIGMA,
        by=CODES,
        shared="k",
        bounds={"c": (0.25, None)},
    )
    assert fit.params["c"]["0"] == 0.25
    assert_allclose(in_order(fit, fit.theta), theta, atol=1e-6)
    assert_allclose(fit.chi2, chi2, rtol=1e-8)
    tied = by_scipy(lambda free: np.insert(free, 3, free[0]), 2 * GROUPS)[2]
    test = gj.lr_test(fitted(), {"a.3": "a.0"})
    assert_allclose(test.statistic, tied - by_scipy()[2], rtol=1e-6)


def test_the_arrow_is_the_dense_curvature():
    fit = fitted(fixed={"c.5": 0.5})
    dense = expand(fit.problem, fit.theta + 0.01, stable=True)
    local = expand_structured(fit.problem, fit.theta + 0.01)
    assert isinstance(local.curvature, Arrow)
    vector = np.random.default_rng(0).normal(size=len(fit.theta))
    assert_allclose(dense.root.T @ dense.root, dense.curvature, atol=1e-8)
    assert_allclose(local.gradient, jax.jit(jax.grad(fit.problem.cost))(fit.theta + 0.01))

    @jax.jit
    def figures(local):
        scale = steps.natural_scale(local)
        step = steps.direct(local, local.gradient, scale, np.arange(len(vector)) != 7, 0.1)
        return local.curvature @ vector, scale, step.delta

    for ours, theirs in zip(figures(local), figures(dense), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_replicates_scatter_as_the_errors_say():
    fit = fitted()
    draws = gj.bootstrap(fit, 2000, kind="parametric", key=1)
    assert draws.success.all()
    assert_allclose(draws.flat_stderr, fit.flat_stderr, rtol=4.5 / 4000**0.5)


def test_groups_that_share_nothing_and_have_vectors_are_separate_fits():
    def line(x, w):
        return w[0] + w[1] * (x - x.mean())

    fit = gj.curve_fit(line, X, Y, {"w": np.zeros(2)}, sigma=1.0, by=CODES)
    for code in (0, 13, 23):
        own = CODES == code
        expected = np.polyfit(X[own] - X[own].mean(), Y[own], 1)[::-1]
        assert_allclose(fit.params["w"][str(code)], expected, atol=1e-9)


def test_in_a_sum_with_a_constraint():
    likelihood = gj.curve(decay, X, SIGMA, by=CODES, shared="k") + gj.constraint({"k": (0.9, 1e-7)})
    start = {name: dict.fromkeys(map(str, range(GROUPS)), 1.0) for name in "ac"} | {"k": 0.9}
    fit = gj.fit(likelihood, Y, start)
    expected = by_scipy(lambda free: np.append(free, 0.9), 2 * GROUPS)[0]
    assert_allclose(in_order(fit, fit.theta, NAMES[:-1]), expected, atol=1e-7)


def test_a_resistant_loss_ignores_a_wild_row():
    y = np.where(np.arange(len(Y)) == np.flatnonzero(CODES == 23)[0], 50, Y)
    assert abs(fitted(y, loss="huber").params["k"] - fitted().params["k"]) < 0.01


def test_the_program_does_not_grow_with_the_groups():
    def equations(groups):
        x = np.tile(np.linspace(0, 4, 6), groups)
        by = np.repeat(np.arange(groups), 6)
        y = np.asarray(decay(x, 3.0 + by % 3, 1.0, 0.0)) + 0.01 * np.cos(np.arange(len(x)))
        fit = gj.curve_fit(decay, x, y, START, by=by, shared=["k", "c"])
        assert fit.params["k"] == pytest.approx(1, abs=0.01)
        return len(str(jax.make_jaxpr(fit.problem.cost)(fit.theta)).splitlines())

    assert equations(520) < 1.2 * equations(40)
