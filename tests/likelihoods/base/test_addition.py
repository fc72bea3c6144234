"""A likelihood keeps what it can do when it is renamed, or added to a constraint or a prior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

RNG = np.random.default_rng(5)
X = np.linspace(0, 1, 24)
Y = 1 + 2 * X + 0.3 * RNG.normal(size=24)
VALUES = RNG.normal(3, 2, 60)
START = {"a": 0.0, "b": 1.0}
VAGUE = gj.constraint({"b": (2.0, 1e6)})


def line(x, a, b):
    return a + b * x


@pytest.fixture(scope="module")
def plain():
    return gj.curve_fit(line, X, Y, START, sigma=0.3)


def test_clusters_line_up_wherever_the_constraint_stands(plain):
    labels = np.arange(24) // 4
    fit = gj.fit(VAGUE + gj.curve(line, X, 0.3), Y, START)
    assert_allclose(
        gj.sandwich(fit, "HC0", clusters=labels), gj.sandwich(plain, "HC0", clusters=labels), 1e-6
    )


def test_a_prior_leaves_the_data_their_chi2(plain):
    fit = gj.curve_fit(line, X, Y, START, sigma=0.3, log_prior=lambda p: -1e-12 * p["b"] ** 2)
    assert_allclose([fit.chi2, fit.df, fit.r_squared], [plain.chi2, 22, plain.r_squared])
    test = gj.gof(fit, n_resamples=4999)
    assert "prior" in test.method
    assert abs(test.pvalue - gj.gof(plain).pvalue) < 4 * test.pvalue_stderr


def test_a_prior_on_a_family_gives_the_conjugate_mode():
    fit = gj.fit_distribution(
        "normal", VALUES, fixed={"scale": 2.0}, log_prior=lambda p: -(p["loc"] ** 2) / 2
    )
    assert_allclose(fit.params["loc"], VALUES.sum() / 4 / (60 / 4 + 1))


def test_a_renamed_sample_has_the_same_test_of_fit():
    fit = gj.fit(gj.sample("normal").renamed(loc="mass"), VALUES, {"mass": 0.0, "scale": 1.0})
    ours, theirs = (
        gj.gof(f, n_resamples=999) for f in (fit, gj.fit_distribution("normal", VALUES))
    )
    assert_allclose(ours.statistic, theirs.statistic, 1e-6)
    assert abs(ours.pvalue - theirs.pvalue) < 6 * ours.pvalue_stderr


def test_a_renamed_edge_is_not_left_to_wilks():
    x = RNG.uniform(0, 1, 50)
    edge = gj.sample("uniform").renamed(high="top")
    fit = gj.fit(edge, x, {"top": 2.0}, fixed={"low": 0.0})
    test = gj.lr_test(fit, {"top": 1.03}, n_resamples=9999)
    assert abs(test.pvalue - (x.max() / 1.03) ** 50) < 4 * test.pvalue_stderr


def test_sums_with_different_errors_are_not_compared():
    wide = gj.fit(gj.curve(line, X, 0.3) + VAGUE, Y, START)
    null = gj.fit(gj.curve(line, X, 0.5) + VAGUE, Y, START, fixed={"a": 1.0})
    with pytest.raises(ValueError, match="different rows, weights or errors"):
        gj.lr_test(wide, null)


def test_frequencies_count_in_a_sums_empirical_information():
    counts = RNG.integers(1, 5, 60)
    likelihood = gj.sample("normal", weights=counts) + gj.prior(lambda p: 0.0 * p["loc"])
    fit, vector = gj.fit(likelihood, VALUES), jnp.array([1.0, -2.0])
    repeated = gj.fit_distribution("normal", np.repeat(VALUES, counts))
    assert_allclose(
        gj.information_product(fit, vector, kind="empirical"),
        gj.fisher_information(repeated, kind="empirical") @ vector,
        1e-6,
    )


def test_robust_errors_keep_a_constraints_uncertainty():
    y = np.random.default_rng(0).poisson(50, 200)
    model = gj.counts(lambda a, b: a + b) + gj.constraint({"b": (20, 5)})
    fit = gj.robust(gj.fit(model, [y], {"a": 1, "b": 1}))
    assert_allclose(fit.flat_stderr, [(25 + y.var() / 200) ** 0.5, 5])


def test_a_sum_can_be_renamed_and_renamed_again():
    model = (gj.sample("normal") + gj.constraint({"loc": (3.0, 0.1)})).renamed(loc="m")
    fit = gj.fit(model.renamed(m="mass", scale="m"), VALUES, {"mass": 1.0, "m": 1.0})
    same = gj.fit(model, VALUES, {"m": 1.0, "scale": 1.0})
    assert_allclose(fit.theta, same.theta)


def test_a_built_in_likelihood_gives_its_log_probability_and_samples():
    model, params = gj.curve(line, X, 0.3) + VAGUE, {"a": 1.0, "b": 2.0}
    expected = stats.norm.logpdf(np.append(Y, 2), np.append(1 + 2 * X, 2), [0.3] * 24 + [1e6])
    assert_allclose(model.log_prob(params, Y), expected)
    drawn = gj.curve(line, X, 1e-9).sample(jax.random.key(0), params)
    assert_allclose(drawn, 1 + 2 * X, 1e-7)


def test_labels_follow_the_rows_that_each_term_kept(plain):
    labels, gaps = np.arange(26) // 4, np.array([2, 19])
    x, y = (np.insert(column, gaps - [0, 1], np.nan) for column in (X, Y))
    first, second = (gj.curve(line, part, 0.3, nan_policy="omit") for part in (x[:13], x[13:]))
    fit = gj.fit(first + second, [y[:13], y[13:]], START)
    expected = gj.sandwich(plain, clusters=np.delete(labels, gaps))
    assert_allclose(gj.sandwich(fit, clusters=labels), expected, 1e-6)
