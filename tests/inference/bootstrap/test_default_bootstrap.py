"""The bootstrap's default interval: what it picks, how it covers, and what it never holds."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, assert_rate, enzyme, logistic_fit

RNG = np.random.default_rng
X = RNG(0).lognormal(size=15)
quietly = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


def shape_of(x):
    return gj.bootstrap(gj.fit_distribution("gamma", x), 499).conf_int()["shape"]


def of_statistic(name):
    return lambda x: gj.bootstrap_statistic(name, x, 499).conf_int()


@pytest.mark.slow
@quietly
@pytest.mark.parametrize(
    ("interval", "law", "truth", "least"),
    [
        (of_statistic("mean"), stats.lognorm(1), np.exp(0.5), 0.91),
        (of_statistic("mean"), stats.expon(), 1, 0.94),
        (of_statistic("median"), stats.expon(), np.log(2), 0.94),
        (of_statistic("var"), stats.norm(), 1, 0.94),
        (shape_of, stats.gamma(2), 2, 0.92),
    ],
)
def test_coverage_on_fifteen_values(interval, law, truth, least):
    low, high = np.transpose([interval(x) for x in law.rvs((400, 15), random_state=0)])
    assert_rate(np.sum((low > truth) | (high < truth)), 400, 1 - least, at_most=True)
    assert low.min() > 0 and np.median(high - low) < 2.5 * truth


def test_each_quantity_gets_its_own_method_and_the_printout_agrees():
    draws = gj.bootstrap_statistic(lambda x: {"mean": x.mean(), "median": jnp.median(x)}, X, key=1)
    found = draws.conf_int()
    assert list(found.to_frame()["method"]) == ["studentized", "percentile"]
    assert found.method in str(draws) and draws.to_dict()["high"]["mean"] == found["mean"][1]
    for name in found:
        assert_allclose(found[name], gj.bootstrap_statistic(name, X, key=1).conf_int())
    large = RNG(0).exponential(size=300)
    assert gj.bootstrap_statistic(lambda x: x.mean() ** 2, large, 99).conf_int().method == "bca"


def test_the_mean_gets_the_bootstrap_t_interval():
    resamples = RNG(1).choice(X, (200_000, 15))
    t = (resamples.mean(1) - X.mean()) / stats.sem(resamples, 1)
    tail = stats.norm.sf(stats.norm.isf(0.025) * np.sqrt(15 / 14))
    wanted = X.mean() - stats.sem(X) * np.quantile(t, [1 - tail, tail])
    mean = gj.bootstrap(gj.ols("y ~ 1", {"y": X}), 50_000, statistic=lambda p: p["Intercept"])
    for draws in (gj.bootstrap_statistic("mean", X, 50_000), mean):
        assert np.all(np.abs(draws.conf_int() - wanted) < 5 * draws.conf_int_error())


@pytest.mark.parametrize(
    "options", [{"clusters": np.arange(24) // 3}, {"strata": np.arange(24) % 4}]
)
def test_a_fit_and_a_statistic_agree_in_clusters_and_strata(options):
    y = RNG(2).exponential(size=24)
    of_fit = gj.bootstrap(gj.ols("y ~ 1", {"y": y}), 999, key=0, **options).conf_int()
    for statistic in ("mean", lambda y: y.mean()):
        plain = gj.bootstrap_statistic(statistic, y, 999, key=0, **options).conf_int()
        assert_allclose(of_fit["Intercept"], plain)


def test_two_samples_cover_their_difference():
    def missed(rng):
        samples = rng.normal(0, 3, 6), rng.normal(0, 1, 20)
        draws = gj.bootstrap_statistic(lambda a, b: a.mean() - b.mean(), samples, 199, paired=False)
        return np.prod(draws.conf_int(0.8)) > 0

    rng = RNG(0)
    assert_rate(sum(missed(rng) for _ in range(150)), 150, 0.2)


@quietly
@given(st.integers(0, 10**6), st.floats(0.05, 3))
def test_no_interval_holds_an_impossible_value(seed, noise):
    x = RNG(seed).lognormal(0, 2, 10)
    y = x + noise * RNG(seed + 1).normal(size=10)
    for statistic, data, limits in (
        ("correlation", (x, y), (-1, 1)),
        (lambda x, y: jnp.clip(jnp.corrcoef(x, y)[0, 1], -1, 1), (x, y), (-1, 1)),
        ("var", x, (0, np.inf)),
        ("mean", x, (0, np.inf)),
        ("mean", 1.0 * (x > min(3, x.mean())), (0, 1)),
    ):
        low, high = gj.bootstrap_statistic(statistic, data, 299).conf_int()
        assert limits[0] <= low <= high <= limits[1] and np.isfinite(high)


def test_the_end_of_a_support_is_not_put_where_the_data_rule_it_out():
    x = RNG(0).uniform(0, 2, 20)
    fit = gj.fit_distribution("uniform", x, fixed={"low": 0})
    found = gj.bootstrap(fit, kind="parametric").conf_int()
    assert found.method == "basic"
    assert_allclose(found["high"], x.max() * (2 - np.array([0.975, 0.025]) ** (1 / 20)), 0.01)
    assert gj.jackknife(gj.fit_distribution("gamma", X[:5])).conf_int()["shape"][0] > 0


@pytest.mark.parametrize(
    "run",
    [
        lambda *count, **o: gj.bootstrap(gj.curve_fit(enzyme, CONC, RATE, [200, 0.1]), *count, **o),
        lambda *count, **o: gj.bootstrap_statistic("std", X, *count, **o),
        lambda *count, **o: gj.bootstrap_statistic(lambda x: jnp.log(x).mean(), X, *count, **o),
    ],
)
def test_saved_and_merged_draws_give_the_same_default(run, tmp_path):
    whole = run(600, key=3)
    for first in (0, 300):
        gj.save(run(300, key=3, first=first), tmp_path / str(first))
    merged = gj.merge([gj.load(tmp_path / name) for name in ("300", "0")])
    for level in (0.8, 0.95):
        ours, theirs = (draws.conf_int(level).to_frame() for draws in (merged, whole))
        assert set(ours["method"]) == {"studentized"}
        assert_allclose(ours[["low", "high"]], theirs[["low", "high"]])


def test_separated_replicates_count_as_extreme():
    x = np.column_stack([np.ones(14), np.arange(14.0) - 6.5])
    y = np.array([0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1, 1])
    with pytest.warns(gj.GofjaxWarning, match="running to infinity"):
        draws = gj.bootstrap(logistic_fit(x, y), 999)
    assert len(draws.runaways) > 0.2 * 999 and np.isfinite(draws.stderr["b"]).all()
    low, high = draws.conf_int()["b"][1]
    assert 0 < low < draws.value["b"][1] and high == np.inf
    with pytest.warns(gj.GofjaxWarning):
        assert gj.transform(draws, lambda p: -p["b"][1]).conf_int()[0] == -np.inf


@quietly
def test_a_mixtures_replicates_with_one_component_count():
    x = np.outer([1, 3], stats.expon.ppf((np.arange(20) + 0.5) / 20)).ravel()
    fit = gj.fit_distribution(gj.mixture("exponential", "exponential"), x)
    draws = gj.bootstrap(
        fit, 300, kind="parametric", statistic=lambda p: abs(jnp.log(p["rate_1"] / p["rate_2"]))
    )
    assert draws.n_failed <= 3 and np.mean(draws.samples < 0.01) > 0.05
    assert draws.conf_int()[0] < 0.01


@pytest.mark.parametrize("x", [[1.0, 4], [1.0, 2, 4]])
def test_the_mean_of_two_or_three_values_has_students_interval(x):
    wanted = stats.ttest_1samp(x, 0).confidence_interval()
    assert_allclose(gj.bootstrap_statistic("mean", x, 1999).conf_int(), wanted)
