"""The default interval of a fit, and of any function of its parameters."""

import json
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.fitting.test_robust import TABLE, G
from tests.reference import (
    CONC,
    RATE,
    decay,
    enzyme,
    line,
    load,
    logistic_fit,
    quine_fit,
    table,
)

RNG = np.random.default_rng
quietly = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


@pytest.fixture(scope="module")
def fit():
    return gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])


@pytest.fixture(scope="module")
def fans():
    rows = table("fans")
    return gj.fit_distribution("weibull", rows.hours, censored=rows.event == 0)


def lives(params):
    return gj.families.weibull.quantile(jnp.array([0.01, 0.1]), params)


def test_the_default_profiles_and_says_when_it_does_not(fit, tmp_path):
    found = gj.conf_int(fit)
    assert found.method == "profile"
    assert_allclose(found["K"], gj.conf_int(fit, method="profile")["K"])
    gj.save(fit, tmp_path / "fit")
    for other, why in (
        (gj.ols("y ~ x", {"x": CONC, "y": RATE}), "exact"),
        (gj.robust(fit), "sandwich"),
        (gj.load(tmp_path / "fit"), "no data"),
        (gj.fit_distribution("normal", RATE, method="moments"), "moments"),
        (gj.mle(lambda p, y: -((y - p) ** 2).sum(1), np.eye(3, 300), np.zeros(300)), "slow"),
    ):
        found = gj.conf_int(other)
        assert found.method == "Wald" and why in str(found)
        assert found.to_frame().equals(gj.conf_int(other, method="wald").to_frame())


def test_intervals_print_as_a_table_and_index_as_a_tree(fit):
    found = gj.conf_int(fit, 0.9)
    assert isinstance(found, dict) and list(found) == ["Vm", "K"] and found["K"].shape == (2,)
    assert str(found).startswith("90% intervals, profile") and "<table>" in found._repr_html_()
    assert_allclose(json.loads(found.to_json())["low"]["K"], found["K"][0])
    assert_allclose(jax.tree.map(np.diff, found)["K"], np.diff(found["K"]))
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    array = gj.conf_int(gj.linear_fit(np.column_stack([CONC, CONC**0]), RATE))
    assert array.shape == (2, 2) and "Wald" in str(array)
    assert {type(array[0]), type(array + 1)} == {np.ndarray} and "Wald" not in str(array.T)


def test_names_picks_parameters_arrays_and_entries():
    x = RNG(0).normal(size=(200, 3))
    fit = logistic_fit(x, RNG(1).random(200) < 0.5)
    whole = gj.conf_int(fit)["b"]
    assert_allclose(gj.conf_int(fit, names="b")["b"], whole)
    some = gj.conf_int(fit, names=["b[2]", "b[0]"])
    assert_allclose(list(some.values()), whole[[2, 0]])
    with pytest.raises(ValueError, match="free parameters are"):
        gj.conf_int(fit, names=["c"])


def test_the_fans_lives_are_positive_and_match_r(fans):
    answer = load("classic/regression-answers.json")["fans_weibull"]["result"]
    found = gj.propagate(fans, lives, method="profile")
    assert_allclose(found.conf_int()[1], answer["quantile_10_profile95"], 1e-8)
    # With 12 failures the default is calibrated by toys, which widen it a little.
    widened = gj.propagate(fans, lambda p: lives(p)[1]).conf_int() / found.conf_int()[1]
    assert 0.9 < widened[0] <= 1 <= widened[1] < 1.1
    assert found.conf_int()[0, 0] > 0 > gj.propagate(fans, lives, method="delta").conf_int()[0, 0]
    assert_allclose(found.stderr, gj.propagate(fans, lives, method="delta").stderr)
    assert gj.propagate(gj.robust(fans), lives).conf_int()[0, 0] > 0


@given(st.floats(-3, 3).filter(lambda power: abs(power) > 0.1), st.floats(0.5, 0.999))
def test_a_profile_interval_follows_any_monotone_function(fit, power, level):
    found = gj.propagate(fit, lambda p: p["K"] ** np.array([power])).conf_int(level)
    assert_allclose(found[0], np.sort(gj.conf_int(fit, level)["K"] ** power), 1e-6)


