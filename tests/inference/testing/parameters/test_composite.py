import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, assert_rate, decay, line

RNG = np.random.default_rng
X = np.linspace(0.1, 9.9, 50)
POSITIVE = {"s": (0, None)}


def spectrum(s, b, t, mu=5.0):
    return s * jnp.exp(-(((X - mu) / 0.4) ** 2) / 2) + b * jnp.exp(-X / t)


def test_three_tests_of_a_poisson_mean():
    fit = gj.fit_counts(lambda m: m, [260, 240, 271, 249], [200])
    ratio = 2 * (1020 * np.log(255 / 240) - 60)
    for test, wanted in (
        (gj.lr_test, ratio),
        (gj.score_test, 60**2 / 960),
        (gj.wald_test, 60**2 / 1020),
    ):
        result = test(fit, {"m": 240})
        assert_allclose(
            [result.statistic, result.pvalue, result.significance],
            [wanted, stats.chi2.sf(wanted, 1), wanted**0.5],
        )
        less = test(fit, {"m": 240}, alternative="less")
        assert_allclose([less.statistic, less.pvalue], [wanted**0.5, stats.norm.cdf(wanted**0.5)])
    toys = gj.score_test(
        fit, {"m": 240}, alternative="greater", method="simulate", n_resamples=50_000
    )
    assert abs(toys.pvalue - stats.poisson.sf(1019, 960)) < 4 * toys.pvalue_stderr


def test_a_value_on_its_bound_takes_the_mixture():
    fit = gj.curve_fit(line, CONC, RATE, [0, 1], sigma=100, bounds={"b": (0, None)})
    test = gj.lr_test(fit, {"b": 0})
    assert "mixture" in test.method
    assert_allclose(
        [test.pvalue, test.significance],
        [stats.chi2.sf(test.statistic, 1) / 2, test.statistic**0.5],
    )
    nested = gj.lr_test(fit, gj.curve_fit(lambda x, a: a, CONC, RATE, [0], sigma=100))
    assert_allclose(nested.pvalue, test.pvalue)
    both = gj.lr_test(fit, {"a": 100, "b": 0})
    toys = gj.lr_test(fit, {"a": 100, "b": 0}, method="simulate")
    assert abs(both.pvalue - toys.pvalue) < 4 * toys.pvalue_stderr
    falling = gj.curve_fit(line, -CONC, RATE, [0, 1], sigma=100, bounds={"b": (0, None)})
    assert gj.lr_test(falling, {"b": 0}).pvalue == gj.score_test(falling, {"b": 0}).pvalue == 1


def test_small_counts_and_several_bounds_take_toys():
    test = gj.lr_test(
        gj.fit_counts(lambda s: s + 0.5, [3], [1], bounds=POSITIVE), {"s": 0}, n_resamples=50_000
    )
    assert "small" in test.method
    assert abs(test.pvalue - stats.poisson.sf(2, 0.5)) < 4 * test.pvalue_stderr
    bounds = {"a": (0, None), "b": (0, None)}
    two = gj.lr_test(
        gj.curve_fit(line, [-1, 1], [0.5, 2], [1, 1], sigma=1, bounds=bounds), {"a": 0, "b": 0}
    )
    assert "several" in two.method
    assert abs(two.pvalue - stats.chi2.sf(4.25, [1, 2]) @ [0.5, 0.25]) < 4 * two.pvalue_stderr


@pytest.mark.parametrize("position", ["known", pytest.param("free", marks=pytest.mark.slow)])
def test_size_for_a_peak_on_a_background(position):
    rng, free, hits = RNG(0), position == "free", 0
    p0, bounds = {"s": 1, "b": 40, "t": 4}, dict(POSITIVE)
    if free:
        p0["mu"], bounds["mu"] = 5, (1, 9)
    trials = 300 if free else 1000
    with warnings.catch_warnings(action="ignore", category=gj.GofjaxWarning):
        for i in range(trials):
            fit = gj.fit_counts(spectrum, rng.poisson(40 * np.exp(-X / 4)), p0, bounds=bounds)
            test = gj.lr_test(fit, {"s": 0}, n_resamples=59, key=i)
            hits += test.pvalue <= 0.05 + 1e-12
    assert_rate(hits, trials, 0.05)
    assert hits > 0.02 * trials and ("searches" in test.method) == free


