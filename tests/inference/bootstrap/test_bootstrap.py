import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.model.capabilities.cases import resampled
from tests.reference import CONC, RATE, assert_rate, enzyme, hard_case, line, r_answer, table


def test_replicates_are_the_fits_of_their_data():
    fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])
    draws = gj.bootstrap(fit, 40, kind="parametric", key=2)
    for i, found in enumerate(draws.values):
        y = fit.problem.terms[0].model.sample(jax.random.fold_in(jax.random.key(2), i), fit.params)
        best = optimize.curve_fit(enzyme, CONC, np.asarray(y), fit.theta, xtol=1e-13, ftol=1e-13)[0]
        assert np.abs((found - best) / fit.flat_stderr).max() < 3e-3


def test_cases_bootstrap_of_a_mean_has_the_plug_in_error():
    fit = gj.mle(lambda m, d: -((d - m) ** 2) / 2, RATE, 0.0)
    draws = gj.bootstrap(fit, 50_000)
    assert_allclose(draws.stderr, RATE.std() / np.sqrt(12), rtol=0.012)
    assert abs(draws.bias) < 0.25
    assert_allclose(draws.conf_int(0.9, "percentile"), np.quantile(draws.samples, [0.05, 0.95]))
    with pytest.raises(ValueError, match="sample="):
        gj.bootstrap(fit, kind="parametric")


def test_a_users_sampler_drives_the_parametric_bootstrap():
    fit = gj.mle(
        lambda p, d: -((d - p["m"]) ** 2) / 2,
        RATE,
        {"m": 0.0},
        sample=lambda key, p: p["m"] + jax.random.normal(key, (12,)),
    )
    assert_allclose(gj.bootstrap(fit, kind="parametric").stderr["m"], 12**-0.5, rtol=0.03)


def test_resamples_that_cannot_determine_the_slope_fail():
    given, answer = hard_case("B24")
    fit = gj.curve_fit(line, given["x"], given["y"], [0, 0])
    with pytest.warns(gj.GofjaxWarning, match="replicates failed"):
        draws = gj.bootstrap(fit, 20_000)
    assert_rate(draws.n_failed, 20_000, answer["slope_failed_fraction"])
    slopes = draws.samples["b"]
    assert np.isnan(slopes[~draws.success]).all()
    low, high = answer["slope_range_of_valid_resamples"]
    assert low - 1e-9 <= np.nanmin(slopes) and np.nanmax(slopes) <= high + 1e-9
    assert np.isfinite(draws.conf_int()["b"]).all() and "failed" in repr(draws)


def test_replicates_respect_bounds_at_huge_counts():
    fit = gj.fit_counts(lambda s: s + 1e9 * jnp.ones(4), [1e9] * 4, [9e3], bounds={"s": (0, None)})
    samples = gj.bootstrap(fit, 20_000).samples["s"]
    assert_rate((samples == 0).sum(), 20_000, 0.5)
    assert_allclose(np.mean(samples**2), 1e9 / 4 / 2, rtol=0.05)


@pytest.mark.parametrize(
    ("name", "statistic", "data"),
    [
        ("aircondit_mean_bootstrap", "mean", lambda: table("aircondit").hours),
        (
            "law_correlation_bootstrap",
            "correlation",
            lambda: (table("law_school").lsat, table("law_school").gpa),
        ),
    ],
)
def test_intervals_match_r(name, statistic, data):
    answer, draws = r_answer(name), gj.bootstrap_statistic(statistic, data(), 200_000)
    assert_allclose(draws.value, answer["estimate"])
    assert_allclose(draws.source.acceleration({}), answer["acceleration"])
    assert_allclose(draws.stderr, answer["se"], rtol=0.01)
    for method in ("percentile", "basic", "bca"):
        error = np.array(answer.get(f"{method}_mc_se", answer["percentile_mc_se"][::-1]))
        assert np.all(
            np.abs(draws.conf_int(method=method) - answer[method]) < 4 * np.sqrt(2) * error
        )
        assert_allclose(draws.conf_int_error(method=method), error, rtol=0.6)


