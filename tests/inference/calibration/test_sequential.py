"""Toys that stop when the p-value is settled."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gofjax as gj
from gofjax.batch import budget
from gofjax.inference.calibration.sequential import ROUNDS, is_settled
from gofjax.inference.calibration.simulation import from_counts

NORMAL = np.random.default_rng(1).normal(size=60)


@pytest.fixture
def costly(monkeypatch):
    """Enough work for a few thousand toys of a small sample."""
    monkeypatch.setattr(budget, "WORK", 3e7)


def law_of_the_pvalue(most):
    """Its values and their chances under the null, where the toys' counts are Pólya's."""
    values, chances = [], []
    going, drawn = {0: 1.0}, 0
    for count in ROUNDS:
        reached = np.zeros(count + 1)
        more = np.arange(count - drawn + 1)
        for k, chance in going.items():
            reached[k + more] += chance * stats.betabinom.pmf(more, more[-1], k + 1, drawn - k + 1)
        going, drawn = {}, count
        # Past the first thousand, all but the last of the counts stop alike.
        for k in {*range(min(count, 1000)), count}:
            found = from_counts(np.float64(1), np.array([k, count - k]), count, count, "")
            if not is_settled(found, most):
                going[k], reached[k] = reached[k], 0
        values.append((1 + np.arange(count + 1)) / (1 + count))
        chances.append(reached)
    return np.concatenate(values), np.concatenate(chances)


@pytest.mark.parametrize("most", [199, 799, 9999])
def test_stopping_keeps_the_level(most):
    values, chances = law_of_the_pvalue(most)
    assert_allclose(chances.sum(), 1)
    for level in (0.1, 0.05, 0.025, 0.01, 0.005):
        assert 0.98 * level < chances[values <= level * 1.0001].sum() < 1.001 * level
    assert chances[values <= 0.001].sum() <= 0.001 * 1.0001


def test_a_plain_answer_takes_the_first_of_the_toys_that_a_stated_number_would(costly):
    fit = gj.fit_distribution("normal", NORMAL)
    early = gj.gof(fit, key=1)
    full = gj.gof(fit, n_resamples=9999, key=1)
    count = len(early.null_distribution)
    assert full.pvalue > 0.3 and count <= 399 and f"{count} replicates" in early.method
    assert len(full.null_distribution) == 9999
    assert_allclose(early.null_distribution, full.null_distribution[:count], rtol=1e-9)
    assert abs(early.pvalue - full.pvalue) < 3 * early.pvalue_stderr


def test_a_small_pvalue_gets_more_toys_than_the_work_allows(monkeypatch):
    monkeypatch.setattr(budget, "WORK", 1)
    options = {"sampling": "poisson", "method": "simulate", "key": 0}
    # The chance of 7 or more is 0.034.
    near, clear = (gj.chisquare([count], [3.0], **options) for count in (7, 3))
    assert (len(near.null_distribution), len(clear.null_distribution)) == (399, 199)


def test_where_it_runs_changes_nothing(costly, tmp_path):
    fit = gj.fit_distribution("normal", NORMAL**2)
    usual = gj.gof(fit, key=2)
    assert len(usual.null_distribution) > 199
    with ThreadPoolExecutor(2) as executor:
        ways = [{"batch": 37}, {"executor": executor}, *[{"checkpoint": tmp_path / "run"}] * 2]
        for options in ways:
            found = gj.gof(fit, key=2, **options)
            assert_allclose(found.null_distribution, usual.null_distribution, rtol=1e-8)
            assert_allclose(found.log_pvalue, usual.log_pvalue, rtol=1e-6)


def test_ranges_and_transforms_run_in_full(costly):
    def tested(counts, **options):
        return gj.chisquare(counts, [2.0] * 4, sampling="poisson", key=0, **options)

    counts = np.array([1.0, 4, 0, 2])
    merged = gj.merge([tested(counts, first=9999 * job) for job in range(2)])
    assert_array_equal(merged.pvalue, tested(counts, n_resamples=2 * 9999).pvalue)
    traced = jax.jit(lambda counts: tested(counts).pvalue)(counts)
    assert_allclose(traced, tested(counts, n_resamples=9999).pvalue)


def test_a_regression_s_departures_are_scaled_by_its_own_toys():
    rng = np.random.default_rng(4)
    x = rng.normal(size=80)
    fit = gj.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(1 + x / 3))}, "poisson")
    pooled, piloted = gj.gof(fit, key=0), gj.gof(fit, n_resamples=1999, key=0)
    assert len(pooled.null_distribution) < 1999
    assert abs(pooled.pvalue - piloted.pvalue) < 0.1
    assert_allclose(min(pooled.aspect_pvalues.values()), pooled.pvalue, atol=0.005)
    wrong = gj.gof(gj.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(1 + x**2 / 2))}, "poisson"))
    assert wrong.pvalue < 1e-5 and not wrong.is_upper_limit and "curve" in wrong.findings[0]
