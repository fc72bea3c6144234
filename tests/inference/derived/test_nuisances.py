"""Pulls, impacts, error budgets and yields, against linear theory and refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from tests.refusals import each_is_refused, measured, normal
from tests.workspaces.data import counting, search


def offsets(**options):
    """Four readings of m + a + 2b with errors of 1, so m is their mean less a + 2b."""
    model = gj.curve(lambda x, m, a, b: m + a + 2 * b + 0 * x, np.zeros(4), sigma=1.0)
    model += gj.constraint({"a": (0.5, 0.3), "b": (0, 0.2)})
    return gj.fit(model, [2, 3, 4, 3], {"m": 1, "a": 0, "b": 0}, **options)


def test_impacts_and_the_budget_of_a_linear_model():
    table = gj.impacts(offsets(), "m")
    assert table["parameter"].tolist() == ["b", "a"]
    for column, sign in (("up", -1), ("down", 1), ("up_before", -1), ("down_before", 1)):
        assert_allclose(table[column], sign * np.array([0.4, 0.3]), 1e-6)
    budget = gj.error_budget(offsets(), "m", {"one": "a", "both": ["a", "b*"]})
    assert_allclose(budget["stderr"], [0.5**0.5, 0.5, 0.5, 0.3, 0.5])


def test_a_bound_does_not_hide_the_impacts():
    table = gj.impacts(offsets(bounds={"m": (None, 1.0)}), "m")
    assert_allclose(table["up"], [-0.4, -0.3], 1e-6)
    assert "2.50 ± 0.71, with its bounds lifted" in str(table)


def test_a_bound_that_cannot_be_lifted_is_said_to_hide_them():
    fit = gj.histfactory(counting([3], [1], [0], ("a", "normsys", {"lo": 0.8, "hi": 1.2})))
    with pytest.warns(gj.GofjaxWarning, match="cut short"):
        gj.impacts(fit)
    assert gj.impacts(gj.assume(fit, {"mu": 1}))["up"][0] < -0.05


def test_impacts_and_pulls_of_a_workspace_are_those_of_refits():
    document = search(observed=(62, 110))
    fit = gj.histfactory(document, bounds={"mu": (-9, 19)})
    row, value, error = (
        gj.impacts(fit).row(parameter="stat[1]"),
        fit.params["stat"][1],
        fit.stderr["stat"][1],
    )
    for column, step in (("up", error), ("down_before", -0.2)):
        refit = gj.histfactory(document, bounds={"mu": (-9, 19)}, fixed={"stat[1]": value + step})
        assert_allclose(row[column], refit.params["mu"] - fit.params["mu"], 1e-4)
    pull = gj.pulls(fit).row(parameter="stat[1]")
    assert_allclose([pull["pull"], pull["pull_error"]], [(value - 1) / 0.2, error / 0.2])


def test_yields_before_and_after():
    fit = gj.histfactory(counting([5, 10], [50, 60], [60, 80], ("stat", "staterror", [5, 12])))
    table, by_bin = gj.yields(fit), gj.yields(fit, by_bin=True)
    assert_allclose([table["before"], table["before_error"]], [[15, 110, 125], [0, 13, 13]])
    assert_allclose(by_bin.row(bin=1, sample="total")["observed"], 80)
    total = gj.propagate(
        fit, lambda p: 15 * p["mu"] + p["stat"] @ np.array([50, 60]), method="delta"
    )
    assert_allclose([table[k][-1] for k in ("after", "after_error")], [total.value, total.stderr])


def test_many_ends_on_bounds_share_one_note():
    fit = gj.fit_counts(
        lambda s: s + 5.0, np.full(12, 5), {"s": np.ones(12)}, bounds={"s": (0, None)}
    )
    with pytest.warns(gj.GofjaxWarning, match="For each of s.0., .* and 4 more") as caught:
        gj.conf_int(fit)
    assert len(caught) == 1


test_refusals = each_is_refused(
    {
        "there are no pulls": lambda: gj.pulls(normal()),
        "Name the systematic ones": lambda: gj.error_budget(normal(), "loc"),
        "'JET_*' matches no parameter": lambda: gj.error_budget(offsets(), "m", {"j": "JET_*"}),
        "samples in channels": lambda: gj.yields(measured()),
    }
)
