"""A scan's contours are the edges of the default regions, which invert the default test."""

import pickle

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

SMALL = np.random.default_rng(1).normal(size=6)
GRID = {"loc": np.linspace(-2, 2, 9), "scale": np.linspace(0.3, 3, 7)}


def scan_of(x):
    return gj.scan(gj.fit_distribution("normal", x), {"loc": GRID["loc"]})


def students(level):
    """The Δχ² at the end of Student's interval."""
    return 6 * np.log1p(stats.t.ppf((1 + np.asarray(level)) / 2, 5) ** 2 / 5)


def test_the_levels_of_a_small_sample_are_those_of_the_exact_test():
    found = scan_of(SMALL)
    assert_allclose(found.levels([0.68, 0.95]), students([0.68, 0.95]), 0.06)
    assert_allclose(found.levels(0.95, method="profile"), stats.chi2.ppf(0.95, 1))
    assert "toys at the estimate" in str(found)


def test_a_scan_and_a_region_have_one_threshold():
    toys = np.random.default_rng(0).normal(size=(200_000, 6))
    ratios = np.sum(toys**2, 1) - 6 - 6 * np.log(toys.var(1))
    fit = gj.fit_distribution("normal", SMALL)
    region = gj.region(fit, list(GRID), points=4)
    # The table's is 16% too low, and 3,999 toys have an error of 2.3%.
    assert_allclose(region.threshold, np.quantile(ratios, 0.95), 0.06)
    assert "toys at the estimate" in str(region)
    for profile in (True, False):  # there is nothing to profile
        assert gj.scan(fit, GRID, profile=profile).levels(0.95) == region.threshold


def test_no_events_have_the_level_of_their_exact_limit():
    found = gj.scan(gj.fit_counts(lambda s: s, [0], [1], bounds={"s": (0, None)}), {"s": [1.0]})
    assert_allclose(found.levels(0.95), -2 * np.log(0.05))


def test_a_scan_keeps_its_calibration_without_its_model(tmp_path):
    fit = gj.fit_counts(lambda a, b: a + b * np.arange(4), [1, 2, 2, 5], [1, 1])
    found = gj.scan(fit, {"b": np.linspace(0, 2, 5)})
    gj.save(found, tmp_path / "scan")
    for copy in (gj.load(tmp_path / "scan"), pickle.loads(pickle.dumps(found))):
        assert str(copy) == str(found)
        assert_allclose(copy.levels(), found.levels())
        assert_allclose(copy.levels(0.93), found.levels(0.93), 0.05)


def test_levels_under_a_transform_are_by_formula():
    assert_allclose(jax.jit(lambda x: scan_of(x).levels(0.95))(SMALL), students(0.95), 0.02)
    both = jax.vmap(scan_of)(np.stack([SMALL, 2 * SMALL]))
    assert_allclose(both.levels(0.95), students(0.95), 0.02)


def test_a_scan_that_a_transform_closes_over_has_its_own_levels():
    found = scan_of(SMALL)
    inside = jax.jit(lambda factor: factor * found.levels(0.95))(1.0)
    assert_allclose(inside, found.levels(0.95))