@pytest.mark.slow
def test_looking_elsewhere_matches_brute_force():
    """With Gaussian noise and no background, the statistic is the best matched filter."""

    def bump(x, s, mu):
        return s * jnp.exp(-((x - mu) ** 2) / 0.32)

    y = np.asarray(bump(X, 1.6, 3.0)) + RNG(1).normal(size=50)
    fit = gj.curve_fit(bump, X, y, [1, 3], sigma=1, bounds=POSITIVE | {"mu": (1, 9)})
    filters = np.asarray(bump(X, 1, np.linspace(1, 9, 800)[:, None]))
    filters = filters / np.linalg.norm(filters, axis=1, keepdims=True)
    best = np.maximum(RNG(2).normal(size=(20_000, 50)) @ filters.T, 0).max(1) ** 2
    test = gj.lr_test(fit, {"s": 0}, n_resamples=5000)
    assert_allclose(test.statistic, (filters @ y).max() ** 2, rtol=1e-3)
    assert stats.ks_2samp(test.null_distribution, best).pvalue > 1e-3
    with pytest.raises(ValueError, match="mu has no meaning"):
        gj.wald_test(fit, {"s": 0})


@pytest.mark.filterwarnings("ignore:The search found a better", "ignore:The data cannot determine")
@pytest.mark.parametrize("form", ["two amplitudes", "phase"])
def test_toys_search_for_a_frequency_as_well_as_brute_force(form):
    """The statistic is then the highest peak of the periodogram."""
    x, y = np.sort(RNG(0).uniform(0, 60, 60)), RNG(1).normal(size=60)
    waves = np.exp(1j * np.outer(np.arange(0.1, 8, 0.002), x))
    basis = np.linalg.qr(np.stack([waves.real, waves.imag], -1))[0].swapaxes(1, 2).reshape(-1, 60)

    def highest(ys):
        return ((ys @ basis.T) ** 2).reshape(len(ys), -1, 2).sum(2).max(1)

    model, bounds, null = {
        "two amplitudes": (lambda x, w, a, b: a * jnp.sin(w * x) + b * jnp.cos(w * x), {}, "ab"),
        "phase": (lambda x, w, a, b: a * jnp.sin(w * x + b), {"a": (0, None), "b": (0, 6.3)}, "a"),
    }[form]
    fit = gj.curve_fit(model, x, y, [2, 1, 1], sigma=1, bounds=bounds | {"w": (0.1, 8)})
    test = gj.lr_test(fit, dict.fromkeys(null, 0), n_resamples=1000)
    assert_allclose(test.statistic, highest(y[None]), rtol=2e-3)
    assert (
        stats.ks_2samp(test.null_distribution, highest(RNG(2).normal(size=(2000, 60)))).pvalue
        > 0.01
    )


def test_families_that_nest_under_other_names():
    x = RNG(0).weibull(1.2, 100)
    wide, narrow = gj.fit_distribution("weibull", x), gj.fit_distribution("exponential", x)
    test, held = gj.lr_test(wide, narrow), gj.lr_test(wide, {"shape": 1})
    assert_allclose(test.statistic, held.statistic)
    assert abs(test.pvalue - held.pvalue) < 0.02
    with pytest.raises(ValueError, match="wider model first"):
        gj.lr_test(narrow, wide)


def test_a_null_that_fits_better_is_refused():
    x = np.linspace(0, 10, 40)
    stuck = gj.curve_fit(lambda x, w: jnp.sin(w * x), x, np.sin(3 * x), [1], sigma=0.1)
    with pytest.raises(ValueError, match="fits better"):
        gj.lr_test(stuck, {"w": 3})
    with pytest.warns(gj.GofjaxWarning, match="better optimum"):
        assert_allclose(gj.scan(stuck, {"w": np.arange(0, 5, 0.25)}).best["w"], 3)


