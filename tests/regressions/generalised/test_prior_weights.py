"""`weights=` means what it does in R, and `frequencies=` counts rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj

rng = np.random.default_rng(0)
X, W = rng.uniform(0, 2, 40), rng.uniform(0.3, 6, 40)
MEAN = np.exp(0.5 + 0.4 * X)
ROWS = pd.DataFrame({"x": X, "w": W, "whole": np.ceil(W), "count": rng.poisson(MEAN)})
ROWS["size"], ROWS["hit"] = rng.gamma(5 * W, MEAN / 5 / W), 1 * (rng.uniform(size=40) < X / 2)
DESIGN = np.column_stack([np.ones(40), X])

# The response, the variance function, and whether a dispersion is estimated.
FAMILIES = {
    "normal": ("size", np.ones_like, True),
    "gamma": ("size", np.square, True),
    "inverse_gaussian": ("size", lambda mean: mean**3, True),
    "quasipoisson": ("count", np.positive, True),
    "poisson": ("count", np.positive, False),
}


def reweighted_least_squares(y, weights, variance, dispersed):
    """McCullagh and Nelder's algorithm, for the log link."""
    coefficients = np.array([0.5, 0.4])
    for _ in range(100):
        mean = np.exp(DESIGN @ coefficients)
        working = DESIGN.T * weights * mean**2 / variance(mean)
        coefficients += np.linalg.solve(working @ DESIGN, working @ (y / mean - 1))
    pearson = (y - mean) * np.sqrt(weights / variance(mean))
    dispersion = pearson @ pearson / 38 if dispersed else 1
    return coefficients, np.sqrt(dispersion * np.diag(np.linalg.inv(working @ DESIGN))), pearson


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("weights", [W, np.ceil(W), 1e6 * W], ids=["any", "whole", "huge"])
def test_estimates_errors_and_residuals(family, weights):
    response, *law = FAMILIES[family]
    fit = gj.glm(f"{response} ~ x", ROWS, family, link="log", weights=weights)
    coefficients, errors, pearson = reweighted_least_squares(
        ROWS[response].to_numpy(), weights, *law
    )
    assert_allclose(fit.theta[:2], coefficients, 1e-6)
    assert_allclose(fit.flat_stderr[:2], errors, 1e-5)
    if fit.n == 40:
        assert_allclose(gj.residuals(fit, "pearson"), pearson, 0, 1e-5 * abs(pearson).max())


def test_a_normal_family_is_weighted_least_squares():
    by_family = gj.glm("size ~ x", ROWS, "normal", weights="whole")
    by_squares = gj.ols("size ~ x", ROWS, weights="whole")
    assert_allclose(gj.conf_int(by_family)["x"], gj.conf_int(by_squares)["x"], 1e-5)
    assert by_family.loglik == pytest.approx(by_squares.loglik)
    assert "prior weights" in str(by_family)


def test_toys_and_bands_follow_each_rows_weight():
    fit = gj.glm("size ~ x", ROWS, "normal", weights="w")
    draws = gj.bootstrap(fit, 4000, kind="parametric")
    assert draws.stderr["x"] == pytest.approx(fit.stderr["x"] * (38 / 40) ** 0.5, rel=0.04)
    new = gj.predict(fit, {"x": [1.0, 1.0], "w": [1.0, 4.0]})
    scatter = fit.params["scale"] ** 2 * 40 / 38 / np.array([1, 4])
    half = stats.t.isf(0.025, 38) * np.sqrt(scatter + new["stderr"] ** 2)
    assert_allclose(new["new_high"] - new["value"], half, 1e-6)
    assert "new_high" not in gj.predict(fit, {"x": [1.0]}).to_frame()
    with pytest.raises(ValueError, match="needs the column of weights"):
        gj.predict(fit, {"x": [1.0]}, quantile=0.9)


def test_whole_weights_with_no_dispersion_are_frequencies_or_trials():
    weighted, counted = (
        gj.glm("hit ~ x", ROWS, "binomial", **{name: "whole"})
        for name in ("weights", "frequencies")
    )
    assert_allclose(weighted.cov, counted.cov)
    with pytest.warns(gj.GofjaxWarning, match="divide them by their mean"):
        assert_allclose(gj.robust(weighted).cov, gj.robust(counted).cov)
    assert weighted.n == counted.n == ROWS.whole.sum()
    table = {"dose": [0, 1, 2, 3], "dead": np.array([1, 4, 13, 18])}
    shares = gj.glm("I(dead / 20) ~ dose", table, "binomial", weights=20)
    assert_allclose(shares.cov, gj.glm("dead ~ dose", table, "binomial", trials=20).cov)


def test_a_surveys_weights_have_their_sandwich_and_no_toys():
    fit = gj.glm("hit ~ x", ROWS, "binomial", weights="w")
    chance = 1 / (1 + np.exp(-DESIGN @ fit.theta))
    bread = np.linalg.inv((DESIGN.T * W * chance * (1 - chance)) @ DESIGN)
    moves = bread @ (DESIGN.T * W * (ROWS.hit.to_numpy() - chance))
    assert_allclose(fit.cov, bread, 1e-6)
    assert_allclose(gj.robust(fit).cov, moves @ moves.T, 1e-6)
    for analysis in (gj.gof, lambda fit: gj.bootstrap(fit, kind="parametric")):
        with pytest.raises(ValueError, match="not whole numbers multiply"):
            analysis(fit)


def test_with_frequencies_gaps_and_weights_of_zero():
    gaps = ROWS.copy()
    gaps.loc[3, "w"], gaps.loc[5, "w"], gaps.loc[8, "size"] = np.nan, 0, np.nan
    both = gj.glm("size ~ x", gaps, "gamma", weights="w", frequencies="whole", nan_policy="omit")
    kept = ROWS.drop([3, 5, 8])
    written_out = gj.glm("size ~ x", kept.loc[kept.index.repeat(kept.whole)], "gamma", weights="w")
    assert_allclose(both.cov, written_out.cov, 1e-6, 1e-12)
    with pytest.raises(ValueError, match="weights is negative"):
        gj.glm("size ~ x", ROWS, "gamma", weights=W - 1)
