import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special as sc
from scipy import stats

import gofjax as gj
from gofjax.numerics import special, tails
from tests.numerics.test_samplers import assert_follows
from tests.reference import hard_case

CASES = {
    "normal": ((1.0, 2.0), stats.norm),
    "lognormal": ((0.5, 0.7), lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu))),
    "exponential": ((1.5,), lambda rate: stats.expon(scale=1 / rate)),
    "gamma": ((0.7, 2.0), lambda a, s: stats.gamma(a, scale=s)),
    "weibull": ((1.7, 2.0), lambda a, s: stats.weibull_min(a, scale=s)),
    "pareto": ((5.5, 2.0), lambda a, s: stats.pareto(a, scale=s)),
    "lomax": ((5.5, 2.0), lambda a, s: stats.lomax(a, scale=s)),
    "beta": ((2.5, 3.5), stats.beta),
    "student_t": ((5.5, 1.0, 2.0), stats.t),
    "logistic": ((1.0, 2.0), stats.logistic),
    "laplace": ((1.0, 2.0), stats.laplace),
    "cauchy": ((1.0, 2.0), stats.cauchy),
    "gumbel": ((1.0, 2.0), stats.gumbel_r),
    "uniform": ((1.0, 3.0), lambda low, high: stats.uniform(low, high - low)),
    "gev": ((1.0, 2.0, 0.15), lambda loc, scale, shape: stats.genextreme(-shape, loc, scale)),
    "gpd": ((2.0, 0.15), lambda scale, shape: stats.genpareto(shape, scale=scale)),
    "loglogistic": ((5.5, 2.0), lambda a, s: stats.burr12(a, 1, scale=s)),
    "inverse_gaussian": ((2.0, 3.0), lambda m, s: stats.invgauss(m / s, scale=s)),
    "poisson": ((3.7,), stats.poisson),
    "binomial": ((12, 0.3), stats.binom),
    "negative_binomial": ((4.0, 0.6), lambda m, d: stats.nbinom(1 / d, 1 / (1 + m * d))),
    "geometric": ((0.3,), stats.geom),
}


def case(name):
    values, make = CASES[name]
    family = gj.family(name)
    return family, dict(zip(family.limits, values, strict=True)), make(*values)


