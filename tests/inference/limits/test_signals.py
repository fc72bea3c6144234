"""CLs, significances and exclusion, against exact Poisson sums and each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from tests.refusals import each_is_refused, normal
from tests.workspaces import data as workspaces
from tests.workspaces.data import background_only, counting, patch_set, search

QUIET = pytest.mark.filterwarnings("ignore:.*asymptotic formulas may not hold")


def exact_cls(signal, background, seen):
    return stats.poisson.cdf(seen, signal + background) / stats.poisson.cdf(seen, background)


def crowded(signal, background, seen):
    """A counting experiment among nuisances that do nothing, and so only make it wide."""
    idle = [(f"idle {i}", "normsys", {"lo": 1, "hi": 1}) for i in range(10)]
    return gj.histfactory(counting([signal], [background], [seen], *idle))


def test_toys_are_the_default_at_five_events_and_give_the_exact_answer():
    fit = crowded(6.0, 4.0, 5)
    test = gj.cls(fit, key=0)
    assert (
        "toys" in test.method and abs(test.observed - exact_cls(6, 4, 5)) < 3.5 * test.error < 0.012
    )
    typical = stats.poisson.ppf(stats.norm.cdf([-1, 0, 1]), 4)
    assert_allclose([test.expected[k] for k in (-1, 0, 1)], exact_cls(6, 4, typical), 0.25, 0.004)
    assert test.asymptotic < 0.8 * test.observed


def test_a_limit_by_toys_among_many_nuisances_is_the_exact_one():
    limit = gj.upper_limit(crowded(6.0, 4.0, 5), n_resamples=4000, key=0)
    exact = [optimize.brentq(lambda s, n=n: exact_cls(6 * s, 4, n) - 0.05, 0.1, 9) for n in (5, 4)]
    assert abs(limit.high - exact[0]) < 3.5 * limit.errors[1] < 0.15
    assert_allclose(limit.expected[0], exact[1], 0.08)


@pytest.mark.parametrize(("background", "seen"), [(6, 0), (12, 2)])
def test_a_deficit_that_no_toy_reaches_excludes_no_more_than_it_should(background, seen):
    fit = gj.histfactory(counting([1], [background], [seen]))
    exact = optimize.brentq(lambda s: exact_cls(s, background, seen) - 0.05, 1, 9)
    assert_allclose(gj.upper_limit(fit, n_resamples=500, key=0).high, exact, 0.03)
    test = gj.cls(fit, 40, n_resamples=500, key=0)
    assert_allclose(test.observed, exact_cls(40, background, seen), 0.3)
    assert sorted(test.expected.values()) == list(test.expected.values())


def test_a_significance_past_the_toys_says_so():
    with pytest.warns(gj.GofjaxWarning, match="observed excess, so they prove only 3.72 σ"):
        found = gj.discovery(crowded(2.0, 1.0, 15), key=0)
    assert_allclose(found.observed, stats.norm.isf(stats.poisson.sf(14, 1)), 0.05)


@QUIET
def test_expected_limits_are_resolved_after_a_huge_excess():
    with pytest.warns(gj.GofjaxWarning, match="mu stopped at the top of its range"):
        fit = gj.histfactory(counting([1], [100], [3000]))
    limit = gj.upper_limit(fit, method="asymptotic")
    assert limit.high > 2900 and np.sum(limit.grid < limit.expected[2]) > 5


def test_a_significance_by_toys_is_the_exact_one():
    found = gj.discovery(crowded(5.0, 1.5, 5), key=0)
    assert_allclose(found.pvalue, stats.poisson.sf(4, 1.5), 0, 0.005)
    assert_allclose(found.expected, stats.norm.isf(stats.poisson.sf(6, 1.5)), 0, 0.3)
    assert_allclose(found.asymptotic[1] ** 2, 2 * (6.5 * np.log(6.5 / 1.5) - 5))
    deficit = gj.discovery(crowded(5.0, 1.5, 0), key=0)
    assert (deficit.observed, deficit.pvalue) == (0, 0.5)


@QUIET
def test_a_limit_is_not_cut_off_by_the_workspaces_range_and_its_bands_are_roots():
    fit = gj.histfactory(counting([0.01], [100], [100]))
    limit = gj.upper_limit(fit, method="asymptotic")
    assert limit.high > 2000
    at = [gj.cls(fit, limit.expected[k], method="asymptotic").expected[k] for k in (-2, 2)]
    assert_allclose(at, 0.05, 1e-4)


@QUIET
def test_a_limit_at_a_users_bound_says_so():
    fit = gj.fit_counts(lambda s: s + 100 + np.zeros(1), [100], [1], bounds={"s": (0, 9)})
    with pytest.warns(gj.GofjaxWarning, match="The limit is beyond the bound of 9"):
        assert gj.upper_limit(fit, "s", method="asymptotic").high == 9


@QUIET
def test_a_batch_of_patches_gives_what_each_would(compilations):
    patches = patch_set({(100,): 30, (200,): 14, (300,): 9, (400,): 2})
    table = gj.exclusion(background_only(), patches, method="asymptotic")
    assert table["excluded"].tolist() == [True, False, False, False] and not compilations
    for name in ("p0", "p1", "p2"):
        fit, row = gj.histfactory(background_only(), patches, signal=name), table.row(patch=name)
        own = gj.cls(fit, method="asymptotic")
        found = [row[k] for k in ("strength", "observed", "expected-2", "expected+1")]
        assert_allclose(
            found, [fit.params["mu"], own.observed, own.expected[-2], own.expected[1]], 1e-4
        )


def test_a_batch_draws_toys_only_near_the_contour():
    document = counting([1, 1], [1.0, 3.0], [2, 3])
    del document["channels"][0]["samples"][0]
    table = gj.exclusion(document, patch_set({(1,): 30, (2,): 2}), n_resamples=500)
    assert table["method"].tolist() == ["formulas", "toys"] and table["observed_error"][1] > 0


@pytest.mark.slow
def test_toys_of_a_published_model_all_converge_and_differ_from_the_formulas():
    test = gj.cls(workspaces.published("sbottom_A"), n_resamples=10_000, key=0)
    assert [len(own) for own in test.toys] == [
        10_000
    ] * 2 and test.observed > test.asymptotic + 0.04


test_refusals = each_is_refused(
    {
        "no parameter of interest of its own": lambda: gj.cls(normal()),
        "that means no signal": lambda: gj.discovery(normal(), {"loc": 1}),
        "one value of one parameter": lambda: gj.cls(gj.histfactory(search()), {"mu": [1, 2]}),
        "mu = -1 is outside its bounds": lambda: gj.cls(gj.histfactory(search()), -1),
        "Give a level as level=": lambda: gj.upper_limit(gj.histfactory(search()), 0.9),
        "fixed={'mu': None}": lambda: gj.upper_limit(gj.histfactory(search(), fixed={"mu": 0})),
        "null failed: bin 0 of channel 'SR' expects 0": lambda: gj.discovery(crowded(1, 0, 1)),
        "must be a patch set": lambda: gj.exclusion(search(), []),
        "With the patch 'p0': In channel 'SR', sample 'signal 0'": lambda: gj.exclusion(
            background_only(), patch_set({(1,): np.nan})
        ),
    }
)
