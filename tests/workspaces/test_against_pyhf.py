"""Workspaces give pyhf's likelihood, fits and CLs."""

import functools

import jax
import numpy as np
import pyhf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.compilation import compiled
from gofjax.model.problem import Problem
from gofjax.workspaces.posing import posed
from gofjax.workspaces.schema import checked
from tests.reference import load
from tests.workspaces import data as workspaces

pytestmark = pytest.mark.filterwarnings("ignore:The (asymptotic formulas|table) may not hold")
SLOW = pytest.param("ewk3l_offshell", marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["two_bin", "histfactory_example", "sbottom_A", SLOW])
def test_published_answers(name):
    fit, known = workspaces.published(name), load("workspaces/answers.json")[name]
    assert fit.success and (fit.poi, fit.space.size) == (known["poi"], known["n_free"])
    assert_allclose(-2 * fit.loglik, known["twice_nll"], 0, 1e-8)
    found = fit.to_dict()["params"]
    assert set(found) == set(known["best_fit"])
    assert_allclose(
        [found[k] for k in known["best_fit"]], list(known["best_fit"].values()), 0, 1e-4
    )
    test = gj.cls(fit, {fit.poi: 1.0}, method="asymptotic")
    assert list(test.expected) == [-2, -1, 0, 1, 2]
    assert_allclose(
        [test.observed, *test.expected.values()], [known["CLs_obs"], *known["CLs_exp"]], 1e-5
    )
    if "limit_obs" in known:
        limit = gj.upper_limit(fit, method="asymptotic")
        wanted = [known["limit_obs"], known["limit_exp_median"]]
        assert_allclose([limit.high, limit.expected[0]], wanted, 0, 2e-4)


def both(document):
    theirs = pyhf.Workspace(document)
    model = theirs.model()
    (problem,) = posed([checked(document, None)])
    order = [problem.space.layout.names.index(name) for name in model.config.par_names]
    return problem, model, theirs.data(model), order


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0.3, 3.0]))
def test_the_likelihood_anywhere(seed, reach):
    """Within the interpolations' polynomials and far outside them."""
    document = workspaces.random_workspace(seed)
    problem, model, data, order = both(document)
    space, config = problem.space, model.config
    assert_allclose(space.values[order], config.suggested_init())
    assert_allclose(np.c_[space.lower, space.upper][order], config.suggested_bounds())
    assert list(np.isin(order, space.held)) == config.suggested_fixed()
    rng = np.random.default_rng(seed)
    steps = np.where(space.start == 0, reach, 0.15) * rng.uniform(-1, 1, space.size)
    theta = space.start + steps
    ours = compiled(Problem.log_likelihood)(problem, theta)
    assert_allclose(ours, model.logpdf(space.fill(theta)[order], data)[0], 1e-11)


def test_fits_and_tests():
    document = workspaces.random_workspace(3)
    _, model, data, _ = both(document)
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-11))
    fit, tested = (
        gj.histfactory(document),
        functools.partial(pyhf.infer.hypotest, data=data, pdf=model),
    )
    assert_allclose(
        -2 * fit.loglik, pyhf.infer.mle.fit(data, model, return_fitted_val=True)[1], 0, 1e-5
    )
    test, (observed, expected) = (
        gj.cls(fit, 0.4, method="asymptotic"),
        tested(0.4, return_expected_set=True),
    )
    assert_allclose([test.observed, *test.expected.values()], [observed, *expected], 2e-3)


def test_significances():
    document = workspaces.search(observed=(66, 85))
    _, model, data, _ = both(document)
    found = gj.discovery(gj.histfactory(document), method="asymptotic")
    observed, expected = pyhf.infer.hypotest(0, data, model, test_stat="q0", return_expected=True)
    assert found.observed > 1
    assert_allclose(
        [found.pvalue, jax.scipy.stats.norm.sf(found.expected)], [observed, expected], 1e-3
    )


def test_a_huge_variation_may_take_a_factor_below_zero():
    document = workspaces.counting([1], [5], [7], ("a", "normsys", {"lo": 1e-4, "hi": 50.0}))
    problem, model, _, order = both(document)
    at = problem.at()[0]
    points = [np.array([2.0, alpha]) for alpha in np.linspace(-1, 0, 11)]
    theirs = [model.expected_actualdata(point[order])[0] for point in points]
    assert min(theirs) < 2
    assert_allclose([at.model.mean(point)[0] for point in points], theirs, 1e-10)
