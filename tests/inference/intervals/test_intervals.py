import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.inference.profile import rays as profile
from tests.reference import CONC, RATE, assert_rate, decay, enzyme, hard_case, line, r_answer

RNG = np.random.default_rng


@pytest.fixture(scope="module")
def fit():
    return gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])


def test_wald_uses_t_where_the_scale_was_estimated(fit):
    half = stats.t.ppf(0.95, 10) * fit.stderr["K"]
    assert_allclose(
        gj.conf_int(fit, 0.9, method="wald")["K"], fit.params["K"] + np.array([-half, half])
    )
    assert_allclose(jax.jit(lambda f: gj.conf_int(f, 0.9))(fit)["K"], gj.conf_int(fit, 0.9)["K"])
    with pytest.raises(ValueError, match=r"0\.95"):
        gj.conf_int(fit, 95)


def test_enzyme_profile_matches_r(fit):
    found = gj.conf_int(fit, method="profile")
    assert_allclose([found["Vm"], found["K"]], r_answer("puromycin_nls")["profile95"], rtol=1e-7)


def test_profile_ends_that_stop_or_never_close_say_so():
    bounded = gj.fit_counts(lambda s: s + 3.0, [4], [1], bounds={"s": (0, None)})
    with pytest.warns(gj.GofjaxWarning, match="lower end .* for s stops at a bound"):
        low, high = gj.conf_int(bounded, method="profile")["s"]
    assert low == 0
    assert_allclose(2 * (high - 1 - 4 * np.log((high + 3) / 4)), stats.chi2.ppf(0.95, 1))
    x = np.array([1.0, 2, 3, 4])
    weak = gj.curve_fit(enzyme, x, [1.1, 1.9, 2.9, 3.6], [20, 20], sigma=0.3)
    with pytest.warns(gj.GofjaxWarning, match="never closes"):
        ends = gj.conf_int(weak, method="profile")
    assert ends["K"][1] == np.inf and 0 < ends["K"][0] < weak.params["K"]


def test_profile_of_an_edge_estimate_covers():
    x = RNG(0).uniform(0, 2, 40)
    with pytest.warns(gj.GofjaxWarning, match="bound"):
        ends = gj.conf_int(gj.fit_distribution("uniform", x, fixed={"low": 0}), method="profile")
    assert_allclose(ends["high"], [x.max(), x.max() / 0.05 ** (1 / 40)])
    assert list(ends["low"]) == [0, 0]


def test_regions_use_the_threshold_of_their_dimension(fit):
    region = gj.region(fit, ["Vm", "K"], 0.9)
    assert_allclose(region.threshold, 2 * stats.f.ppf(0.9, 2, 10))
    squares = np.array([np.sum((RATE - enzyme(CONC, *point)) ** 2) for point in region.boundary])
    assert_allclose((squares - fit.chi2) / fit.scale**2, region.threshold, rtol=1e-6)
    assert region.contains(fit.params) and not region.contains({"Vm": 200, "K": 0.08})
    ellipse = gj.region(fit, ["K", "Vm"], 0.9, method="wald")
    assert_allclose(
        ellipse.delta_chi2(dict(zip(ellipse.names, ellipse.boundary[7], strict=False))),
        region.threshold,
    )


def test_bands_of_a_line_match_the_textbook():
    x, new = np.arange(12.0), np.array([-3.0, 5.5, 20])
    fit = gj.curve_fit(line, x, RATE, [0, 0])
    spread = 1 / 12 + (new - x.mean()) ** 2 / (12 * x.var())
    bands, t = gj.predict(fit, new), stats.t.ppf(0.975, 10)
    assert_allclose(bands["high"] - bands.value, t * fit.scale * np.sqrt(spread))
    assert_allclose(bands.value - bands["new_low"], t * fit.scale * np.sqrt(1 + spread))
    everywhere = gj.predict(fit, new, simultaneous=True)
    assert_allclose(
        everywhere["high"] - bands.value, np.sqrt(2 * stats.f.ppf(0.95, 2, 10)) * bands.stderr
    )


def test_prediction_refuses_a_model_that_has_changed():
    offset = np.zeros(1)
    fit = gj.curve_fit(lambda x, a: a * x + offset, CONC, RATE, [1])
    offset += 1
    assert_allclose(gj.predict(fit).value, fit.params["a"] * CONC)
    with pytest.raises(ValueError, match="changed since the fit"):
        gj.predict(fit, [1.0, 2.0])


def test_coverage_on_a_skewed_problem():
    """The mean of 15 exponential values, where only the better methods come near 90%."""
    trials, covered = 400, dict.fromkeys(["profile", "bca", "studentized", "percentile"], 0)
    for i, x in enumerate(RNG(0).exponential(size=(trials, 15))):
        fit = gj.fit_distribution("exponential", x)
        draws = gj.bootstrap(fit, 999, kind="parametric", key=i)
        for method in covered:
            ends = (
                gj.conf_int(fit, 0.9, method=method)
                if method == "profile"
                else draws.conf_int(0.9, method)
            )
            covered[method] += ends["rate"][0] <= 1 <= ends["rate"][1]
    for method in ("profile", "bca", "studentized"):
        assert_rate(trials - covered[method], trials, 0.1)
    assert covered["percentile"] > 0.8 * trials


