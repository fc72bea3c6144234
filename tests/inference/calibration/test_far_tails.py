"""p-values beyond the last toy, against laws that are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.inference.calibration.far_tails import ExponentialTail, PowerTail, TableTail
from gofjax.inference.calibration.laws import Law

LAWS = {
    "exponential": (ExponentialTail(), stats.expon(), True),
    "normal": (ExponentialTail(), stats.norm(), False),
    "pareto": (PowerTail(), stats.pareto(1.0), False),
    "t": (PowerTail(), stats.t(3), False),
    "swollen χ²": (TableTail(Law(3)), stats.chi2(3, scale=1.4), True),
    "signed root": (TableTail(Law(1, side=1)), stats.norm(0, 1.2), True),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_level_far_below_the_floor_is_held(name):
    """Given the toys, the chance of a p-value below the level is a tail of the true law."""
    tail, law, is_exact = LAWS[name]
    rng = np.random.default_rng(0)
    level = 1e-5
    chances = []
    for _ in range(150):
        draws = law.rvs(799, random_state=rng)

        def excess(log_tail, draws=draws):
            return tail.beyond(law.isf(np.exp(log_tail)), draws).log_pvalue - np.log(level)

        beyond_all = excess(-200) > 0
        chances.append(0 if beyond_all else np.exp(optimize.brentq(excess, -200, -4, xtol=0.01)))
    error = np.std(chances) / 150**0.5
    assert np.mean(chances) < level + 3 * error
    assert not is_exact or np.mean(chances) > 0.7 * level


def test_toys_with_no_slope_leave_the_floor():
    assert ExponentialTail().beyond(9.0, np.repeat([0.0, 1.0], [190, 9])) is None
    assert PowerTail().beyond(9.0, np.append(np.zeros(190), np.arange(9.0))) is None


def test_a_ratio_far_out_is_near_its_exact_law(tmp_path):
    x = np.random.default_rng(1).normal(size=10)
    squares = np.sum((x - x.mean()) ** 2) / 0.35**2
    test = gj.lr_test(gj.fit_distribution("normal", x), {"scale": 0.35 * 0.7}, key=0)

    def ratio(q):
        return q - 10 - 10 * np.log(q / 10)

    high = squares / 0.7**2
    low = optimize.brentq(lambda q: ratio(q) - ratio(high), 1e-12, 10)
    exact = stats.chi2.sf(high, 9) + stats.chi2.cdf(low, 9)
    assert exact < 1e-7 and not test.is_upper_limit
    assert abs(np.log(test.pvalue / exact)) < 3 * test.pvalue_stderr / test.pvalue
    assert "extrapolated" in str(test) and "within" in str(test)
    gj.save(test, tmp_path / "test")
    assert str(gj.load(tmp_path / "test")) == str(test)


def test_a_stated_number_of_toys_gives_their_floor():
    test = gj.gof(gj.fit_distribution("normal", np.arange(80.0) ** 4), n_resamples=499)
    assert test.is_upper_limit
    assert_allclose(test.pvalue, 1 / 500)


def test_a_permutation_s_pvalue_is_at_least_that_of_one_way_to_deal():
    a, b = np.arange(10.0), 1000 + np.arange(10.0)
    assert 1 / 184_756 <= gj.permutation_test("ranks", (a, b), key=1).pvalue * 1.0001 < 1e-3
    x = np.random.default_rng(0).normal(size=(2, 40)) + np.array([[0], [3]])
    for order in (1, -1):
        both = gj.permutation_test(lambda a, b: a.mean() - b.mean(), tuple(x[::order]), key=0)
        assert both.pvalue < 1e-4 and not both.is_upper_limit
