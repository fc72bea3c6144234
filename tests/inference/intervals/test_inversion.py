"""The default interval is the inverse of the default test, and `anova` gives that test."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.inference.intervals.edges import MONTE_CARLO, assert_on_the_edge

rng = np.random.default_rng(1)
X = rng.normal(size=60)
TABLE = pd.DataFrame(
    {
        "x": X,
        "g": rng.choice(list("abc"), 60),
        "normal": 0.2 * X + rng.normal(size=60),
        "binomial": rng.binomial(1, 1 / (1 + np.exp(-0.4 * X))),
        "poisson": rng.poisson(np.exp(0.1 * X)),
        "gamma": rng.gamma(3, np.exp(0.1 * X)),
        "weibull": rng.weibull(1.5, 60) * np.exp(0.1 * X),
    }
)
TABLE["quasipoisson"] = 30 * TABLE.poisson
SMALL = rng.gamma(2, size=9)


def regression(family, rows=60, formula="x + g"):
    return gj.glm(f"{family} ~ {formula}", TABLE[:rows], family)


@pytest.mark.parametrize(
    ("family", "how"),
    [
        ("normal", "F table, which allows for the fitted scatter"),
        ("gamma", "F table, which allows for the fitted scatter"),
        ("quasipoisson", "F table, which holds here"),
        ("binomial", "Bartlett's factor"),
        ("poisson", "χ² table, which holds here"),
    ],
)
def test_by_a_table_all_three_agree_to_rounding(family, how):
    fit = regression(family)
    terms = gj.anova(fit).pvalue
    test = gj.lr_test(fit, {"x": 0})
    assert how in test.method and 1e-3 < test.pvalue < 1
    assert_allclose(terms["x"], test.pvalue, rtol=1e-6)
    assert_allclose(terms["g"], gj.lr_test(fit, regression(family, formula="x")).pvalue, rtol=1e-6)
    for level in (0.6827, 0.95):
        for end in gj.conf_int(fit, level, names="x")["x"]:
            assert_on_the_edge(fit, "x", end, level)


def test_by_toys_they_agree_to_monte_carlo_error():
    fit = regression("weibull", 20, "x")
    test = gj.lr_test(fit, {"x": 0})
    row = gj.anova(fit, method="simulate").loc["x"]
    assert "simulated" in test.method and "counts" not in test.method
    assert abs(row.pvalue - test.pvalue) < 4 * np.sqrt(0.25 / 1999)
    for end in gj.conf_int(fit, names="x")["x"]:
        assert_on_the_edge(fit, "x", end)


def test_a_normal_regression_gets_students_t():
    ours = gj.lr_test(regression("normal", 12), {"x": 0}, alternative="greater")
    line = gj.ols("normal ~ x + g", TABLE[:12])
    assert_allclose(ours.pvalue, stats.t.sf(line.params["x"] / line.stderr["x"], line.df), 1e-7)


def test_toys_reach_the_exact_interval_of_a_small_normal_sample():
    fit = gj.fit_distribution("normal", SMALL)
    for level, slack in ((0.95, 0.04), (0.999, 0.12)):
        half = stats.t.ppf((1 + level) / 2, 8) * stats.sem(SMALL)
        direct = gj.conf_int(fit, level, names="loc")["loc"]
        derived = gj.propagate(fit, lambda p: p["loc"]).conf_int(level)
        for ends in (direct, derived):
            assert_allclose(np.asarray(ends) - SMALL.mean(), [-half, half], rtol=slack)


def test_a_small_count_gets_the_interval_of_feldman_and_cousins():
    fit = gj.fit_distribution("poisson", [3])
    ends = gj.conf_int(fit, 0.9)["rate"]
    assert_allclose(ends, [1.10, 7.42], rtol=0.06)  # their Table IV
    assert "the counts are small" in gj.lr_test(fit, {"rate": 7}).method


def test_a_curve_that_bends_within_its_errors_gets_toys():
    x = np.linspace(0.2, 1, 6)
    y = 2 * x / (1 + x) + np.random.default_rng(3).normal(0, 0.06, 6)
    fit = gj.curve_fit(lambda x, a, k: a * jnp.sin(k * x), x, y, [1, 1.5], sigma=0.3)
    for end in gj.conf_int(fit, 0.6827, names="k")["k"]:
        assert_on_the_edge(fit, "k", end, 0.6827)


@pytest.mark.parametrize(("family", "size"), [("gamma", 25), ("weibull", 40), ("logistic", 22)])
def test_a_small_excess_needs_no_toys_to_agree_with_a_test_that_draws_them(family, size):
    fit = gj.fit_distribution(family, np.random.default_rng(2).gamma(4, size=size))
    found = gj.conf_int(fit)
    assert "Bartlett" in str(found)
    for end in found["scale"]:
        assert "simulated" in gj.lr_test(fit, {"scale": end}).method
        assert_on_the_edge(fit, "scale", end)


@pytest.mark.parametrize(
    ("fit", "names", "slack"),
    [
        (lambda: regression("normal", 12), ["Intercept", "x"], 1e-6),
        (lambda: gj.fit_distribution("normal", SMALL[:6]), ["loc", "scale"], MONTE_CARLO),
        (lambda: gj.fit_distribution("gamma", TABLE.gamma[:25]), ["shape", "scale"], MONTE_CARLO),
    ],
)
def test_the_edge_of_a_region_is_where_the_test_rejects(fit, names, slack):
    fit = fit()
    found = gj.region(fit, names, points=8)
    assert found.threshold > stats.chi2.ppf(0.95, 2)
    for point in found.boundary[[0, 3]]:
        test = gj.lr_test(fit, dict(zip(names, point, strict=True)))
        assert abs(test.pvalue - 0.05) < slack


def test_a_large_count_is_not_said_to_be_small():
    large = gj.lr_test(gj.fit_distribution("poisson", [250]), {"rate": 280})
    assert "which holds here" in large.method
    assert (
        "about 60 events" in gj.lr_test(gj.fit_distribution("poisson", [50]), {"rate": 60}).method
    )
    few = gj.fit_distribution("negative_binomial", [410, 380, 620, 555, 290, 505])
    assert "counts are small" not in gj.lr_test(few, {"mean": 500}, n_resamples=99).method
