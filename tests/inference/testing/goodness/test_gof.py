import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, assert_rate, enzyme, hard_case, r_answer, table

RNG = np.random.default_rng
asymptotic_anyway = pytest.mark.filterwarnings("ignore:The table may not hold")


def constant(mean):
    return mean


def size(test, trials=600, at_most=False):
    """The default test rejects 5% of true models. With 99 replicates, 5% is attainable."""
    rng = RNG(0)
    hits = sum(
        test(rng, {"n_resamples": 99, "key": i}).pvalue <= 0.05 + 1e-12 for i in range(trials)
    )
    assert_rate(hits, trials, 0.05, at_most)
    assert hits > 0.015 * trials


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "statistic"), [(0.3, "pearson"), (1.5, "deviance")])
def test_size_with_small_counts(mean, statistic):
    expected = np.full(200, mean)
    size(
        lambda rng, o: gj.chisquare(
            rng.poisson(expected), expected, sampling="poisson", statistic=statistic, **o
        )
    )
    size(lambda rng, o: gj.gof(gj.fit_counts(constant, rng.poisson(expected), [1]), statistic, **o))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"statistic": "ks"}, {"bins": 4}])
def test_size_with_parameters_fitted_to_raw_values(options):
    size(lambda rng, o: gj.gof(gj.fit_distribution("normal", rng.normal(size=200)), **options, **o))


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("normal", lambda rng: np.round(2 * rng.normal(size=200)) / 2),
        ("pareto", lambda rng: 1 + rng.pareto(2, 50)),
    ],
    ids=["rounded", "edge"],
)
def test_size_of_anderson_darling(family, draw):
    size(lambda rng, o: gj.gof(gj.fit_distribution(family, draw(rng)), **o))


def test_size_of_a_sparse_table():
    size(
        lambda rng, o: gj.contingency(rng.multinomial(30, [1 / 16] * 16).reshape(4, 4), **o),
        at_most=True,
    )


def test_power_matches_a_brute_force_reference():
    def distances(samples):
        z = np.sort(stats.zscore(samples, axis=1), axis=1)
        i = np.arange(1, 201)
        return -200 - np.mean(
            (2 * i - 1) * (stats.norm.logcdf(z) + stats.norm.logsf(z)[:, ::-1]), 1
        )

    critical = np.quantile(distances(RNG(1).normal(size=(20_000, 200))), 0.95)
    samples = RNG(2).standard_t(7, (300, 200))
    reference = distances(samples) > critical
    found = [
        gj.gof(gj.fit_distribution("normal", x), n_resamples=499, key=i).pvalue <= 0.05
        for i, x in enumerate(samples)
    ]
    assert 0.3 < reference.mean() < 0.7
    assert np.mean(reference != found) < 0.06 and abs(reference.mean() - np.mean(found)) < 0.03


def test_a_curve_with_known_errors_uses_the_table():
    fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=9)
    test = gj.gof(fit)
    assert test.df == 10 and "asymptotic" in test.method and test.null_distribution is None
    assert_allclose(test.pvalue, stats.chi2.sf(fit.chi2, 10))
    simulated = gj.gof(fit, method="simulate")
    assert abs(simulated.pvalue - test.pvalue) < 4 * simulated.pvalue_stderr
    assert_allclose(jax.jit(lambda f: gj.gof(f, method="simulate").pvalue)(fit), simulated.pvalue)
    assert_allclose(jax.jit(lambda f: gj.gof(f, method="asymptotic").pvalue)(fit), test.pvalue)
    with pytest.raises(ValueError, match="Give sigma"):
        gj.gof(gj.curve_fit(enzyme, CONC[::2], RATE[::2], [200, 0.1]))


def test_tiny_pvalues_do_not_collapse():
    test = gj.gof(gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=0.1))
    assert test.pvalue > 0 and -60_000 < test.log_pvalue < -59_000
    assert "worst cells" in repr(test)


def test_a_simulated_pvalue_of_one_still_has_an_error():
    test = gj.chisquare([2, 2, 2], [2, 2, 2], method="simulate", n_resamples=999)
    assert test.pvalue == 1
    assert_allclose(test.pvalue_stderr, 1e-3)


