import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from tests.reference import CONC, RATE, digits, hard_case, load, path, r_answer, table

LINEAR = (
    "Filip Longley NoInt1 NoInt2 Norris Pontius Wampler1 Wampler2 Wampler3 "
    "Wampler4 Wampler5".split()
)
ANOVA = ["AtmWtAg", "SiRstv", *(f"SmLs0{i}" for i in range(1, 10))]


@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear(name):
    case = load("nist/linear.json")[name]
    x = np.array(case["x"])
    design = x if x.ndim == 2 else x[:, None] ** np.arange(1, case["degree"] + 1)
    design = np.column_stack([np.ones(len(x)), design]) if case["intercept"] else design
    fit = gj.linear_fit(design, case["y"])
    assert fit.success and fit.rank == design.shape[1]
    assert digits(fit.params, case["certified"]) >= (5 if name == "Wampler5" else 7)
    assert digits(fit.stderr, case["certified_sd"]) >= 7
    assert (
        digits([fit.r_squared, gj.regression(fit).ssm], [case["r_squared"], case["ss_model"]]) >= 7
    )


@pytest.mark.parametrize("name", ANOVA)
def test_nist_anova(name):
    case = load("nist/anova.json")[name]
    group, y = np.loadtxt(path(f"nist/{case['file']}"), skiprows=60).T
    fit = gj.ols("y ~ C(group)", {"y": y, "group": group})
    found = gj.anova(fit)
    assert list(found.df) == [case["df_between"], case["df_within"]]
    assert_allclose(
        [*found.sum_sq, found.F.iloc[0], fit.r_squared, fit.scale],
        [case[k] for k in ("ss_between", "ss_within", "f", "r_squared", "residual_sd")],
        rtol=max(10 * case["float64_input_error"], 1e-12),
    )


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("cars", "dist ~ speed"),
        ("plant_growth", "weight ~ group"),
        ("tooth_growth", "len ~ supp * C(dose)"),
    ],
)
def test_r_answers(name, formula):
    answer, fit = r_answer(f"{name}_lm"), gj.ols(formula, table(name))
    summary, sums = gj.regression(fit), gj.anova(fit)
    for ours, theirs in (("estimate", "estimate"), ("stderr", "se"), ("t", "t"), ("pvalue", "p")):
        assert_allclose(summary[ours], answer[theirs])
    assert_allclose(list(gj.conf_int(fit).values()), answer["confint95"])
    assert_allclose(
        [
            summary.adjusted_r_squared,
            summary.f_statistic,
            summary.f_pvalue,
            fit.loglik,
            fit.aic,
            fit.bic,
        ],
        [answer[k] for k in ("adj_r_squared", "f", "f_p", "loglik", "aic", "bic")],
    )
    assert_allclose(summary.sst, summary.ssm + summary.sse)
    assert_allclose(sums.sum_sq, answer["anova_type1"]["ss"])
    assert_allclose(sums.pvalue[:-1], answer["anova_type1"]["p"][:-1])
    assert "overall F" in repr(summary) and f"{answer['t'][1]:.2f}" in repr(fit)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_moores_unbalanced_design(kind):
    answer = r_answer("moore_anova")[f"type{kind}"]
    found = gj.anova(gj.ols("conformity ~ fcategory * partner_status", table("moore")), type=kind)
    assert list(found.index) == [*answer["term"][-4:-1], "Residual"]
    assert list(found.columns) == ["df", "sum_sq", "mean_sq", "F", "pvalue"]
    assert_allclose(found.sum_sq, answer["ss"][-4:])
    assert_allclose(found.pvalue[:-1], answer["p"][-4:-1])


def test_lack_of_fit_between_formulas():
    cars, answer = table("cars"), r_answer("cars_lm")["lack_of_fit"]
    test = gj.lr_test(gj.ols("dist ~ C(speed)", cars), gj.ols("dist ~ speed", cars))
    assert_allclose(
        [test.statistic, test.df, test.error_df, test.pvalue],
        [answer["f"], *answer["df"], answer["p"]],
    )
    with pytest.raises(ValueError, match="not nested"):
        gj.lr_test(gj.ols("dist ~ speed + I(speed**2)", cars), gj.ols("dist ~ np.sin(speed)", cars))


