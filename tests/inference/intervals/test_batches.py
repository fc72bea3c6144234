"""The default interval in a batch of fits, and under a transform."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import assert_rate

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
RNG = np.random.default_rng


def of(family, **options):
    return lambda x: gj.fit_distribution(family, x, **options)


def misses(ends, truth):
    return np.sum(~((ends[:, 0] <= truth) & (truth <= ends[:, 1])))


@pytest.mark.parametrize(
    ("family", "samples", "truth"),
    [
        ("gamma", RNG(0).gamma(2, size=(4000, 15)), {"shape": 2}),
        ("normal", RNG(1).normal(size=(4000, 6)), {"loc": 0, "scale": 1}),
        ("normal", RNG(4).normal(size=(4000, 3)), {"loc": 0, "scale": 1}),
        ("weibull", RNG(2).weibull(1.5, size=(4000, 8)), {"shape": 1.5, "scale": 1}),
    ],
)
def test_a_large_batch_covers_on_small_samples(family, samples, truth):
    found = gj.conf_int(gj.fit_many(of(family), samples), names=list(truth))
    assert found.method == "calibrated profile" and "by formula" in str(found)
    for name, value in truth.items():
        assert_rate(misses(found[name], value), len(samples), 0.05)


def test_a_large_batch_of_duplicates_covers():
    """Two values leave one degree of freedom. A first-order factor would cover 90%."""
    samples = RNG(5).normal(size=(100, 2))
    found = gj.conf_int(gj.fit_many(of("normal"), samples))
    t = (found["loc"][:, 1] - samples.mean(1)) / stats.sem(samples, 1)
    below = stats.chi2.cdf(2 * samples.var(1)[:, None] / found["scale"] ** 2, 1)
    for coverage in (1 - 2 * stats.t.sf(t, 1), below[:, 0] - below[:, 1]):
        assert np.all((coverage > 0.95) & (coverage < 0.97))


def test_a_large_batch_of_counts_covers_at_every_rate():
    """Coverage is summed exactly over the counts. The table's profile dips to 90%."""
    counts = np.arange(400.0)
    ends = gj.conf_int(gj.fit_many(of("poisson"), counts[:, None]))["rate"]
    rates = np.geomspace(0.05, 250, 500)[:, None]
    inside = (ends[:, 0] <= rates) & (rates <= ends[:, 1])
    coverage = np.sum(stats.poisson.pmf(counts, rates) * inside, 1)
    assert coverage.min() > 0.93 and coverage.mean() > 0.95
    assert_allclose(coverage[rates[:, 0] > 50].mean(), 0.95, atol=0.002)


def test_a_small_batch_gets_what_each_fit_would_alone():
    samples = RNG(0).normal(size=(3, 6))
    samples[1, 0] = np.inf
    fits = gj.fit_many(of("normal"), samples)
    found = gj.conf_int(fits)
    derived = jax.vmap(lambda fit: gj.propagate(fit, lambda p: p["scale"] ** 2))(fits).conf_int()
    assert found.method == derived.method == "calibrated profile"
    assert np.isnan(found["loc"][1]).all() and np.isnan(derived[1]).all()
    assert_allclose(found["scale"][2], gj.conf_int(fits[2])["scale"])
    assert_allclose(derived[2], gj.propagate(fits[2], lambda p: p["scale"] ** 2).conf_int())
    with pytest.raises(ValueError, match="no fits"):
        gj.conf_int(fits[:0])


def test_under_a_transform_a_small_sample_has_nearly_its_exact_intervals():
    def ends(x):
        fit = gj.fit_distribution("normal", x)
        derived = gj.propagate(fit, lambda p: p["loc"]).conf_int()
        return jnp.stack([gj.conf_int(fit, names="loc")["loc"], derived]) - x.mean()

    x = RNG(3).normal(size=6)
    half = stats.t.ppf(0.975, 5) * stats.sem(x)
    values, slopes = jax.jit(lambda x: jax.jvp(ends, (x,), (x,)))(x)
    assert_allclose(values, [[-half, half]] * 2, 0.015)  # the table's are 19% short
    assert_allclose(slopes, values, 1e-4)  # they scale with the data


def test_under_jit_a_yield_among_many_events_is_not_widened():
    events = np.append(RNG(0).normal(5, 0.3, 50), RNG(1).uniform(0, 10, 150))
    model = gj.extended({"signal": "normal", "background": "uniform"}, 0, 10)
    p0 = {"signal": 50, "background": 150, "loc": 5}
    fit = gj.fit(model, events, p0, fixed={"low": 0, "high": 10, "scale": 0.3})
    found = jax.jit(lambda fit: gj.conf_int(fit, names="signal"))(fit)
    assert_allclose(found["signal"], gj.conf_int(fit, names="signal")["signal"], 0.02)


def test_a_fit_that_a_transform_can_see_gets_its_toys():
    fit = gj.fit_distribution("poisson", [3])
    found = jax.jit(lambda shift: gj.conf_int(fit)["rate"] + shift)(0.0)
    assert_allclose(found, gj.conf_int(fit)["rate"])


def test_a_regression_under_jit_takes_the_factor_of_its_test():
    x = RNG(1).normal(size=(60, 2))
    table = pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "y": RNG(2).binomial(1, 0.5, 60)})
    fit = gj.glm("y ~ x + z", table, "binomial")
    for end in jax.jit(lambda fit: gj.conf_int(fit, names="x")["x"])(fit):
        test = gj.lr_test(fit, {"x": end})
        assert "Bartlett" in test.method
        assert_allclose(test.pvalue, 0.05, atol=0.001)  # the table's ends have 0.056
