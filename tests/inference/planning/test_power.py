"""A normal mean with σ = 1 and n = 25, where everything has a closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gofjax as gj
from tests.reference import CONC, RATE, line

UNIT = {"fixed": {"scale": 1}}
MEANS = np.array([-0.3, 0, 0.2, 0.5])


def assumed(mean):
    return gj.assume("normal", {"loc": mean}, size=25, **UNIT)


def test_neyman_pearson_bound():
    best = gj.neyman_pearson(assumed(0), assumed(0.5))
    assert abs(best.power - 0.8038) < 4 * best.power_error < 0.008
    assert_allclose(best.critical, 2.5 * stats.norm.isf(0.05) - 3.125, atol=0.04)
    by_median = gj.error_curve(assumed(0), assumed(0.5), jnp.median, n_resamples=20_000)
    assert 0.6 < by_median.at(0.05).power < 0.7


def test_discrete_data_are_randomised_to_the_exact_size():
    null, other = (gj.assume("poisson", {"rate": rate}, size=10) for rate in (0.3, 0.7))
    best = gj.neyman_pearson(null, other)
    chance = (0.05 - stats.poisson.sf(6, 3)) / stats.poisson.pmf(6, 3)
    wanted = [
        6 * np.log(7 / 3) - 4,
        chance,
        stats.poisson.sf(6, 7) + chance * stats.poisson.pmf(6, 7),
    ]
    assert_allclose([best.critical, best.chance, best.power], wanted)
    assert "with probability" in repr(best)


def test_loss_and_contamination():
    curve = gj.separation([1, 2, 3, 4], [3.5, 5])
    assert (curve.at(0.25).critical, curve.at(0.25).beta) == (3, 0)
    assert_allclose(curve.impurity(0.5)[curve.cuts == 4], 1 / 3)


def test_power_by_the_noncentral_law():
    found = gj.power(
        "normal",
        {"loc": 0},
        {"loc": MEANS},
        tests=["lr greater", "lr"],
        sizes=25,
        method="asymptotic",
        **UNIT,
    )
    assert_allclose(found["power"][-2:], [0.8038, 0.7054], atol=5e-5)
    # The one-sided test meets the Neyman-Pearson bound at every positive mean.
    assert_allclose(found["power"][::2], stats.norm.cdf(5 * MEANS - stats.norm.isf(0.05)))
    assert found.notes == (
        "lr greater is biased: at some alternatives it rejects less often than α.",
    )
    assert gj.sample_size("normal", {"loc": 0}, {"loc": 0.5}, 0.8, **UNIT) == 32


@pytest.mark.parametrize("method", ["simulate", "table"])
def test_power_by_simulation(method):
    tests = {"one": "score greater", "two": "wald"}
    tests |= {"first value": lambda x: x[0]} if method == "simulate" else {}
    found = gj.power(
        "normal", {"loc": 0}, {"loc": 0.5}, tests=tests, sizes=[25, 50], method=method, **UNIT
    )
    for label, wanted in (("one", 0.8038), ("two", 0.7054)):
        row = found.row(size=25, test=label)
        assert abs(row["power"] - wanted) < 4 * row["power_error"] and row["best"] == (
            label == "one"
        )
    assert any("first value may be inconsistent" in note for note in found.notes) == (
        method == "simulate"
    )


def test_bayes_factor_and_the_width_of_the_prior():
    fit = gj.fit_distribution("normal", 0.5 + np.linspace(-1, 1, 25), **UNIT)
    found = gj.bayes_factor(
        fit,
        {"loc": 0},
        {"loc": gj.families.normal(loc=0, scale=1)},
        widths=[10, 100],
        prior_odds=0.5,
    )
    assert_allclose(
        [found.factor, *found.sensitivity.values()], [3.958, 0.4545, 0.04552], rtol=0.01
    )
    assert_allclose(np.exp(found.laplace_log_factor), 3.958, rtol=2e-4)
    assert found.posterior_odds == found.factor / 2 and 0 < found.log_factor_error < 0.004
    assert "prior on loc" in repr(found)
    with pytest.raises(ValueError, match="proper"):
        gj.bayes_factor(fit, {"loc": 0})


@pytest.mark.slow
def test_bayes_factor_with_a_nuisance_a_bound_and_an_unknown_scale():
    fit = gj.curve_fit(line, CONC[:6], RATE[::-2], [0, 0], bounds={"b": (None, 0)})
    found = gj.bayes_factor(fit, {"b": 0}, {"a": stats.uniform(0, 400), "b": stats.norm(0, 1000)})
    a, b = np.linspace(0, 400, 1500)[:, None], np.linspace(-6000, 0, 1501)
    marginal = integrate.simpson(
        np.sum((RATE[::-2] - line(CONC[:6], a[..., None], b[:, None])) ** 2, -1) ** -3.0, axis=0
    )
    wanted = integrate.simpson(marginal * 2 * stats.norm.pdf(b, 0, 1000), x=b) / marginal[-1]
    assert abs(found.log_factor - np.log(wanted)) < 4 * found.log_factor_error < 0.05


def test_extended_models_with_different_yields_are_told_apart_by_the_count():
    events = gj.extended({"n": "exponential"})
    null, other = (gj.assume(events, {"n": n, "rate": 1.0}) for n in (40.0, 55.0))
    best = gj.neyman_pearson(null, other, stats.poisson.sf(50, 40), n_resamples=20_000)
    assert abs(best.power - stats.poisson.sf(50, 55)) < 4 * best.power_error
    padded = [
        lambda: gj.error_curve(null, other, jnp.mean),
        lambda: gj.power(events, {"n": 40.0}, other.params, tests={"mean": jnp.mean}),
        lambda: gj.gof(null, lambda params, x: x.mean()),
        lambda: gj.fit(events, [1.0, 2.0, 0.5], null.params, method=lambda x: (len(x), x.mean())),
    ]
    for call in padded:
        with pytest.raises(ValueError, match="varying number of events"):
            call()