def test_one_regressor_ties_f_to_t_and_r_squared_to_r():
    fit = gj.ols("rate ~ conc", pl.DataFrame({"rate": RATE, "conc": CONC}))
    summary, line = gj.regression(fit), stats.linregress(CONC, RATE)
    assert_allclose(
        [summary.f_statistic, summary.r_squared], [summary["t"][1] ** 2, line.rvalue**2]
    )
    for test in (gj.lr_test, gj.score_test, gj.wald_test):
        assert_allclose(test(fit, {"conc": 0}).statistic, summary.f_statistic)
        assert_allclose(test(fit, {"conc": 0}, alternative="greater").pvalue, line.pvalue / 2)
    assert_allclose(gj.predict(fit, {"conc": [2.0]}).value, line.intercept + 2 * line.slope)
    assert_allclose(gj.r_squared(RATE, gj.predict(fit).value), fit.r_squared)
    assert gj.r_squared(RATE, RATE[::-1]) < 0


def test_weights_influence_and_robust_errors():
    design, weights = np.column_stack([np.ones(12), CONC]), np.arange(12.0)
    fit = gj.linear_fit(design, RATE, weights=weights)
    x, y = (design * np.sqrt(weights)[:, None])[1:], (RATE * np.sqrt(weights))[1:]
    best, bread = np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
    residuals, leverage = y - x @ best, np.diag(x @ bread @ x.T)
    assert (fit.n, fit.df) == (11, 9)
    assert_allclose(fit.cov, bread * (residuals @ residuals) / 9)
    assert_allclose(gj.sandwich(fit), bread @ (x.T * (residuals / (1 - leverage)) ** 2) @ x @ bread)
    found = gj.influence(fit)
    assert_allclose(found["leverage"], leverage)
    _, (squares,), *_ = np.linalg.lstsq(x[1:], y[1:])
    assert_allclose(
        found["studentized"][0], residuals[0] / np.sqrt(squares / 8 * (1 - leverage[0]))
    )
    batch = jax.vmap(lambda w: gj.linear_fit(design, RATE, weights=w))(
        np.stack([weights, weights + 1])
    )
    assert list(batch.df) == [9, 10]
    assert_allclose(batch.stderr[0], fit.stderr)
    assert_allclose(gj.bootstrap(fit, kind="parametric").stderr, fit.stderr, rtol=0.03)


def test_aliased_terms_are_named():
    with pytest.warns(gj.GofjaxWarning, match="x and twice"):
        fit = gj.ols("y ~ x + twice", {"y": RATE, "x": CONC, "twice": 2 * CONC})
    assert fit.df == 10 and np.isfinite(fit.stderr["Intercept"])
    assert list(gj.anova(fit).df) == [1, 0, 10]


def test_timestamps():
    given, answer = hard_case("R25")
    summary = gj.regression(gj.ols("y ~ x", {"x": given["x"], "y": given["y"]}))
    assert_allclose(
        [summary["estimate"], summary["stderr"], summary["pvalue"]],
        [answer[k] for k in ("coef", "stderr", "pvalues")],
        rtol=1e-7,
    )


@pytest.mark.parametrize(("y", "coef"), [("y", "coef"), ("y_constant", "coef_y_constant")])
def test_a_perfect_fit_tests_nothing(y, coef):
    given, answer = hard_case("R27")
    fit = gj.ols(f"{y} ~ x + z", {k: v for k, v in given.items() if k != "model"})
    assert fit.success and "zero residual" in repr(fit)
    assert_allclose(fit.theta, answer[coef], atol=1e-10)
    assert np.isnan(gj.regression(fit)["pvalue"]).all() and np.isnan(fit.r_squared) == (
        y == "y_constant"
    )
    with pytest.raises(ValueError, match="exact"):
        gj.wald_test(fit, {"z": 0})


def test_too_few_rows():
    with pytest.raises(ValueError, match=r"3 independent.* 4 free"):
        gj.linear_fit(np.vander([1, 2, 3], 4), [2.1, 3.9, 8.2])


def test_fits_on_different_rows_are_refused():
    given, answer = hard_case("R29")
    rows = pd.DataFrame({k: np.array(given[k], float) for k in "xyz"})
    with pytest.raises(ValueError, match="z is missing in rows 1, 6, 9 and 14"):
        gj.ols("y ~ x + z", rows)
    wide = gj.ols("y ~ x + z", rows, nan_policy="omit")
    with pytest.raises(ValueError, match="12 rows and null used 16"):
        gj.lr_test(wide, gj.ols("y ~ x", rows))
    with pytest.raises(ValueError, match="different rows"):
        gj.lr_test(wide, gj.ols("y ~ x", rows[:12]))
    narrow = gj.ols("y ~ x", rows.dropna())
    assert_allclose(
        gj.lr_test(wide, narrow).pvalue, answer["on_common_rows"]["f_pvalue"], rtol=1e-8
    )
    assert_allclose(2 * (wide.loglik - narrow.loglik), answer["on_common_rows"]["lr"], rtol=1e-8)
