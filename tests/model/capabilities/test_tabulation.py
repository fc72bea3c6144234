"""A user's own cells."""

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats as laws
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

RNG = np.random.default_rng(1)


@gj.record
class Trials(gj.Likelihood):
    limits = {"p": (0, 1)}
    title = "Trials"

    def log_prob(self, params, data):
        return laws.binom.logpmf(data, 200, params["p"])

    def cells(self, params, data):
        expected = 200 * jnp.array([params["p"], 1 - params["p"]])
        return gj.Cells.of_counts(jnp.stack([data, 200 - data], 1), expected, fixed_total=True)


@gj.record
class Binned(gj.Likelihood):
    """Fitted to the values, of which the cells keep only a part."""

    def log_prob(self, params, data):
        return laws.norm.logpdf(data, params["loc"])

    def sample(self, key, params):
        return gj.families.normal.sample(key, {"loc": params["loc"], "scale": 1.0}, 2000)

    def cells(self, params, data):
        edges = jnp.array([-jnp.inf, -1, -0.3, 0.3, 1, jnp.inf])
        below = jnp.concatenate(
            [jnp.zeros(1), laws.norm.cdf(edges[1:-1], params["loc"]), jnp.ones(1)]
        )
        return gj.Cells.of_counts(jnp.histogram(data, edges)[0], 2000 * jnp.diff(below), True)


def test_cells_that_are_the_data_get_the_table_of_a_test_of_homogeneity():
    hits = RNG.binomial(200, 0.4, 12)
    fit = gj.fit(Trials(), hits, {"p": 0.5})
    test, theirs = gj.gof(fit), stats.chi2_contingency([hits, 200 - hits])
    assert_allclose([test.statistic, test.df, test.pvalue], [theirs[0], theirs[2], theirs[1]])
    assert "unchecked" in test.method and str(fit).startswith("Trials")
    assert fit.space.box == ([0], [1])


def test_cells_that_are_less_than_the_data_are_simulated():
    fit = gj.fit(Binned(), RNG.normal(size=2000), {"loc": 0.1})
    assert "not from these cells alone" in gj.gof(fit, n_resamples=99).method
