"""A table is used only where something is known of how near the statistic is to its law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.inference.calibration.asymptotics import Asymptotics

RNG = np.random.default_rng(3)


def count_for(fit, name):
    gradient = np.array([[other == name for other in fit.names]], float)
    return Asymptotics.at(fit.problem, fit.theta).count(gradient)[0]


def test_counts_add_over_the_terms_that_share_a_rate():
    """The score of a common rate is the total count, so that is the effective count."""
    cells, values = np.array([3.0, 1, 4]), np.array([0.0, 1, 0, 2, 1, 0])
    both = gj.counts(lambda rate: rate * np.array([2, 1, 3])) + gj.sample("poisson")
    fit = gj.fit(both, [cells, values], {"rate": 1.0})
    assert_allclose(count_for(fit, "rate"), cells.sum() + values.sum(), 1e-6)


def test_a_term_that_does_not_bear_on_the_test_neither_helps_nor_harms():
    both = gj.counts(lambda n: n * jnp.ones(4)) + gj.sample("normal")
    fit = gj.fit(both, [[1, 0, 2, 1], RNG.normal(size=500)], {"n": 1.0, "loc": 0.0, "scale": 1.0})
    assert_allclose([count_for(fit, "n"), count_for(fit, "loc")], [4, 750], 1e-6)


def poisson(params, y):
    return y * jnp.log(params["rate"]) - params["rate"]


@pytest.mark.parametrize(("events", "simulated"), [(3, True), (150, False)])
def test_a_users_rows_are_judged_by_their_scores_and_not_their_number(events, simulated):
    def draw(key, params):
        return jax.random.poisson(key, params["rate"], (1000,))

    fit = gj.mle(poisson, 1.0 * (np.arange(1000) < events), {"rate": 0.1}, sample=draw)
    test = gj.lr_test(fit, {"rate": events / 800}, n_resamples=99)
    assert (test.null_distribution is not None) == simulated


def test_a_table_that_nothing_can_check_is_not_said_to_hold():
    test = gj.lr_test(gj.mle(poisson, RNG.poisson(3, 1000), {"rate": 1.0}), {"rate": 3.0})
    assert "unchecked" in test.method and "holds" not in test.method
