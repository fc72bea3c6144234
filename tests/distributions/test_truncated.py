"""The quick ways to draw, fit and test a truncated family."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.numerics import random
from tests.reference import table

LAWS = {
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    "weibull": lambda shape, scale: stats.weibull_min(shape, 0, scale),
    "student_t": stats.t,
}


@pytest.mark.parametrize("name", LAWS)
def test_the_danish_losses_are_fitted_and_tested(name):
    x = table("danish_fire").iloc[:, -1].to_numpy()
    fit = gj.fit_distribution(gj.truncated(name, 1), x)

    def cost(z):
        law = LAWS[name](*np.where(fit.theta > 0, fit.theta * np.exp(z), fit.theta + z))
        return len(x) * law.logsf(1) - law.logpdf(x).sum()

    least = optimize.minimize(cost, 0 * fit.theta, method="Nelder-Mead").fun
    assert fit.success and fit.iterations < 30
    assert_allclose([cost(0), least], -fit.loglik, atol=1e-6, rtol=0)
    law = LAWS[name](*fit.theta)
    wanted = stats.kstest(x, lambda v: 1 - law.sf(v) / law.sf(1)).statistic
    test = gj.gof(fit, "ks", n_resamples=39)
    assert_allclose(test.statistic, wanted, rtol=1e-9)
    assert test.calibration.n_failed == 0


@pytest.mark.parametrize("low", [1e-3, 3.0])
def test_a_narrow_weibull_cut_far_below_or_within_its_bulk(low):
    x = stats.weibull_min.rvs(40, 0, 3, size=400, random_state=0)
    x = x[x > low]
    fit = gj.fit_distribution(gj.truncated("weibull", low), x)
    assert fit.success and np.all(np.abs(fit.theta - [40, 3]) < 3 * fit.flat_stderr)


@pytest.mark.parametrize(
    ("inner", "params"),
    [
        ("student_t", {"df": 1.3, "loc": 0.6, "scale": 0.9}),
        ("gamma", {"shape": 0.4, "scale": 3.0}),
        # No table could follow its quantiles across the gap.
        (
            gj.mixture("normal", "normal"),
            {"weight_1": 0.4, "loc_1": 2, "scale_1": 0.1, "loc_2": 9, "scale_2": 0.1},
        ),
    ],
)
def test_draws_through_a_table_are_the_quantiles_of_their_uniforms(inner, params):
    family, u = gj.truncated(inner, 1), np.asarray(random.uniform(jax.random.key(3), (600,)))
    assert_allclose(family.sample(3, params, 600), family.quantile(u, params), rtol=1e-7)