def test_a_fit_and_a_statistic_agree_on_the_mean():
    fit = gj.curve_fit(lambda x, m: m, CONC, RATE, [0])
    of_fit, plain = gj.bootstrap(fit, 40_000), gj.bootstrap_statistic(jnp.mean, RATE, 40_000)
    assert_allclose(of_fit.samples["m"], plain.samples)
    assert_allclose(of_fit.conf_int(method="bca")["m"], plain.conf_int(method="bca"))
    resamples = np.random.default_rng(0).choice(RATE, (200_000, 12))
    t = (resamples.mean(1) - RATE.mean()) / stats.sem(resamples, 1)
    wanted = RATE.mean() - stats.sem(RATE) * np.quantile(t, [0.975, 0.025])
    assert_allclose(of_fit.conf_int(method="studentized")["m"], wanted, atol=1.5)
    assert_allclose(plain.conf_int(method="studentised"), wanted, atol=2)
    left_out = gj.jackknife(fit, statistic=lambda p: p["m"] ** 2)
    assert_allclose(left_out.bias, stats.sem(RATE) ** 2)
    assert_allclose(gj.jackknife(fit).stderr["m"], stats.sem(RATE))


@pytest.mark.parametrize("rows", [11, 12])
def test_the_quick_median_is_the_median(rows):
    quick = gj.bootstrap_statistic("median", RATE[:rows], 500)
    plain = gj.bootstrap_statistic(lambda x: jnp.median(x), RATE[:rows], 500)
    assert_allclose(quick.samples, plain.samples)
    assert_allclose(quick.conf_int(method="bca"), plain.conf_int(method="bca"))


def test_two_independent_samples_match_scipy():
    rng = np.random.default_rng(0)
    data = rng.exponential(size=14), rng.exponential(3, size=25)
    ours = gj.bootstrap_statistic(lambda a, b: a.mean() / b.mean(), data, 100_000, paired=False)
    theirs = stats.bootstrap(
        data, lambda a, b, axis: a.mean(axis) / b.mean(axis), n_resamples=100_000, rng=0
    )
    assert_allclose(ours.conf_int(method="bca"), theirs.confidence_interval, rtol=0.015)
    with pytest.raises(ValueError, match="paired=False"):
        gj.bootstrap_statistic("correlation", data)


def test_residual_and_wild_bootstraps_match_their_formulas():
    fit = gj.curve_fit(line, CONC, RATE, [0, 0])
    assert_allclose(
        gj.bootstrap(fit, 40_000, kind="wild").flat_stderr,
        gj.robust(fit, "HC2").flat_stderr,
        rtol=0.015,
    )
    assert_allclose(
        gj.bootstrap(fit, 40_000, kind="residuals").flat_stderr, fit.flat_stderr, rtol=0.04
    )
    with pytest.raises(ValueError, match="residuals"):
        gj.bootstrap(gj.fit_distribution("normal", RATE), kind="wild")


def test_clusters_strata_and_blocks_have_their_exact_variances():
    fit, groups = gj.curve_fit(lambda x, m: m, CONC, RATE, [0]), np.repeat(list("abcd"), 3)
    by_group = RATE.reshape(4, 3)
    block_means = np.mean([np.roll(RATE, -k) for k in range(3)], 0)
    for options, variance in (
        ({"clusters": groups}, by_group.mean(1).var() / 4),
        ({"strata": groups}, by_group.var(1, ddof=1).mean() / 12),
        ({"block": 3}, block_means.var() / 4),
    ):
        draws = gj.bootstrap(fit, 30_000, **options)
        plain = gj.bootstrap_statistic("mean", RATE, 30_000, **options)
        assert_allclose([draws.stderr["m"], plain.stderr], np.sqrt(variance), rtol=0.015)
        assert_allclose(draws.conf_int(0.8, "bca")["m"], plain.conf_int(0.8, "bca"))


