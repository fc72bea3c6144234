"""A workspace's own derivatives, its options and patches, and the analyses that it meets."""

import copy
import hashlib
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.compilation import evaluated
from gofjax.workspaces.posing import posed
from gofjax.workspaces.schema import checked
from tests.workspaces import data as workspaces
from tests.workspaces.data import background_only, counting, patch_set, search


@pytest.mark.parametrize("null", [{}, {"scale": "shape"}])
def test_its_slopes_and_bends_are_those_of_autodiff(null):
    (problem,) = posed([checked(workspaces.random_workspace(1), None)])
    problem = problem.within(problem.space.under(null)) if null else problem
    theta = problem.space.start + np.random.default_rng(0).uniform(0, 0.2, problem.space.size)
    theta[problem.space.positions("", "shape")] = -1.4
    at = problem.at(theta)[0]

    def mean(theta):
        return at.model.mean(at.space.unpack(theta))

    def compared():
        weights = 1 - at.values / mean(theta)
        bends = jax.numpy.diag(jax.hessian(lambda t: weights @ mean(t))(theta))
        return at.model.slopes(at)[1], jax.jacfwd(mean)(theta).T, at.model.low_rank(at), bends

    ours, theirs, local, bends = evaluated(compared)
    assert_allclose(ours, theirs, 1e-10, 1e-12)
    # It leaves out the product of a histosys and a normsys that share a parameter.
    alone = ~np.isin(problem.space.names, ["scale", *null.values()])
    assert_allclose(local.curvature.weights[alone], bends[alone], 1e-9, 1e-12)


def test_an_empty_bin_cannot_gain_from_a_negative_count():
    """With pyhf's cost, α would go to -3 for a count of -7."""
    swing = ("a", "histosys", {"lo_data": [-1.0, 40], "hi_data": [5.0, 40]})
    fit = gj.histfactory(counting([0, 10], [2, 40], [0, 50], swing))
    assert fit.success and "held at about 0 in bin 0 of channel 'SR'" in str(fit)
    assert_allclose(fit.params["a"], -2 / 3, atol=0.004)
    assert gj.bootstrap(fit, 200).n_failed == 0


def test_bounds_and_fixed_values_take_the_place_of_the_measurements():
    document = search(observed=(40, 45))
    document["measurements"][0]["config"]["parameters"] = [{"name": "theory", "fixed": True}]
    as_given, wider = gj.histfactory(document), gj.histfactory(document, bounds={"mu": (-5, 5)})
    assert as_given.params["mu"] == 0 and wider.params["mu"] < -1 and "theory" not in wider.names
    freed = gj.histfactory(document, fixed={"theory": None, "mu": 0})
    assert freed.names == ("theory", "stat[0]", "stat[1]") and freed.params["theory"] < -0.5
    # Either way, no signal is a strength of 0.
    tests = [gj.cls(fit, method="simulate", n_resamples=200, key=1) for fit in (as_given, wider)]
    assert tests[0].observed == tests[1].observed


def test_patches_by_file_list_name_and_values(tmp_path):
    document, patches = background_only(), patch_set({(100, 1): 5, (200, 1): 3})
    text = json.dumps(document, sort_keys=True).encode()
    patches["metadata"]["digests"] = {"sha256": hashlib.sha256(text).hexdigest()}
    before, one = copy.deepcopy((document, patches)), patches["patches"][0]["patch"]
    (tmp_path / "w.json").write_text(json.dumps(document), "utf-16")
    (tmp_path / "p.json").write_text(json.dumps(patches), "utf-8-sig")
    fits = [
        gj.histfactory(document, one),
        gj.histfactory(document, [[{"op": "test", "path": "/version", "value": "1.0.0"}], one]),
        gj.histfactory(document, patches, signal="p0"),
        gj.histfactory(tmp_path / "w.json", str(tmp_path / "p.json"), signal=(100, 1)),
    ]
    assert_allclose([fit.loglik for fit in fits], gj.histfactory(search()).loglik)
    assert (document, patches) == before and gj.histfactory(document).poi is None


def test_a_named_measurement():
    document = search()
    config = {"poi": "theory", "parameters": [{"name": "mu", "inits": [0.5], "fixed": True}]}
    document["measurements"].append({"name": "other", "config": config})
    fit = gj.histfactory(document, measurement="other")
    assert fit.poi == "theory" and fit.params["mu"] == 0.5


def test_toys_redraw_the_auxiliary_data_and_the_usual_analyses_agree():
    """With the auxiliary data held, the spread of the strength would be a third less."""
    fit = gj.histfactory(search(observed=(75, 110)))
    draws, error = gj.bootstrap(fit, 1000, key=0), fit.stderr["mu"]
    assert_allclose(draws.stderr["mu"], error, 0.08)
    assert_allclose(np.ptp(gj.conf_int(fit, 0.6827, names="mu")["mu"]) / 2, error, 0.05)
    assert_allclose(gj.assume(fit, {}).stderr["mu"], error, 0.02)
    assert gj.gof(fit, n_resamples=200).df == 1


def test_a_setting_that_nearly_names_a_parameter_is_pointed_out():
    settings = [{"name": name, "fixed": True} for name in ("alpha_Theory", "unrelated")]
    with pytest.warns(gj.GofjaxWarning, match="Is it 'theory'") as caught:
        gj.histfactory(
            counting([1], [5], [6], ("theory", "normfactor", None), parameters=settings),
            fixed={"mu": 1},
        )
    assert len(caught) == 1
