"""A key that is left out comes from the data, and one that is stated gives what it always gave."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gofjax as gj
from gofjax.batch.default_key import key_for


def test_key_zero_starts_like_any_other():
    firsts = [
        gj.families.normal(loc=0, scale=1).sample(0, 3)[0],
        gj.families.uniform(0, 1).sample(0),
    ]
    assert abs(firsts[0]) < 4 and 1e-4 < firsts[1] < 1 - 1e-4


def test_the_draws_of_two_data_sets_are_independent_and_each_repeats():
    first, second = default_rng(0).normal(size=(2, 30))
    for draw in (
        lambda x: gj.bootstrap(gj.fit_distribution("normal", x), 2000, kind="parametric").values[
            :, 0
        ],
        lambda x: gj.posterior(gj.fit_distribution("normal", x), 2000).values[:, 0],
        lambda x: gj.bootstrap_statistic("mean", np.sort(x), 2000).values[:, 0],
        lambda x: gj.gof(gj.fit_distribution("normal", x), n_resamples=2000).null_distribution,
    ):
        assert_array_equal(drawn := draw(first), draw(first.copy()))
        assert abs(np.corrcoef(drawn, draw(second))[0, 1]) < 0.08


def test_a_transform_gets_the_same_key_and_each_lane_its_own():
    xs = default_rng(1).normal(size=(2, 10))

    def draws(x):
        return gj.bootstrap_statistic("mean", x, 20).values

    assert_allclose(jax.jit(jax.vmap(draws))(xs), [draws(x) for x in xs])


@given(st.lists(st.integers(0, 5), min_size=2, max_size=6), st.randoms())
def test_only_equal_data_share_a_key(counts, random):
    other = random.sample(counts, len(counts))
    assert np.array_equal(key_for(np.array(counts)), key_for(np.array(other))) == (counts == other)


def test_keys_of_similar_data_are_spread_evenly():
    keys = np.array([key_for(np.array([1e9 + i * 1e-6, 3.0])) for i in range(2000)]) / 2**32
    assert min(stats.kstest(column, "uniform").pvalue for column in keys.T) > 1e-3
