"""Defaults that spare work, against the answers that they stand in for."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.batch import budget


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr(budget, "WORK", 1)


def test_a_level_with_no_events_leaves_the_table_to_another_term():
    rng = np.random.default_rng(0)
    rare = np.arange(400) < 3
    table = {"y": (rng.random(400) < 0.3) & ~rare, "x": rng.normal(size=400), "g": 1 * rare}
    with pytest.warns(gj.GofjaxWarning):
        fit = gj.glm("y ~ x + g", table, "binomial")
    without = gj.glm("y ~ x", {k: v[~rare] for k, v in table.items()}, "binomial")
    test = gj.lr_test(fit, {"x": 0})
    assert test.null_distribution is None
    assert_allclose(test.pvalue, gj.lr_test(without, {"x": 0}).pvalue, rtol=1e-5)
    assert "runs to infinity" in gj.lr_test(fit, {"g": 0}).method


def test_hundreds_of_failures_need_no_toys():
    rng = np.random.default_rng(0)
    table = {f"x{i}": rng.normal(size=600) for i in range(6)}
    lives = rng.weibull(1.5, 600)
    table["y"] = np.minimum(lives, 1.2)
    fit = gj.glm("y ~ x0 + x1 + x2 + x3 + x4 + x5", table, "weibull", censored=lives > 1.2)
    assert (gj.anova(fit)["method"] == "χ² table").all()


def test_ends_that_share_a_factor_get_about_student_s(costly):
    """For a normal mean of n, the ratio's 95% point is n log(1 + t² / (n - 1))."""
    x = np.random.default_rng(2).normal(size=8)
    found = gj.conf_int(gj.fit_distribution("normal", x))
    assert "Bartlett's factor from 800 toys" in str(found)
    exact = stats.t.ppf(0.975, 7) * stats.sem(x)
    plain = x.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 8))
    assert abs(np.diff(found["loc"]).item() / 2 - exact) < (exact - plain) / 2


def test_a_size_stands_if_a_short_run_agrees_and_not_otherwise(costly):
    pilot = gj.glm("y ~ arm", {"arm": [0, 1] * 10, "y": [3, 4, 2, 5, 4] * 4}, "poisson")
    plan = (pilot, {"arm": 0}, {"arm": 0.25})
    assert gj.sample_size(*plan, key=0) == gj.sample_size(*plan, method="asymptotic")

    def exact_power(n):
        """Of the ratio test that an exponential's rate is 1, when it is 4."""

        def other(low):
            level = low - n * np.log(low)
            return optimize.brentq(lambda s: s - n * np.log(s) - level, n, 99 * n)

        law = stats.gamma(n)
        low = optimize.brentq(lambda s: law.cdf(s) + law.sf(other(s)) - 0.05, 0.01, 0.99 * n)
        return law.cdf(4 * low) + law.sf(4 * other(low))

    least = next(n for n in range(2, 30) if exact_power(n) >= 0.95)
    assert abs(gj.sample_size("exponential", {"rate": 1}, {"rate": 4}, 0.95, key=0) - least) <= 1


def test_a_size_is_for_one_truth():
    with pytest.raises(ValueError, match="one value for each"):
        gj.sample_size("normal", {"loc": 0}, {"loc": [0.5, 1], "scale": 1})


def test_power_says_how_many_toys_it_could_afford(costly):
    found = gj.power("normal", {"loc": 0}, {"loc": 1, "scale": 1}, sizes=10, key=0)
    assert "799 toys" in str(found)
    assert abs(found["power"][0] - 0.803) < 3 * found["power_error"][0]


def test_cls_draws_more_toys_only_near_its_verdict(costly):
    fit = gj.fit_counts(lambda s: s + jnp.ones(1), [0], {"s": 1.0}, bounds={"s": (0, None)})
    # With no events, CLs is exp(-s).
    clear, near = (gj.cls(fit, {"s": s}, key=0) for s in (0.5, 3.0))
    assert len(clear.toys[0]) == 400 and len(near.toys[0]) > 10_000
    for found in (clear, near):
        assert abs(found.observed - np.exp(-found.value)) < 3.5 * found.error


def test_a_quantity_from_a_network_is_linearised():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 102))

    def neuron(x, w):
        return jnp.tanh(x @ w)

    y = np.tanh(x[:, 0] / 3) + 0.05 * rng.normal(size=400)
    fit = gj.curve_fit(neuron, x, y, {"w": np.zeros(102)}, sigma=0.05)
    found = gj.propagate(fit, lambda p: neuron(x[:2], p["w"]))
    assert "slow to profile" in str(found)
    assert_allclose(
        found.conf_int(),
        found.value[:, None] + np.outer(found.stderr, [-1.959964, 1.959964]),
        atol=1e-7,
    )
