"""Templates with finite statistics, against the likelihood with every nuisance written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import gofjax as gj
from tests.reference import assert_rate
from tests.refusals import each_is_refused

SIMULATED = {"s": np.array([0, 4, 30, 11, 0, 0]), "b": np.array([25, 14, 9, 0, 3, 0])}
COUNTS = np.array([60, 0, 85, 30, 4, 2])


def written_out(yields, counts, weights):
    """The least deviance over the templates' true shapes and totals, which is a convex problem."""
    a = np.array(list(SIMULATED.values()))
    totals = (weights * a).sum(1)

    def cost(flat):
        contents = flat.reshape(a.shape)
        mean = yields / totals @ (weights * contents)
        return special.kl_div(counts, mean).sum() + special.kl_div(a, contents).sum()

    held = {"type": "eq", "fun": lambda flat: (weights * flat.reshape(a.shape)).sum(1) - totals}
    bounds, options = [(1e-12, None)] * a.size, {"ftol": 1e-13, "maxiter": 1000}
    return optimize.minimize(
        cost, a.ravel() + 0.3, bounds=bounds, constraints=held, options=options
    ).fun


@pytest.mark.parametrize("weighted", [False, True])
def test_the_cost_is_the_profile_with_empty_bins_of_every_kind(weighted):
    weights = np.array([[2.0] * 6, [0.5, 0.7, 0.4, 0.0, 0.9, 0.0]]) if weighted else np.ones((2, 6))
    usual = weights[1] ** 2 @ SIMULATED["b"] / (weights[1] @ SIMULATED["b"])
    weights[1, SIMULATED["b"] == 0] = usual
    sums, squares = (
        {k: w**power * a for w, (k, a) in zip(weights, SIMULATED.items(), strict=True)}
        for power in (1, 2)
    )
    fit = gj.fit(gj.templates(sums, variances=squares if weighted else None), COUNTS)
    assert fit.success
    assert_allclose(fit.theta.sum(), COUNTS.sum(), 0.02 * weighted + 1e-9)
    for yields in (fit.theta, np.array([50.0, 140.0])):
        assert_allclose(fit.problem.cost(yields), written_out(yields, COUNTS, weights), 0, 1e-5)


def test_one_template_leaves_a_yield_with_poissons_error():
    """Its own total must add nothing, as it would in Barlow and Beeston's first form."""
    fit = gj.fit(gj.templates({"n": [5, 9, 6]}), [100, 190, 110])
    assert_allclose([fit.params["n"], fit.stderr["n"]], [400, 20])
    assert_allclose(gj.yields(fit)["after_error"], 20)


def test_a_masked_bin_still_counts_towards_the_yield():
    shape = 10**7 * np.array([[1, 2], [3, 4]])
    counts = np.ma.masked_equal([[10, 20], [-1, 40]], -1)
    fit = gj.fit(gj.templates({"n": shape}), counts)
    assert_allclose([fit.params["n"], fit.stderr["n"], fit.df], [100, 70**0.5 / 0.7, 2], 1e-5)


@pytest.mark.slow
def test_intervals_cover_when_the_templates_are_smaller_than_the_data():
    rng, edges = np.random.default_rng(0), np.linspace(0, 1, 13)
    shares = {
        "s": np.diff(stats.norm(0.5, 0.12).cdf(edges)),
        "b": np.diff(stats.expon(0, 0.6).cdf(edges)),
    }
    shares = {name: own / own.sum() for name, own in shares.items()}
    pulls = []
    for _ in range(200):
        model = gj.templates({name: rng.poisson(500 * own) for name, own in shares.items()})
        fit = gj.fit(model, rng.poisson(800 * shares["s"] + 1500 * shares["b"]))
        pulls.append((fit.params["s"] - 800) / fit.stderr["s"])
    assert_rate(np.sum(np.abs(pulls) < 1), 200, 0.683)
    assert_allclose(np.std(pulls), 1, 0.15)
    assert_allclose(gj.bootstrap(fit, 400).stderr["s"], fit.stderr["s"], 0.15)


def fitted(simulated, **options):
    return lambda: gj.fit(gj.templates(simulated, **options), [3, 4])


test_refusals = each_is_refused(
    {
        "variances= too": fitted({"s": [0.5, 1.2]}),
        "the template s has (3,)": fitted({"s": [1, 2, 3]}),
        "the template s is negative in bin 0": fitted({"s": [-1, 2]}, variances={"s": [1, 2]}),
        "the template s is empty": fitted({"s": [0, 0]}),
        "variances must be by name": fitted({"s": [1, 2]}, variances=[1, 2]),
    }
)


@pytest.mark.parametrize("size", [300, 1e6])
@pytest.mark.parametrize("ratio", [0.1, 0.999, 1.002, 2, 30])
def test_one_template_has_its_closed_form_at_any_yield(size, ratio):
    """The best shape pools the data with the template, whatever the yield."""
    simulated, counts = np.array([40.0, 25, 10, 5]), size * np.array([0.45, 0.35, 0.15, 0.05])
    fit = gj.fit(gj.templates({"s": simulated}), counts)
    scan = gj.scan(fit, {"s": [ratio * size]}, profile=False)
    assert scan.delta_chi2[0] == pytest.approx(2 * size * (ratio - 1 - np.log(ratio)), abs=1e-5)
