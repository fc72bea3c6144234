"""Every kind of result draws, prints, converts and pickles."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, enzyme

plt.switch_backend("agg")
UNIT = {"fixed": {"scale": 1}}


def curve():
    return gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=10)


def flat(mean):
    return mean


RESULTS = {
    "curve": curve,
    "counts": lambda: gj.fit_counts(flat, [3, 1, 5], [1]),
    "sample": lambda: gj.fit_distribution("normal", RATE),
    "histogram": lambda: gj.fit_histogram("exponential", [30, 12, 5], [0, 1, 2, np.inf]),
    "regression": lambda: gj.ols("y ~ x + np.log(x)", {"y": RATE, "x": CONC}),
    "summary": lambda: gj.regression(gj.ols("y ~ x + np.log(x)", {"y": RATE, "x": CONC})),
    "bootstrap": lambda: gj.bootstrap(curve(), 500, kind="parametric"),
    "table test": lambda: gj.gof(curve()),
    "simulated test": lambda: gj.chisquare([3, 1, 5], [3, 3, 3]),
    "scan": lambda: gj.scan(
        curve(), {"K": np.linspace(0.05, 0.08, 9), "Vm": np.linspace(190, 230, 8)}
    ),
    "region": lambda: gj.region(curve(), ["K", "Vm"], method="wald"),
    "prediction": lambda: gj.predict(curve()),
    "propagated": lambda: gj.propagate(curve(), lambda p: p),
    "intervals": lambda: gj.compare_intervals(curve(), methods=["wald"]),
    "ecdf": lambda: gj.ecdf(RATE),
    "density": lambda: gj.histogram_density(RATE),
    "description": lambda: gj.describe(RATE),
    "comparison": lambda: gj.compare_families(["normal", "lognormal"], RATE, tested=0),
    "decision": lambda: gj.separation(RATE, RATE + 50).at(0.2),
    "power": lambda: gj.power(
        "normal", {"loc": 0}, {"loc": [0, 1]}, sizes=9, method="asymptotic", **UNIT
    ),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", RESULTS)
def test_result_fits_the_ecosystem(name):
    result = RESULTS[name]()
    figure, ax = plt.subplots()
    gj.plot(result, ax)
    figure.canvas.draw()
    assert ax.has_data() and plt.get_fignums() == [figure.number]
    assert any(one.get_xlabel() for one in figure.axes)
    title = json.loads(result.to_json())["title"]
    assert (
        repr(result).startswith(title)
        and "<table>" in result._repr_html_()
        and len(result.to_frame())
    )
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_a_fit_is_drawn_where_its_numbers_are():
    fit = curve()
    ax = gj.plot(fit, xscale="log", xlabel=r"cost $\bad{ in $")
    line, pulls = next(line for line in ax.lines if line.get_label() == "fit"), ax.figure.axes[1]
    assert_allclose(line.get_ydata(), enzyme(line.get_xdata(), **fit.params))
    assert_allclose(pulls.lines[-1].get_ydata(), (RATE - enzyme(CONC, **fit.params)) / 10)
    assert_allclose(pulls.transData.transform([0.1, 0])[0], ax.transData.transform([0.1, 1])[0])
    ax.figure.canvas.draw()  # which fails if the label is read as mathematics


def test_quantile_and_probability_plots():
    x = np.unique(RATE)
    fit, law, share = (
        gj.fit_distribution("normal", x),
        stats.norm(x.mean(), x.std()),
        (np.arange(12) + 0.5) / 12,
    )
    assert_allclose(gj.plot_qq(fit).lines[0].get_xydata().T, [law.ppf(share), x])
    assert_allclose(gj.plot_pp(fit).lines[0].get_xydata().T, [share, law.cdf(x)])


def test_scipy_distributions_stand_for_families():
    assert_allclose(gj.fit_distribution(stats.norm, RATE).theta, stats.norm.fit(RATE))
    for law in (stats.lognorm(0.5, scale=130), stats.uniform(40, 200), stats.nbinom(5, 0.03)):
        fit = gj.fit_distribution(law, RATE)
        assert not fit.names
        assert_allclose(
            fit.loglik, getattr(law, "logpdf" if hasattr(law.dist, "pdf") else "logpmf")(RATE).sum()
        )
    with pytest.raises(ValueError, match="no matching family"):
        gj.fit_distribution(stats.rice, RATE)


def test_masked_rows_stay_out():
    hidden = np.arange(12) % 5 == 1
    masked = np.ma.array(np.where(hidden, 1e9, RATE), mask=hidden)
    for analysis in (
        lambda x, y: gj.curve_fit(enzyme, x, y, [200, 0.1]).theta,
        lambda x, y: gj.linear_fit(x, y).theta,
        lambda x, y: gj.fit_distribution("normal", y).theta,
        lambda x, y: gj.mle(lambda m, d: -((d[1] - m * d[0]) ** 2), (x, y), 0.0).theta,
        lambda x, y: gj.fit_counts(flat, y, [100]).theta,
        lambda x, y: gj.bootstrap_statistic("correlation", (x, y), 100).values,
        lambda x, y: gj.describe(y)["mean"],
    ):
        assert_allclose(analysis(CONC, masked), analysis(CONC[~hidden], RATE[~hidden]))


def test_a_log_axis_keeps_the_controls_in_view():
    dose = np.append([0, 0], CONC)
    ax = gj.plot(
        gj.curve_fit(enzyme, dose, np.append([2, -3], RATE), [200, 0.1]), xscale="log", yscale="log"
    )
    ax.figure.canvas.draw()
    places = ax.transAxes.inverted().transform(
        ax.transData.transform([[0, -3], [0.02, 47], [1.1, 207]])
    )
    assert np.all((places > 0) & (places < 1)) and np.all(np.diff(places[:, 0]) > 0.15)
    plt.close("all")


def test_sums_of_weights_are_drawn_with_their_own_errors():
    sums, variances = np.array([30.0, -4, 42]), np.array([100.0, 81, 121])
    ax = gj.plot(gj.fit_counts(flat, sums, [1], variances=variances))
    bars = np.array(ax.containers[0].lines[2][0].get_segments())[:, :, 1]
    assert_allclose(bars, sums[:, None] + np.outer([10, 9, 11], [-1, 1]))
    plt.close("all")


def test_a_sum_has_a_titled_panel_for_each_data_set():
    fit = gj.fit(gj.counts(flat) + gj.counts(flat), [[3, 4, 5], [6, 2, 4]], {"mean": 1.0})
    titles = [ax.get_title() for ax in gj.plot(fit).figure.axes]
    assert list(filter(None, titles)) == ["data set 1", "data set 2"]
    plt.close("all")


def test_very_many_points_are_thinned_but_no_outlier_is_lost():
    x = np.linspace(0, 1, 300_000)
    y = 1 + x + np.random.default_rng(0).normal(size=len(x))
    y[123_457] = 40
    ax = gj.plot_fit(gj.curve_fit(lambda x, a, b: a + b * x, x, y, [1, 1], sigma=1))
    shown = np.concatenate([line.get_ydata() for line in ax.lines])
    assert len(shown) < 80_000 and shown.max() == 40 and shown.min() < y.min() + 0.1
    ranked = gj.plot_qq(gj.fit_distribution("normal", y)).lines[0].get_ydata()
    assert len(ranked) <= 20_000 and np.array_equal(ranked[-100:], np.sort(y)[-100:])
