"""Slips in a user's own `sample` and `cells` do not pass silently."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gofjax as gj

HITS = np.random.default_rng(0).binomial(900, 0.3, 10)


@gj.record
class Trials(gj.Likelihood):
    slip: str = gj.static(default="")

    limits = {"p": (0, 1)}

    def log_prob(self, params, data):
        return jax.scipy.stats.binom.logpmf(data, 900, params["p"])

    def sample(self, key, params):
        chance = 1 - params["p"] if self.slip == "reversed" else params["p"]
        return jax.random.bernoulli(key, chance, (900, 10)).sum(0)

    def cells(self, params, data):
        observed, shares = (
            jnp.stack([data, 900 - data], 1),
            jnp.array([params["p"], 1 - params["p"]]),
        )
        expected = jnp.tile(shares * (1 if self.slip == "shares" else 900), (10, 1))
        if self.slip == "flat":
            return gj.Cells.of_counts(observed.ravel(), expected.ravel(), True)
        return gj.Cells.of_counts(
            observed, expected.T if self.slip == "turned" else expected, self.slip != "free"
        )


def fit(slip=""):
    return gj.fit(Trials(slip), HITS, {"p": 0.5})


def test_right_cells_get_the_table_and_wrongly_counted_ones_are_simulated():
    right, flat = gj.gof(fit()), gj.gof(fit("flat"), n_resamples=999)
    assert right.df == 9 and "holds" in right.method and "do not scatter" in flat.method
    assert abs(flat.pvalue - right.pvalue) < 4 * flat.pvalue_stderr


@pytest.mark.parametrize(
    ("slip", "words"),
    [("free", "Pass fixed_total"), ("shares", "not probabilities"), ("turned", "have shape")],
)
def test_cells_that_cannot_be_right_are_refused(slip, words):
    with pytest.raises(ValueError, match=words):
        fit(slip)


def test_a_sampler_of_another_law_is_noticed_by_the_default_bootstrap():
    with pytest.warns(gj.GofjaxWarning, match="does not draw what cells expects"):
        gj.bootstrap(fit("reversed"), 20)


def test_a_missing_row_is_named():
    with pytest.raises(ValueError, match="data is NaN in row 2"):
        gj.fit(Trials(), np.where(np.arange(10) == 2, np.nan, HITS), {"p": 0.5})


def test_a_sample_size_is_simulated_where_there_is_no_formula():
    def model(size):
        return gj.custom(
            lambda p, y: -((y - p["loc"]) ** 2) / 2,
            sample=lambda key, p: p["loc"] + jax.random.normal(key, (size,)),
        )

    assert gj.sample_size(model, {"loc": 0}, {"loc": 0.5}) == pytest.approx(32, abs=2)