@pytest.mark.parametrize("name", CASES)
def test_family_agrees_with_scipy(name):
    family, params, law = case(name)
    p = np.array([1e-9, 1e-3, 0.21, 0.5, 0.83, 0.999])
    x = np.concatenate([law.ppf(p), law.isf([1e-9, 1e-14]), [-1.5, 0.0, 0.5, 40.0]])
    with np.errstate(divide="ignore"):
        density = law.logpmf(x) if family.discrete else law.logpdf(x)
        assert_allclose(family.log_pdf(x, params), density, rtol=1e-11, atol=1e-13)
        assert_allclose(family.cdf(x, params), law.cdf(x), rtol=1e-9)
        assert_allclose(np.exp(family.log_sf(x, params)), law.sf(x), rtol=1e-9)
    assert_allclose(family.quantile(p, params), law.ppf(p), rtol=1e-9, atol=1e-14)
    assert_allclose(family.quantile(p, params, upper=True), law.isf(p), rtol=1e-9, atol=1e-14)
    assert_follows(family.sample(1, params, 100_000), law)
    moments = (family.mean, family.variance, family.skewness, family.kurtosis)
    if name == "cauchy":
        with pytest.raises(ValueError, match="does not exist"):
            family.mean(params)
    else:
        assert_allclose([moment(params) for moment in moments], law.stats("mvsk"), rtol=1e-10)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_two_derivatives_in_every_parameter(name):
    family, params, law = case(name)
    x = law.ppf([0.03, 0.4, 0.98])
    free = [k for k in params if k not in family.known]

    def values(theta):
        p = params | dict(zip(free, theta, strict=True))
        return jnp.stack([family.masked_density(x, p), *family.masked_tails(x, p)]).sum(
            1
        ) @ jnp.array([1, 2, -3.0])

    def reference(theta):
        law = CASES[name][1](*(params | dict(zip(free, theta, strict=True))).values())
        density = law.logpmf(x) if family.discrete else law.logpdf(x)
        return np.sum(density + 2 * law.logcdf(x) - 3 * law.logsf(x))

    theta = np.array([params[k] for k in free])
    # The Pareto's lowest point lies so near its edge that the reference needs a finer step.
    steps = (2e-5 if name == "pareto" else 2e-4) * np.diag(theta)

    def difference(f, at):
        five_point = [8 * (f(at + h) - f(at - h)) - f(at + 2 * h) + f(at - 2 * h) for h in steps]
        return np.array(
            [change / (12 * h.sum()) for change, h in zip(five_point, steps, strict=False)]
        )

    hessian, gradient = jax.jit(jax.jacfwd(lambda t: (jax.grad(values)(t),) * 2, has_aux=True))(
        theta
    )
    assert_allclose(gradient, difference(reference, theta), rtol=1e-6)
    wanted = difference(lambda t: difference(reference, t), theta)
    assert_allclose(hessian, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "params", "x", "upper", "exact"),
    [
        ("normal", (0, 1), 300, True, lambda: mp.ncdf(-300)),
        ("normal", (0, 1), -26, False, lambda: mp.ncdf(-26)),
        ("normal", (0, 1), 30, False, lambda: mp.ncdf(30)),
        ("gamma", (2.5, 1), 5000, True, lambda: mp.gammainc(2.5, 5000, regularized=True)),
        ("gamma", (3000, 1), 900, False, lambda: mp.gammainc(3000, 0, 900, regularized=True)),
        ("poisson", (2,), 400, True, lambda: mp.gammainc(401, 0, 2, regularized=True)),
        ("beta", (400, 3), 0.01, False, lambda: mp.betainc(400, 3, 0, 0.01, regularized=True)),
        ("beta", (900, 700), 0.1, False, lambda: mp.betainc(900, 700, 0, 0.1, regularized=True)),
        ("student_t", (3, 0, 1), 1e120, True, lambda: mp.betainc(1.5, 0.5, 0, 3e-240, True) / 2),
        ("student_t", (1e15, 0, 1), 5, True, lambda: mp.ncdf(-5)),
        ("weibull", (50, 1), 1e-9, False, lambda: mp.mpf(1e-9) ** 50),
        ("gumbel", (0, 1), 900, True, lambda: mp.exp(-900)),
        ("logistic", (0, 1), -900, False, lambda: mp.exp(-900)),
        ("negative_binomial", (3, 0), 30, True, lambda: mp.gammainc(31, 0, 3, regularized=True)),
    ],
)
def test_far_tails(name, params, x, upper, exact):
    family = gj.family(name)
    tail = family.log_sf if upper else family.log_cdf
    with mp.workdps(250):
        wanted = float(mp.log(exact()))
    assert_allclose(tail(x, dict(zip(family.limits, params, strict=True))), wanted, rtol=1e-11)


gamma_tails, beta_tails = jax.jit(special.gamma_tails), jax.jit(special.beta_tails)
SHARES = np.array([1e-30, 1e-8, 1e-3, 0.1, 0.4, 0.5, 0.6, 0.9, 0.97, 0.999, 1 - 1e-9])


@given(st.floats(-2, 5))
def test_incomplete_gamma_at_any_shape(log_shape):
    a = 10**log_shape
    x = np.maximum(sc.gammaincinv(a, SHARES), 1e-200)
    assert_allclose(np.exp(gamma_tails(a, x)), [sc.gammainc(a, x), sc.gammaincc(a, x)], rtol=1e-10)


@given(st.floats(-1.5, 6), st.floats(-1.5, 6))
def test_incomplete_beta_at_any_shapes(log_a, log_b):
    a, b = 10**log_a, 10**log_b
    x = np.clip(sc.betaincinv(a, b, SHARES), 1e-200, 1 - 1e-12)
    wanted = [sc.betainc(a, b, x), sc.betaincc(a, b, x)]
    assert_allclose(np.exp(beta_tails(a, b, x, 1 - x)), wanted, rtol=1e-9)


def test_shape_derivatives_of_special_functions():
    _, answer = hard_case("S32")

    def gamma_cdf(shape, x=1.7, scale=1.0):
        return gj.families.gamma.cdf(x, {"shape": shape, "scale": scale})

    found = {
        "d_betainc_da": jax.grad(lambda a: gj.families.beta.cdf(0.3, {"a": a, "b": 3.5}))(2.5),
        "d_gammainc_da": jax.grad(gamma_cdf)(2.5),
        "d2_gammainc_da2": jax.grad(jax.grad(gamma_cdf))(2.5),
        "d_gammacdf_dscale_at_x0": jax.grad(lambda s: gamma_cdf(0.7, 0.0, s))(2.0),
    }
    for name, value in found.items():
        assert_allclose(value, answer[name], rtol=1e-11)
    whole_shape = mp.diff(lambda a: mp.gammainc(a, 0, 9, regularized=True), 2)
    assert_allclose(jax.grad(gamma_cdf)(2.0, 9.0), float(whole_shape), rtol=1e-10)