def test_degenerate_data_fall_back_and_never_give_nan():
    with pytest.warns(gj.GofjaxWarning, match="Every replicate is the same"):
        draws = gj.bootstrap_statistic("mean", [0.1] * 9)
    for method in ("percentile", "basic", "bca", "studentized"):
        assert_allclose(draws.conf_int(method=method), 0.1)


@pytest.mark.parametrize("statistic", ["max", lambda x: jnp.sum(jnp.diff(jnp.sort(x)) > 0)])
def test_statistics_that_ties_break_are_flagged(statistic):
    with pytest.warns(gj.GofjaxWarning, match="ties"):
        draws = gj.bootstrap_statistic(statistic, np.random.default_rng(0).uniform(size=50), 999)
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite(draws.conf_int(method="bca")).all()


@pytest.mark.parametrize("rare_column", [False, True])
def test_replicates_share_one_curvature_only_where_that_is_safe(rare_column):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 9))
    x[2:, 0] *= not rare_column
    y = x @ np.ones(9) + rng.logistic(size=3000)
    fit = gj.mle(lambda b, d: jax.scipy.stats.logistic.logpdf(d[1] - d[0] @ b), (x, y), np.ones(9))
    with warnings.catch_warnings(action="ignore"):
        draws = gj.bootstrap(fit, 200, key=0)
    assert (draws.source.job.refit.problem.fixed_curvature is None) == rare_column
    assert (draws.n_failed > 12) == rare_column
    weights = np.asarray(
        resampled(fit.problem, jax.random.fold_in(jax.random.key(0), 1), fit.theta)
        .terms[0]
        .observed.count
    )
    if draws.success[1]:
        best = optimize.root(lambda b: (weights * np.tanh((y - x @ b) / 2)) @ x, fit.theta).x
        assert np.abs((draws.values[1] - best) / fit.flat_stderr).max() < 5e-3


@pytest.mark.parametrize("name", ["std", "correlation"])
def test_statistics_from_moments_are_the_plain_ones(name):
    data, function = {
        "std": (RATE + 1e9, jnp.std),
        "correlation": ((CONC, RATE), lambda x, y: jnp.corrcoef(x, y)[0, 1]),
    }[name]
    quick, plain = (gj.bootstrap_statistic(s, data, 300) for s in (name, lambda *a: function(*a)))
    assert_allclose(quick.samples, plain.samples)
    assert_allclose(quick.conf_int(method="bca"), plain.conf_int(method="bca"))


def test_a_transformed_jackknife_is_the_jackknife_of_the_transform():
    fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])

    def ratio(p):
        return p["Vm"] / p["K"]

    after, direct = gj.transform(gj.jackknife(fit), ratio), gj.jackknife(fit, statistic=ratio)
    assert_allclose([after.stderr, *after.conf_int()], [direct.stderr, *direct.conf_int()])
    with pytest.raises(ValueError, match="method"):
        direct.conf_int(method="bca")
    with pytest.raises(TypeError, match=r"no option seed.*key="):
        gj.bootstrap(fit, seed=1)


def test_an_edge_that_ties_hold_still_is_flagged():
    x = np.append(np.ones(12), stats.pareto(2).rvs(100, random_state=0))
    with pytest.warns(gj.GofjaxWarning, match="unreliable for scale"):
        gj.bootstrap(gj.fit_distribution("pareto", x), 500)


def test_a_fit_and_its_statistic_are_one_bootstrap_and_one_jackknife():
    x = np.random.default_rng(4).lognormal(size=40)
    fit, mean = gj.fit_distribution("normal", x), lambda params: params["loc"]
    of_fit = gj.bootstrap(fit, 999, statistic=mean, strata=np.arange(40) % 2, key=1)
    of_data = gj.bootstrap(x, 999, statistic="mean", strata=np.arange(40) % 2, key=1)
    assert_allclose(of_fit.conf_int(method="bca"), of_data.conf_int(method="bca"))
    for left_out in (gj.jackknife(fit, statistic=mean), gj.jackknife(x, statistic="mean")):
        assert_allclose(left_out.stderr, x.std(ddof=1) / 40**0.5)