def test_propagation_by_three_routes(fit):
    def g(p):
        return {"ratio": p["Vm"] / p["K"], "curve": enzyme(jnp.array([0.1, 1.0]), **p)}

    delta = gj.propagate(fit, g)
    slope = np.array([1 / fit.params["K"], -fit.params["Vm"] / fit.params["K"] ** 2])
    assert_allclose(delta.stderr["ratio"], np.sqrt(slope @ fit.cov @ slope))
    assert delta.conf_int(0.9)["curve"].shape == (2, 2)
    drawn = gj.propagate(fit, g, method="posterior")
    assert_allclose(drawn.stderr["curve"], delta.stderr["curve"], rtol=0.04)
    assert_allclose(drawn.value["ratio"], delta.value["ratio"])
    assert_allclose(
        gj.propagate(fit, g, method="bootstrap").stderr["curve"], delta.stderr["curve"], rtol=0.3
    )


def test_a_combination_can_be_determined_when_its_parts_are_not():
    given, answer = hard_case("C06")
    with pytest.warns(gj.GofjaxWarning):
        fit = gj.curve_fit(
            lambda x, a, b, k: a * jnp.exp(b - k * x),
            given["x"],
            given["y"],
            given["start"],
            sigma=0.05,
        )
    errors = gj.propagate(fit, lambda p: [p["a"] * jnp.exp(p["b"]), p["a"]]).stderr
    assert_allclose(errors, [answer["identifiable_part_A_is_a_exp_b"]["stderr"]["A"], np.inf])
    draws = gj.bootstrap(fit, 300, kind="parametric")
    assert np.isnan(draws.stderr["a"]) and 0.006 < draws.stderr["k"] < 0.009


def test_the_comparison_names_what_went_wrong():
    x = np.linspace(0, 3, 80)
    y = 2 * np.exp(-x) + 0.3 * RNG(0).normal(size=80)
    understated = gj.compare_propagation(
        gj.curve_fit(decay, x, y, [1, 1], sigma=0.1), lambda p: p["k"]
    )
    assert (
        [note for note in understated.notes if "too small" in note] == list(understated.notes) != []
    )
    curved = gj.compare_propagation(
        gj.curve_fit(decay, x, y, [1, 1], sigma=0.3), lambda p: p["k"] ** 8
    )
    assert "Linearisation fails" in repr(curved)


def test_gaussian_draws_honour_priors_and_bounds():
    fit = gj.curve_fit(line, CONC, RATE, [0, 0], sigma=30)
    assert_allclose(np.cov(gj.posterior(fit, 50_000).values.T), fit.cov, rtol=0.03)
    precision = np.linalg.inv(fit.cov) + np.diag([0, 1 / 0.5**2])
    mean = np.linalg.solve(
        precision, np.linalg.solve(fit.cov, fit.theta) + np.array([0, 60 / 0.5**2])
    )
    draws = gj.posterior(fit, log_prior=lambda p: -(((p["b"] - 60) / 0.5) ** 2) / 2)
    assert np.all(np.abs(draws.values.mean(0) - mean) < 0.04 * draws.flat_stderr)
    assert_allclose(draws.flat_stderr, np.sqrt(np.diag(np.linalg.inv(precision))), rtol=0.03)
    walled = gj.posterior(fit, log_prior=lambda p: jnp.where(p["b"] > 120, 0, -jnp.inf)).samples[
        "b"
    ]
    bounded = gj.posterior(
        gj.curve_fit(line, CONC, RATE, [0, 130], sigma=30, bounds={"b": (120, None)})
    )
    law = stats.truncnorm(
        (120 - fit.params["b"]) / fit.stderr["b"], np.inf, fit.params["b"], fit.stderr["b"]
    )
    for samples in (walled, bounded.samples["b"]):
        assert samples.min() >= 120 and stats.kstest(samples, law.cdf).pvalue > 1e-3


def test_nuts_matches_a_conjugate_posterior():
    fit = gj.fit_distribution("poisson", [0, 2, 1, 0, 1])
    draws = gj.posterior(
        fit, 20_000, method="nuts", log_prior=lambda p: jnp.log(p["rate"]) - 3 * p["rate"]
    )
    law = stats.gamma(2 + 4, scale=1 / (3 + 5))
    assert_allclose(draws.conf_int(0.9)["rate"], law.ppf([0.05, 0.95]), rtol=0.04)
    assert_allclose(
        [draws.samples["rate"].mean(), draws.stderr["rate"]], [law.mean(), law.std()], rtol=0.03
    )
    assert draws.r_hat["rate"] < 1.01 and draws.ess["rate"] > 3000 and draws.divergences == 0
    assert draws.to_arviz()["rate"].shape == (4, 5000) and "R-hat" in repr(draws)


