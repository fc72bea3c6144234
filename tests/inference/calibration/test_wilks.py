"""A table is used only where it is known to hold, and a test says when its model fails."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, assert_rate, decay, enzyme, logistic_fit, quine_fit, table

RNG = np.random.default_rng


def logistic_trial(rng, rows, size, effect=0.0, **options):
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, size - 1))])
    y = rng.random(rows) < 1 / (1 + np.exp(-0.5 * x[:, 1] - effect * x[:, -1]))
    with warnings.catch_warnings(action="ignore", category=gj.GofjaxWarning):
        return logistic_fit(x, y, **options)


def last(count, size):
    return {f"b[{i}]": 0 for i in range(size - count, size)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_many_coefficients_on_few_rows_have_their_size_and_power():
    rng = RNG(0)

    def rejections(trials, effect):
        fits = (logistic_trial(rng, 40, 9, effect) for _ in range(trials))
        return sum(gj.lr_test(fit, last(5, 9), n_resamples=39).pvalue < 0.051 for fit in fits)

    assert_rate(rejections(150, 0.0), 150, 0.05, at_most=True)
    assert rejections(20, 2.5) >= 10


@pytest.mark.parametrize(
    ("rows", "size", "holds"), [(40, 9, False), (200, 30, False), (2000, 9, True), (300, 2, True)]
)
def test_rows_are_weighed_against_parameters(rows, size, holds):
    test = gj.lr_test(logistic_trial(RNG(1), rows, size), last(size // 2, size), n_resamples=19)
    assert ("holds here" in test.method) == holds


def test_one_rare_term_among_those_tested_takes_toys():
    x = np.column_stack([np.ones(400), RNG(0).normal(size=(400, 4)), np.arange(400) < 2])
    fit = gj.fit_counts(lambda b: jnp.exp(x @ b), RNG(1).poisson(5, 400), {"b": np.ones(6)})
    assert "counts are small" in gj.lr_test(fit, last(5, 6), n_resamples=19).method
    assert "holds here" in gj.lr_test(fit, {"b[1]": 0, "b[2]": 0}).method


def test_without_a_sampler_a_crowded_table_is_unchecked_and_warned_of():
    with pytest.warns(gj.GofjaxWarning, match="little information for each of the 9"):
        test = gj.lr_test(logistic_trial(RNG(1), 40, 9, draws=False), last(5, 9))
    assert "unchecked" in test.method


def test_a_weak_peak_is_too_curved_for_the_table_and_a_strong_one_is_not():
    x, noise = np.linspace(-4, 4, 40), RNG(0).normal(size=40)

    def method(height):
        def bump(x, a, mu):
            return a * jnp.exp(-((x - mu) ** 2) / 2)

        fit = gj.curve_fit(bump, x, bump(x, height, 0) + noise, [1, 0], sigma=1)
        return gj.lr_test(fit, {"mu": 0}, n_resamples=19).method

    assert "far from linear" in method(1) and "holds here" in method(10)
    assert (
        "holds here" in gj.lr_test(gj.curve_fit(enzyme, CONC, RATE, [200, 0.1]), {"K": 0.05}).method
    )


def test_a_prior_that_matters_takes_toys():
    """With a prior as precise as the data, the ratio is half of χ²."""
    fit = gj.curve_fit(
        lambda x, m: m, [0], [2.0], [0], sigma=1, log_prior=lambda p: -(p["m"] ** 2) / 2
    )
    test = gj.lr_test(fit, {"m": 0})
    assert "prior" in test.method
    assert abs(test.pvalue - 2 * stats.norm.sf(2)) < 4 * test.pvalue_stderr


def test_a_ratio_test_takes_the_supremum_at_infinity():
    x, y = np.column_stack([np.ones(12), np.arange(12.0)]), np.arange(12) >= 6
    with pytest.warns(gj.GofjaxWarning, match="infinity"):
        fit = logistic_fit(x, y)
    for null in ({"b[1]": 0}, logistic_fit(x, y, fixed={"b[1]": 0})):
        test = gj.lr_test(fit, null)
        assert_allclose([test.statistic, test.df], [24 * np.log(2), 1], 1e-6)
        # Of the 4,096 equally likely outcomes, two are separated with six of each.
        assert abs(test.pvalue - 2 / 4096) < 4 * test.pvalue_stderr and not test.n_failed
    with pytest.raises(ValueError, match="did not converge"):
        gj.wald_test(fit, {"b[1]": 0})


def power_law(x, a, b):
    return a * x**b


def test_fits_that_are_not_nested_get_no_table():
    x, waits = np.linspace(1, 5, 40), stats.pareto(2).rvs(200, random_state=0)
    y = 3 / x + 0.02 * RNG(0).normal(size=40)
    curves = [
        gj.curve_fit(power_law, x, y, [1, -1]),
        gj.curve_fit(decay, x, y, [1], fixed={"a": 4}),
    ]
    samples = [gj.fit_distribution(family, waits) for family in ("pareto", "exponential")]
    for wide, null in (curves, samples):
        for method in ("auto", "asymptotic"):
            with pytest.raises(ValueError, match="not nested"):
                gj.lr_test(wide, null, method=method)
        test = gj.lr_test(wide, null, method="simulate", n_resamples=199)
        assert test.pvalue < 0.011 and "does not hold it" in test.name


def test_toys_are_valid_for_fits_that_are_not_nested():
    rng = RNG(0)

    def pvalue(x):
        fits = (gj.fit_distribution(family, x) for family in ("lognormal", "exponential"))
        return gj.lr_test(*fits, method="simulate", n_resamples=99).pvalue

    with warnings.catch_warnings(action="ignore", category=gj.GofjaxWarning):
        assert_rate(sum(pvalue(rng.exponential(size=30)) < 0.205 for _ in range(150)), 150, 0.2)


@pytest.mark.parametrize(
    ("wide", "null", "draw"),
    [
        ("gamma", "exponential", lambda rng: rng.gamma(1.3, size=80)),
        ("lomax", "exponential", lambda rng: rng.pareto(4, size=200)),
        ("student_t", "normal", lambda rng: rng.standard_t(4, 200)),
        ("negative_binomial", "poisson", lambda rng: rng.negative_binomial(9, 0.7, 200)),
    ],
)
def test_nesting_is_found_under_other_names_and_at_limits(wide, null, draw):
    fits = [gj.fit_distribution(family, draw(RNG(0))) for family in (wide, null)]
    test = gj.lr_test(*fits, n_resamples=19)
    assert_allclose(test.statistic, 2 * (fits[0].loglik - fits[1].loglik))


def test_nesting_is_found_between_likelihoods_of_ones_own():
    y = RNG(0).normal(1, 1.2, 300)
    wide = gj.mle(lambda p, y: jax.scipy.stats.norm.logpdf(y, p[0], p[1]), y, [0.0, 1.0])
    null = gj.mle(lambda p, y: jax.scipy.stats.norm.logpdf(y, p["c"], p["c"]), y, {"c": 1.0})
    assert_allclose(
        gj.lr_test(wide, null).pvalue, stats.chi2.sf(2 * (wide.loglik - null.loglik), 1)
    )


def test_what_leans_on_a_grossly_wrong_model_says_so():
    fit = quine_fit()
    for test in (gj.lr_test, gj.score_test, gj.wald_test):
        with pytest.warns(gj.GofjaxWarning, match="χ² is 1830 on 139.*gj.robust"):
            assert "does not fit" in str(test(fit, {"b[2]": 0}))
    assert gj.wald_test(gj.robust(fit), {"b[2]": 0}).pvalue > 0.2


def test_misfit_is_seen_without_cells():
    days = table("quine").days.to_numpy()
    own = gj.mle(lambda p, y: y * jnp.log(p["rate"]) - p["rate"], days, {"rate": 10.0})
    for fit in (own, gj.fit_distribution("poisson", days)):
        with pytest.warns(gj.GofjaxWarning, match="16 times the variance"):
            gj.lr_test(fit, {"rate": 15})
    losses = gj.fit_distribution("normal", table("danish_fire").iloc[:, -1])
    with pytest.warns(gj.GofjaxWarning, match="distribution function is 0.3"):
        gj.wald_test(losses, {"loc": 3})