@quietly
@pytest.mark.parametrize("sigma", [20, 150])
def test_a_ratio_gets_fiellers_interval(sigma):
    fit = gj.curve_fit(line, CONC, RATE, [0, 1], sigma=sigma)
    (a, b), v, z = fit.theta, fit.cov, stats.chi2.ppf(0.95, 1)
    square = [b**2 - z * v[1, 1], -2 * (a * b - z * v[0, 1]), a**2 - z * v[0, 0]]
    wanted = np.sort(np.roots(square)) if square[0] > 0 else [-np.inf, np.inf]
    assert_allclose(gj.propagate(fit, lambda p: p["a"] / p["b"]).conf_int(), wanted, 1e-7)


@quietly
def test_functions_with_no_slope_or_no_error():
    fit = gj.curve_fit(lambda x, a, c: a * x + c, [-1, 1], [0, 0], [1], sigma=1, fixed={"c": 0})
    found = gj.propagate(fit, lambda p: [p["a"] ** 2, p["c"] + 3]).conf_int()
    assert_allclose(found, [[0, stats.chi2.ppf(0.95, 1) / 2], [3, 3]], atol=1e-7)
    aliased = gj.curve_fit(lambda x, a, b: (a + b) * x, CONC, RATE, [1, 1], sigma=10)
    total, part = gj.propagate(aliased, lambda p: [p["a"] + p["b"], p["a"]]).conf_int()
    assert_allclose(np.diff(total), 2 * stats.norm.isf(0.025) * 10 / np.linalg.norm(CONC))
    assert list(part) == [-np.inf, np.inf]


NO_EVENTS = {
    "sample": lambda: gj.fit_distribution("binomial", np.zeros(30), fixed={"n": 1}),
    "one row": lambda: gj.fit_distribution("binomial", [0], fixed={"n": 30}),
    "cells": lambda: gj.fit_counts(
        lambda p: jnp.array([p, 1 - p]),
        [0, 30],
        [0.5],
        sampling="multinomial",
        bounds={"p": (0, 1)},
    ),
    "odds": lambda: gj.mle(
        lambda b, y: y * b["p"] - jnp.logaddexp(0, b["p"]), np.zeros(30), {"p": 0.0}
    ),
}


@quietly
@pytest.mark.parametrize("way", NO_EVENTS)
def test_no_events_in_thirty_rule_out_what_would_make_them_unlikely(way):
    fit, share = NO_EVENTS[way](), jax.nn.sigmoid if way == "odds" else jnp.asarray
    wanted = [0, 1 - 0.05 ** (1 / 30)]
    assert_allclose(share(gj.conf_int(fit)["p"]), wanted, 1e-6)
    assert_allclose(gj.propagate(fit, lambda p: share(p["p"])).conf_int(), wanted, 1e-6, 1e-12)


def test_a_tiny_sample_is_calibrated_to_students_interval():
    x = RNG(0).normal(size=5)
    fit, wanted = gj.fit_distribution("normal", x), stats.t.ppf(0.975, 4) * stats.sem(x)
    found = gj.conf_int(fit)
    assert found.method == "calibrated profile"
    assert_allclose(np.abs(found["loc"] - x.mean()), wanted, 0.06)
    assert np.diff(gj.conf_int(fit, method="profile")["loc"]) < 1.6 * wanted
    derived = gj.propagate(fit, lambda p: p["loc"]).conf_int()
    assert_allclose(np.abs(derived - x.mean()), wanted, 0.06)


@quietly
def test_walds_interval_keeps_to_what_the_model_and_the_data_allow():
    x = np.array([0.1, 0.2, 0.25, 3.0, 9.0])
    gamma = gj.robust(gj.fit_distribution("gamma", x), "CR2")
    assert gj.conf_int(gamma, method="wald")["scale"][0] == 0 < gj.conf_int(gamma)["scale"][0]
    assert_allclose(
        gj.propagate(gamma, lambda p: p["scale"]).conf_int(), gj.conf_int(gamma)["scale"]
    )
    uniform = gj.fit_distribution("uniform", x, method="moments")
    assert gj.conf_int(uniform)["high"][0] >= 9 > gj.conf_int(uniform, method="wald")["high"][0]


