"""Extended fits in several variables."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from tests.refusals import each_is_refused

rng = np.random.default_rng(0)
EVENTS = pd.DataFrame(
    {
        "m": np.r_[rng.normal(5, 0.5, 150), rng.exponential(6, 450)],
        "t": np.r_[rng.exponential(2, 150), rng.exponential(0.5, 450)],
        "run": "a",
    }
).query("m < 10")
SOURCES = {"s": {"m": "normal", "t": "exponential"}, "b": {"m": "exponential", "t": "exponential"}}
START = {"s": 100, "b": 300, "loc": 5, "scale": 1, "s_rate": 1, "b_m_rate": 0.2, "b_t_rate": 1}


def fitted(data=EVENTS, **options):
    return gj.fit(gj.extended(SOURCES, high={"m": 10}, **options), data, START)


def test_the_maximum_is_scipys():
    def cost(p):
        s, b, loc, scale, rate, slope, fall = p
        peak, tail = stats.norm(loc, scale), stats.expon(0, 1 / slope)
        signal = s * peak.pdf(EVENTS.m) / peak.cdf(10) * stats.expon.pdf(EVENTS.t, 0, 1 / rate)
        other = b * tail.pdf(EVENTS.m) / tail.cdf(10) * stats.expon.pdf(EVENTS.t, 0, 1 / fall)
        return s + b - np.log(signal + other).sum()

    fit = fitted()
    assert fit.success and fit.names == tuple(START)
    assert_allclose(-fit.loglik, cost(fit.theta))
    assert_allclose(optimize.approx_fprime(fit.theta, cost) * fit.flat_stderr, 0, atol=1e-3)


def test_toys_scatter_as_its_errors_say_and_test_it():
    fit = fitted()
    assert_allclose(gj.bootstrap(fit, 300, kind="parametric").flat_stderr, fit.flat_stderr, 0.17)
    tied = EVENTS.assign(t=np.sort(EVENTS.t)[EVENTS.m.argsort().argsort()])
    assert gj.gof(fit, n_resamples=60).pvalue > 0.05 > gj.gof(fitted(tied), n_resamples=60).pvalue


def test_weights_and_masks():
    fit, doubled = fitted(), fitted(event_weights=np.full(len(EVENTS), 2.0))
    assert_allclose(doubled.theta, fit.theta * [2, 2, 1, 1, 1, 1, 1], 1e-7)
    assert_allclose(doubled.stderr["s"], 2 * fit.stderr["s"], 0.02)
    more = {"m": np.ma.masked_invalid(np.r_[np.nan, EVENTS.m]), "t": np.r_[1.0, EVENTS.t]}
    assert_allclose(fitted(more).theta, fit.theta)


def test_a_label_shares_parameters():
    sources = {name: own | {"t": ("exponential", "decay")} for name, own in SOURCES.items()}
    start = {"s": 100, "b": 300, "loc": 5, "scale": 1, "rate": 0.2, "decay_rate": 1}
    fit = gj.fit(gj.extended(sources, high={"m": 10}), EVENTS, start)
    assert_allclose(fit.params["decay_rate"], 1 / EVENTS.t.mean())


test_refusals = each_is_refused(
    {
        "with the columns t": lambda: fitted(EVENTS[["m"]]),
        "m is outside [-inf, 10]": lambda: fitted(EVENTS.assign(m=EVENTS.m + 1)),
        "b needs a dict with a family for each": lambda: gj.extended(SOURCES | {"b": "normal"}),
        "dicts by variable": lambda: gj.extended(SOURCES, 0, 10),
        "p0 must be a dict with s, b, loc": lambda: gj.fit(gj.extended(SOURCES), EVENTS),
    }
)
