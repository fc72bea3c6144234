"""Optima on an edge of the model, or at infinity."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")

HALF_THRESHOLD = stats.chi2.ppf(0.95, 1) / 2
ARMS = {"arm": ["a", "b", "c"], "events": [4, 11, 0]}


@pytest.mark.parametrize(
    ("family", "link", "edge"), [("binomial", "log", np.max), ("poisson", "identity", np.min)]
)
def test_a_link_whose_optimum_is_on_its_edge(family, link, edge):
    """The top row's risk is 1, or the bottom row's rate 0, which leaves the slope to be found."""
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 80)
    if family == "binomial":
        y = rng.binomial(1, np.minimum(np.exp(2 * x - 1.7), 1))
        law = lambda slope: stats.bernoulli(np.exp(slope * (x - 1)))  # noqa: E731
    else:
        y = rng.poisson(np.maximum(6 * x - 1.5, 0))
        law = lambda slope: stats.poisson(slope * x)  # noqa: E731
    best = optimize.minimize_scalar(
        lambda slope: -law(slope).logpmf(y).sum(), bounds=(0.1, 20), options={"xatol": 1e-9}
    )
    fit = gj.glm("y ~ x", {"x": x, "y": y}, family, link=link)
    assert fit.success and "edge of what its link allows" in str(fit)
    assert_allclose([fit.params["x"], fit.loglik], [best.x, -best.fun], 1e-4)
    assert fit.params["Intercept"] + fit.params["x"] * edge(x) == pytest.approx(0, abs=1e-5)


def test_a_dispersion_of_zero_leaves_the_errors_of_the_simpler_family():
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 2, 300)
    table = {"x": x, "y": rng.binomial(10, np.exp(0.5 * x - 1.8)) * rng.binomial(1, 0.6, 300)}
    wide, simple = (
        gj.glm("y ~ x", table, f"zero_inflated_{name}") for name in ("negative_binomial", "poisson")
    )
    assert wide.params["dispersion"] == 0
    assert_allclose(wide.flat_stderr[:2], simple.flat_stderr[:2], 0.02)


def test_an_arm_with_no_events_leaves_the_others_their_answers():
    fit = gj.glm("events ~ arm", ARMS, "binomial", trials=25)
    table, error = gj.regression(fit), np.sqrt(1 / 4 + 1 / 21 + 1 / 11 + 1 / 14)
    assert table.row(term="arm[T.b]")["stderr"] == pytest.approx(error, rel=1e-4)
    assert table.row(term="arm[T.c]")["stderr"] == np.inf
    ends = gj.conf_int(fit)["arm[T.c]"]
    assert ends[0] == -np.inf and np.isfinite(ends[1])
    band = gj.predict(fit, {"arm": ["c"]})
    assert band["high"][0] == pytest.approx(1 - 0.05 ** (1 / 25), rel=1e-3)


def test_an_arm_with_no_failures_may_live_for_ever():
    rng = np.random.default_rng(1)
    life, end = np.append(30 * rng.weibull(1.2, 30), [np.inf] * 20), rng.uniform(10, 50, 50)
    table = {"t": np.minimum(life, end), "alive": life > end, "new": 1.0 * np.isinf(life)}
    low, high = gj.conf_int(gj.glm("t ~ new", table, "weibull", censored="alive"))["new"]
    assert 0 < low < 5 and high == np.inf


def test_tails_that_are_normal_leave_the_degrees_of_freedom_no_upper_end():
    values = stats.truncnorm(-2.5, 2.5).ppf((np.arange(300) + 0.5) / 300)
    best = stats.norm(*stats.norm.fit(values)).logpdf(values).sum()

    def fall(df):
        return best - stats.t(*stats.t.fit(values, f0=df)).logpdf(values).sum() - HALF_THRESHOLD

    low, high = gj.conf_int(gj.fit_distribution("student_t", values), names=["df"])["df"]
    assert low == pytest.approx(optimize.brentq(fall, 3, 500), rel=0.15) and high == np.inf


CONSTANT = np.append(np.full(18, 7.0), [15, 40])
EXACT = {
    "bisquare": lambda x: gj.ols("y ~ x", {"x": x, "y": CONSTANT}, loss="bisquare"),
    "huber": lambda x: gj.ols("y ~ x", {"x": x, "y": CONSTANT}, loss="huber"),
    "squares": lambda x: gj.ols("y ~ x", {"x": x, "y": 0.7 + 0 * x}),
    "sandwich": lambda x: gj.robust(gj.ols("y ~ x", {"x": x, "y": 0.7 + 0 * x})),
    "quasi": lambda x: gj.glm("y ~ x", {"x": x, "y": 3 + 0 * x}, "quasipoisson"),
    "normal": lambda x: gj.glm("y ~ x", {"x": x, "y": 0.7 + 0 * x}, "normal"),
    "gamma": lambda x: gj.glm("y ~ x", {"x": x, "y": 0.7 + 0 * x}, "gamma"),
    "beta": lambda x: gj.glm("y ~ x", {"x": x, "y": 0.7 + 0 * x}, "beta"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXACT)
def test_rounding_error_is_not_tested_as_a_slope(kind):
    for seed in range(8):
        fit = EXACT[kind](np.random.default_rng(seed).uniform(0, 20, 20))
        assert not (fit.success and gj.regression(fit).row(term="x")["pvalue"] < 0.05)


def test_the_simulation_error_of_a_negative_sample_counts():
    signal, rest = np.array([50.0, 70]), np.array([400.0, 650])
    negative, error = np.array([-60.0, -45]), np.array([30.0, 25])

    def sample(name, data, *modifiers):
        return {"name": name, "data": data.tolist(), "modifiers": list(modifiers)}

    samples = [
        sample("signal", signal, {"name": "mu", "type": "normfactor", "data": None}),
        sample("cross", negative, {"name": "mc", "type": "staterror", "data": error.tolist()}),
        sample("rest", rest),
    ]
    seen = signal + negative + rest
    workspace = {
        "channels": [{"name": "region", "samples": samples}],
        "observations": [{"name": "region", "data": seen.tolist()}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    information = np.sum(signal**2 / (seen + error**2))
    assert gj.histfactory(workspace).stderr["mu"] == pytest.approx(information**-0.5, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("link", "hits"), [("log", [5, 10]), ("identity", [4, 0])])
def test_a_prediction_on_the_edge_of_a_link_has_the_likelihoods_band(link, hits):
    fit = gj.glm("k ~ g", {"g": [0, 1], "k": hits}, "binomial", trials=10, link=link)
    band = gj.predict(fit, {"g": [1]})
    near, far = sorted(abs(band[end][0] - hits[1] / 10) for end in ("low", "high"))
    assert near == 0 and -np.expm1(-HALF_THRESHOLD / 10) - 1e-3 < far < 0.31
