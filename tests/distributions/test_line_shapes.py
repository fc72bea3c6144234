"""Line shapes, against scipy's densities and their integrals."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gofjax as gj
from tests.refusals import each_is_refused


def two_sided(x, loc, scale, *tails):
    """Each side is a Crystal Ball's, and they meet at the peak."""
    low, high = (stats.crystalball(*own) for own in (tails[:2], tails[2:]))
    z, mass = (x - loc) / scale, sum(side.cdf(0) / side.pdf(0) for side in (low, high))
    return np.where(z < 0, low.pdf(z) / low.pdf(0), high.pdf(-z) / high.pdf(0)) / mass / scale


def polynomial(x, first, second):
    weights = [first, (1 - first) * second, (1 - first) * (1 - second)]
    return sum(w * stats.beta.pdf(x, k + 1, 3 - k, 80, 20) for k, w in enumerate(weights))


CASES = {
    "crystal_ball": ((91, 2, 1.2, 3), lambda x, m, s, a, n: stats.crystalball.pdf(x, a, n, m, s)),
    "double_crystal_ball": ((91, 2, 1.0, 2.5, 1.6, 5), two_sided),
    "voigt": ((91, 1.5, 1.2), lambda x, m, s, g: special.voigt_profile(x - m, s, g)),
    "relativistic_breit_wigner": (
        (91, 2.5),
        lambda x, m, w: stats.rel_breitwigner.pdf(x, m / w, 0, w),
    ),
    "bernstein": ((0.5, 0.2), polynomial),
}


def case(name):
    family = gj.bernstein(2, 80, 100) if name == "bernstein" else gj.family(name)
    values, density = CASES[name]
    return family, dict(zip(family.limits, values, strict=True)), lambda x: density(x, *values)


@pytest.mark.parametrize("name", CASES)
def test_density_tails_and_quantiles(name):
    family, params, density = case(name)
    shares = np.array([1e-7, 1e-3, 0.2, 0.5, 0.7, 0.999, 1 - 1e-7])
    x = family.quantile(shares, params)
    assert_allclose(family.pdf(x, params), density(x), 1e-9)
    assert_allclose([family.cdf(x, params), family.sf(x, params)], [shares, 1 - shares], 1e-7)
    pieces = [integrate.quad(density, a, b)[0] for a, b in itertools.pairwise(x[1:-1])]
    assert_allclose(pieces, np.diff(shares[1:-1]), 1e-7)


@pytest.mark.parametrize("name", CASES)
def test_a_window_is_normalised_sampled_and_fitted_from_no_start(name):
    family, params, density = case(name)
    window, mass = gj.truncated(family, 82, 99), integrate.quad(density, 82, 99)[0]
    assert_allclose(window.pdf([83, 95], params), density(np.array([83, 95])) / mass, 1e-7)
    x = window.sample(1, params, 3000)
    assert stats.kstest(x, lambda x: window.cdf(x, params)).pvalue > 0.01
    powers = {k: v for k, v in params.items() if k.startswith("n")}
    fit = gj.fit_distribution(window, x, fixed=powers)
    pulls = (fit.theta - [params[k] for k in fit.names]) / fit.flat_stderr
    assert fit.success and np.abs(pulls).max() < 3.5


def test_a_voigt_is_drawn_as_a_sum():
    law = gj.families.voigt(loc=1, sigma=2, gamma=0.7)
    assert stats.kstest(law.sample(1, 20_000), law.cdf).pvalue > 0.01


@given(st.floats(-4, 4), st.floats(-3, 5))
def test_a_voigt_of_any_proportions_far_out(log_gamma, log_x):
    x, params = 10**log_x, {"loc": 0, "sigma": 1, "gamma": 10**log_gamma}
    assert_allclose(
        gj.families.voigt.pdf(x, params), special.voigt_profile(x, 1, 10**log_gamma), 1e-9
    )


def test_limits_and_far_tails():
    x, no_width = np.array([0.5, 4, 30]), {"loc": 0, "sigma": 1, "gamma": 0}
    assert_allclose(gj.families.voigt.log_pdf(x, no_width), stats.norm.logpdf(x), 1e-9)
    assert_allclose(gj.families.voigt.log_sf(x, no_width), stats.norm.logsf(x), 1e-9)
    family, params, density = case("relativistic_breit_wigner")
    for x in (2700.0, 2800.0, 1e6):
        tail = integrate.quad(lambda v, x=x: x * density(x / v) / v**2, 0, 1, epsabs=0)[0]
        assert_allclose(family.sf(x, params), tail, 1e-9)
    family, params, density = case("crystal_ball")
    assert_allclose(
        family.log_sf(171, params),
        stats.norm.logsf(40) + np.log(density(91) * 2 * (2 * np.pi) ** 0.5),
    )


test_refusals = each_is_refused(
    {
        "degree must be a whole number": lambda: gj.bernstein(0, 0, 1),
        "both finite": lambda: gj.bernstein(2, 0, np.inf),
        "so outside [100, 160]": lambda: gj.extended({"b": gj.bernstein(2, 0, 1)}, 100, 160),
        "n is outside": lambda: gj.families.crystal_ball(0, 1, 1, 0.5),
    }
)
