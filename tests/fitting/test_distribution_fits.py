import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from tests.distributions.test_families import CASES, case
from tests.reference import digits, hard_case, load, path, r_answer, table

RNG = np.random.default_rng
COUNTS, EDGES = [151, 28, 4, 6, 1, 1, 9], [0, 1, 2, 3, 4, 5, 6, np.inf]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_every_family_finds_its_maximum_unaided(name):
    family, truth, law = case(name)
    x = law.rvs(300, random_state=5).astype(float)
    fixed = {k: truth[k] for k in family.known}
    fit = gj.fit_distribution(name, x, fixed=fixed)

    def cost(theta):
        law = CASES[name][1](*fixed.values(), *theta)
        return np.nan_to_num(
            -(law.logpmf if family.discrete else law.logpdf)(x).sum(), nan=1e9, posinf=1e9
        )

    assert fit.success
    assert_allclose(fit.loglik, -cost(fit.theta), rtol=1e-11)
    best = optimize.minimize(cost, fit.theta, method="Nelder-Mead", options={"fatol": 1e-10})
    assert -best.fun <= fit.loglik + 1e-8
    if not any(family.edges):
        bound = np.sqrt(np.diag(np.linalg.inv(gj.fisher_information(fit, "expected"))))
        assert_allclose(fit.flat_stderr, bound, rtol=0.35)


@pytest.mark.parametrize("name", ["gamma", "weibull", "lognormal"])
@pytest.mark.slow
def test_ground_beef_matches_r(name):
    answer = r_answer(f"groundbeef_{name}")
    fit = gj.fit_distribution(name, table("groundbeef").serving)
    theta, errors = np.array(fit.theta), np.array(fit.flat_stderr)
    if name == "gamma":  # R has the rate
        theta[1], errors[1] = 1 / theta[1], errors[1] / theta[1] ** 2
    assert_allclose([*theta, *errors], answer["estimate"] + answer["se"], rtol=1e-9)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [answer[k] for k in ("loglik", "aic", "bic")])
    for statistic in ("ks", "cvm", "ad") if name == "gamma" else ("ad",):
        assert_allclose(gj.gof(fit, statistic, n_resamples=20).statistic, answer[statistic])


def test_censored_leukaemia_times_match_r():
    aml, answer = table("aml"), r_answer("aml_weibull")
    fit = gj.fit_distribution("weibull", aml.time, censored=aml.event == 0)
    found = [*fit.theta, *fit.flat_stderr, fit.loglik]
    assert_allclose(
        found, [answer[k] for k in ("shape", "scale", "se_shape", "se_scale", "loglik")]
    )
    assert gj.gof(fit).pvalue > 0.05


def test_weldons_last_row_is_a_censored_count():
    dice, answer = table("weldon_dice"), r_answer("weldon_binomial_fitted")
    k = dice.iloc[:, 0]
    fit = gj.fit_distribution(
        "binomial", k, weights=dice["count"], censored=k == 10, fixed={"n": 12}
    )
    assert_allclose([fit.params["p"], fit.loglik], [answer["prob"], answer["loglik"]])