def test_scan_of_a_linear_model_is_its_quadratic_form():
    fit = gj.curve_fit(lambda x, a, b, c: a + b * x + c * x**2, CONC, RATE, [0, 0, 0], sigma=10)
    b, a = (fit.params[k] + fit.stderr[k] * np.linspace(-4, 4, n) for k, n in (("b", 7), ("a", 5)))
    found = gj.scan(fit, {"b": b, "a": a})
    shift = np.stack(np.meshgrid(a, b), -1) - fit.theta[:2]
    assert_allclose(
        found.delta_chi2, np.sum(shift @ np.linalg.inv(fit.cov[:2, :2]) * shift, -1), atol=1e-8
    )
    assert found.success.all() and found.params["c"].shape == (7, 5)
    assert_allclose(found.levels(0.9), stats.chi2.ppf(0.9, 2))
    assert_allclose(
        gj.scan(fit, {"b": b[:5], "a": a}, grid=False).delta_chi2,
        np.diag(found.delta_chi2),
        atol=1e-8,
    )
    rigid = gj.scan(fit, {"a": a}, profile=False).delta_chi2
    assert_allclose(rigid, 12 * (a - fit.params["a"]) ** 2 / 100, atol=1e-8)
    assert "region" in repr(found)


def test_scan_repairs_points_from_their_neighbours():
    """Far from the estimate, neither the estimate nor a straight line from it is a finite start."""
    x = np.linspace(0, 1, 30)
    fit = gj.fit(
        gj.curve(lambda x, a, c: jnp.log(c - a**2 + x), x, 0.01) + gj.constraint({"a": (0, 1)}),
        np.log(1 + x),
        {"a": 0, "c": 1},
    )
    a = np.linspace(-1.5, 1.5, 31)
    found = gj.scan(fit, {"a": a})
    assert found.success.all()
    assert_allclose(found.delta_chi2, a**2, atol=1e-6)


def test_scan_marks_points_outside_the_bounds():
    fit = gj.curve_fit(decay, CONC, RATE[::-1], [200, 1], bounds={"k": (0, None)})
    found = gj.scan(fit, {"k": [-1, *gj.conf_int(fit, method="profile")["k"]]})
    assert list(found.success) == [False, True, True]
    assert_allclose(found.delta_chi2, [np.inf, *[found.levels(0.95)] * 2], rtol=1e-6)


@pytest.mark.slow
def test_limits_on_a_count_of_zero():
    fit = gj.fit_counts(lambda s: s, [0], [1], bounds=POSITIVE)
    interval, limit = gj.feldman_cousins(fit, "s"), gj.upper_limit(fit, "s")
    assert "toys" in interval.method and "toys" in limit.method
    assert_allclose([interval.low, interval.high, limit.high], [0, 2.44, 3.0], atol=0.03)
    with pytest.warns(gj.GofjaxWarning):
        assert_allclose(gj.upper_limit(fit, "s", method="asymptotic").high, 1.92, atol=1e-3)


def test_limits_on_a_gaussian_mean():
    """Feldman and Cousins's table X, and the closed form of CLs."""
    fit = gj.curve_fit(lambda x, s: s, [0], [1.5], [1], sigma=1, bounds=POSITIVE)
    interval = gj.feldman_cousins(fit, "s")
    assert_allclose([interval.low, interval.high], [0.22, 3.14], atol=0.006)
    limit, toys = (
        gj.upper_limit(fit, "s"),
        gj.upper_limit(fit, "s", method="simulate", n_resamples=50_000),
    )
    wanted = [x + stats.norm.isf(0.05 * stats.norm.cdf(x)) for x in (1.5, -2, -1, 0, 1, 2)]
    assert_allclose([limit.high, *limit.expected.values()], wanted, rtol=0.01)
    assert_allclose(
        [toys.high, toys.expected[0], toys.expected[1]], np.take(wanted, [0, 3, 4]), rtol=0.04
    )
    assert "median" in repr(limit)


WAITS = np.random.default_rng(5).exponential(2, 400)
EDGES = np.linspace(0, 6, 13)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("scale", lambda: gj.fit_distribution("normal", WAITS)),
        ("rate", lambda: gj.fit_distribution("exponential", WAITS)),
        ("rate", lambda: gj.fit_histogram("exponential", np.histogram(WAITS, EDGES)[0], EDGES)),
    ],
)
def test_a_far_bound_where_the_model_ceases_to_exist_leaves_limits_alone(name, make):
    fit = make()
    found = gj.feldman_cousins(fit, name, 0.9)
    assert_allclose([found.low, found.high], gj.conf_int(fit, 0.9, method="profile")[name], 1e-5)


def test_cls_by_toys_needs_a_background_that_exists():
    with pytest.raises(ValueError, match="No toy at rate = 0 could be fitted"):
        gj.upper_limit(gj.fit_distribution("exponential", WAITS[:8]), "rate", n_resamples=100)
