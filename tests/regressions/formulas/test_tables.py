"""Regressions on tables as they come: labels, gaps, weights, hard designs and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import gofjax as gj
from tests.refusals import each_is_refused

rng = np.random.default_rng(3)
X, GROUP = rng.normal(size=80), rng.choice(["a", "b", "c"], 80)
ROWS = pd.DataFrame(
    {
        "x": X,
        "g": GROUP,
        "hit": 1 * (rng.logistic(size=80) < X),
        "count": rng.negative_binomial(2, 2 / (2 + np.exp(1 + X / 2))),
        "time": np.exp(X / 2) * rng.weibull(1.5, 80),
        "lost": rng.uniform(size=80) < 0.2,
        "w": rng.integers(0, 4, 80),
    }
)
MODELS = {
    "hit": ("binomial", {}),
    "count": ("zero_inflated_negative_binomial", {"fixed": {"zero": 0.05}}),
    "time": ("weibull", {"censored": "lost", "formulas": {"shape": "x"}}),
    "I(time + 1)": ("gamma", {}),
}


def fitted(response, rows=ROWS, right="x + g", **more):
    family, options = MODELS[response]
    return gj.glm(f"{response} ~ {right}", rows, family, **options | more)


def assert_same(first, second):
    assert_allclose(first.theta, second.theta, 1e-7, 1e-9)
    assert_allclose(first.cov, second.cov, 1e-6, 1e-10)
    assert_allclose(
        [first.loglik, first.bic, first.df], [second.loglik, second.bic, second.df], 1e-10
    )


@pytest.mark.parametrize("response", MODELS)
def test_frequencies_count_rows_and_gaps_are_left_out(response):
    weighted = fitted(response, frequencies="w")
    assert_same(weighted, fitted(response, ROWS.loc[ROWS.index.repeat(ROWS.w)]))
    gaps = ROWS.astype({"hit": float, "count": float, "lost": object})
    gaps.loc[3, ["hit", "count", "time"]], gaps.loc[5, "x"], gaps.loc[7, "g"] = np.nan, np.nan, None
    gaps.loc[3, "g"] = "only here"
    omitted = fitted(response, gaps, nan_policy="omit")
    assert_same(omitted, fitted(response, ROWS.drop([3, 5, 7])))
    assert list(gj.influence(omitted)["row"][:5]) == [0, 1, 2, 4, 6]
    by_row = [
        gj.robust(fit, clusters=rows.w).cov
        for fit, rows in (
            (omitted, gaps),
            (fitted(response, ROWS.drop([3, 5, 7])), ROWS.drop([3, 5, 7])),
        )
    ]
    assert_allclose(*by_row, 1e-6, 1e-10)


def test_every_way_to_write_a_binomial():
    plain = fitted("hit", right="g")
    for column in (
        ROWS.hit == 1,
        ROWS.hit.map({0: "no", 1: "yes"}),
        pd.Categorical.from_codes(ROWS.hit, ["well", "ill"]),
    ):
        assert_same(fitted("hit", ROWS.assign(hit=column), "g"), plain)
    assert "are 'ill'" in str(fitted("hit", ROWS.assign(hit=column), "g"))
    assert_same(gj.glm("I(hit == 'ill') ~ g", ROWS.assign(hit=column), "binomial"), plain)
    counts = ROWS.groupby("g").hit.agg(["sum", "size", "mean"]).reset_index()
    for response in ("sum", "mean"):
        grouped = gj.glm(f"{response} ~ g", counts, "binomial", trials="size")
        assert_allclose(
            [grouped.theta, grouped.flat_stderr], [plain.theta, plain.flat_stderr], 1e-9
        )


def test_exposure_is_an_offset_and_predictions_take_it_from_the_table():
    fit = gj.glm("count ~ x", ROWS, "poisson", exposure="time")
    assert_same(fit, gj.glm("count ~ x", ROWS, "poisson", offset=np.log(ROWS.time)))
    rate, twice = (gj.predict(fit, {"x": [0.0]} | more) for more in ({}, {"time": [2.0]}))
    assert_allclose([rate.value, twice.value / 2], np.exp(fit.params["Intercept"]))
    assert "exposure of 1" in rate.facts["value"]


@given(st.floats(-8, 8), st.floats(-4, 4))
@example(0, 4.3)
def test_units_and_origins_do_not_matter(power, shift):
    plain = gj.glm("count ~ x + I(x**2)", ROWS, "negative_binomial")
    moved = ROWS.assign(x=(X + 10**shift / 3) * 10**power)
    fit = gj.glm("count ~ x + I(x**2)", moved, "negative_binomial")
    assert_allclose(fit.loglik, plain.loglik, 1e-9)
    assert_allclose(fit.params["I(x ** 2)"] * 10 ** (2 * power), plain.params["I(x ** 2)"], 1e-5)
    assert_allclose(fit.stderr["I(x ** 2)"] * 10 ** (2 * power), plain.stderr["I(x ** 2)"], 1e-3)


def test_a_family_of_ones_own():
    def log_pdf(y, scale, shape):
        return jnp.log(shape / scale) + (shape - 1) * jnp.log(y / scale) - (y / scale) ** shape

    limits = dict.fromkeys(("scale", "shape"), (0, None))
    own = gj.custom_family(
        log_pdf, [1, 1], support=(0, None), bounds=limits,
        cdf=lambda y, scale, shape: -jnp.expm1(-((y / scale) ** shape)),
    )  # fmt: skip
    ours, theirs = (
        gj.glm("time ~ x", ROWS, family, censored="lost") for family in (own, "weibull")
    )
    assert_same(ours, theirs)
    assert_allclose(
        *(
            gj.predict(fit, {"x": [1]}, quantile=0.2, method="profile").to_frame()
            for fit in (ours, theirs)
        ),
        1e-6,
    )
    tests = [gj.gof(fit, n_resamples=399) for fit in (ours, theirs)]
    assert abs(tests[0].pvalue - tests[1].pvalue) < 0.2


@pytest.mark.parametrize(
    "family", ["student_t", "gumbel", "gev", "laplace", "exponential", "geometric", "gpd"]
)
def test_any_built_in_family(family):
    law = gj.family(family)
    truth = {
        "df": 4,
        "loc": 100 + 3 * X,
        "scale": np.exp(X / 2) if family == "gpd" else 2,
        "shape": 0.1,
    }
    truth |= {"rate": np.exp(-X), "p": special.expit(X)}
    slope = {"exponential": 1, "geometric": 1, "gpd": 0.5}.get(family, 3)
    y = law.sample(1, {k: truth[k] for k in law.limits}, 80)
    fit = gj.glm("y ~ x", {"x": X, "y": y}, family)
    assert abs(fit.params["x"] - slope) < 3 * fit.stderr["x"] < 1.5
    found = gj.predict(fit, {"x": [0.0]}).to_frame().iloc[0]
    assert found.new_low < found.low < found.value < found.high < found.new_high


def test_zero_truncated_counts():
    rows = ROWS.query("count > 0")
    fit = gj.glm("count ~ x", rows, gj.truncated("poisson", 1))
    rate = np.exp(fit.params["Intercept"] + fit.params["x"] * rows.x)
    assert_allclose(
        fit.loglik, np.sum(stats.poisson.logpmf(rows["count"], rate) - np.log1p(-np.exp(-rate)))
    )
    assert_allclose(gj.predict(fit).value.sum(), rows["count"].sum())


def test_a_factor_of_300_levels():
    level = np.repeat(np.arange(300), 8)
    y = np.random.default_rng(0).poisson(5 + level % 7)
    fit = gj.glm("y ~ C(level) - 1", {"y": y, "level": level}, "poisson")
    sums = np.bincount(level, y)
    assert_allclose([fit.theta, fit.flat_stderr], [np.log(sums / 8), sums**-0.5], 1e-9)


def test_aliased_terms_are_named():
    with pytest.warns(gj.GofjaxWarning, match="cannot determine x and twice"):
        fit = fitted("hit", ROWS.assign(twice=2 * X), "x + g + twice")
    assert_allclose(fit.stderr["g[T.b]"], fitted("hit").stderr["g[T.b]"], 1e-7)
    assert list(gj.anova(fit, 1, method="asymptotic").df) == [1, 2, 0]


@pytest.mark.parametrize(
    ("formula", "family", "change", "words"),
    [
        ("hit ~ time + x + g", "binomial", {"hit": 1 * (X > 0.2)}, "separated: x predicts 80 rows"),
        ("hit ~ x + time + g", "binomial", {"hit": 1 * (X > ROWS.time - 1)}, "x and time together"),
        (
            "hit ~ x + g",
            "binomial",
            {"hit": ROWS.hit * (GROUP != "b")},
            r"g\[T.b\] predicts 2\d rows",
        ),
        ("hit ~ x + g", "binomial", {"hit": ROWS.hit * (GROUP != "a")}, "separated: g predicts"),
        (
            "count ~ x + g",
            "poisson",
            {"count": ROWS["count"] * (GROUP != "c")},
            r"g\[T.c\] predicts",
        ),
        ("time ~ x + g", "weibull", {"lost": ROWS.lost | (GROUP == "c")}, r"g\[T.c\] predicts"),
        ("hit ~ x", "binomial", {"hit": 0}, "Intercept predicts 80"),
    ],
)
def test_separation_names_its_terms(formula, family, change, words, tmp_path):
    rows, options = ROWS.assign(**change), {"censored": "lost"} if family == "weibull" else {}
    with pytest.warns(gj.GofjaxWarning, match=words):
        fit = gj.glm(formula, rows, family, **options)
    assert fit.status == gj.Status.NO_FINITE_OPTIMUM
    with pytest.raises(ValueError, match=words):
        gj.posterior(fit)
    assert np.isnan(gj.predict(fit)["low"]).any()
    gj.save(fit, tmp_path / "fit")
    assert str(gj.load(tmp_path / "fit")) == str(fit)
    assert np.isfinite(gj.anova(fit, method="asymptotic").statistic).all()
    penalty = lambda p: -sum(v**2 for k, v in p.items() if k != "shape") / 8  # noqa: E731
    assert gj.glm(formula, rows, family, log_prior=penalty, **options).success


def test_responses_may_be_traced():
    likelihood = gj.covariates("x + g", ROWS, "gamma")

    def slope(y):
        return gj.fit(likelihood, y).params["x"]

    y, step = ROWS.time.to_numpy(), 1e-5 * np.eye(80)[4]
    assert_allclose(jax.grad(slope)(y)[4], (slope(y + step) - slope(y - step)) / 2e-5, 1e-5)
    fits = gj.fit_many(lambda y: gj.fit(likelihood, y), [y, y**2])
    assert_allclose(fits.stderr["x"][1], gj.fit(likelihood, y**2).stderr["x"], 1e-4)


def call(formula="hit ~ x", family="binomial", rows=ROWS, **options):
    return lambda: gj.glm(formula, rows, family, **options)


def hits():
    return fitted("hit")


test_refusals = each_is_refused(
    {
        "needs a response": call("x + g"),
        "two labels, and g has 3": call("g ~ x"),
        "holds labels, which only": call("g ~ x", "poisson"),
        "counts of successes with trials=": call("count ~ x"),
        'use the "beta" family': call("I(1 / (1 + time)) ~ x"),
        "Give a binomial's trials with trials=": call("hit + count ~ x"),
        "more than its trials": call("count ~ x", trials=2),
        "give the counts and exposure=": call("time ~ x", "poisson"),
        "at an end of its support in rows": call("count ~ x", "gamma"),
        "outside the support": call("x ~ g", "weibull"),
        "Give gj.glm offset= or exposure=": call("count ~ x + offset(log(time))", "poisson"),
        'formulas={"zero": "x"}': call("count ~ x | g", "zero_inflated_poisson"),
        "which are zero": call("count ~ x", "zero_inflated_poisson", formulas={"p": "x"}),
        "must be one of 'logit', 'probit'": call(link="sqrt"),
        "trials is for the binomial": call("count ~ x", "poisson", trials="w"),
        'needs link="log"': call(exposure="time"),
        "exposure is not positive in row": call("count ~ x", "poisson", exposure="w"),
        "Frequencies are how many times": call(frequencies="time"),
        "lacks the column girls": call(trials="girls"),
        "log(w) is infinite in rows": call("hit ~ log(w)"),
        "x is missing in row 2 (": call(rows=ROWS.assign(x=ROWS.x.mask(ROWS.index == 2))),
        "hit is NaN in row 2 (": call(rows=ROWS.assign(hit=ROWS.hit.mask(ROWS.index == 2))),
        "different orders": call(weights=ROWS.w[::-1]),
        "both a column and a parameter": call("time ~ shape", "gamma", ROWS.assign(shape=X)),
        "has no regression": call("time ~ x", "pareto"),
        "censored responses need": call("count ~ x", "quasipoisson", censored="lost"),
        "only the covariates": lambda: gj.covariates("hit ~ x", ROWS, "binomial"),
        "says nothing of the fit": lambda: gj.gof(hits(), "deviance"),
        "a sum of squares tests nothing": lambda: gj.gof(fitted("I(time + 1)"), "pearson"),
        "nothing to test": lambda: gj.gof(fitted("hit", right="g")),
        "a level that was not fitted": lambda: gj.predict(hits(), {"x": 0, "g": "z"}),
        "has no pearson residual": lambda: gj.residuals(fitted("time"), "pearson"),
        "cannot draw data": lambda: gj.bootstrap(
            gj.glm("count ~ x", ROWS, "quasipoisson"), kind="parametric"
        ),
        "not the log of a ratio": lambda: gj.regression(fitted("hit", link="probit"), ratios=True),
    }
)
