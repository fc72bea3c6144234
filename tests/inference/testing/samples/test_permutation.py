"""Permutation tests, against scipy's and R's, and by their size and power."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate, table
from tests.refusals import each_is_refused

RNG = np.random.default_rng
A, B, C = (np.round(RNG(n).normal(mean, 1, n), 1) for n, mean in ((5, 1.0), (7, 0.0), (3, 0.5)))


def welch(a, b, axis):
    test = stats.ttest_ind(a, b, axis=axis, equal_var=False)
    score = np.sqrt((test.df - 0.5) * np.log1p(test.statistic**2 / test.df))
    assert_allclose(2 * stats.norm.sf(score), test.pvalue, atol=0.01)
    return np.sign(test.statistic) * score


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mean", welch),
        (
            lambda a, b: jnp.median(a) / jnp.exp(b).mean(),
            lambda a, b, axis: np.median(a, axis) / np.exp(b).mean(axis),
        ),
    ],
)
def test_exact_tests_match_scipy(ours, theirs, alternative):
    test = gj.permutation_test(ours, (A, B), alternative=alternative)
    if ours == "mean" and alternative == "two-sided":
        theirs, alternative = lambda a, b, axis: abs(welch(a, b, axis)), "greater"
    wanted = stats.permutation_test((A, B), theirs, alternative=alternative, vectorized=True)
    assert_allclose([test.statistic, test.pvalue], [wanted.statistic, wanted.pvalue])
    assert "exact, over all 792" in test.method and test.pvalue_stderr is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_statistics_of_ranks_match_scipy():
    assert_allclose(
        gj.permutation_test("ranks", (A, B)).statistic, -stats.brunnermunzel(A, B).statistic
    )
    a, b = RNG(0).normal(size=6), RNG(1).normal(1, 1, 8)
    test, wanted = gj.permutation_test("ks", (a, b)), stats.ks_2samp(a, b, method="exact")
    assert_allclose([test.statistic, test.pvalue], [wanted.statistic, wanted.pvalue])
    samples = (A[:3], B[:3], C[:2])
    wanted = stats.permutation_test(
        samples, lambda *s: stats.anderson_ksamp(s).statistic, alternative="greater"
    )
    assert_allclose(gj.permutation_test("ad", samples).pvalue, wanted.pvalue)


def test_paired_tests_match_scipy():
    a, b = RNG(0).normal([[0.7], [0]], size=(2, 11))
    test = gj.permutation_test("mean", (a, b), paired=True)
    flipped = stats.permutation_test((a - b,), np.mean, permutation_type="samples")
    assert_allclose(
        [test.statistic, test.pvalue], [stats.ttest_rel(a, b).statistic, flipped.pvalue]
    )
    assert_allclose(
        gj.permutation_test("ranks", (a, b), paired=True).pvalue, stats.wilcoxon(a, b).pvalue
    )
    rows = RNG(1).normal(size=(3, 4))
    wanted = stats.permutation_test(
        rows,
        lambda *s: stats.friedmanchisquare(*s).statistic,
        permutation_type="samples",
        alternative="greater",
    )
    assert_allclose(gj.permutation_test("ranks", tuple(rows), paired=True).pvalue, wanted.pvalue)


@given(st.lists(st.integers(1, 3), min_size=2, max_size=3), st.booleans())
def test_every_rearrangement_is_made_once(sizes, paired):
    sizes = sizes[:1] * len(sizes) if paired else sizes
    samples = np.split(4.0 ** np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    def code(*samples):
        return sum(i * sample.sum() for i, sample in enumerate(samples))

    found = gj.permutation_test(code, samples, paired=paired).null_distribution
    if paired:
        ways = itertools.product(itertools.permutations(range(len(sizes))), repeat=sizes[0])
        labels = {tuple(np.transpose(way).ravel()) for way in ways}
    else:
        labels = set(itertools.permutations(np.repeat(range(len(sizes)), sizes).tolist()))
    assert sorted(found) == sorted(np.array(list(labels)) @ np.concatenate(samples))


@pytest.mark.parametrize("paired", [False, True])
def test_random_rearrangements_agree_with_them_all(paired):
    samples = tuple(RNG(0).normal(size=(2, 14 if paired else 8)))
    exact = gj.permutation_test("mean", samples, paired=paired, n_resamples=20_000)
    halves = [
        gj.permutation_test("mean", samples, paired=paired, n_resamples=5000, key=i) for i in (0, 1)
    ]
    drawn = gj.merge(halves)
    assert abs(drawn.pvalue - exact.pvalue) < 4 * drawn.pvalue_stderr
    assert stats.ks_2samp(drawn.null_distribution, exact.null_distribution).pvalue > 1e-3


@pytest.mark.parametrize("statistic", ["mean", "ranks"])
@pytest.mark.parametrize("sizes", [(6, 24), (20, 40, 60)])
def test_unequal_spreads_do_no_harm(statistic, sizes):
    rng = RNG(0)

    def rejections(trials, shift):
        def samples():
            return rng.normal(shift, 3, sizes[0]), *(rng.normal(size=n) for n in sizes[1:])

        tests = (gj.permutation_test(statistic, samples(), n_resamples=99) for _ in range(trials))
        return sum(test.pvalue < 0.105 for test in tests)

    assert_rate(rejections(400, 0), 400, 0.1)
    assert rejections(20, 11 / sizes[0] ** 0.5) >= 17


def test_several_means_have_welchs_test_as_their_statistic():
    found = gj.permutation_test("mean", ([1, 2, 4, 9], [3, 5, 6], [7, 9, 12, 20, 8])).statistic
    assert_allclose(stats.chi2.sf(found, 2), 0.1126475226)  # R's oneway.test


def test_log_rank_matches_r():
    for name, by, power, wanted in (
        ("aml", "group", 2, 3.39638869898),
        ("veteran", "celltype", 1, 25.4037003458),
    ):
        groups = [rows for _, rows in table(name).groupby(by)]
        times, censored = [rows.time for rows in groups], [rows.event == 0 for rows in groups]
        test = gj.permutation_test("logrank", times, censored=censored)
        assert_allclose(test.statistic**power, wanted)
        assert (
            test.statistic > 0 and abs(test.pvalue - stats.chi2.sf(wanted, len(groups) - 1)) < 0.02
        )


def test_unequal_censoring_does_no_harm():
    rng = RNG(0)

    def rejections(trials, ratio):
        def pvalue():
            x, limits = (
                rng.exponential([[ratio], [1]], (2, 40)),
                rng.exponential([[1], [5]], (2, 40)),
            )
            data = {"samples": tuple(np.minimum(x, limits)), "censored": tuple(x > limits)}
            return gj.permutation_test("logrank", **data, n_resamples=99).pvalue

        return sum(pvalue() < 0.105 for _ in range(trials))

    assert_rate(rejections(400, 1), 400, 0.1)
    assert rejections(20, 0.35) >= 17


@pytest.mark.parametrize("statistic", ["mean", "ranks", "ks", "ad", "logrank"])
def test_awkward_samples(statistic):
    plain = gj.permutation_test(statistic, (A, B)).pvalue
    masked = np.ma.masked_invalid(np.append(A, np.nan))
    for samples in (
        (masked, pd.Series(B)),
        (1e9 + 1e-1 * A, 1e9 + 1e-1 * B),
        (1e-200 * A, 1e-200 * B),
    ):
        assert_allclose(gj.permutation_test(statistic, samples).pvalue, plain, atol=2 / 792)
    for sizes in (3, 2), (7, 3):
        assert gj.permutation_test(statistic, tuple(map(np.ones, sizes))).pvalue == 1
    assert_allclose(gj.permutation_test(statistic, ([1, 1, 1], [2, 2, 2])).pvalue, 0.1)
    # By order alone, the least value is at least as far out as the greatest.
    alone = gj.permutation_test(statistic, ([9], [1, 2, 3, 4])).pvalue
    assert_allclose(alone, 0.2 if statistic == "mean" else 0.4)


test_refusals = each_is_refused(
    {
        "two or more arrays": lambda: gj.permutation_test("mean", (A,)),
        "must be one of": lambda: gj.permutation_test("median", (A, B)),
        "missing (NaN": lambda: gj.permutation_test("mean", (A, [1, np.nan])),
        "equally long": lambda: gj.permutation_test("mean", (A, B), paired=True),
        "has no side": lambda: gj.permutation_test("mean", (A, B, C), alternative="less"),
        "return one number": lambda: gj.permutation_test(lambda a, b: a, (A, B)),
        "only by their order": lambda: gj.permutation_test("mean", (A, B), censored=(A > 1, B > 1)),
        "for each of the samples": lambda: gj.permutation_test("ranks", (A, B), censored=A > 1),
        "is not true or false": lambda: gj.permutation_test("ranks", (A, B), censored=(A, B)),
        "the limit is 100": lambda: gj.permutation_test("mean", [A] * 101),
        "NaN on the samples": lambda: gj.permutation_test(lambda a, b: jnp.log(-a @ a), (A, B)),
    }
)


def test_three_samples_that_lie_apart_are_the_most_extreme_ranks():
    apart = gj.permutation_test("ranks", ([1, 2, 3], [4, 5, 6], [7, 8, 9]))
    mixed = gj.permutation_test("ranks", ([1, 2, 3], [4, 6, 8], [5, 7, 9]))
    assert_allclose(apart.pvalue, 6 / 1680)
    assert mixed.pvalue > 5 * apart.pvalue and apart.statistic < 100
