"""Every kind of result prints, tabulates, plots and saves, in a format that stays as it is."""

import dataclasses
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import gofjax as gj
from gofjax.results.result import Result, Stored, unwrapped
from tests.workspaces import data as workspaces

STORED = Path(__file__).parent / "version_1"
VALUES = np.random.default_rng(0).normal(1, 1, 40)
NORMAL = {"loc": gj.families.normal(0, 2), "scale": gj.families.uniform(0.5, 2)}


def examples():
    fit, table = gj.fit_distribution("normal", VALUES), {"x": np.arange(40.0), "y": VALUES}
    line, curve = gj.ols("y ~ x", table), gj.separation(VALUES, VALUES + 1)
    yield from (fit, gj.bootstrap(fit, 99), gj.jackknife(fit), gj.posterior(fit, 99))
    yield from (gj.gof(fit, n_resamples=99), gj.contingency([[900, 800], [700, 900]]))
    yield from (gj.scan(fit, {"loc": [0.5, 1]}), gj.region(fit, fit.names, method="wald"))
    yield from (gj.propagate(fit, lambda p: p["loc"]), gj.feldman_cousins(fit, "loc"))
    yield from (gj.propagate(fit, lambda p: p["loc"], method="delta"), gj.conf_int(fit))
    yield from (gj.regression(line), gj.predict(line), gj.influence(line), curve, curve.at(0.1))
    yield from (gj.describe(VALUES), gj.ecdf(VALUES), gj.bayes_factor(fit, {"loc": 1}, NORMAL))
    counts = gj.glm("y ~ x", table | {"y": np.round(np.exp(VALUES))}, "poisson")
    yield from (counts, gj.regression(counts, ratios=True), gj.gof(counts, n_resamples=99))
    yield gj.anova(counts)
    yield gj.compare_families(["normal"], VALUES, n_resamples=99)
    yield gj.power("normal", {"loc": 0}, {"loc": 1, "scale": 1}, sizes=9, method="asymptotic")
    yield gj.study("normal", {"loc": 0, "scale": 1}, sizes=9, n_resamples=99)
    search = gj.histfactory(workspaces.search())
    yield from (search, gj.cls(search, n_resamples=100), gj.discovery(search, n_resamples=100))
    yield from (gj.pulls(search), gj.impacts(search), gj.error_budget(search), gj.yields(search))
    yield gj.exclusion(workspaces.background_only(), workspaces.patch_set({(1,): 90, (2,): 0.1}))


def kinds():
    for name in gj.__all__:
        getattr(gj, name)
    return {name: kind for name, kind in Stored.kinds.items() if dataclasses.is_dataclass(kind)}


def test_every_kind_of_result_does_all_four(tmp_path):
    plt.switch_backend("agg")
    seen = set()
    for i, result in enumerate(examples()):
        gj.save(result, tmp_path / str(i))
        loaded = gj.load(tmp_path / str(i))
        assert type(loaded) is type(result) and str(loaded) == str(result)
        assert loaded.to_json() == result.to_json() and loaded.to_frame().equals(result.to_frame())
        assert all(np.ravel(gj.plot(one))[0].has_data() for one in (result, loaded))
        plt.close("all")
        seen.add(type(unwrapped(result)))
    assert seen == {kind for kind in kinds().values() if issubclass(kind, Result)}


def test_no_name_in_the_format_has_gone():
    """A field that must go, or be renamed, needs a step in `saving._upgraded`."""
    written = json.loads(Path(__file__).with_name("fields.json").read_text())
    now = {name: [f.name for f in dataclasses.fields(kind)] for name, kind in kinds().items()}
    assert {name: " ".join(now[name]) for name in now if name != "Fit"} == written


def test_figures_that_version_1_kept_in_sentences_are_data_again():
    assert gj.load(STORED / "power").alpha == 0.01
    test, manifest = gj.load(STORED / "test"), (STORED / "test" / "manifest.json").read_text()
    assert json.dumps(test.method) in manifest
    assert test.calibration.count == len(test.null_distribution)


def test_loading_reaches_no_class_but_the_packages_own(tmp_path):
    @gj.record
    class Mine(gj.Draws):
        pass

    assert "Mine" not in kinds()
    gj.save(gj.describe(VALUES), tmp_path / "saved")
    manifest = tmp_path / "saved" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("Description", "Mine"))
    with pytest.raises(ValueError, match="no result called 'Mine'"):
        gj.load(tmp_path / "saved")
    with pytest.raises(TypeError, match="cannot be saved"):
        gj.save(object(), tmp_path / "other")


def test_the_type_of_every_result_is_exported():
    """A tree of intervals is a plain dict or array to its user, and an ANOVA an `AnovaTable`."""
    results = {name for name, kind in kinds().items() if issubclass(kind, Result)}
    assert results - set(gj.__all__) == {"Intervals", "Anova"}
    assert all(getattr(gj, name) is kinds()[name] for name in results & set(gj.__all__))
