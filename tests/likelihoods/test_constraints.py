"""Constraints as vectors, labelled entries, and models with hundreds of parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.engine.backends.numpy import interpreter
from gofjax.model.capabilities.curvature import is_low_rank
from tests.reference import assert_rate
from tests.refusals import each_is_refused

LABELLED = {"a": pd.Series(0.0, ["JES", "JER", "b tag"])}


def on_off(seen, off, **options):
    model = gj.counts(lambda s, b: s + b + np.zeros(1)) + gj.constraint(
        {"b": (off, 3)}, kind="poisson"
    )
    return gj.fit(model, [seen], {"s": 1, "b": 1}, **options)


def test_a_poisson_constraint_is_a_control_region():
    fit = on_off(20, 24)
    assert_allclose([*fit.theta, fit.stderr["s"]], [12, 8, (20 + 24 / 9) ** 0.5])
    assert_allclose(fit.loglik, stats.poisson.logpmf([20, 24], [20, 24]).sum())
    li_and_ma = 2 * (20 * np.log(4 * 20 / 44) + 24 * np.log(4 / 3 * 24 / 44))
    assert_allclose(gj.lr_test(fit, {"s": 0}, n_resamples=99).statistic, li_and_ma)
    assert_allclose(gj.bootstrap(fit, 2000).stderr["b"], 24**0.5 / 3, 0.06)


def test_a_count_of_zero_lets_its_parameter_leave_the_bound():
    fit = on_off(8, 0, fixed={"s": 1}, bounds={"b": (0, None)})
    assert fit.success
    assert_allclose(fit.params["b"], 1)


def labelled(constraint, **options):
    model = gj.curve(lambda x, a: a * x, np.ones(3), sigma=1.0) + gj.constraint(constraint)
    return gj.fit(model, [2, 4, 6], LABELLED, **options)


def test_entries_by_label(tmp_path):
    sigmas = pd.Series({"JER": 1.0, "b tag": 1e-6, "JES": 1e6})
    fit = labelled({"a": (0, sigmas)})
    assert fit.names == ("a[JES]", "a[JER]", "a[b tag]")
    assert_allclose(fit.params["a"], [2, 2, 0], atol=1e-9)
    one = labelled({"a[JER]": (0, 1)}, fixed={"a[b tag]": 1}, bounds={"a[0]": (None, 1.5)})
    assert_allclose(one.params["a"], [1.5, 2, 1])
    budget = gj.error_budget(fit, "a[JES]", {"label": "J*R", "whole": "a[b*]"})
    assert budget["source"].tolist()[3:] == ["label", "whole"]
    gj.save(fit, tmp_path / "fit")
    assert gj.load(tmp_path / "fit").names == fit.names


def templates(bins, count, seed=0):
    rng = np.random.default_rng(seed)
    nominal, signal = rng.uniform(20, 60, (3, bins)), rng.uniform(0, 15, bins)
    effects = rng.normal(0, 0.2 / count**0.5, (count, 3, bins))

    def expected(mu, alpha):
        return mu * signal + (nominal * jnp.exp(jnp.sum(effects * alpha[:, None, None], 0))).sum(0)

    return expected, rng.poisson(signal + nominal.sum(0)), {"mu": 1.0, "alpha": np.zeros(count)}


@pytest.mark.parametrize("bins", [12, 150])
def test_a_wide_model_has_the_right_fit_and_errors_in_little_memory(bins, monkeypatch):
    largest, plain = [], interpreter.NumpyProgram.extent

    def noting(program, lengths):
        largest.append((extent := plain(program, lengths)).largest)
        return extent

    monkeypatch.setattr(interpreter.NumpyProgram, "extent", noting)
    expected, counts, start = templates(bins, 150)
    fit = gj.fit(gj.counts(expected) + gj.constraint({"alpha": (0, 1)}), counts, start)
    assert is_low_rank(fit.problem) and max(largest) <= 2**21 < 150 * 150 * 3 * 150

    def cost(theta):
        mean = expected(theta[0], theta[1:])
        return jnp.sum(mean - counts * jnp.log(mean)) + theta[1:] @ theta[1:] / 2

    slope = jax.jit(jax.grad(cost))
    hessian = optimize.approx_fprime(fit.theta, slope, 1e-6)
    assert_allclose(slope(fit.theta), 0, atol=1e-8)
    assert_allclose(fit.cov, np.linalg.inv(hessian), 1e-3, 1e-6)


def test_toys_of_a_wide_model_follow_wilks_with_a_masked_bin():
    expected, counts, start = templates(8, 50)
    model = gj.counts(expected) + gj.constraint({"alpha": (0, 1)})
    fit = gj.fit(model, np.ma.array(counts, mask=np.arange(8) == 2), start)
    test = gj.lr_test(fit, {"mu": 1}, method="simulate", n_resamples=1500)
    assert test.n_failed == 0
    assert_rate(np.sum(test.null_distribution > stats.chi2.isf(0.1, 1)), 1500, 0.1)


def test_many_separate_parameters_and_constraints_are_one_vector():
    expected, counts, start = templates(8, 40)
    names = [f"a{i}" for i in range(40)]

    def by_name(mu, **alphas):
        return expected(mu, jnp.stack([alphas[name] for name in names]))

    model = gj.counts(by_name) + sum(gj.constraint({name: (0, 1)}) for name in names)
    apart = gj.fit(model, counts, {"mu": 1.0} | dict.fromkeys(names, 0.0))
    whole = gj.fit(gj.counts(expected) + gj.constraint({"alpha": (0, 1)}), counts, start)
    assert_allclose([apart.theta, apart.flat_stderr], [whole.theta, whole.flat_stderr], 1e-7, 1e-9)


def test_a_large_model_that_is_ill_conditioned_keeps_its_digits():
    """Its normal equations have a condition number near 1e15."""
    x = np.linspace(0, 1, 200)
    columns = np.exp(-(((x[:, None] - np.linspace(0, 1, 40)) / 0.07) ** 2))
    truth = np.cos(np.arange(40))
    fit = gj.curve_fit(
        lambda x, c: x @ c, columns, columns @ truth, {"c": np.zeros(40)}, sigma=1e-9
    )
    assert np.linalg.cond(columns) > 1e6 and fit.rank == 40
    assert_allclose(fit.theta, truth, atol=1e-6)
    assert_allclose(fit.flat_stderr, 1e-9 * np.linalg.norm(np.linalg.pinv(columns), axis=1), 1e-6)


test_refusals = each_is_refused(
    {
        "A constraint names a[MET]": lambda: labelled({"a[MET]": (0, 1)}),
        "has the labels x, but": lambda: labelled({"a": (0, pd.Series({"x": 1.0}))}),
        "'x' is given to several": lambda: gj.mle(
            lambda p, y: y, [1], {"a": pd.Series(0, ["x", "x"])}
        ),
        "count is negative": lambda: on_off(5, -1),
        "Poisson counts are independent": lambda: gj.constraint(
            {"b": 1}, cov=[[1]], kind="poisson"
        ),
    }
)
