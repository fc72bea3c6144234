"""Sandwich errors for few rows and few clusters. R's answers are from clubSandwich 0.5.8."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate

RNG = np.random.default_rng
ROW = np.arange(60.0)
G = np.searchsorted([0, 2, 5, 9, 14, 20, 27, 35, 44, 59], ROW, "right")
TABLE = pd.DataFrame({"g": G, "x": np.sin(ROW), "z": np.cos(2.3 * ROW), "w": 1.0 * (G % 3 == 0)})
TABLE["y"] = TABLE.x + np.sin(7 * G) + (1 + TABLE.w) * np.cos(ROW**2)


@pytest.fixture(scope="module")
def clustered():
    return gj.robust(gj.ols("y ~ x + z + w", TABLE), clusters=G)


def test_cr2_and_its_degrees_of_freedom_match_r(clustered):
    found = gj.regression(clustered)
    assert_allclose(found["stderr"], [0.258468451, 0.11116323071, 0.181982119295, 0.651068679066])
    assert_allclose(found["df"], [4.29178502843, 5.94574923365, 6.29409253797, 4.05486220379])
    assert_allclose(found["pvalue"], [0.99694452, 0.00013460694, 0.53490849, 0.74227128])
    overall = [found.f_statistic, *found.f_df, found.f_pvalue]
    assert_allclose(overall, [16.4004189088, 3, 3.49239265829, 0.0152990312741])
    test = gj.wald_test(clustered, {"z": 0, "w": 0})
    assert_allclose([test.statistic, test.error_df], [0.174348454019, 4.20035208579])
    by_row = gj.robust(gj.ols("y ~ x + z + w", TABLE), "CR2")
    assert_allclose(by_row.flat_df, [32.3542042767, 37.0672335614, 37.3892736693, 51.2024109746])
    assert_allclose(by_row.stderr["w"], 0.369540046361)


def test_fixed_effects_have_infinite_errors_and_leave_the_slope_alone():
    fit = gj.robust(gj.ols("y ~ x + C(g)", TABLE), clusters=G)
    assert_allclose([fit.stderr["x"], fit.flat_df[1]], [0.078902325987, 5.55128978227])
    assert np.isinf(np.delete(fit.flat_stderr, 1)).all() and not fit.undetermined
    assert "single row or cluster" in " ".join(str(fit).split())
    found = gj.regression(fit)
    assert_allclose([found.f_df[0], found.f_pvalue], [1, 4.40241610656e-05])


@pytest.mark.parametrize("kind", [None, "HC0", "HC1", "CR2"])
@pytest.mark.parametrize("clusters", [None, G])
def test_an_error_that_rests_on_one_row_or_cluster_is_infinite(kind, clusters):
    table = TABLE.assign(one=1.0 * (ROW == 7 if clusters is None else G == 4))
    fit = gj.robust(gj.ols("y ~ x + one", table), kind, clusters=clusters)
    assert np.isinf(fit.flat_stderr).tolist() == [False, False, True]
    with pytest.warns(gj.GofjaxWarning, match="nothing can be shown"):
        assert gj.wald_test(fit, {"one": 0}).pvalue == 1


def test_one_slope_has_one_pvalue_wherever_it_is_printed():
    for clusters in (None, G):
        fit = gj.robust(gj.ols("y ~ w", TABLE), clusters=clusters)
        found = gj.regression(fit)
        others = [found.f_pvalue, gj.wald_test(fit, {"w": 0}).pvalue, gj.anova(fit).pvalue["w"]]
        assert_allclose(others, found["pvalue"][1])


@pytest.mark.parametrize("type", [2, 3])
def test_a_robust_anova_tests_each_terms_coefficients(type):
    table = TABLE.assign(k=ROW % 3)
    fit = gj.robust(gj.ols("y ~ x + C(k)", table))
    test = gj.wald_test(fit, dict.fromkeys(fit.names[2:], 0))
    row = gj.anova(fit, type).loc["C(k)"]
    assert_allclose(row, [2, test.error_df, test.statistic, test.pvalue])


def test_every_way_to_write_a_model_gets_the_same_errors():
    counts, x = np.round(np.exp(TABLE.y.to_numpy() / 2)), np.c_[np.ones(60), TABLE.x, TABLE.w]
    built_in = gj.fit_counts(lambda b: jnp.exp(x @ b), counts, {"b": np.zeros(3)})
    own = gj.mle(lambda b, k: k * (x @ b) - jnp.exp(x @ b), counts, np.zeros(3))
    mean, sample = gj.ols("y ~ 1", TABLE), gj.fit_distribution("normal", TABLE.y)
    for pair, size in (((built_in, own), 3), ((mean, sample), 1)):
        first, second = (gj.robust(fit, clusters=G) for fit in pair)
        assert_allclose(first.flat_stderr, second.flat_stderr[:size])
        assert_allclose(first.flat_df, second.flat_df[:size])


@pytest.mark.parametrize("clustered", [False, True])
def test_frequencies_are_repeated_rows(clustered):
    times, y = RNG(0).integers(0, 4, 60), TABLE.y.to_numpy()
    table = gj.robust(
        gj.fit_distribution("normal", y, weights=times), "CR2", clusters=G if clustered else None
    )
    rows = gj.fit_distribution("normal", np.repeat(y, times))
    rows = gj.robust(rows, "CR2", clusters=np.repeat(G, times) if clustered else None)
    assert_allclose([table.flat_stderr, table.flat_df], [rows.flat_stderr, rows.flat_df])
    tests = [gj.wald_test(fit, {"loc": 0}, method="simulate") for fit in (table, rows)]
    assert abs(tests[0].pvalue - tests[1].pvalue) < 6 * tests[0].pvalue_stderr


def test_the_wild_bootstrap_is_that_of_refits_under_the_null():
    groups = np.arange(60) // 5
    x = np.c_[np.ones(60), TABLE.x, groups < 4]
    y, inverse = TABLE.y.to_numpy(), np.linalg.pinv(x)
    null = x[:, :2] @ np.linalg.lstsq(x[:, :2], y)[0]
    spare = (np.eye(60) - x @ inverse) * (groups == groups[:, None])
    values, vectors = np.linalg.eigh(spare)
    weights = (vectors / values**0.5) @ vectors.T @ inverse[2]

    def squared_t(y):
        sums = ((y - y @ inverse.T @ x.T) * weights).reshape(*y.shape[:-1], 12, 5).sum(-1)
        return (y @ inverse[2]) ** 2 / (sums**2).sum(-1)

    signs = np.array(list(itertools.product([-1, 1], repeat=12)))
    exact = squared_t(null + signs[:, groups] * (y - null))
    fit = gj.robust(gj.linear_fit(x, y), clusters=groups)
    test = gj.wald_test(fit, {"p[2]": 0}, method="simulate")
    assert_allclose(test.statistic, squared_t(y))
    assert np.abs(test.null_distribution[:200, None] - exact).min(1).max() < 1e-9
    assert abs(test.pvalue - np.mean(exact >= test.statistic - 1e-9)) < 4 * test.pvalue_stderr
    greater = gj.wald_test(fit, {"p[2]": 0}, method="simulate", alternative="greater")
    assert_allclose(greater.statistic, np.sign(fit.theta[2]) * test.statistic**0.5)


@pytest.mark.parametrize(("treated", "size"), [(3, 5), (4, 1)])
def test_few_treated_clusters_or_rows_have_their_size_and_power(treated, size):
    groups = np.arange(12 * size) // size
    x, rng = np.c_[np.ones(len(groups)), groups < treated], RNG(0)
    noise = rng.normal(size=(3000, 12))[:, groups] + rng.normal(size=(3000, len(groups)))

    def pvalue(y):
        fit = gj.robust(gj.linear_fit(x, y), clusters=groups if size > 1 else None)
        return fit.theta[1] / fit.flat_stderr[1], fit.flat_df[1]

    def rejections(ys):
        t, df = jax.jit(jax.vmap(pvalue))(ys)
        return np.sum(2 * stats.t.sf(np.abs(t), df) < 0.05)

    assert_rate(rejections(noise), 3000, 0.05)
    assert rejections(noise + 4 * x[:, 1]) > 2000


def test_fifty_parameters_and_missing_rows():
    rng = RNG(0)
    x, y, labels = rng.normal(size=(600, 50)), rng.normal(size=600), rng.integers(0, 150, 600)
    y[::7] = np.nan
    fit = gj.robust(gj.linear_fit(x, y, nan_policy="omit"), clusters=pd.Series(labels))
    kept = ~np.isnan(y)
    plain = gj.robust(gj.linear_fit(x[kept], y[kept]), clusters=labels[kept])
    assert_allclose([fit.flat_stderr, fit.flat_df], [plain.flat_stderr, plain.flat_df])
    assert fit.flat_df.min() > 30 and gj.regression(fit).f_pvalue > 0.01
