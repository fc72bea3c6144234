"""Resampling where a statistic is a share, a rank or a median, or strata are small."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate


def accuracy(guesses, labels):
    return jnp.mean(guesses == labels)


def area_under_curve(scores, positive):
    pairs = positive[:, None] * (1 - positive)
    return jnp.sum(pairs * (scores[:, None] > scores)) / pairs.sum()


def with_misses(size, misses):
    labels = np.arange(size) % 3
    return labels + (np.arange(size) < misses), labels


@pytest.mark.parametrize(("size", "share"), [(100, 0.96), (40, 0.85), (500, 0.99)])
def test_an_accuracy_covers_exactly(size, share):
    """A perfect score counts as a miss, though its interval claims nothing."""
    misses = np.arange(1, 18)
    draws = [gj.bootstrap_statistic(accuracy, with_misses(size, k), 1500) for k in misses]
    low, high = np.array([own.conf_int() for own in draws]).T
    assert stats.binom.pmf(misses, size, 1 - share) @ ((low <= share) & (share <= high)) > 0.94


def test_a_perfect_score_has_no_interval():
    with pytest.warns(gj.GofjaxWarning, match="binomial"):
        draws = gj.bootstrap_statistic(accuracy, with_misses(100, 0), 500)
    assert np.isnan(draws.conf_int()).all()
    with pytest.warns(gj.GofjaxWarning):
        ends = gj.conf_int(gj.fit_distribution("binomial", np.ones(100), fixed={"n": 1}))
    assert ends["p"][0] == pytest.approx(0.05 ** (1 / 100))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_the_area_under_a_curve_with_few_positives_covers():
    rng, positive, area = np.random.default_rng(0), 1.0 * (np.arange(40) < 8), 0.85
    misses = 0
    for _ in range(200):
        scores = rng.normal(positive * stats.norm.ppf(area) * 2**0.5)
        low, high = gj.bootstrap_statistic(area_under_curve, (scores, positive), 300).conf_int()
        misses += not low <= area <= high
    assert_rate(misses, 200, 0.05, at_most=True)


@pytest.mark.parametrize("statistic", ["median", jnp.median, jnp.max])
def test_the_jackknife_refuses_an_order_statistic(statistic):
    with pytest.raises(ValueError, match=r"Use gj\.bootstrap"):
        gj.jackknife(np.random.default_rng(0).normal(size=60), statistic=statistic)


@pytest.mark.parametrize("family", ["laplace", "uniform"])
def test_and_a_fit_that_is_one(family):
    with pytest.raises(ValueError, match=r"Use gj\.bootstrap"):
        gj.jackknife(gj.fit_distribution(family, np.random.default_rng(0).normal(size=61)))


def test_but_not_a_share():
    found = gj.jackknife(with_misses(100, 10), statistic=accuracy)
    assert found.stderr == pytest.approx((0.9 * 0.1 / 99) ** 0.5, rel=1e-5)  # in float32


@pytest.mark.parametrize("size", [2, 3, 10])
def test_small_strata_have_the_variance_of_survey_theory(size):
    y, strata = np.random.default_rng(size).normal(size=120), np.arange(120) // size
    right = np.sqrt(y.reshape(-1, size).var(1, ddof=1).mean() / 120)
    assert gj.bootstrap_statistic("mean", y, strata=strata).stderr == pytest.approx(right, rel=0.03)
    of_fit = gj.bootstrap(gj.ols("y ~ 1", {"y": y}), strata=strata)
    assert of_fit.stderr["Intercept"] == pytest.approx(right, rel=0.03)


def test_a_stratum_of_one_row_shows_no_scatter():
    with pytest.raises(ValueError, match="strat"):
        gj.bootstrap_statistic("mean", np.arange(7.0), strata=[0, 0, 0, 1, 1, 1, 2])


@pytest.mark.parametrize("of_fit", [False, True])
def test_pairs_in_strata_have_the_stratified_t_interval(of_fit):
    y, strata = np.array([0.1, 1.3, 5.4, 4.2, 10.9, 9.6]), [0, 0, 1, 1, 2, 2]
    half = stats.t.isf(0.025, 3) * np.sqrt(y.reshape(3, 2).var(1, ddof=1).mean() / 6)
    if of_fit:
        ends = gj.bootstrap(gj.ols("y ~ 1", {"y": y}), strata=strata).conf_int()["Intercept"]
    else:
        ends = gj.bootstrap_statistic("mean", y, strata=strata).conf_int()
    np.testing.assert_allclose(ends - y.mean(), [-half, half], 0.03)
