"""A regression's test of fit, its analysis of deviance, and plans made from it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gofjax as gj
from tests.regressions.data import classic

X, Z = np.random.default_rng(0).normal(size=(2, 300))
RATE = 3 * np.exp(X / 2)


def fitted(y, family, rows=300, **options):
    return gj.glm("y ~ x + z", {"y": y[:rows], "x": X[:rows], "z": Z[:rows]}, family, **options)


def censored_lives(rng):
    lives, limits = np.exp(X / 2) * rng.weibull(1.5, 300), rng.uniform(0, 3.5, 300)
    return fitted(np.minimum(lives, limits), "weibull", 60, censored=(lives > limits)[:60])


TRUE = {
    "logistic": lambda rng: fitted(rng.logistic(size=300) < X, "binomial", 60),
    "sparse counts": lambda rng: fitted(rng.poisson(RATE / 6), "poisson", 60),
    "quasi": lambda rng: fitted(3 * rng.poisson(RATE), "quasipoisson", 60),
    "lives": censored_lives,
}


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * (k != "logistic")) for k in TRUE]
)
def test_a_true_model_is_rejected_at_the_stated_rate(name):
    rng = np.random.default_rng(1)
    pvalues = np.array([gj.gof(TRUE[name](rng), n_resamples=99, key=i).pvalue for i in range(200)])
    low, high = stats.binom.interval(0.999, 200, 0.2)
    assert low <= np.sum(pvalues <= 0.2) <= high


@pytest.mark.parametrize(
    ("family", "draw", "finding"),
    [
        ("poisson", lambda rng: rng.poisson(RATE * rng.gamma(3, 1 / 3, 300)), "overdispersion"),
        ("poisson", lambda rng: rng.poisson(2 * RATE) * (rng.random(300) > 0.08), "extra zeros"),
        ("poisson", lambda rng: rng.poisson(RATE * np.exp(-(Z**2) / 5)), "a missing curve in z"),
        ("poisson", lambda rng: rng.poisson((5 + X + Z) ** 2), "a wrong link"),
        ("poisson", lambda rng: rng.binomial(20, np.minimum(RATE**0.2 / 2, 1)), "underdispersion"),
        ("binomial", lambda rng: rng.logistic(size=300) < Z + X**2 - 1, "a missing curve in x"),
        ("normal", lambda rng: X + rng.exponential(size=300), "a longer upper tail"),
        ("normal", lambda rng: X + rng.laplace(size=300), "heavier tails"),
    ],
)
def test_it_says_what_it_sees(family, draw, finding):
    test = gj.gof(fitted(draw(np.random.default_rng(2)), family), n_resamples=499, key=0)
    assert test.pvalue < 0.01
    assert test.findings[0] == finding
    assert finding in str(test)


@pytest.mark.parametrize(
    ("name", "fits"),
    [("quine_poisson", False), ("menarche_cloglog", False), ("birth_weight_logistic", True)],
)
def test_classic_verdicts(name, fits):
    test = gj.gof(classic(name), n_resamples=999, key=0)
    assert test.pvalue > 0.1 if fits else test.pvalue == pytest.approx(0.001)
    assert bool(test.findings) != fits


def test_frequencies_are_tested_as_their_rows():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"x": rng.integers(0, 6, 200) / 2})
    rows["y"] = rng.poisson(np.exp(rows.x / 2 - rows.x**2 / 12))
    tally = rows.value_counts().reset_index()
    long, short = (
        gj.gof(gj.glm("y ~ x", table, "poisson", **options), n_resamples=3999, key=0)
        for table, options in ((rows, {}), (tally, {"weights": "count"}))
    )
    assert_allclose(short.pvalue, long.pvalue, atol=0.08)


def test_very_many_rows_take_a_sample_start_blocks_and_the_table():
    rng = np.random.default_rng(4)
    x, rare = rng.normal(size=140_001), np.arange(140_001) < 2
    y = np.where(rare, np.arange(140_001), rng.logistic(size=140_001) < x + x**2 / 20)
    for formula, columns in (("y ~ x", [x**0, x]), ("y ~ x + rare", [x**0, x, rare])):
        fit, design = gj.glm(formula, {"y": y, "x": x, "rare": rare}, "binomial"), np.array(columns)
        p = special.expit(fit.theta @ design)
        assert_allclose(design @ (y - p), 0, atol=1e-7)
        assert_allclose(fit.cov, np.linalg.inv((design * p * (1 - p)) @ design.T), rtol=1e-8)
    test = gj.gof(fit)
    assert test.pvalue < 1e-6
    assert "which holds here" in test.method


def test_the_corrected_table_agrees_with_toys():
    fit = fitted(np.random.default_rng(5).logistic(size=300) < X / 2 + Z / 2, "binomial", 40)
    table, toys = (gj.anova(fit, method=k, n_resamples=39_999, key=0) for k in ("auto", "simulate"))
    assert table["method"].str.contains("Bartlett").all()
    assert_allclose(table["pvalue"], toys["pvalue"], rtol=0.05, atol=0.002)


def test_power_at_a_fits_own_covariates():
    fit = fitted(np.random.default_rng(6).poisson(RATE), "poisson")
    truth = {"Intercept": np.log(3), "x": 0.5, "z": 0.07}
    design = np.array([X**0, X, Z])
    variance = np.linalg.inv((design * RATE * np.exp(0.07 * Z)) @ design.T)[2, 2]
    wanted = stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, 0.07**2 / variance)
    for method in ("simulate", "asymptotic"):
        found = gj.power(fit, {"z": 0}, truth, method=method, key=0).to_frame()["power"]
        assert_allclose(found, wanted, atol=0.03)


@pytest.mark.parametrize(
    "family", ["gamma", pytest.param("negative_binomial", marks=pytest.mark.slow)]
)
def test_predictions_cover_the_mean_and_a_new_response(family):
    rng, covered = np.random.default_rng(7), []
    for _ in range(200):
        y = rng.gamma(2, RATE / 2)
        y = y if family == "gamma" else rng.poisson(y)
        band = gj.predict(fitted(y, family, 60), {"x": X[-20:], "z": Z[-20:]}, 0.8)
        mean = (band["low"] <= RATE[-20:]) & (RATE[-20:] <= band["high"])
        covered.append([mean, (band["new_low"] <= y[-20:]) & (y[-20:] <= band["new_high"])])
    mean, new = np.mean(covered, (0, 2))
    assert_allclose(mean, 0.8, atol=0.06)
    assert 0.78 < new < (0.82 if family == "gamma" else 0.92)  # whole numbers hold more


def test_a_few_failures_get_a_profile_band():
    fit = classic("fans_weibull")
    band = gj.predict(fit, {"hours": [0]}, quantile=0.1)
    life = gj.propagate(fit, lambda p: np.e ** p["Intercept"] * (-np.log(0.9)) ** (1 / p["shape"]))
    assert_allclose([band["low"][0], band["high"][0]], life.conf_int(), rtol=1e-4)
    assert gj.predict(fit, {"hours": [0]}, quantile=0.1, method="wald")["low"] > 1.1 * band["low"]


def test_a_ratio_test_agrees_with_the_analysis_of_deviance():
    fit = classic("birth_weight_logistic")
    table = gj.anova(fit)
    for term, held in (("ui", ["ui"]), ("race", [k for k in fit.names if k.startswith("race")])):
        test = gj.lr_test(fit, dict.fromkeys(held, 0))
        assert_allclose(test.pvalue, table.loc[term, "pvalue"], rtol=1e-4)
        assert "Bartlett" in test.method


def test_the_chance_of_outlasting_a_time_undoes_the_quantile():
    fit, new = classic("veteran_weibull"), {"karno": [30.0, 80.0]}
    life = gj.predict(fit, new, quantile=0.3)
    for end in ("value", "low", "high"):
        assert_allclose(gj.predict(fit, new, above=life[end][1])[end][1], 0.7, rtol=1e-4)
    counts = fitted(np.random.default_rng(8).poisson(RATE), "poisson")
    mean, some = (gj.predict(counts, above=k)["value"] for k in (None, 2))
    assert_allclose(some, stats.poisson.sf(2, mean))


def test_natural_mistakes_are_explained():
    rows = pd.DataFrame({"y": 1 * (X > Z), "x": X, "t": RATE, "status": 1 * (Z > 0)})
    for family in ("logistic", "logit"):
        with pytest.raises(ValueError, match='the "binomial" family'):
            gj.glm("y ~ x", rows, family)
    for formula, hint in (("y ~ I(x^2)", r"a power is \*\*"), ("y ~ factor(x)", r"write C\(x\)")):
        with pytest.raises(ValueError, match=hint):
            gj.glm(formula, rows, "binomial")
    with pytest.warns(gj.GofjaxWarning, match="taken as censored, and not as events"):
        gj.glm("t ~ y", rows, "weibull", censored="status")
    fit = gj.glm("y ~ x", rows, "binomial")
    with pytest.raises(TypeError, match="lr_test"):
        gj.anova(fit, fit)
    with pytest.raises(KeyError, match=r"can read are p\['Intercept'\] and p\['x'\]"):
        gj.propagate(fit, lambda p: p["dose"])


def test_each_term_gets_the_toys_that_it_needs(monkeypatch):
    monkeypatch.setattr("gofjax.batch.budget.WORK", 1e8)
    y = np.random.default_rng(9).logistic(size=300) < 4 * X
    fit = fitted(y, "binomial", 14)
    tables = [gj.anova(fit, key=key) for key in (0, 1)]
    for table in tables:
        toys = table["method"].str.extract("([0-9,]+) toys")[0].str.replace(",", "").astype(int)
        assert table["pvalue"].is_monotonic_increasing and toys.iloc[0] > toys.iloc[1]
        assert "±" in str(table) and "..." not in str(table)
    assert (tables[0]["pvalue"] != tables[1]["pvalue"]).all()
