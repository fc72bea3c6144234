"""Profiles that reach a family's limit, or leave it, against plain searches with scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
TABLE = stats.chi2.ppf(0.95, 1)


def rise_in(fit, log_pdf, low=-1):
    """Δχ² with a tail's parameter profiled. `log_pdf` gives the rows' terms at a value of it."""

    def cost(log_value):
        return -log_pdf(np.exp(log_value)).sum()

    grid = np.linspace(low, 20, 100)
    best = np.argmin([cost(own) for own in grid])
    bracket = grid[np.clip([best - 1, best + 1], 0, 99)]
    return 2 * (optimize.minimize_scalar(cost, bounds=bracket).fun + fit.loglik)


def test_a_profile_lets_a_nuisance_come_back_from_infinity():
    """The best t is the normal, but at a smaller scale it has a few degrees of freedom."""
    x = stats.norm.ppf((np.arange(80) + 0.5) / 80)
    fit = gj.fit_distribution("student_t", x)
    assert fit.params["df"] == 1e15

    def rise(scale):
        costs = (-stats.t.logpdf(x, df, 0, scale).sum() for df in np.geomspace(1, 1e6, 2000))
        return 2 * (min(costs) + stats.norm.logpdf(x, 0, x.std()).sum())

    low = gj.conf_int(fit, names="scale", method="profile")["scale"][0]
    assert_allclose(rise(low), TABLE, 1e-3)
    derived = gj.propagate(fit, lambda p: p["scale"], method="profile").conf_int()
    assert_allclose(derived[0], low, 1e-3)
    assert_allclose(gj.scan(fit, {"scale": [0.8]}).delta_chi2, rise(0.8), 1e-3)


def test_a_function_lets_a_lomax_come_back_from_the_exponential():
    x = np.random.default_rng(3).exponential(size=40)
    fit = gj.fit_distribution("lomax", x)
    assert fit.params["shape"] == 1e15

    def both(p):
        return gj.families.lomax.quantile(0.99, p), p["scale"] / p["shape"]

    quantiles, ratios = gj.propagate(fit, both, method="profile").conf_int()
    rises = [
        rise_in(fit, lambda a, q=q: stats.lomax.logpdf(x, a, 0, q / np.expm1(np.log(100) / a)))
        for q in quantiles
    ]
    rises += [rise_in(fit, lambda a, r=r: stats.lomax.logpdf(x, a, 0, r * a)) for r in ratios]
    assert_allclose(rises, TABLE, 1e-3)


def test_a_function_that_is_singular_at_a_bound_is_followed():
    """A quarter of df's error reaches 0, where the quantile has no bound."""
    x = np.random.default_rng(2).normal(size=40)
    fit = gj.fit_distribution("student_t", x, fixed={"loc": 0})
    assert fit.stderr["df"] > 4 * fit.params["df"]
    found = gj.propagate(
        fit, lambda p: p["scale"] * 200 ** (1 / (p["df"] + 0.01)), method="profile"
    )
    for end in found.conf_int():
        rise = rise_in(
            fit, lambda df, end=end: stats.t.logpdf(x, df, 0, end / 200 ** (1 / (df + 0.01)))
        )
        assert_allclose(rise, TABLE, 1e-3)


def test_a_truncated_weibull_that_could_be_a_pareto_has_a_shape_down_to_zero():
    """Its scale underflows on the way."""
    x = 1 + np.random.default_rng(2).pareto(1.5, 60)
    fit = gj.fit_distribution(gj.truncated(gj.families.weibull, 1.0), x)
    pareto = stats.pareto.logpdf(x, 1 / np.log(x).mean()).sum()
    assert 2 * (fit.loglik - pareto) < TABLE
    found = gj.conf_int(fit, method="profile")
    assert found["shape"][0] == found["scale"][0] == 0
