"""What the pictures of regressions and of extremes show."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gofjax as gj
from tests.reference import table
from tests.regressions.data import classic

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def share_outside(ax):
    """Of the points of a Q-Q panel, beyond its envelope."""
    outline = ax.collections[0].get_paths()[0].vertices
    x, y = ax.lines[0].get_data()
    ends = [outline[np.isclose(outline[:, 0], place), 1] for place in x]
    return np.mean([not own.min() <= v <= own.max() for own, v in zip(ends, y, strict=True)])


def test_an_envelope_holds_a_right_model_and_not_a_wrong_one():
    right, wrong = (
        share_outside(gj.plot_diagnostics(classic(name), key=0)[0, 1])
        for name in ("birth_weight_logistic", "quine_poisson")
    )
    assert right < 0.2 < 0.6 < wrong


def test_influential_rows_take_their_labels_as_text():
    fit = classic("trees_gamma")
    names = [f"${i}$" for i in range(31)]
    texts = " ".join(t.get_text() for t in gj.plot_diagnostics(fit, labels=names)[1, 1].texts)
    assert rf"\${np.argmax(gj.influence(fit)['cooks_distance'])}\$" in texts


def test_each_group_has_its_curve_and_the_axes_their_columns():
    rows = {"dose": [1, 2, 4, 8] * 2, "sex": list("ffffmmmm"), "dead": [1, 4, 9, 13, 3, 8, 15, 18]}
    fit = gj.glm("dead ~ sex + log(dose)", rows, "binomial", trials=20)
    ax = gj.plot(fit, xscale="log")
    curves = {line.get_label().strip(): line.get_data() for line in ax.lines}
    for sex in "fm":
        x, y = curves[sex]
        assert_allclose(y, special.expit(fit.theta @ [x**0, x**0 * (sex == "m"), np.log(x)]))
    assert ax.figure.axes[1].get_xlabel() == "dose"


def test_calibration_shows_the_share_of_events():
    rows = table("birth_weight")
    ax = gj.plot_calibration(classic("birth_weight_logistic"), bins=3)
    (x, y), *_ = (line.get_data() for line in ax.lines if len(line.get_xdata()) == 3)
    assert_allclose([np.mean(x), np.mean(y)], rows["low"].mean(), atol=0.005)
    assert (np.diff(x) > 0).all()


def test_return_levels_follow_the_fitted_quantiles():
    fit = gj.fit_distribution("gev", table("port_pirie").iloc[:, -1])
    period, level = max((line.get_data() for line in gj.plot_return_levels(fit).lines), key=np.max)
    loc, scale, shape = fit.theta
    assert_allclose(stats.genextreme(-shape, loc, scale).sf(level), 1 / period, rtol=1e-6)