def test_lilliefors():
    given, answer = hard_case("D18")
    test = gj.gof(gj.fit_distribution("normal", given["data"]), "ks", n_resamples=99_999)
    assert_allclose(test.statistic, 0.18773, atol=5e-6)
    assert 0.0007 < test.pvalue < 0.0018 and "fitted" in test.method
    fit = gj.fit_distribution("normal", given["data"], method=lambda x: (x.mean(), x.std(ddof=1)))
    test = gj.gof(fit, "ks", n_resamples=99_999)
    assert_allclose(test.statistic, answer["ks_statistic"], rtol=1e-9)
    assert abs(test.pvalue - answer["pvalue"]) < 4 * np.hypot(
        test.pvalue_stderr, answer["pvalue_mc_stderr"]
    )


def test_a_known_distribution_uses_the_tables():
    x = RNG(3).normal(0.1, 1, 200)
    fit = gj.fit_distribution("normal", x, fixed={"loc": 0, "scale": 1})
    assert_allclose(gj.gof(fit, "ks").pvalue, stats.kstest(x, "norm").pvalue)
    assert_allclose(gj.gof(fit, "cvm").pvalue, stats.cramervonmises(x, "norm").pvalue, atol=1e-3)
    simulated = gj.gof(fit, method="simulate")
    assert abs(gj.gof(fit).pvalue - simulated.pvalue) < 4 * simulated.pvalue_stderr


def test_totals_that_differ_need_a_sampling_model():
    given, answer = hard_case("K19")
    with pytest.raises(ValueError, match=r"120.*100"):
        gj.chisquare(**given)
    for sampling, key in (("poisson", "poisson"), ("multinomial", "rescaled_multinomial")):
        with pytest.warns(gj.GofjaxWarning):
            test = gj.chisquare(**given, sampling=sampling, method="asymptotic")
        assert_allclose(
            [test.statistic, test.df, test.pvalue], list(answer[key].values()), rtol=1e-9
        )


@asymptotic_anyway
def test_cells_that_expect_nothing():
    given, answer = hard_case("K20")
    for statistic, key in (("pearson", "pearson"), ("deviance", "g_test")):
        test = gj.chisquare(
            given["observed"], given["expected"], statistic=statistic, method="asymptotic"
        )
        assert_allclose(
            [test.statistic, test.df, test.pvalue], list(answer[key].values()), rtol=1e-9
        )
        impossible = gj.chisquare(
            given["observed_impossible"], given["expected"], statistic=statistic
        )
        assert impossible.statistic == np.inf and impossible.pvalue == 0
    fit = gj.fit_counts(lambda s: s * jnp.array(given["expected"]), given["observed"], [2])
    assert_allclose([*fit.theta, fit.df, *gj.score(fit, {"s": 1})], [1, 3, 0], atol=1e-10)


@pytest.mark.parametrize("bounds", [None, {"mean": (0, None)}])
def test_empty_replicates_fail_and_ties_count(bounds):
    given, answer = hard_case("B24")
    with pytest.warns(gj.GofjaxWarning, match="conditional"):
        test = gj.gof(gj.fit_counts(constant, given["counts"], [0.5], bounds=bounds))
    assert_allclose(test.statistic, 5)
    assert_rate(test.n_failed, 9999, answer["failed_fraction"])
    assert abs(test.pvalue - answer["pvalue_among_valid"]) < 4 * test.pvalue_stderr


def test_press_small_count_variance():
    observed, expected = RNG(0).poisson(0.3, 200), np.full(200, 0.3)
    known = gj.chisquare(observed, expected, sampling="poisson", n_resamples=40_000)
    assert_allclose(known.null_distribution.var(), 1066.67, rtol=0.04)
    quick = gj.chisquare(observed, expected, sampling="poisson", method="press")
    assert "1066.67" in quick.method and abs(quick.pvalue - known.pvalue) < 0.03
    fit = gj.fit_counts(constant, observed, [1])
    assert_allclose(gj.gof(fit).null_distribution.var(), 390, rtol=0.08)
    with pytest.raises(ValueError, match="nothing was fitted"):
        gj.gof(fit, method="press")


@asymptotic_anyway
@pytest.mark.parametrize(
    ("data", "name", "cells"),
    [
        ("horse_kicks", "horse_kicks_poisson", {"bins": [0, 1, 2, 3, np.inf]}),
        ("horse_kicks", "horse_kicks_poisson_unmerged", {"bins": np.arange(6) - 0.5}),
        ("rutherford_geiger", "rutherford_poisson", {}),
    ],
)
@pytest.mark.slow
def test_poisson_classics_match_r(data, name, cells):
    counts, answer = table(data), r_answer(name)
    fit = gj.fit_distribution("poisson", counts.iloc[:, 0], weights=counts["count"])
    assert_allclose(
        [*fit.theta, *fit.flat_stderr, fit.loglik], [answer[k] for k in ("lambda", "se", "loglik")]
    )
    for statistic, key in (("pearson", "chi2"), ("deviance", "g2")):
        test = gj.gof(fit, statistic, method="asymptotic", **cells)
        assert_allclose(
            [test.statistic, test.df, test.pvalue], [answer[key], answer["df"], answer[f"p_{key}"]]
        )
    assert_allclose(test.expected, answer["expected"])
    assert abs(gj.gof(fit, **cells).pvalue - answer["p_chi2"]) < 0.05


