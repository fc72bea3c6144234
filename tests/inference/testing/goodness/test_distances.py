"""Tests of fit for censored and discrete samples, for inefficient estimators, and from repeats."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gofjax as gj
from tests.reference import CONC, RATE, assert_rate, enzyme, line, r_answer, table

RNG = np.random.default_rng
quietly = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


def by_quadrature(name, size, gap, watched, knots):
    """The distance of a path whose height above the diagonal at u is `gap(u)`."""
    if name == "ks":
        near = np.clip(np.add.outer(knots, [-1e-12, 1e-12]).ravel(), 1e-13, 1 - 1e-13)
        return max(abs(gap(u)) * watched(u) ** 0.5 for u in near)

    def integrand(u):
        return gap(u) ** 2 * watched(u) / (u * (1 - u) if name == "ad" else 1)

    edges = np.unique([0, *knots, 1])
    return size * sum(integrate.quad(integrand, *ends)[0] for ends in itertools.pairwise(edges))


@pytest.mark.parametrize("name", ["ks", "cvm", "ad"])
def test_a_censored_distance_is_the_integral_of_kaplan_meier(name):
    rows = table("aml").assign(time=lambda t: t.time + 1e-3 * np.arange(23))
    fit = gj.fit_distribution("weibull", rows.time, censored=rows.event == 0)
    law = stats.weibull_min(fit.params["shape"], scale=fit.params["scale"])
    values, limits = (
        stats.ecdf(stats.CensoredData.right_censored(rows.time, rows.event == k)) for k in (0, 1)
    )
    path = (lambda u: values.cdf.evaluate(law.ppf(u)) - u, lambda u: limits.sf.evaluate(law.ppf(u)))
    wanted = by_quadrature(name, 23, *path, law.cdf(rows.time))
    test = gj.gof(fit, name, n_resamples=99)
    assert_allclose(test.statistic, wanted, 1e-7)
    assert "censored as the data are" in test.method


@pytest.mark.parametrize("name", ["ks", "cvm", "ad"])
@pytest.mark.parametrize("rate", [2, 400])
def test_a_discrete_distance_joins_the_tops_of_the_steps(name, rate):
    x = RNG(0).poisson(rate, 40)
    support = np.arange(-1, 2 * rate + 20)
    knots, shares = stats.poisson.cdf(support, x.mean()), np.mean(x <= support[:, None], 1)
    inner = knots[(knots > 1e-9) & (knots < 1 - 1e-9)]
    wanted = by_quadrature(name, 40, lambda u: np.interp(u, knots, shares) - u, lambda u: 1, inner)
    values, counts = np.unique(x, return_counts=True)
    for fit in (
        gj.fit_distribution("poisson", x),
        gj.fit_distribution("poisson", values, weights=counts),
    ):
        assert_allclose(
            gj.gof(fit, name, n_resamples=9).statistic, wanted, 5e-3 if name == "ad" else 1e-7
        )


def test_left_censoring_mirrors_right_censoring():
    x, limits = RNG(0).normal(size=(2, 50))
    low, censored = np.minimum(x, limits), limits < x
    right = gj.gof(gj.fit_distribution("normal", low, censored=censored), n_resamples=4000)
    left = gj.fit_distribution("normal", -low, lower=np.where(censored, -np.inf, -low))
    left = gj.gof(left, n_resamples=4000)
    assert_allclose(left.statistic, right.statistic)
    assert abs(left.pvalue - right.pvalue) < 6 * right.pvalue_stderr


def fixed(rng, x):
    return gj.fit_distribution("exponential", np.minimum(x, 1.2), censored=x > 1.2)


def at_random(rng, x):
    limits = rng.uniform(0, 3, len(x))
    return gj.fit_distribution("exponential", np.minimum(x, limits), censored=x > limits)


def both_sides(rng, x):
    lower = np.where(x < 0.2, -np.inf, np.minimum(x, 2))
    return gj.fit_distribution("exponential", np.maximum(lower, 0.2), lower=lower, censored=x > 2)


def whole_numbers(rng, x):
    return gj.fit_distribution("geometric", np.ceil(3 * x))


def whole_and_censored(rng, x):
    limits = rng.integers(2, 9, len(x))
    return gj.fit_distribution(
        "geometric", np.minimum(np.ceil(3 * x), limits), censored=np.ceil(3 * x) >= limits
    )


@pytest.mark.slow
@quietly
@pytest.mark.parametrize(
    "fitted", [fixed, at_random, both_sides, whole_numbers, whole_and_censored]
)
def test_size_and_power(fitted):
    rng = RNG(0)

    def rejections(trials, shape):
        fits = (fitted(rng, rng.weibull(shape, 60)) for _ in range(trials))
        return sum(gj.gof(fit, "ad", n_resamples=39).pvalue < 0.201 for fit in fits)

    assert_rate(rejections(150, 1), 150, 0.2)
    assert rejections(20, 1.8) >= 17


def test_replicates_keep_a_common_limit_and_frequencies_are_rows():
    x, times = np.array([1.0, 2, 3.5, 5, 6]), np.array([6, 3, 9, 3, 27])
    table = gj.fit_distribution("exponential", x, censored=x == 6, weights=times)
    rows = gj.fit_distribution(
        "exponential", np.repeat(x, times), censored=np.repeat(x == 6, times)
    )
    assert_allclose(
        *(gj.gof(fit, n_resamples=99, key=0).null_distribution for fit in (table, rows))
    )
    longest = gj.gof(rows, lambda p, data: data[0].max(), n_resamples=99)
    assert set(longest.null_distribution) == {6}
    drawn = gj.bootstrap(rows, kind="parametric").samples["rate"]
    assert_allclose(drawn.std(), rows.stderr["rate"], 0.15)


def test_values_within_intervals_are_refused_with_a_remedy():
    with pytest.raises(ValueError, match=r"gj\.fit_histogram"):
        gj.gof(gj.fit_distribution("normal", RATE, lower=RATE - 5))


def test_kaplan_meier_matches_r():
    rows = table("aml")
    found = gj.ecdf(rows.time, censored=rows.event == 0)
    at = np.searchsorted(found["x"], [8, 23, 45])
    assert_allclose(1 - found["cdf"][at], [0.826086956522, 0.546583850932, 0.165631469979])
    assert_allclose(found["stderr"][at], [0.0790341964475, 0.1072506417401, 0.0860352084086])
    assert list(found["at_risk"][at]) == [21, 13, 4]
    x = RNG(0).normal(size=400)
    assert_allclose(gj.ecdf(x, censored=x > 9)["low"], gj.ecdf(x)["low"], atol=1e-3)


@pytest.mark.parametrize(("size", "longest"), [(100, 3), (100, 0.4), (20, 2)])
def test_the_band_holds_the_whole_curve(size, longest):
    rng, missed = RNG(0), 0
    for _ in range(600):
        x, limits = rng.exponential(size=size), rng.uniform(0, longest, size)
        band = gj.ecdf(np.minimum(x, limits), 0.9, censored=x > limits)
        truth = stats.expon.cdf(band["x"])
        missed += np.any(truth < band["low"]) or np.any(truth[1:] > band["high"][:-1])
    assert_rate(missed, 600, 0.1, at_most=True)
    assert missed > 0.02 * 600


def test_censored_data_have_probability_plots_and_a_band():
    plt.switch_backend("agg")
    rows = table("fans")
    fit = gj.fit_distribution("weibull", rows.hours, censored=rows.event == 0)
    shares, fitted = gj.plot_pp(fit).lines[0].get_data()
    assert (
        len(shares) == rows.hours[rows.event == 1].nunique()
        and np.abs(shares - fitted).max() < 0.05
    )
    assert_allclose(gj.plot_qq(fit).lines[0].get_ydata(), np.unique(rows.hours[rows.event == 1]))
    assert "95% band for the whole curve" in gj.plot(fit).get_legend_handles_labels()[1]


@quietly
def test_a_fit_by_moments_keeps_its_size():
    rng = RNG(0)
    fits = [
        gj.fit_distribution("gamma", rng.gamma(0.8, size=60), method="moments") for _ in range(200)
    ]
    tests = [gj.gof(fit, n_resamples=99) for fit in fits]
    assert_rate(sum(test.pvalue < 0.105 for test in tests), 200, 0.1)
    wrong = gj.fit_distribution("gamma", 1 + rng.pareto(3, 200), method="moments")
    assert gj.gof(wrong, n_resamples=199).pvalue < 0.02


def test_the_law_after_a_fit_by_moments_is_drawn_from_the_efficient_estimate():
    x = np.append(RNG(3).gamma(2, size=59), 25)  # which takes the two estimates far apart
    fit = gj.fit_distribution("gamma", x, method="moments")
    toys = RNG(0).gamma(stats.gamma.fit(x, floc=0)[0], size=(4000, 60))
    mean, variance = toys.mean(1, keepdims=True), toys.var(1, keepdims=True)
    shares = np.sort(stats.gamma.cdf(toys, mean**2 / variance, scale=variance / mean))
    wanted = np.sum((shares - (np.arange(60) + 0.5) / 60) ** 2, 1) + 1 / 720
    assert stats.ks_2samp(gj.gof(fit, "cvm", n_resamples=4000).null_distribution, wanted)[1] > 0.01


def test_lack_of_fit_matches_r():
    cars, answer = table("cars"), r_answer("cars_lm")["lack_of_fit"]
    for fit in (gj.ols("dist ~ speed", cars), gj.curve_fit(line, cars.speed, cars.dist, [0, 1])):
        test = gj.gof(fit)
        assert_allclose([test.statistic, test.pvalue], [answer["f"], answer["p"]])
        assert [test.df, test.error_df] == answer["df"]
    toys = gj.gof(fit, method="simulate")
    assert abs(toys.pvalue - answer["p"]) < 4 * toys.pvalue_stderr


def test_lack_of_fit_is_the_test_against_a_mean_for_each_x():
    x, z = np.repeat(np.arange(5.0), 6), np.tile([0.0, 1], 15)
    y, weights = x**2 + z + RNG(0).normal(size=30), RNG(1).uniform(0.5, 2, 30)
    y[4] = np.nan
    columns, options = {"x": x, "z": z, "y": y}, {"weights": weights, "nan_policy": "omit"}
    narrow, wide = (gj.ols(f"y ~ {terms}", columns, **options) for terms in ("x + z", "C(x) * z"))
    scaled = {"sigma": weights**-0.5, "absolute_sigma": False, "nan_policy": "omit"}
    hidden = gj.curve_fit(lambda x, a, b, c: a + b * x + c * z, x, y, [0, 1, 1], **scaled)
    for fit in (narrow, hidden):
        assert_allclose(gj.gof(fit).log_pvalue, gj.lr_test(wide, narrow).log_pvalue)
    assert gj.gof(gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])).pvalue > 0.05
    with pytest.raises(ValueError, match="repeat some values of x"):
        gj.gof(wide)
    with pytest.raises(ValueError, match="copies"):
        gj.gof(gj.ols("y ~ x", {"x": x, "y": x**2}))


def test_a_lower_end_at_the_edge_of_the_support_is_left_censoring():
    x = np.random.default_rng(0).lognormal(size=60)
    fits = (
        gj.fit_distribution("lognormal", np.maximum(x, 0.6), lower=np.where(x < 0.6, edge, x))
        for edge in (0, -np.inf)
    )
    first, second = (gj.gof(fit, n_resamples=199, key=0) for fit in fits)
    assert (first.statistic, first.pvalue) == (second.statistic, second.pvalue)


def test_a_plan_refuses_flags_of_data_already_seen():
    with pytest.raises(ValueError, match="A plan cannot use censored="):
        gj.assume(gj.sample("exponential", 8, censored=np.arange(8) > 5), {"rate": 1.0})