def test_joint_fit_with_a_constraint():
    x = np.arange(8.0)
    counts, y = (
        RNG(0).poisson(30 * np.exp(-0.4 * x) + 2),
        5 * np.exp(-0.4 * x) + 0.1 * np.sin(5 * x),
    )
    model = (
        gj.counts(lambda n, k, b: decay(x, n, k) + b)
        + gj.curve(lambda x, a, rate: decay(x, a, rate), x, 0.1).renamed(rate="k")
        + gj.constraint({"b": (2.2, 0.3)})
    )
    fit = gj.fit(model, [counts, y], {"n": 20, "k": 1, "b": 1, "a": 1})

    def cost(p):
        n, k, b, a = p
        poisson = stats.poisson.logpmf(counts, n * np.exp(-k * x) + b).sum()
        return (
            -poisson
            - stats.norm.logpdf(y, a * np.exp(-k * x), 0.1).sum()
            - stats.norm.logpdf(2.2, b, 0.3)
        )

    assert_allclose(fit.theta, optimize.minimize(cost, [30, 0.4, 2, 5], tol=1e-10).x, rtol=1e-5)
    assert_allclose([fit.loglik, fit.df], [-cost(fit.theta), 8 + 8 + 1 - 4])
    # Unless the auxiliary value is redrawn, b hardly varies and χ² falls short.
    assert_allclose(gj.bootstrap(fit).flat_stderr, fit.flat_stderr, rtol=0.06)
    assert_allclose(gj.gof(fit).null_distribution.mean(), 13, atol=0.25)
    with pytest.raises(ValueError, match="no starting value for a"):
        gj.fit(model, [counts, y], {"n": 20, "k": 1, "b": 1})


@pytest.mark.slow
def test_extended_fit_of_yields():
    rng = RNG(1)
    x = np.append(rng.normal(5, 0.3, 100), rng.uniform(0, 10, 400))
    model = gj.extended({"signal": "normal", "background": "uniform"}, 0, 10)
    p0 = {"signal": 50, "background": 300, "loc": 4.8, "scale": 0.5}
    fit = gj.fit(model, x, p0, fixed={"low": 0, "high": 10})
    signal, background, loc, scale = fit.theta
    assert_allclose(signal + background, 500)
    assert_allclose(
        fit.loglik, np.log(signal * stats.norm.pdf(x, loc, scale) + background / 10).sum() - 500
    )
    assert_allclose(gj.propagate(fit, lambda p: p["signal"] + p["background"]).stderr, np.sqrt(500))
    for kind in ("parametric", "cases"):
        totals = gj.bootstrap(fit, 2000, kind=kind).values[:, :2].sum(1)
        assert_allclose(totals.std(), np.sqrt(500), rtol=0.06)
    assert gj.gof(fit, n_resamples=200).pvalue > 0.02


def test_likelihood_methods_refuse_sandwich_errors(fit):
    robust = gj.robust(fit)
    for call in (
        lambda: gj.conf_int(robust, method="profile"),
        lambda: gj.region(robust, ["Vm", "K"], method="profile"),
        lambda: gj.scan(robust, {"K": [0.05, 0.06]}),
        lambda: gj.lr_test(robust, {"K": 0.05}),
    ):
        with pytest.raises(ValueError, match="sandwich"):
            call()


def test_a_long_thin_region_is_followed_to_its_tip():
    fit = gj.curve_fit(enzyme, CONC[:8], RATE[:8], [200, 0.1], sigma=30)
    edge = gj.region(fit, ["Vm", "K"]).boundary
    level = stats.chi2.cdf(stats.chi2.ppf(0.95, 2), 1)
    ends = np.array(list(gj.conf_int(fit, level, method="profile").values()))
    assert np.all(np.abs(edge.max(0) - ends[:, 1]) < 0.01 * np.ptp(ends, axis=1))
    assert np.linalg.norm(np.diff(edge / np.ptp(edge, axis=0), axis=0), axis=1).max() < 0.12


def test_ends_found_directly_are_those_of_the_search_which_takes_over_near_a_bound(monkeypatch):
    x = np.r_[
        np.random.default_rng(0).normal(3, 0.3, 25), np.random.default_rng(1).exponential(2, 1500)
    ]
    model, start = (
        gj.extended({"s": "normal", "b": "exponential"}),
        {"s": 20, "b": 1500, "rate": 0.5},
    )
    fit = gj.fit(model, x, start, fixed={"loc": 3, "scale": 0.3})
    found, plain = [], profile.direct_end
    monkeypatch.setattr(profile, "direct_end", lambda *args: found.append(1) or plain(*args))
    with pytest.warns(gj.GofjaxWarning, match="lower end .* for s stops at a bound"):
        direct = gj.conf_int(fit, 0.9999, method="profile")
        monkeypatch.setattr(profile, "_MANY_ROWS", np.inf)
        searched = gj.conf_int(fit, 0.9999, method="profile")
    assert found
    assert_allclose([direct[k] for k in start], [searched[k] for k in start], 1e-7)
