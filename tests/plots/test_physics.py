"""Channels, rankings, contours, sources and images are drawn where their numbers are."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from tests.likelihoods.extended import test_products
from tests.workspaces.data import MU, background_only, patch_set, sample, search, workspace

plt.switch_backend("agg")


def test_samples_are_stacked_in_a_panel_for_each_channel():
    strange = r"_top $\bad{$"
    own = [sample("signal", [1, 2], MU), sample(strange, [9, 5], ("a", "shapesys", [2, 1]))]
    channels = {"SR $x": own, "CR": [sample("fakes", [40, 30, 20], ("n", "normfactor", None))]}
    fit = gj.histfactory(workspace(channels, {"SR $x": [12, 9], "CR": [44, 33, 22]}))
    ax = gj.plot(fit, when="before", bins={"SR $x": [0, 10, 50]})
    ax.figure.canvas.draw()
    *stack, band = (patch.get_data() for patch in ax.patches)
    assert_allclose([stack[-1].values, band.values, band.baseline], [[10, 7], [12, 8], [8, 6]])
    assert list(band.edges) == [0, 10, 50] and list(ax.lines[0].get_ydata()) == [12, 9]
    control = gj.plot(fit).figure.axes[1]
    assert control.get_title() == "CR, after the fit" and len(control.get_legend().texts) == 5
    assert_allclose(control.patches[-2].get_data().values, [44, 33, 22])


def test_channels_of_one_bin_share_a_panel():
    channels = {name: [sample("all", [5], MU)] for name in "abcde"}
    ax = gj.plot(gj.histfactory(workspace(channels, {name: [6] for name in channels})))
    assert [tick.get_text() for tick in ax.figure.axes[1].get_xticklabels()] == list("abcde")


def test_the_ranking():
    table = gj.impacts(gj.histfactory(search(observed=(80, 120))))
    ax = gj.plot(table, most=2)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(table["parameter"][:2])
    assert_allclose([bar.get_width() for bar in ax.patches[:2]], table["up"][:2])


@pytest.mark.filterwarnings("ignore:.*asymptotic formulas may not hold")
def test_a_contour_passes_between_what_is_excluded_and_what_is_not():
    sizes = {(m1, m2): 3000 / m1 for m1 in (100, 150, 300) for m2 in (1, 2)}
    table = gj.exclusion(background_only(), patch_set(sizes), method="asymptotic")
    crossing = gj.plot(table).collections[-1].get_paths()[0].vertices[:, 0]
    last, first = table["m1"][table["excluded"]].max(), table["m1"][~table["excluded"]].min()
    assert last < crossing.min() and crossing.max() < first


@pytest.mark.parametrize("weight", [None, 3.0])
def test_an_extended_fit_shows_events_and_each_source(weight):
    events = test_products.EVENTS
    fit = test_products.fitted(event_weights=weight and np.full(len(events), weight))
    ax = gj.plot(fit, bins=np.linspace(0, 10, 21))
    lines = {line.get_label().strip(): line.get_xydata().T for line in ax.lines}
    assert ax.get_ylabel().endswith("per 0.5") and len(ax.figure.axes) == 4
    assert_allclose(ax.lines[0].get_ydata().sum(), len(events) * (weight or 1))
    assert_allclose(np.trapezoid(*lines["s"][::-1]) / 0.5, fit.params["s"], 1e-4)
    assert_allclose(lines["s"][1] + lines["b"][1], lines["fit"][1])


@pytest.mark.parametrize("form", ["counts", "grid", "flattened"])
def test_an_image_is_drawn_as_one(form):
    y, x = np.mgrid[:6, :9]

    def spot(places, height, centre):
        return 5 + height * jnp.exp(-((places[0] - centre) ** 2 + (places[1] - 2) ** 2) / 4)

    image = np.random.default_rng(0).poisson(spot((x, y), 50, 6))
    if form == "counts":
        fit = gj.fit_counts(lambda height, centre: spot((x, y), height, centre), image, [40, 5])
    else:
        shape = image.shape if form == "grid" else -1
        fit = gj.curve_fit(
            spot, (x.reshape(shape), y.reshape(shape)), image.reshape(shape), [40, 5]
        )
    data, model, _ = (ax.images[0].get_array() for ax in gj.plot(fit).figure.axes[:3])
    assert_allclose([data, model], [image, spot((x, y), **fit.params)])


def test_a_heavy_tail_does_not_hide_the_peak():
    x = gj.families.voigt(loc=0, sigma=1, gamma=1).sample(0, 2000)
    ax = gj.plot(gj.fit_distribution("voigt", x))
    assert np.ptp(ax.get_xlim()) < 60 < np.ptp(x) and "off the axis" in ax.lines[-1].get_label()
