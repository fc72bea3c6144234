"""Plans that are made from a pilot fit use all that it knows of the scatter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

NULL = {"arm": 0}
ARM = np.repeat([0.0, 1.0], 6)
# Two arms of six, ten apart, with a standard deviation of exactly 10.
SCORES = 50 + 10 * ARM + np.resize([-1, 1], 12) * 10 * (5 / 6) ** 0.5
VISITS = {"arm": np.repeat([0, 1], 8), "y": [2, 31, 9, 0, 17, 24, 5, 12, 3, 21, 1, 15, 0, 8, 19, 6]}


def two_sample_power(size, effect):
    df, centre = size - 2, effect * (size / 4) ** 0.5
    return stats.ncf.sf(stats.f.isf(0.05, 1, df), 1, df, centre**2)


def clustered():
    clinic = np.repeat(np.arange(16), 5)
    y = np.array(VISITS["y"])[clinic] + np.resize([0, 1, 2, 1, 0], 80)
    return gj.robust(gj.glm("y ~ arm", {"arm": clinic // 8, "y": y}, "poisson"), clusters=clinic)


PILOTS = {
    "ols": lambda y: gj.ols("y ~ arm", {"arm": ARM, "y": y}),
    "weighted": lambda y: gj.ols("y ~ arm", {"arm": ARM, "y": y}, weights=np.full(12, 40.0)),
    "normal": lambda y: gj.glm("y ~ arm", {"arm": ARM, "y": y}, "normal"),
    "curve": lambda y: gj.curve_fit(lambda x, base, arm: base + arm * x, ARM, y, [y[0], y[0]]),
}


@pytest.mark.parametrize("pilot", PILOTS)
@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_two_arms_have_the_power_of_the_t_test(pilot, unit):
    fit, truth = PILOTS[pilot](SCORES * unit), {"arm": 10 * unit}
    exact = two_sample_power(np.array([12, 40]), 1.0)
    found = gj.power(fit, NULL, truth, sizes=[12, 40], method="asymptotic")
    assert_allclose(found["power"], exact, 1e-6)
    # R's power.t.test gives 16.7 in each arm. A curve is not known to be linear, so has toys.
    assert abs(gj.sample_size(fit, NULL, truth) - 34) <= (pilot == "curve")
    assert gj.assume(fit, truth, size=48).stderr["arm"] == pytest.approx(
        fit.stderr["arm"] / 2, rel=2e-3
    )


@pytest.mark.parametrize("pilot", PILOTS)
def test_toys_at_another_size_have_it_too(pilot):
    found = gj.power(PILOTS[pilot](SCORES), NULL, {"arm": 10}, sizes=24, n_resamples=3000)
    assert abs(found["power"][0] - two_sample_power(24, 1.0)) < 3.5 * found["power_error"][0]


def test_a_study_of_least_squares_finds_it_efficient():
    found = gj.study(PILOTS["ols"](SCORES), {}, n_resamples=3000)
    assert np.all(np.abs(found["efficiency"] - 1) < 3.5 * found["efficiency_error"])


@pytest.mark.parametrize(("effect", "size"), [(1.0, 10), (0.5, 34), (0.2, 199)])
def test_the_one_sample_t_test(effect, size):
    """R's power.t.test gives 9.94, 33.4 and 198.2."""
    truth = {"loc": effect, "scale": 1}
    assert gj.sample_size("normal", {"loc": 0}, truth) == size
    assert gj.sample_size(gj.fit_distribution("normal", SCORES), {"loc": 0}, truth) == size


def test_a_small_size_is_not_taken_from_a_large_sample_law():
    """For a doubled standard deviation, that law gives 5 values, whose power is 39%."""
    size = gj.sample_size("normal", {"scale": 1}, {"loc": 0, "scale": 2})
    squares = np.random.default_rng(0).chisquare(size - 1, 100_000)
    null, other = (s - size * np.log(s) for s in (squares, 4 * squares))
    assert 0.78 < np.mean(other > np.quantile(null, 0.95)) < 0.86


def test_a_quasi_fit_needs_as_many_times_the_rows_as_its_dispersion():
    quasi, plain = (gj.glm("y ~ arm", VISITS, name) for name in ("quasipoisson", "poisson"))
    truth = {"arm": -0.1}
    with pytest.warns(gj.GofjaxWarning, match="does not fit"):
        few = gj.sample_size(plain, NULL, truth, method="asymptotic")
    assert gj.sample_size(quasi, NULL, truth) == pytest.approx(few * quasi.scale**2, rel=0.01)
    assert gj.assume(quasi, {}).stderr["arm"] == pytest.approx(quasi.stderr["arm"])


def test_clusters_count_in_a_plan():
    fit, truth = clustered(), {"arm": -0.3}
    wald = 80 * ((1.96 + 0.8416) * fit.stderr["arm"] / 0.3) ** 2
    assert gj.sample_size(fit, NULL, truth) == pytest.approx(wald, rel=0.05)
    assert 0.05 < gj.power(fit, NULL, truth)["power"][0] < 0.15
    for plan in (gj.assume, gj.study, lambda *a: gj.power(fit, NULL, truth, method="simulate")):
        with pytest.raises(ValueError, match="knows nothing of clusters"):
            plan(fit, truth)


def test_pilots_that_cannot_plan_say_why():
    with pytest.raises(ValueError, match="leaves no scatter"):
        gj.sample_size(PILOTS["ols"](3 * ARM), NULL, {"arm": 1})
    joint = gj.sample("normal", 12) + gj.constraint({"loc": (50, 5)})
    with pytest.raises(ValueError, match="cannot change size"):
        gj.sample_size(gj.fit(joint, SCORES, {"loc": 50, "scale": 9}), {"loc": 50}, {"loc": 55})


def test_a_large_size_for_a_family_with_no_expected_data_comes_from_its_information():
    fit = gj.glm("y ~ arm", VISITS, "negative_binomial")
    means = np.exp(fit.params["Intercept"] + np.array([0, 0.1]))
    variance = 2 * np.sum(1 / means + fit.params["dispersion"])
    wald = variance * ((1.96 + 0.8416) / 0.1) ** 2
    assert gj.sample_size(fit, NULL, {"arm": 0.1}) == pytest.approx(wald, rel=0.03)


def test_a_known_scatter_gives_the_size_of_the_z_test():
    fit = gj.glm("y ~ arm", {"arm": ARM, "y": SCORES}, "normal", fixed={"scale": 9.0})
    assert gj.sample_size(fit, NULL, {"arm": 1.5}) == 1131  # 4 (2.8016 × 9 / 1.5)² is 1130.2


def test_censored_lifetimes_can_be_repeated():
    lives = np.random.default_rng(0).exponential(size=40)
    fit = gj.fit_distribution("exponential", np.minimum(lives, 1), censored=lives > 1)
    failures = 400 * -np.expm1(-1.0)
    error = gj.assume(fit, {"rate": 1}, size=400).stderr["rate"]
    assert error == pytest.approx(failures**-0.5, rel=0.02)
