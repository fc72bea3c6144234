"""Intervals whose errors are themselves rough, or come through a function."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_the_band_of_a_normal_quantile_covers_by_the_noncentral_t(share):
    y = np.random.default_rng(0).normal(size=15)
    band = gj.predict(gj.glm("y ~ 1", {"y": y}, "normal"), quantile=share)
    factors = (np.append(band["low"][0], band["high"][0]) - y.mean()) / y.std(ddof=1)
    below = stats.nct.cdf(factors * 15**0.5, 14, stats.norm.ppf(share) * 15**0.5)
    assert 0.945 < np.diff(below)[0] < 0.965


@pytest.mark.slow
def test_the_band_of_a_gamma_quantile_covers():
    rng, x, law = np.random.default_rng(0), np.linspace(0, 1, 15), stats.gamma(3)
    fits = (
        gj.glm("y ~ x", {"x": x, "y": law.rvs(15, random_state=rng)}, "gamma") for _ in range(200)
    )
    bands = [gj.predict(fit, {"x": [0.5]}, quantile=0.1) for fit in fits]
    assert_rate(sum(band["low"][0] > law.ppf(0.1) for band in bands), 200, 0.025)


def test_events_with_a_few_large_weights_cover():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(1000):
        weights = rng.lognormal(0, 1.5, 100)
        fit = gj.fit_distribution("normal", rng.normal(size=100), event_weights=weights)
        misses += np.prod(gj.conf_int(fit)["loc"]) > 0
    assert_rate(misses, 1000, 0.05, at_most=True)


def test_transformed_draws_have_the_interval_of_the_transformed_statistic(tmp_path):
    y = np.random.default_rng(0).exponential(size=15)
    mean = gj.bootstrap_statistic("mean", y, 999, key=0)
    doubled = gj.transform(mean, lambda value: 1 - 2 * value)
    assert doubled.conf_int().method == "studentized"
    assert_allclose(doubled.conf_int(), 1 - 2 * np.asarray(mean.conf_int())[::-1])
    assert_allclose(doubled.conf_int(0.8, "bca"), 1 - 2 * mean.conf_int(0.8, "bca")[::-1], 1e-6)
    gj.save(doubled, tmp_path / "draws")
    assert_allclose(gj.load(tmp_path / "draws").conf_int(), doubled.conf_int())
    median = gj.bootstrap_statistic("median", y, 999)
    assert gj.transform(median, jnp.log).conf_int().method == "percentile"


def test_a_function_of_several_draws_covers():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(300):
        draws = gj.bootstrap(gj.fit_distribution("normal", rng.normal(3, 1, 15)), 299)
        low, high = gj.transform(draws, lambda p: p["loc"] + 2 * p["scale"]).conf_int()
        misses += not low <= 5 <= high
    assert_rate(misses, 300, 0.05)