@asymptotic_anyway
@pytest.mark.slow
def test_weldons_dice_match_r():
    counts, edges = table("weldon_dice")["count"], [*range(11), np.inf]
    for name, fixed in (
        ("weldon_fair_dice", {"n": 12, "p": 1 / 3}),
        ("weldon_binomial_fitted", {"n": 12}),
    ):
        test = gj.gof(gj.fit_histogram("binomial", counts, edges, fixed=fixed), method="asymptotic")
        assert_allclose(
            [test.statistic, test.df, test.pvalue],
            [r_answer(name)[k] for k in ("chi2", "df", "p_chi2")],
        )


@asymptotic_anyway
def test_hair_and_eye_colour_match_r():
    answer = r_answer("hair_eye_independence")
    counts = pd.DataFrame(answer["observed"], answer["rows"], answer["columns"])
    test = gj.contingency(counts, method="asymptotic")
    assert_allclose(
        [test.statistic, test.df, test.pvalue], [answer[k] for k in ("chi2", "df", "p_chi2")]
    )
    assert_allclose(test.expected, answer["expected"])
    assert_allclose(test.residuals, answer["pearson_residuals"])
    assert_allclose(test.standardized_residuals, answer["standardized_residuals"])
    assert "Blond, Blue" in repr(test)


def test_simulated_tables_follow_the_exact_law():
    counts = np.array([[12, 5], [300, 410]])
    test = gj.contingency(counts, n_resamples=100_000)
    first = np.arange(18)
    extreme = np.abs(first - test.expected[0, 0]) >= abs(12 - test.expected[0, 0])
    assert (
        abs(test.pvalue - stats.hypergeom(727, 312, 17).pmf(first)[extreme].sum())
        < 4 * test.pvalue_stderr
    )
    wide = gj.contingency(
        [[9, 3, 0, 40], [0, 0, 0, 0], [2, 8, 0, 700], [5, 5, 0, 5]], n_resamples=50_000
    )
    assert wide.df == 4
    assert_allclose(wide.null_distribution.mean(), 4 * 777 / 776, atol=0.08)


@asymptotic_anyway
def test_merging_and_constraints():
    observed, expected = [1, 2, 9, 12, 5, 1], [1, 3, 10, 10, 5, 1]
    merged = gj.chisquare(observed, expected, min_expected=5)
    assert list(merged.observed) == [12, 12, 6] and merged.df == 2
    assert gj.chisquare(observed, expected, constraints=2, method="asymptotic").df == 3
    fit = gj.fit_counts(lambda s: s * jnp.array(expected), observed, [2])
    assert list(gj.gof(fit, min_expected=5).observed) == [12, 12, 6]


def test_discrete_data_have_no_table_of_distances():
    with pytest.raises(ValueError, match="whole numbers"):
        gj.gof(gj.fit_distribution("poisson", [1, 2, 0, 4]), "ks", method="asymptotic")


def test_a_statistic_of_ones_own():
    x = RNG(0).exponential(size=60)
    test = gj.gof(
        gj.fit_distribution("normal", x), lambda p, d: jnp.mean(((d - p["loc"]) / p["scale"]) ** 3)
    )
    assert_allclose(test.statistic, stats.skew(x))
    assert_allclose(test.null_distribution.var(), 6 * 58 / (61 * 63), rtol=0.06)


@pytest.mark.slow
def test_families_are_ranked():
    x = RNG(0).gamma(2, size=300)
    result = gj.compare_families(["normal", "gamma", "beta"], x, n_resamples=199)
    assert list(result["family"]) == ["gamma", "normal"] and "beta is left out" in repr(result)
    assert result["ad_pvalue"][0] > 0.05 > result["ad_pvalue"][1]
    assert_allclose(result.best.loglik, stats.gamma(*stats.gamma.fit(x, floc=0)).logpdf(x).sum())
