"""The test against repeats keeps its size when their scatter differs."""

import numpy as np
import pytest
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate

LEVELS = np.arange(1.0, 6)
DESIGNS = {
    "few where it is wide": (np.repeat(LEVELS, [12, 12, 12, 3, 2]), lambda x: 0.2 * x),
    "many where it is wide": (np.repeat(LEVELS, [2, 3, 12, 12, 12]), lambda x: 0.2 * x),
    "alike": (np.repeat(LEVELS, [12, 12, 12, 3, 2]), np.ones_like),
    "a dilution series": (np.repeat(2 ** np.arange(7.0), 3), lambda x: 0.05 * x),
    "lone rows beyond": (np.append(np.repeat(LEVELS[:4], 5), [5, 6, 7, 8]), lambda x: 0.2 * x),
    "a noisy pair": (np.repeat(LEVELS, [12, 12, 2, 12, 12]), lambda x: 1 + 3 * (x == 3)),
    "a noisy pair at the end": (np.repeat(LEVELS, [12, 12, 12, 3, 2]), lambda x: 1 + 3 * (x == 5)),
    "a noisy pair among fours": (np.repeat(LEVELS, [4, 4, 2, 4, 4]), lambda x: 1 + 3 * (x == 3)),
}


def line_through(x, y):
    return gj.linear_fit(np.column_stack([x**0, x]), y)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_size(design):
    (x, spread), rng = DESIGNS[design], np.random.default_rng(2)
    pvalues = [gj.gof(line_through(x, rng.normal(x, spread(x)))).pvalue for _ in range(400)]
    assert_rate(np.sum(np.less(pvalues, 0.05)), 400, 0.05, at_most=True)


def test_a_bend_is_still_found():
    x, spread = DESIGNS["few where it is wide"]
    test = gj.gof(line_through(x, np.random.default_rng(0).normal(x**2, spread(x))))
    assert test.pvalue < 1e-6 and "Box" in test.method


def test_a_pair_that_agrees_by_chance_has_one_degree_of_freedom():
    y = np.append(np.random.default_rng(0).normal(size=20), [4.0, 5.5])
    fit = gj.curve_fit(lambda x, level: level + 0 * x, np.repeat([0.0, 1.0], [20, 2]), y, [0.0])
    welch = stats.ttest_ind(y[:20], y[20:], equal_var=False)
    assert gj.gof(fit).pvalue == pytest.approx(2 * stats.t.sf(abs(welch.statistic), 1))
    with pytest.warns(gj.GofjaxWarning, match="alike in every row"):
        assert gj.gof(fit, method="asymptotic").pvalue < 1e-5


def test_two_groups_are_welchs_test():
    rng, group = np.random.default_rng(1), np.repeat([0.0, 1.0], [15, 4])
    y = rng.normal(group, 1 + 5 * group)
    fit = gj.curve_fit(lambda x, level: level + 0 * x, group, y, [0.0])
    welch = stats.ttest_ind(y[:15], y[15:], equal_var=False)
    assert gj.gof(fit).pvalue == pytest.approx(welch.pvalue)
    with pytest.warns(gj.GofjaxWarning, match="alike in every row"):
        classical = gj.gof(fit, method="asymptotic")
    assert classical.pvalue == pytest.approx(stats.ttest_ind(y[:15], y[15:]).pvalue)
