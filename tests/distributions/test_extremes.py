import jax
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.numerics.test_samplers import assert_follows
from tests.reference import regression_answer, table

gev, gpd = gj.families.gev, gj.families.gpd


def test_port_pirie_and_its_hundred_year_level():
    answer, x = regression_answer("port_pirie_gev"), table("port_pirie").level
    fit = gj.fit_distribution("gev", x)
    assert_allclose(fit.theta, answer["estimate"], 1e-5)
    assert_allclose(fit.flat_stderr, answer["se"], 1e-5)
    assert_allclose(fit.loglik, answer["loglik"], 1e-10)
    level = gj.propagate(fit, lambda p: gev.quantile(0.99, p), method="profile")
    assert_allclose(level.value, answer["quantile_99"], 1e-7)
    assert_allclose(level.conf_int(), answer["quantile_99_profile95"], 1e-6)

    gumbel = gj.fit_distribution("gumbel", x)
    for null in ({"shape": 0}, gumbel):
        test = gj.lr_test(fit, null, n_resamples=999)
        assert abs(test.pvalue - stats.chi2.sf(test.statistic, 1)) < 0.08
        assert_allclose(test.statistic, 2 * (fit.loglik - gumbel.loglik), 1e-8)

    ax = gj.plot_return_levels(fit)
    periods, levels = ax.lines[1].get_data()
    assert_allclose(np.interp(np.log(100), np.log(periods), levels), level.value, 1e-4)


def test_danish_excesses():
    answer, x = regression_answer("danish_gpd"), table("danish_fire").iloc[:, -1]
    fit = gj.fit_distribution("gpd", x[x > 10] - 10)
    assert_allclose(fit.theta, answer["estimate"], 1e-6)
    assert_allclose(fit.flat_stderr, answer["se"], 1e-4)
    assert_allclose(fit.loglik, answer["loglik"], 1e-10)


@pytest.mark.parametrize("shape", [0, 1e-300, -1e-12, 1e-6, -0.01, 0.1, -0.2])
def test_two_derivatives_through_shape_zero(shape):
    def reduced(s):
        return mp.log1p(1.7 * s) / s if s else mp.mpf(1.7)

    exact = [
        lambda s: -(1 + s) * reduced(s) - mp.exp(-reduced(s)),
        lambda s: -(1 + s) * reduced(s),
        lambda s: mp.expm1(s * mp.log(100)) / s if s else mp.log(100),
    ]
    with mp.workdps(60):
        wanted = [[float(mp.diff(f, shape, k, h=1e-15)) for f in exact] for k in range(3)]
    assert_allclose(with_derivatives(float(shape)), wanted, 1e-11)


@jax.jit
def with_derivatives(shape):
    def ours(s):
        p = {"scale": 1.0, "shape": s}
        found = [gev.log_pdf(1.7, p | {"loc": 0}), gpd.log_pdf(1.7, p), gpd.quantile(0.99, p)]
        return jax.numpy.stack(found)

    return ours(shape), jax.jacfwd(ours)(shape), jax.jacfwd(jax.jacfwd(ours))(shape)


@given(st.floats(-0.9, 0.24))
def test_ends_and_moments_at_any_shape(shape):
    shape = round(shape, 2)
    ours, theirs = gev(1, 2, shape), stats.genextreme(-shape, 1, 2)
    assert_allclose(ours.quantile([0, 1]), theirs.support())
    assert_allclose(ours.cdf([-1e3, -3, 4, 1e3]), theirs.cdf([-1e3, -3, 4, 1e3]), 1e-9, 1e-300)
    assert_allclose([ours.mean(), ours.variance(), ours.skewness()], theirs.stats("mvs"), 1e-6)
    assert_allclose(gpd(2, shape).quantile([0, 1]), stats.genpareto(shape, scale=2).support())


@pytest.mark.parametrize("shape", [-0.4, 0.0, 0.5, 1.5])
@pytest.mark.parametrize("family", [gev, gpd])
def test_automatic_starts_reach_the_maximum(family, shape):
    truth = {"loc": 1e4, "scale": 3.0, "shape": shape}
    truth = {name: truth[name] for name in family.limits}
    for key in range(1, 6):
        x = family.sample(key, truth, 100)
        best = gj.fit_distribution(family, x, p0=truth).loglik
        assert_allclose(gj.fit_distribution(family, x).loglik, best, 1e-10)
    assert gj.fit_distribution(family, x, fixed={"shape": -0.3}).success


@pytest.mark.parametrize(
    "law",
    [stats.genextreme(-0.2, 3, 2), stats.genpareto(0.3, scale=2), stats.fisk(3, scale=2),
     stats.invgauss(0.4, scale=5), stats.zipf(2.5)],
)  # fmt: skip
def test_scipy_counterparts(law):
    x = law.rvs(20, random_state=0)
    density = law.logpmf if hasattr(law, "pmf") else law.logpdf
    assert_allclose(gj.fit_distribution(law, x).loglik, density(x).sum(), 1e-12)


@pytest.mark.parametrize("a", [1.001, 1.3, 2.5, 6.5, 40.0])
def test_zipf_against_the_zeta_function(a):
    law, k = gj.families.zipf(a), np.array([1, 2, 30, 1e9])
    with mp.workdps(80):
        tails = [float(mp.log(mp.zeta(a, n + 1) / mp.zeta(a))) for n in k]
        assert_allclose(
            law.log_pdf(k), [float(-a * mp.log(n) - mp.log(mp.zeta(a))) for n in k], 1e-11
        )
    assert_allclose(law.log_sf(k), tails, 1e-11)


def test_zipf_draws_moments_and_fit():
    law, theirs = gj.families.zipf(5.5), stats.zipf(5.5)
    assert_allclose(
        [law.mean(), law.variance(), law.skewness(), law.kurtosis()], theirs.stats(moments="mvsk")
    )
    assert_follows(gj.families.zipf(3.0).sample(1, 100_000), stats.zipf(3.0))
    fit = gj.fit_distribution("zipf", stats.zipf(1.7).rvs(2000, random_state=1))
    assert abs(fit.params["a"] - 1.7) < 3 * fit.stderr["a"]
    assert gj.gof(fit, n_resamples=199).pvalue > 0.01


def test_extra_zeros():
    law, k = gj.zero_inflated("negative_binomial")(4.0, 0.5, 0.3), np.arange(200)
    chances = 0.7 * stats.nbinom.pmf(k, 2, 1 / 3) + 0.3 * (k == 0)
    theirs = stats.rv_discrete(values=(k, chances / chances.sum()))
    assert_allclose(law.pdf(k), chances, 1e-11)
    assert_allclose(law.cdf(k), np.cumsum(chances), 1e-11)
    assert_allclose(
        [law.mean(), law.variance(), law.skewness(), law.kurtosis()], theirs.stats(moments="mvsk")
    )
    assert_follows(law.sample(1, 100_000), theirs)

    x = gj.families.zero_inflated_poisson(2.5, 0.3).sample(2, 500)
    rate, zero = gj.fit_distribution("zero_inflated_poisson", x).theta
    assert_allclose(
        [(1 - zero) * rate, zero + (1 - zero) * np.exp(-rate)], [x.mean(), np.mean(x == 0)]
    )
    assert gj.fit_distribution("zero_inflated_poisson", x[x > 0]).params["zero"] == 0
    hurdle = gj.fit_distribution(gj.zero_inflated("geometric"), x)
    assert_allclose(hurdle.theta, [1 / x[x > 0].mean(), np.mean(x == 0)])
    with pytest.raises(ValueError, match="family of counts"):
        gj.zero_inflated("gamma")