def test_negative_binomial_is_smooth_into_the_poisson():
    k = np.arange(12.0)
    for dispersion in (1e-7, 1e-6, 1e-5, 1e-3):
        params = {"mean": 3.0, "dispersion": dispersion}
        pmf = gj.families.negative_binomial.pdf(k, params)
        assert_allclose(gj.families.negative_binomial.cdf(k, params), np.cumsum(pmf), rtol=1e-11)


def test_truncation_far_in_a_tail():
    family, law = gj.truncated("normal", 8, 12), stats.truncnorm(8, 12)
    params, x = {"loc": 0, "scale": 1}, np.array([8.01, 8.3, 11])
    assert_allclose(family.log_pdf(x, params), law.logpdf(x))
    assert_allclose(family.log_sf(x, params), law.logsf(x))
    assert_allclose([family.mean(params), family.variance(params)], law.stats(), rtol=1e-7)
    assert_follows(family.sample(0, params, 50_000), law)
    positive = gj.truncated("poisson", 1)
    assert_allclose(positive.mean({"rate": 0.5}), 0.5 / -np.expm1(-0.5))


def test_mixture():
    family = gj.mixture("normal", "exponential")
    params = {"weight_1": 0.3, "loc_1": 5, "scale_1": 0.5, "rate_2": 1}
    x = np.array([-1, 0.5, 5, 9])
    cdf = 0.3 * stats.norm.cdf(x, 5, 0.5) + 0.7 * stats.expon.cdf(x)
    assert_allclose(family.cdf(x, params), cdf)
    assert_allclose(family.quantile(cdf, params), x)
    assert_allclose(family.variance(params), 0.3 * 25.25 + 0.7 * 2 - 2.2**2)
    assert (
        stats.kstest(family.sample(0, params, 20_000), lambda x: family.cdf(x, params)).pvalue
        > 1e-3
    )


def test_a_density_alone_defines_a_family():
    def student(x, m, s):
        return -2 * jnp.log1p(((x - m) / s) ** 2 / 3)

    family = gj.custom_family(student, {"m": 0, "s": 1}, normalize=True)
    params, law = {"m": 1e4, "s": 0.1}, stats.t(3, 1e4, 0.1)
    x = law.ppf([1e-9, 0.01, 0.5, 0.9])
    assert_allclose(family.log_pdf(x, params), law.logpdf(x), atol=1e-8)
    assert_allclose(family.log_cdf(x, params), law.logcdf(x), atol=1e-8)
    assert_allclose(family.quantile(0.9, params) - 1e4, law.ppf(0.9) - 1e4, rtol=1e-7)
    with pytest.raises(ValueError, match="does not exist"):
        family.skewness(params)
    with pytest.raises(ValueError, match="normalize=True"):
        gj.custom_family(student, {"m": 0, "s": 1})


@pytest.mark.parametrize(
    ("kind", "critical", "tail"),
    [("cvm", 0.46136, 0.05), ("cvm", 1.16786, 0.001), ("ad", 2.49237, 0.05), ("ad", 3.87813, 0.01)],
)
def test_limiting_tails_match_published_critical_values(kind, critical, tail):
    assert_allclose(np.exp(tails.quadratic_edf_log_sf(critical, kind)), tail, rtol=1e-4)
    assert -np.inf < tails.quadratic_edf_log_sf(5000, kind) < -4000


def test_kolmogorov_tail_stays_finite():
    assert_allclose(tails.kolmogorov_log_sf(0.5, 1100), np.log(2 * sc.smirnov(1100, 0.5)))
    assert -np.inf < tails.kolmogorov_log_sf(0.5, 10_000) < -5000


@pytest.mark.parametrize("rate", [1e-3, 0.7, 30])
def test_moments_of_counts_without_their_zeros(rate):
    family, values = gj.truncated("poisson", 1), np.arange(1, 200)
    law = stats.rv_discrete(values=(values, stats.poisson.pmf(values, rate) / -np.expm1(-rate)))
    moments = (family.mean, family.variance, family.skewness, family.kurtosis)
    assert_allclose([moment({"rate": rate}) for moment in moments], law.stats(moments="mvsk"), 1e-7)
