"""Models with kinks, jumps and aliases, where derivatives and searches mislead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gofjax as gj

VALUES = np.array([0.5, 3.0, 3.5, 8.0, 11.0])


def test_an_estimate_on_a_kink_has_no_gradient():
    def centre(y):
        log_prob = lambda p, y: -jnp.abs(y - p["m"]) - p["m"] ** 2 / 200  # noqa: E731
        return gj.mle(log_prob, y, {"m": 1.0}).params["m"]

    assert centre(VALUES) == pytest.approx(3.5)
    assert np.isnan(jax.grad(centre)(VALUES)).all()


def test_an_estimate_between_kinks_has_one():
    def centre(y):
        log_prob = lambda p, y: -jnp.abs(y - p["m"]) / 10 - (y - p["m"]) ** 2  # noqa: E731
        return gj.mle(log_prob, y, {"m": 1.0}).params["m"]

    np.testing.assert_allclose(jax.grad(centre)(VALUES), 0.2)


EVENTS = stats.expon.ppf((np.arange(5000) + 0.5) / 5000)
CUTS = np.array([0.5, 1.0, 2.0, 3.0])
ENERGY = (CUTS + 1.4) * np.exp(-CUTS / 1.4)


def energy_past(passes):
    return lambda cut, scale: jnp.mean(scale * EVENTS * passes(scale * EVENTS - cut[:, None]), 1)


def test_a_hard_cut_that_events_cross_is_no_success(both_ways):
    with pytest.warns(gj.GofjaxWarning, match="smooth the cut"):
        fit = gj.curve_fit(energy_past(lambda gap: gap > 0), CUTS, ENERGY, [1.4], sigma=0.02)
    assert fit.status == gj.Status.JUMPS


def test_a_smooth_cut_has_the_error_of_the_limit():
    smooth = energy_past(lambda gap: jax.nn.sigmoid(gap / 0.02))
    fit = gj.curve_fit(smooth, CUTS, ENERGY, [1.0], sigma=0.02)
    slopes = (1 + CUTS / 1.4 + (CUTS / 1.4) ** 2) * np.exp(-CUTS / 1.4)
    assert fit.stderr["scale"] == pytest.approx(0.02 / np.linalg.norm(slopes), rel=0.01)


def test_pieces_that_join_are_no_jump():
    x = np.linspace(0, 10, 200)
    y = np.random.default_rng(0).normal(2 * np.minimum(x, 4), 0.5)
    fit = gj.curve_fit(lambda x, b, end: jnp.where(x < end, b * x, b * end), x, y, [1.0, 5.0])
    assert fit.success and fit.params["end"] == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(("step", "period"), [(1.0, 12.0), (0.25, 1.7), (7.0, 365.0)])
def test_evenly_spaced_data_get_their_period_and_not_an_alias(step, period):
    def wave(x, height, period, level):
        return level + height * jnp.sin(2 * jnp.pi * x / period)

    x = step * np.arange(1, 121)
    y = np.random.default_rng(0).normal(wave(x, 2, period, 10), 0.3)
    fit = gj.curve_fit(wave, x, y, gj.find_start(wave, x, y))
    assert abs(fit.params["period"]) == pytest.approx(period, rel=0.01)
