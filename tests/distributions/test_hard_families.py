"""Mixtures with many optima, tails too long to add up, and units that overflow."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import gofjax as gj
from tests.reference import table

THREE = gj.mixture("normal", "normal", "normal")


def test_the_galaxies_get_their_best_three_normals():
    fit = gj.fit_distribution(THREE, table("galaxies").velocity / 1000)
    assert fit.success and fit.loglik > -203.19


def test_an_automatic_start_does_as_well_as_the_truth():
    rng = default_rng(0)
    for _ in range(25):
        sizes = rng.permutation([8, 22, 170])
        locs, scales = np.cumsum(rng.uniform(4, 9, 3)), rng.uniform(0.4, 1.5, 3)
        x = rng.normal(np.repeat(locs, sizes), np.repeat(scales, sizes))
        truth = [*sizes[:2] / 200, *np.c_[locs, scales].ravel()]
        found = gj.fit_distribution(THREE, x)
        assert found.loglik > gj.fit_distribution(THREE, x, p0=truth).loglik - 1e-6
        assert min(found.params[f"scale_{i}"] for i in (1, 2, 3)) > 0.05


def power_law():
    options = {"support": (1, None), "bounds": {"a": (1, None)}, "discrete": True}
    return gj.custom_family(lambda k, a: -a * jnp.log(k), {"a": 2.0}, normalize=True, **options)


def test_a_heavy_discrete_tail_is_summed_whole():
    values, family = default_rng(1).zipf(1.4, 1500), power_law()
    best = optimize.minimize_scalar(
        lambda a: a * np.log(values).mean() + np.log(special.zeta(a)), (1.2, 1.6), tol=1e-12
    )
    assert_allclose(gj.fit_distribution(family, values).params["a"], best.x, rtol=1e-6)
    points = np.array([1, 10, 4095, 4096, 4097, 1e4, 1e9])
    tails = special.zeta(1.4, points + 1) / special.zeta(1.4)
    assert_allclose(np.exp(family.log_sf(points, {"a": 1.4})), tails, rtol=1e-8)
    assert_allclose(family.mean({"a": 3.0}), stats.zipf(3).mean(), rtol=1e-4)


def test_a_discrete_family_may_have_all_its_mass_far_out():
    family = gj.custom_family(
        lambda k, m: k * jnp.log(m) - m - gammaln(k + 1),
        {"m": 2e4},
        support=(0, None),
        discrete=True,
    )
    points = np.array([19_500, 20_000, 20_400])
    assert_allclose(family.cdf(points, {"m": 2e4}), stats.poisson(2e4).cdf(points), rtol=1e-6)


def test_a_long_tail_that_is_not_smooth_is_refused():
    def rough(k, a):
        return -a * jnp.log(k) + k % 2

    with pytest.raises(ValueError, match="tail"):
        gj.custom_family(rough, {"a": 1.5}, support=(1, None), discrete=True, normalize=True)


def test_the_information_of_a_very_skewed_count_is_summed_closely():
    truth, k = {"mean": 300.0, "dispersion": 5.0}, 300 + 5 * 300**2
    assert_allclose(
        gj.assume("negative_binomial", truth, size=100).stderr["mean"], (k / 100) ** 0.5, 1e-3
    )


@pytest.mark.parametrize("unit", [1, 4.5e-5, 1e7])
def test_one_failure_gives_the_same_shape_in_any_unit(unit):
    times = np.r_[980.0, np.full(69, 1000.0)]
    ratio = np.log(0.98)
    shape = optimize.brentq(lambda k: 1 / k + ratio - ratio / (1 + 69 * 0.98**-k), 1, 500)
    fit = gj.fit_distribution("weibull", times * unit, censored=times == 1000)
    assert_allclose(fit.params["shape"], shape, rtol=1e-6)
    assert "1 observed (failed), 69 censored" in repr(fit)


def test_a_censored_gumbel_moves_with_its_origin():
    x = default_rng(0).gumbel(size=40)
    near, far = (gj.fit_distribution("gumbel", x + at, censored=x > 1) for at in (0, 5000))
    assert_allclose(far.theta, near.theta + np.array([5000, 0]), rtol=1e-8)
