"""A batch of fits, and a fit that has been saved."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj

X = np.linspace(0, 4, 20)
YS = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.05, (50, 20))


def fit_one(y):
    return gj.curve_fit(lambda x, a, k: a * jnp.exp(-k * x), X, y, {"a": 1, "k": 1})


@pytest.fixture(scope="module")
def fits():
    with pytest.warns(gj.GofjaxWarning, match="1 of 50 fits failed"):
        return gj.fit_many(fit_one, np.where(np.arange(50)[:, None] == 2, np.nan, YS))


def test_one_of_a_batch_is_the_fit_that_it_would_have_been_alone(fits):
    one, alone = fits[-1], fit_one(YS[-1])
    assert_allclose(one.cov, alone.cov, 1e-4)
    assert_allclose(gj.predict(one, [1.0]).value, gj.predict(alone, [1.0]).value, 1e-6)
    ours, theirs = (gj.bootstrap(fit, 50, kind="parametric", key=1).values for fit in (one, alone))
    assert_allclose(ours, theirs, 1e-5)


def test_a_batch_is_sliced_masked_and_iterated_like_an_array(fits):
    assert len(fits) == 50 and len(fits[fits.success]) == 49
    assert_allclose([fit.params["k"] for fit in fits[3:9:2]], fits.params["k"][3:9:2])
    with pytest.raises(IndexError):
        fits[50]
    for misuse in (len, lambda fit: fit[0]):
        with pytest.raises(TypeError, match="not a batch"):
            misuse(fits[0])


def test_a_batch_prints_a_row_for_each_fit_and_plots_each_parameter(fits):
    lines = str(fits).splitlines()
    assert "50 fits, 49 converged" in lines[0] and "FAILED" in lines[5] and "10 more" in str(fits)
    assert float(lines[3].split()[1]) == pytest.approx(fits.params["a"][0], abs=1e-3)
    plt.switch_backend("agg")
    _, (rates,) = gj.plot(fits)
    assert_allclose(rates.lines[0].get_ydata(), fits.params["k"][fits.success])
    plt.close("all")


def test_a_loaded_fit_has_its_errors_and_says_what_it_lacks(fits, tmp_path):
    gj.save(fits, tmp_path / "all")
    gj.save(fits[0], tmp_path / "one")
    loaded, fit = gj.load(tmp_path / "one"), fits[0]
    assert str(gj.load(tmp_path / "all")) == str(fits) and str(loaded) == str(fit)
    np.testing.assert_equal(gj.conf_int(loaded), gj.conf_int(fit, method="wald"))
    ours, theirs = (gj.propagate(one, lambda p: 1 / p["k"]).stderr for one in (loaded, fit))
    assert ours == theirs
    for analysis in (gj.bootstrap, gj.gof, gj.score, gj.scores, gj.predict, gj.plot_fit, gj.robust):
        with pytest.raises(ValueError, match="only its estimates"):
            analysis(loaded)


def test_a_table_passes_through_jit_with_its_columns_in_order():
    fit = fit_one(YS[0])
    ours, theirs = jax.jit(gj.predict)(fit), gj.predict(fit)
    assert list(ours.columns) == list(theirs.columns)
    assert_allclose(ours["high"], theirs["high"])


def test_a_batch_may_fit_twice():
    def refitted(y):
        return gj.fit_distribution("normal", y, fixed={"loc": fit_one(y).params["k"]})

    assert_allclose(gj.fit_many(refitted, YS[:3])[2].theta, refitted(YS[2]).theta)