def test_a_robust_contrast_has_its_own_degrees_of_freedom():
    fit = gj.robust(gj.ols("y ~ x + z + w", TABLE), clusters=G)
    found = gj.propagate(fit, lambda p: p["x"] + 2 * p["z"])
    assert_allclose(found.conf_int(), [-0.205176403517, 1.65982590209])  # from clubSandwich
    region = gj.region(fit, ["z", "w"], method="wald")
    edge = dict(zip(region.names, region.boundary[5], strict=True))
    assert_allclose(gj.wald_test(fit, edge).pvalue, 0.05)


def test_intervals_have_derivatives_and_work_under_jit():
    def ends(y):
        fit = gj.curve_fit(decay, CONC, y, [200.0, 1.0])
        derived = gj.propagate(fit, lambda p: p["a"] * p["k"]).conf_int()
        return jnp.array([gj.conf_int(fit, names="k")["k"][0], derived[1]])

    y, step = RATE[::-1].copy(), np.cos(np.arange(12.0))
    values, slopes = jax.jit(lambda y: jax.jvp(ends, (y,), (step,)))(y)
    assert_allclose(values, ends(y), 1e-6)
    assert_allclose(slopes, (ends(y + 1e-2 * step) - ends(y - 1e-2 * step)) / 2e-2, 1e-4)


def test_a_saved_function_keeps_its_usual_levels(fit, tmp_path):
    found = gj.propagate(fit, lambda p: p["Vm"] / p["K"])
    asked = found.conf_int(0.8)
    gj.save(found, tmp_path / "ratio")
    loaded = gj.load(tmp_path / "ratio")
    assert_allclose([loaded.conf_int(0.8), loaded.conf_int()], [asked, found.conf_int()])
    with pytest.raises(ValueError, match="before saving"):
        loaded.conf_int(0.5)


def test_intervals_from_a_grossly_wrong_model_say_so():
    fit = quine_fit()
    for call in (
        lambda: gj.conf_int(fit),
        lambda: gj.propagate(fit, lambda p: p["b"][1]).conf_int(),
        lambda: gj.bootstrap(fit, 99).conf_int(),
        lambda: gj.posterior(fit, 99).conf_int(),
    ):
        with pytest.warns(gj.GofjaxWarning, match="does not fit"):
            assert "gj.robust" in str(call())
    with warnings.catch_warnings(action="error"):
        draws = gj.bootstrap(gj.robust(fit), 999)
    assert_allclose(draws.flat_stderr, gj.robust(fit).flat_stderr, 0.2)


def logit(p, rows):
    eta = p["a"] + p["b"] * rows[0]
    return rows[1] * eta - jnp.logaddexp(0, eta)


RUNAWAYS = {
    "no counts": lambda: gj.fit_counts(
        lambda a, b: jnp.exp(a + b * jnp.array([0.0, 1.0])), [8, 0], [0.0, 0.0]
    ),
    "all succeed": lambda: gj.mle(
        logit, (np.repeat([0.0, 1], 8), np.r_[[0, 1.0] * 4, [1.0] * 8]), {"a": 0.0, "b": 0.0}
    ),
}


@quietly
@pytest.mark.parametrize("case", RUNAWAYS)
def test_ratios_follow_an_estimate_that_runs_to_infinity(case):
    fit = RUNAWAYS[case]()
    ends = np.exp(gj.conf_int(fit)["b"])
    both = gj.propagate(fit, lambda p: jnp.exp(jnp.array([p["b"], -p["b"]]))).conf_int()
    with np.errstate(divide="ignore"):
        assert_allclose(both, [ends, 1 / ends[::-1]], rtol=1e-4, atol=1e-6)


