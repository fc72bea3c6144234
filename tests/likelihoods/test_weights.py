"""A weight has one meaning at a time, and weighted events get errors and tests that hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate

EDGES = np.linspace(1, 9, 25)


def plain(rng, n):
    return rng.normal(5, 1, n), rng.uniform(5, 35, n)


def importance(rng, n):
    """Drawn too widely, so that the weights fall a hundredfold from the peak."""
    x = rng.normal(5, 1.6, n)
    return x, 1e-4 * stats.norm.pdf(x, 5, 1) / stats.norm.pdf(x, 5, 1.6)


def subtracted(rng, n):
    """A peak on a flat background, less a sideband that has the same background."""
    kind = rng.choice(3, n, p=[0.7, 0.15, 0.15])
    return np.where(kind, rng.uniform(3, 7, n), rng.normal(5, 1, n)), np.where(kind == 2, -1.0, 1.0)


def totals(x, w):
    return tuple(np.histogram(x, EDGES, weights=w**power)[0] for power in (1, 2))


def unbinned(x, w):
    return gj.fit_distribution("normal", x, event_weights=w)


def binned(x, w):
    sums, variances = totals(x, w)
    return gj.fit_histogram("normal", sums, EDGES, variances=variances)


def peak(total, loc, scale):
    return total * jnp.diff(jax.scipy.stats.norm.cdf(EDGES, loc, scale))


def counted(x, w):
    sums, variances = totals(x, w)
    p0 = {"total": sums.sum(), "loc": 5, "scale": 1}
    return gj.fit_counts(peak, sums, p0, variances=variances)


@pytest.mark.slow
@pytest.mark.parametrize("fit_one", [unbinned, binned, counted])
@pytest.mark.parametrize("events", [plain, importance, subtracted])
def test_errors_cover_and_the_test_has_its_size(events, fit_one):
    rng, trials = default_rng(0), 400
    fits = [fit_one(*events(rng, 1200)) for _ in range(trials)]
    for name, truth in (("loc", 5), ("scale", 1)):
        pulls = np.array([(fit.params[name] - truth) / fit.stderr[name] for fit in fits])
        assert_rate(np.sum(np.abs(pulls) < 1.96), trials, 0.95)
        assert abs(pulls.mean()) < 0.2 and abs(pulls.std() - 1) < 0.12
    pvalues = np.array([gj.gof(fit).pvalue for fit in fits])
    assert_rate(np.sum(pvalues < 0.05), trials, 0.05)
    assert_rate(np.sum(pvalues < 0.5), trials, 0.5)


@pytest.mark.parametrize("fit_one", [unbinned, binned])
def test_the_test_sees_a_wrong_shape_and_the_bootstrap_agrees_with_the_errors(fit_one):
    rng = default_rng(1)
    assert gj.gof(fit_one(rng.laplace(5, 0.7, 2000), rng.uniform(5, 35, 2000))).pvalue < 1e-4
    for events in (plain, subtracted):
        fit = fit_one(*events(rng, 1200))
        assert_allclose(gj.bootstrap(fit, 2000).flat_stderr, fit.flat_stderr, rtol=0.08)


def test_a_weighted_mean_has_its_textbook_error_by_every_route():
    x, w = subtracted(default_rng(2), 300)
    mean = np.average(x, weights=w)
    error = np.linalg.norm(w * (x - mean)) / w.sum()
    fit = unbinned(x, w)
    for other in (
        fit,
        gj.robust(fit),
        jax.jit(unbinned)(x, 1e-9 * w),
        gj.fit_distribution("normal", x, event_weights=w, method="moments"),
    ):
        assert_allclose([other.params["loc"], other.stderr["loc"]], [mean, error])
    assert_allclose(gj.fit_many(unbinned, x[None], w[None]).stderr["loc"], error, rtol=1e-6)
    assert_allclose(gj.jackknife(fit).stderr["loc"], error, rtol=0.02)
    assert_allclose(gj.wald_test(fit, {"loc": 5}).statistic, ((mean - 5) / error) ** 2)
    assert fit.n == 300 and np.isnan(fit.aic) and "weighted events" in repr(fit)


def test_yields_are_sums_of_weights():
    x, w = plain(default_rng(3), 500)
    start = {"events": 1e4, "loc": 5, "scale": 1}
    fit = gj.fit(gj.extended({"events": "normal"}, event_weights=w), x, start)
    assert_allclose([fit.params["events"], fit.stderr["events"]], [w.sum(), np.linalg.norm(w)])
    assert_allclose(gj.bootstrap(fit, 2000).flat_stderr, fit.flat_stderr, rtol=0.08)
    assert gj.gof(fit).df > 0


def test_weighted_terms_have_their_due_say_beside_a_constraint():
    x, w = default_rng(4).normal(5, 1, 400), np.full(400, 1e3)
    sums, variances = totals(x, w)
    measured = gj.constraint({"loc": (5.2, 0.05)})
    for term, data in (
        (gj.sample("normal", event_weights=w), x),
        (gj.histogram("normal", EDGES, variances=variances), sums),
    ):
        fit = gj.fit(term + measured, data, {"loc": 5}, fixed={"scale": 1})
        assert_allclose(fit.params["loc"], (x.mean() + 5.2) / 2, atol=0.005)
        assert_allclose(fit.stderr["loc"], 0.05 / 2**0.5, rtol=0.05)


def test_a_few_large_weights_do_not_fool_the_test():
    rng, trials = default_rng(6), 400
    fits = [
        binned(rng.normal(5, 1, 5000), np.where(rng.random(5000) < 0.01, 50, 1.0))
        for _ in range(trials)
    ]
    pvalues = np.array([gj.gof(fit).pvalue for fit in fits])
    for level in (0.05, 0.005):
        assert_rate(np.sum(pvalues < level), trials, level, at_most=True)


def test_masked_sums_are_left_out():
    sums = np.ma.array([30.0, 1e6, 42.5, 27], mask=[0, 1, 0, 0])
    fit = gj.fit_counts(lambda m: m, sums, [1], variances=[60, 5, 85, 54])
    assert_allclose([fit.params["m"], fit.stderr["m"]], [99.5 / 3, 199**0.5 / 3])


def test_expected_counts_are_their_own_variances():
    expected = np.array([2.5, 7.25])
    fit = gj.fit_counts(lambda m: m * expected, expected, [2], variances=expected)
    assert_allclose(gj.scan(fit, {"m": [2]}).delta_chi2, 2 * 9.75 * (1 - np.log(2)))


@pytest.mark.parametrize("fit_one", [unbinned, binned])
def test_what_needs_a_likelihood_refuses_weighted_events(fit_one):
    fit = fit_one(*plain(default_rng(5), 600))
    for analysis in (
        functools.partial(gj.conf_int, method="profile"),
        functools.partial(gj.lr_test, null={"loc": 5}),
        functools.partial(gj.bootstrap, kind="parametric"),
        functools.partial(gj.gof, statistic="ks"),
        functools.partial(gj.gof, method="simulate"),
        functools.partial(gj.posterior, method="nuts"),
        functools.partial(gj.feldman_cousins, name="loc"),
        gj.fisher_information,
        gj.one_step,
        jax.jit(gj.gof),
    ):
        with pytest.raises(ValueError, match="eighted events"):
            analysis(fit)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: gj.fit_histogram("normal", [1.5, 4, 2], [0, 1, 2, 3]), "variances="),
        (lambda: gj.fit_counts(lambda m: m, [1.5, 4], [1]), "variances="),
        (lambda: gj.fit_counts(lambda m: m, [-1, 4], [1]), "variances="),
        (lambda: gj.fit(gj.counts(lambda m: m) + gj.prior(lambda p: 0), [1.5], [1]), "variances="),
        (
            lambda: gj.fit_many(lambda n: gj.fit_counts(lambda m: m, n, [1]), [[1.5, 4]]),
            "variances=",
        ),
        (lambda: gj.chisquare([50.5, 49.5], [50, 50]), "variances="),
        (lambda: gj.contingency([[500.5, 400], [300, 700]]), "variances="),
        (
            lambda: gj.fit_distribution("normal", [1, 2, 4], weights=[0.2, 0.3, 0.5]),
            "event_weights=",
        ),
        (lambda: gj.describe([1, 2, 4], weights=[0.2, 0.3, 0.5]), "event_weights="),
        (lambda: gj.fit_distribution("normal", [1, 2], event_weights=[1, -2]), "positive sum"),
        (lambda: gj.fit_counts(lambda m: m, [1.5, 4], [1], variances=[0, 4]), "variances is 0"),
        (lambda: gj.fit_counts(lambda m: m, [1.5, 4], [1], variances=[4]), "variances has shape"),
        (lambda: gj.gof(unbinned(*plain(default_rng(0), 40))), "too few"),
    ],
)
def test_weights_of_the_wrong_kind_are_refused_with_the_remedy(call, remedy):
    with pytest.raises(ValueError, match=remedy):
        call()


def test_frequencies_inside_strata_are_resampled_as_their_observations():
    values, counts = np.array([1.0, 12, 2, 14, 3, 19]), np.array([100, 30, 0, 50, 80, 20])
    strata = np.arange(6) % 2
    fit = gj.fit_distribution("normal", values, weights=counts)
    within = sum(np.var(raw := np.repeat(values[i::2], counts[i::2])) * len(raw) for i in (0, 1))
    draws = gj.bootstrap(fit, 4000, strata=strata)
    assert_allclose(draws.stderr["loc"], within**0.5 / counts.sum(), rtol=0.04)
    with pytest.raises(ValueError, match="frequencies"):
        gj.bootstrap(fit, block=2)


def test_a_summed_log_probability_has_no_rows():
    x = default_rng(0).normal(size=50)
    fit = gj.mle(lambda m, d: jax.scipy.stats.norm.logpdf(d, m).sum(), x, 0.5)
    assert np.isnan(fit.bic)
    empirical = functools.partial(gj.fisher_information, kind="empirical")
    for analysis in (gj.robust, gj.scores, gj.jackknife, gj.bootstrap, empirical):
        with pytest.raises(ValueError, match="one term for each observation"):
            analysis(fit)