@pytest.mark.parametrize("name", ["normal", "laplace"])
def test_left_and_interval_censoring_match_scipy(name):
    x = RNG(0).normal(3, 2, 60)
    low, high = x.copy(), x.copy()
    low[:10], high[:10] = np.floor(x[:10]), np.ceil(x[:10])
    low[high < 1], high[high < 1] = -np.inf, 1
    fit = gj.fit_distribution(name, high, lower=low)
    law = CASES[name][1]

    def cost(p):
        between = law.cdf(high, *p) - law.cdf(low, *p)
        return -np.log(np.where(low == high, law.pdf(high, *p), between)).sum()

    best = optimize.minimize(
        cost, [3, 2], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    assert fit.success and np.isfinite(fit.flat_stderr).all()
    assert_allclose(-fit.loglik, best.fun, atol=1e-4)


def test_frequencies_fit_like_the_raw_sample():
    values, counts = np.array([0.5, 1.0, 2.5, 4.0, -1.0]), np.array([3, 7, 2, 5, 0])
    weighted = gj.fit_distribution("gamma", values, weights=counts)
    raw = gj.fit_distribution("gamma", np.repeat(values, counts))
    assert_allclose(
        [*weighted.theta, *weighted.flat_stderr, weighted.bic],
        [*raw.theta, *raw.flat_stderr, raw.bic],
    )
    assert weighted.n == 17


def test_pareto_edge_is_exact_and_has_no_hessian_error():
    given, answer = hard_case("D15")
    fit = gj.fit_distribution("pareto", given["data"])
    assert fit.params["scale"] == min(given["data"]) and fit.at_bound["scale"]
    assert_allclose(
        [fit.params["shape"], fit.loglik], [answer["params"]["alpha"], answer["loglik"]]
    )
    assert np.isnan(fit.stderr["scale"])
    assert_allclose(fit.stderr["shape"], fit.params["shape"] / 5)


@pytest.mark.slow
def test_a_users_edge_parameter_is_exact_too():
    family = gj.custom_family(
        lambda x, start, rate: jnp.log(rate) - rate * (x - start),
        {"start": 0, "rate": 1},
        support=("start", None),
        bounds={"rate": (0, None)},
    )
    x = 4 + RNG(0).exponential(2, 40)
    fit = gj.fit_distribution(family, x)
    assert fit.params["start"] == x.min() and fit.at_bound["start"]
    assert_allclose(fit.params["rate"], 1 / (x.mean() - x.min()))
    assert gj.gof(fit, n_resamples=200).pvalue > 0.05


def test_an_unbounded_likelihood_is_reported():
    given, answer = hard_case("D16")
    with pytest.warns(gj.GofjaxWarning, match="unbounded"):
        assert not gj.fit_distribution(gj.shifted("weibull"), given["data"]).success
    fit = gj.fit_distribution(gj.shifted("weibull"), given["data"], fixed={"loc": 0})
    assert_allclose([*fit.theta, fit.loglik], list(answer["with_loc_fixed_at_0"].values()))
    with pytest.raises(ValueError, match="unbounded"):
        gj.fit_distribution("normal", [0.1] * 7)
    with pytest.warns(gj.GofjaxWarning, match="unbounded"):
        gj.fit_distribution("gamma", [0.1] * 7)


@pytest.mark.parametrize(
    ("name", "limit", "parameter", "data"),
    [
        ("negative_binomial", "poisson", "dispersion", RNG(0).binomial(8, 0.5, 300)),
        ("student_t", "normal", "df", RNG(0).uniform(size=300)),
        ("lomax", "exponential", "shape", RNG(0).uniform(size=300)),
    ],
)
def test_a_family_reaches_its_limit(name, limit, parameter, data):
    fit = gj.fit_distribution(name, data)
    assert fit.success and fit.at_bound[parameter]
    assert_allclose(fit.loglik, gj.fit_distribution(limit, data).loglik, rtol=1e-12)
    assert limit in repr(fit) or fit.params[parameter] == 0
    assert gj.bootstrap(fit, 200, kind="parametric").n_failed == 0


def test_laplace_location_takes_the_expected_information():
    fit = gj.fit_distribution("laplace", RNG(0).laplace(size=101))
    assert_allclose(fit.flat_stderr, fit.params["scale"] / np.sqrt(101), rtol=1e-9)


@pytest.mark.slow
def test_mixture_and_truncation_fit_unaided():
    rng = RNG(1)
    x = np.append(rng.normal(0, 1, 300), rng.normal(5, 0.5, 700))
    fit = gj.fit_distribution(gj.mixture("normal", "normal"), x)
    assert np.all(np.abs(fit.theta - [0.3, 0, 1, 5, 0.5]) < 3 * fit.flat_stderr)
    assert gj.gof(fit, n_resamples=100).pvalue > 0.02
    fit = gj.fit_distribution(gj.truncated("normal", 4.8), x[x > 4.8])
    assert np.all(np.abs(fit.theta - [5, 0.5]) < 3 * fit.flat_stderr)


def test_van_de_geers_grouped_fits():
    def fit(name, method):
        return gj.fit_histogram(
            name, COUNTS, EDGES, method=method, fixed={"scale": 1} if name == "lomax" else None
        )

    exponential, lomax = fit("exponential", "min_chi2"), fit("lomax", "min_chi2")
    assert_allclose([*exponential.theta, exponential.chi2], [0.730210, 72.4026], rtol=1e-6)
    assert_allclose([*lomax.theta, lomax.chi2, lomax.df], [1.815557, 8.58802, 5], rtol=1e-6)
    with pytest.warns(gj.GofjaxWarning, match="may not hold"):
        assert_allclose(gj.gof(lomax, method="asymptotic").pvalue, 0.12667, rtol=1e-4)
    assert_allclose(
        [*fit("exponential", "mle").theta, *fit("lomax", "mle").theta],
        [0.967926, 1.901438],
        rtol=1e-6,
    )
    for name, fixed, chi2 in (
        ("exponential", {"rate": 1}, 168.859),
        ("lomax", {"shape": 2, "scale": 1}, 10.809),
    ):
        known = gj.fit_histogram(name, COUNTS, EDGES, fixed=fixed)
        assert_allclose([known.chi2, known.df], [chi2, 6], atol=5e-4)


def test_a_count_far_in_a_tail_keeps_its_cost():
    edges = [-np.inf, -1, 0, 1, 60, 61]
    fit = gj.fit_histogram("normal", [160, 340, 340, 160, 1], edges, fixed={"scale": 1})
    assert fit.success and 0.05 < fit.params["loc"] < 0.08 and np.isfinite(fit.loglik)


def test_a_binned_gamma_has_errors_in_its_shape():
    edges = np.array([0, 0.5, 1, 2, 4, np.inf])
    counts = 1e4 * np.diff(stats.gamma.cdf(edges, 0.7, scale=2))
    fit = gj.fit_histogram("gamma", counts, edges, variances=counts)
    assert_allclose(fit.theta, [0.7, 2], rtol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv(gj.fisher_information(fit, "expected")), rtol=1e-8)


def test_moments_with_sandwich_errors():
    x = 1 + RNG(0).pareto(3, 400)
    x = 1 + (x - 1) * 0.9669 / (x.mean() - 1)
    fit = gj.fit_distribution("pareto", x, method="moments", fixed={"scale": 1})
    assert_allclose(fit.params["shape"], 2.0342, rtol=2e-5)
    assert_allclose(fit.stderr["shape"], x.std() / 20 / 0.9669**2)
    gamma = gj.fit_distribution("gamma", x, method="moments")
    assert_allclose(gamma.theta, [x.mean() ** 2 / x.var(), x.var() / x.mean()])
    with pytest.raises(ValueError, match="does not exist"):
        gj.fit_distribution("cauchy", x, method="moments")
    with pytest.warns(gj.GofjaxWarning, match="no valid parameters"):
        gj.fit_distribution("pareto", x / 4, method=lambda d: [-d.mean(), 1.0])


def test_a_users_estimator_and_its_correction():
    x = RNG(2).logistic(size=400)
    rough = gj.fit_distribution("logistic", x, method=jnp.median, fixed={"scale": 1})
    assert rough.params["loc"] == np.median(x)
    assert_allclose(rough.stderr["loc"], 2 / 20, rtol=0.05)
    step = np.tanh((x - np.median(x)) / 2).sum() / (400 / 3)
    corrected = gj.one_step(rough)
    assert_allclose(
        [corrected.params["loc"], corrected.stderr["loc"]], [np.median(x) + step, np.sqrt(3) / 20]
    )
    assert np.isin(gj.bootstrap(rough, 50).samples["loc"] * 2, np.add.outer(x, x)).all()


@pytest.mark.parametrize("name", ["normal", "gamma", "beta", "poisson"])
def test_sufficient_statistics_are_enough(name):
    x = case(name)[2].rvs(300, random_state=5)
    means = {
        "mean": x.mean,
        "variance": x.var,
        "mean_log": lambda: np.log(x).mean(),
        "mean_log1m": lambda: np.log1p(-x).mean(),
    }
    short = gj.fit_sufficient(name, 300, **{k: means[k]() for k in gj.family(name).sufficient()})
    full = gj.fit_distribution(name, x)
    assert_allclose(
        [*short.theta, *short.flat_stderr, short.n], [*full.theta, *full.flat_stderr, 300]
    )


def test_distribution_fits_work_under_vmap():
    samples = RNG(0).weibull(2, (3, 50))
    fits = jax.vmap(lambda x: gj.fit_distribution("weibull", x))(samples)
    assert_allclose(fits.theta[2], stats.weibull_min.fit(samples[2], floc=0)[::2], rtol=1e-4)


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("support of the gamma family in row 1", lambda: gj.fit_distribution("gamma", [1, -2, 3])),
        (
            "support of the pareto family in row 1",
            lambda: gj.fit_distribution("pareto", [1, -2, 3]),
        ),
        ("whole number.* row 2", lambda: gj.fit_distribution("poisson", [1, 2, 2.5])),
        ('fixed={"n"', lambda: gj.fit_distribution("binomial", [1, 2])),
        ("one of normal", lambda: gj.fit_distribution("gauss", [1, 2])),
        ("weights has 1 rows", lambda: gj.fit_distribution("normal", [1, 2], weights=[1])),
        ("one more edge", lambda: gj.fit_histogram("normal", [1, 2, 3], [0, 1, 2])),
        ("do not increase", lambda: gj.fit_histogram("normal", [1, 2, 3], [0, 2, 1, 4])),
        ("fit_histogram", lambda: gj.fit_distribution("normal", [1, 2, 4], method="min_chi2")),
    ],
)
def test_bad_input_names_its_cause(message, attempt):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_plug_in_summaries():
    values, counts = np.array([1.0, 2, 4, 9]), np.array([3, 1, 4, 2])
    x = np.repeat(values, counts)
    found = gj.describe(values, weights=counts, quantiles=[0.3])
    wanted = [x.mean(), x.std(ddof=1), stats.skew(x), stats.kurtosis(x), 4, np.quantile(x, 0.3)]
    assert_allclose(
        [found[k] for k in ("mean", "std", "skewness", "kurtosis", "median", "30%")], wanted
    )
    assert_allclose(gj.ecdf(x)([0, 2, 3, 9]), [0, 0.4, 0.4, 1])
    assert_allclose(gj.histogram_density(x, [0, 3, 10])["density"], [0.4 / 3, 0.6 / 7])


def test_the_ecdf_band_covers():
    def covers(x):
        band = gj.ecdf(x, 0.8)
        return np.all(band["low"] <= band["x"]) and np.all(
            band["x"] <= band["high"] - 1 / 20 * (band["high"] < 1)
        )

    assert 0.74 < np.mean([covers(x) for x in RNG(0).uniform(size=(400, 20))]) < 0.88


def test_nist_univariate_summaries():
    for case_ in load("nist/univariate.json").values():
        found = gj.describe(np.loadtxt(path(f"nist/{case_['file']}"), skiprows=60))
        floor = -np.log10(max(10 * case_["float64_input_error"], 1e-13))
        assert digits([found["mean"], found["std"]], [case_["mean"], case_["sd"]]) >= floor


def test_frozen_candidates_are_held_and_keep_their_own_rows():
    x, law = RNG(0).normal(0.5, 1, 80), stats.norm(0, 1)
    ranked = gj.compare_families([law, "normal"], x, tested=0)
    assert list(ranked["family"]) == ["normal (2)", "normal (1)"]
    assert_allclose(ranked.row(free=0)["loglik"], law.logpdf(x).sum())