@quietly
def test_complete_separation_has_open_ends_and_a_finite_half_way_dose():
    x = np.arange(10.0)
    rows, start = (x, 1.0 * (x > 4.5)), {"a": 0.0, "b": 0.0}
    fit, bounded = (gj.mle(logit, rows, start, bounds=b) for b in ({}, {"b": (0, 30)}))
    ends = gj.conf_int(fit)
    assert ends["a"][0] == -np.inf and ends["b"][1] == np.inf and 0 < ends["b"][0] < 1
    doses = [gj.propagate(f, lambda p: -p["a"] / p["b"]).conf_int() for f in (fit, bounded)]
    assert_allclose(*doses, rtol=1e-3)
    assert_allclose(np.mean(doses[0]), 4.5, rtol=1e-4)


@quietly
@pytest.mark.parametrize("tied", [0, 1])
def test_shares_far_from_a_separation_follow_their_logits(tied):
    x, y = np.r_[np.arange(10.0), [4.5, 4.5] * tied], np.r_[np.arange(10) > 4.5, [0, 1.0] * tied]
    fit, doses = gj.mle(logit, (x, y), {"a": 0.0, "b": 0.0}), np.array([0.0, 2, 3, 8])

    def both(p):
        return (logits := p["a"] + doses * p["b"]), jax.nn.sigmoid(logits)

    logits, shares = gj.propagate(fit, both).conf_int()
    assert_allclose(shares, jax.nn.sigmoid(logits), rtol=1e-4, atol=1e-9)
    assert np.all(np.ptp(shares, axis=1) > 0.01)


@quietly
def test_a_pole_inside_walds_region_opens_the_interval():
    y = [0.9, 1.3, 0.7, 1.1, -0.5, 0.6, 0.4, -0.1]
    fit = gj.robust(gj.linear_fit(np.repeat(np.eye(2), 4, 0), y))

    def several(p):
        return jnp.array([p[0] / p[1], p[1] ** -2, jnp.abs(p[1]), jnp.abs(p[1]) ** 0.5, 1 / p[0]])

    found = gj.propagate(fit, several).conf_int()
    assert list(found[0]) == [-np.inf, np.inf] and found[1, 1] == np.inf
    assert np.isfinite(found[2:]).all() and "never closes" in found.notes[0]


@quietly
@pytest.mark.parametrize("how", [lambda fit: fit, gj.robust])
def test_a_function_that_is_flat_at_the_estimate_still_has_its_range(fit, how):
    def clipped(p):
        return jnp.array(
            [jnp.maximum(p["K"] - 0.07, 0), jnp.minimum(p["Vm"], 210), jnp.maximum(p["K"], 0.15)]
        )

    own = gj.conf_int(how(fit))
    wanted = [[0, own["K"][1] - 0.07], [own["Vm"][0], 210], [0.15, 0.15]]
    # A robust fit does not know whose degrees of freedom a flat function has, and takes the fewest.
    found = gj.propagate(how(fit), clipped).conf_int()
    assert_allclose(found, wanted, rtol=0.2 if how is gj.robust else 1e-4)


@quietly
def test_functions_of_the_edges_of_a_support_cover():
    def shapes(p):
        return jnp.array([p["high"] - p["low"], p["high"] + p["low"], p["high"]])

    rng, trials = np.random.default_rng(0), 300
    fits = (gj.fit_distribution("uniform", rng.random(8)) for _ in range(trials))
    ends = np.array([gj.propagate(fit, shapes).conf_int() for fit in fits])
    missed = np.mean((ends[..., 0] > 1) | (ends[..., 1] < 1), 0)
    assert np.all((missed > 0.01) & (missed < 0.085)), missed


def test_overdispersed_counts_are_usually_noticed_and_poisson_ones_never():
    rng = np.random.default_rng(0)

    def noticed(draw):
        fits = (gj.fit_distribution("poisson", draw()) for _ in range(60))
        return np.mean([bool(gj.conf_int(fit, method="wald").notes) for fit in fits])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.GofjaxWarning)
        assert noticed(lambda: rng.negative_binomial(2, 0.3, 60)) > 0.6
        assert noticed(lambda: rng.poisson(4.7, 60)) == 0


def test_a_robust_region_is_walds_by_default(fit):
    assert gj.region(gj.robust(fit), ["Vm", "K"]).method == "wald"
    assert gj.region(fit, ["Vm", "K"], points=8).method == "profile"
