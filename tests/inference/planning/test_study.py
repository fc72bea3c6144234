"""Fisher's (1924) results on χ² and the efficiency of an estimate."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

EDGES = [0, 1, 2, 3, 4, 5]
PROBABILITIES = np.array([1, 4, 6, 4, 1]) / 16


def from_top_two(counts):
    """The p at which 4p³(1 - p) + p⁴ equals the share in the top two classes."""
    share, p = counts[3:].sum() / counts.sum(), 0.5
    for _ in range(8):
        p -= (4 * p**3 - 3 * p**4 - share) / (12 * p**2 * (1 - p))
    return p


def assert_figure(row, name, value, bias=0.0):
    assert abs(row[name] - value) < 3.5 * row[f"{name}_error"] + bias


@pytest.mark.slow
def test_chi2_depends_on_the_efficiency_of_the_estimate():
    methods = {"mle": "mle", "top two": from_top_two, "corrected": gj.one_step(from_top_two)}
    model = gj.histogram("binomial", EDGES, 256)
    result = gj.study(model, {"p": 0.5}, methods, fixed={"n": 4}, n_resamples=20_000)
    rough = result.row(estimator="top two")
    assert_figure(rough, "efficiency", 0.6545)
    assert_figure(rough, "correlation", 0.809)
    assert_figure(rough, "chi2", 3.53)
    for label in ("mle", "corrected"):
        assert_figure(result.row(estimator=label), "chi2", 3)
        assert_figure(result.row(estimator=label), "efficiency", 1)
    nothing_fitted = gj.chisquare([16, 64, 96, 64, 16], 256 * PROBABILITIES, method="simulate")
    assert_allclose(nothing_fitted.null_distribution.mean(), 4, atol=0.1)
    assert "too good" in repr(nothing_fitted)


def test_the_median_is_consistent_but_not_efficient():
    result = gj.study("normal", {"loc": 0}, {"median": jnp.median}, [11, 301], fixed={"scale": 1})
    small, large = result.row(size=11), result.row(size=301)
    assert_figure(large, "efficiency", 2 / np.pi)
    assert_figure(large, "bias", 0)
    assert large["mse"] < small["mse"] / 20
    assert "efficiency" in repr(result)


def test_moments_lose_to_maximum_likelihood_on_a_pareto():
    result = gj.study("pareto", {"shape": 4}, ["mle", "moments"], 200, fixed={"scale": 1})
    assert_figure(result.row(estimator="mle"), "bias", 4 / 199)
    assert_figure(result.row(estimator="mle"), "efficiency", 199**2 * 198 / 200**3)
    assert (
        result.row(estimator="moments")["efficiency"]
        < result.row(estimator="mle")["efficiency"] - 0.05
    )


def test_a_false_hypothesis_makes_chi2_grow_with_n():
    edges = [-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf]
    small, large = (
        gj.fit_histogram("normal", n * PROBABILITIES, edges).chi2 for n in (256, 256_000)
    )
    assert small > 0.01
    assert_allclose(large, 1000 * small)


def test_sheppards_variance_is_inconsistent_with_open_tails():
    edges = [-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf]
    assert_allclose(
        gj.sheppard_variance(np.diff(stats.norm.cdf(edges)), edges), 0.934585, rtol=1e-6
    )
    result = gj.study(
        lambda n: gj.histogram("normal", edges, n),
        {"scale": 1},
        {"sheppard": lambda counts: jnp.sqrt(gj.sheppard_variance(counts, edges))},
        [1000, 100_000],
        fixed={"loc": 0},
        n_resamples=500,
    )
    assert_figure(result.row(size=100_000), "bias", np.sqrt(0.934585) - 1)
    assert result.row(size=100_000)["chi2"] > 20 * result.row(size=1000)["chi2"]
