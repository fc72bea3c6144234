"""Against R 4: glm, survival's survreg, MASS and pscl."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import gofjax as gj
from tests.reference import regression_answer, table
from tests.regressions.data import classic


@pytest.mark.parametrize(
    "name",
    "birth_weight_logistic menarche_probit menarche_cloglog insurance_poisson quine_poisson "
    "quine_negative_binomial trees_gamma".split(),
)
def test_classical_families(name):
    fit, answer = classic(name), regression_answer(name)
    size, summary = len(answer["estimate"]), gj.regression(fit)
    assert_allclose(fit.theta[:size], answer["estimate"], 1e-8)
    assert_allclose(fit.flat_stderr[:size], answer["se"], 1e-7)
    assert_allclose(fit.loglik, answer.get("loglik_at_shape_ml", answer["loglik"]), 1e-11)
    assert_allclose(fit.aic, answer["aic"], 2e-7)
    assert (fit.n, fit.df, summary.df_residual) == (answer["n"], *[answer["df_residual"]] * 2)
    for kind in ("deviance", "pearson"):
        assert_allclose(
            [getattr(summary, kind), np.sum(gj.residuals(fit, kind) ** 2)], answer[kind], 1e-7
        )
    if "drop_one" in answer:
        found, wanted = gj.anova(fit, method="asymptotic"), answer["drop_one"]
        assert list(found.index) == wanted["term"] and list(found.df) == wanted["df"]
        assert_allclose([found.statistic, found.pvalue], [wanted["statistic"], wanted["p"]], 1e-8)


def test_other_parameters_and_errors():
    fit, answer = classic("quine_negative_binomial"), regression_answer("quine_negative_binomial")
    assert_allclose(fit.params["dispersion"], answer["dispersion"], 1e-9)
    assert_allclose(
        classic("trees_gamma").params["shape"], regression_answer("trees_gamma")["shape_ml"], 1e-9
    )
    robust = gj.robust(classic("birth_weight_logistic"))
    assert_allclose(robust.flat_stderr, regression_answer("birth_weight_logistic")["se_hc0"], 1e-8)


def test_quasi_families():
    fit = classic("quine_quasi")
    assert_allclose(fit.flat_stderr, regression_answer("quine_poisson")["se_quasi"], 1e-8)
    assert np.isnan([fit.loglik, fit.aic]).all()
    assert_allclose(gj.anova(fit).statistic, [12.6715848, 1.09396692, 12.7839199, 3.47828325], 1e-8)
    in_order = [0.00029524116, 0.259420357, 0.0207548985, 0.0642876037]
    assert_allclose(gj.anova(fit, type=1).pvalue, in_order, 1e-7)
    narrow = gj.glm("days ~ ethnicity + sex + age", table("quine"), "quasipoisson")
    for null in (narrow, {"learner[T.SL]": 0}):
        assert_allclose(gj.lr_test(fit, null).pvalue, in_order[-1], 1e-7)
    shares = table("menarche").eval("share = reached / girls")
    fit = gj.glm("share ~ age", shares, "quasibinomial", trials="girls")
    assert_allclose(
        [*fit.theta, *fit.flat_stderr], [-21.2263949, 1.63196835, 0.751512875, 0.0574865463], 1e-7
    )


def test_zero_inflation_with_a_formula():
    fit, answer = (
        classic("biochemists_zero_inflated"),
        regression_answer("biochemists_zero_inflated"),
    )
    assert fit.names[-2:] == ("zero:Intercept", "zero:mentor")
    assert_allclose(fit.theta, answer["estimate"], 1e-6)
    assert_allclose(fit.flat_stderr, answer["se"], 3e-4)  # pscl's Hessian is by differences
    assert_allclose(fit.loglik, answer["loglik"], 1e-11)


@pytest.mark.parametrize(("name", "sign"), [("veteran_lognormal", 1), ("fans_weibull", -1)])
def test_censored_lifetimes(name, sign):
    fit, answer = classic(name), regression_answer(name)
    assert_allclose([*fit.theta[:-1], sign * np.log(fit.theta[-1])], answer["estimate"], 1e-8)
    assert_allclose(
        [*fit.flat_stderr[:-1], fit.flat_stderr[-1] / fit.theta[-1]], answer["se"], 1e-7
    )
    assert_allclose(fit.loglik, answer["loglik"], 1e-11)


@pytest.mark.parametrize(
    ("family", "power", "wanted"),
    [
        (
            "weibull",
            -1,
            [2.64471612, 0.034985792, 1.02248473, 0.295614722, 0.00482079741, -726.036073],
        ),
        (
            "loglogistic",
            -1,
            [1.86020367, 0.039506623, 0.620106142, 0.2854695, 0.00455274176, -720.177896],
        ),
        ("normal", 1, [-68.5474279, 3.41529434, 147.910151, 39.7083096, 0.64784751, -826.079876]),
    ],
)
def test_other_censored_families(family, power, wanted):
    rows = table("veteran").eval("alive = 1 - event")
    fit = gj.glm("time ~ karno", rows, family, censored="alive")
    assert_allclose(
        [*fit.theta[:2], fit.theta[2] ** power, *fit.flat_stderr[:2], fit.loglik], wanted, 1e-7
    )


def test_lifetimes_known_only_by_month():
    rows = table("veteran").eval("start = 30 * (time // 30)").query("start > 0 or event == 1")
    rows = rows.assign(end=np.where(rows.event, rows.start + 30, np.inf))
    fit = gj.glm("end ~ karno", rows, "weibull", lower="start")
    wanted = [2.48571319, 0.0368804968, 1.08212849, -288.928479]
    assert_allclose([*fit.theta[:2], 1 / fit.theta[2], fit.loglik], wanted, 1e-8)
    assert "cannot be simulated" in gj.gof(fit).method


def test_other_families_and_links():
    summary = gj.regression(gj.glm("volume ~ log(girth)", table("trees"), "inverse_gaussian"))
    wanted = [[-2.396002, 2.2196947], [0.234948344, 0.0956779068], [-10.1979948, 23.1996578]]
    assert_allclose([summary[k][:2] for k in ("estimate", "stderr", "t")], wanted, 1e-7)
    fit = gj.glm("volume ~ girth", table("trees"), "Gamma", link="inverse")
    wanted = [0.0963394379, -0.00425596717, 0.00515853868, 0.000297196841]
    assert_allclose([*fit.theta[:2], *fit.flat_stderr[:2]], wanted, 1e-7)


def test_the_normal_family_is_least_squares():
    rows, new = table("tooth_growth"), {"dose": [0.7, 3.0], "supp": ["OJ", "VC"]}
    rows.columns = ["length", "supp", "dose"]
    ours, theirs = (
        gj.glm("length ~ dose * supp", rows, "gaussian"),
        gj.ols("length ~ dose * supp", rows),
    )
    assert_allclose(ours.flat_stderr[:4], theirs.flat_stderr, 1e-9)
    assert_allclose(gj.conf_int(ours)["dose"], gj.conf_int(theirs)["dose"], 1e-6)
    for type in (1, 2, 3):
        assert_allclose(gj.anova(ours, type), gj.anova(theirs, type), 1e-8)
    for analysis in (gj.influence, lambda fit: gj.predict(fit, new)):
        assert_allclose(analysis(ours).to_frame(), analysis(theirs).to_frame(), 1e-7)


def test_beta_regression_with_a_formula_for_its_precision():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)

    def law(b):
        mean, precision = special.expit(b[0] + b[1] * x), np.exp(b[2] + b[3] * x)
        return stats.beta(mean * precision, (1 - mean) * precision)

    y = law([0.3, 0.8, 3, -0.5]).rvs(random_state=rng)
    best = optimize.minimize(lambda b: -law(b).logpdf(y).sum(), [0, 0, 1, 0], method="BFGS")
    fit = gj.glm("y ~ x", {"x": x, "y": y}, "beta", formulas={"precision": "~ x"})
    assert_allclose(fit.theta, best.x, 1e-5)
    assert_allclose(fit.loglik, -best.fun, 1e-10)


def test_influence():
    names = ("leverage", "standardized", "studentized", "cooks_distance")
    for name, wanted in {
        "birth_weight_logistic": [0.103485314, -0.94938148, -0.930331964, 0.00801245779],
        "trees_gamma": [0.151379881, 0.260368225, 0.253738733, 0.00408289311],
    }.items():
        assert_allclose([gj.influence(classic(name))[k][0] for k in names], wanted, 1e-7)
    found = gj.residuals(classic("veteran_weibull"), "deviance")[[0, 1, 9]]
    assert_allclose(found, [-0.424623029, 1.0641856, 1.11367972], 1e-7)


def test_predictions_and_ratios():
    fit, ends = classic("birth_weight_logistic"), ("value", "low", "high")
    found = gj.predict(fit, {"age": 25, "lwt": 120, "race": "white", "smoke": 1, "ht": 0, "ui": 0})
    assert_allclose([found[k][0] for k in ends], [0.279731723, 0.175084276, 0.415427748], 1e-8)
    summary = gj.regression(fit, ratios=True)
    assert "odds ratio" in summary.facts["ratio"]
    # R interpolates its profile.
    profile = gj.conf_int(fit, names="smoke", method="profile")["smoke"]
    assert_allclose(np.exp(profile), [1.30965255, 6.19315404], 1e-4)
    # By default each end is where the test, with its correction for a small sample, gives 5%.
    for end in ends[1:]:
        null = {"smoke": np.log(summary.row(term="smoke")[end])}
        assert_allclose(gj.lr_test(fit, null).pvalue, 0.05, 1e-5)
    found = gj.predict(classic("veteran_weibull"), {"karno": [60]}, quantile=0.1, method="wald")
    assert_allclose([found[k][0] for k in ends], [11.5063311, 7.80830373, 16.9557513], 1e-7)

    answer = regression_answer("fans_weibull")
    found = gj.predict(classic("fans_weibull"), {}, quantile=0.1, method="profile")
    assert_allclose(
        [found[k][0] for k in ends], [answer["quantile_10"], *answer["quantile_10_profile95"]], 1e-6
    )


@pytest.mark.parametrize(
    ("type", "wanted"),
    [
        (1, [5.9813271, 5.43157858, 8.24443307, 2.40323897]),
        (2, [4.2063554, 9.32599325, 8.24443307, 2.40323897]),
        (3, [4.2063554, 8.7352911, 6.14043877, 2.40323897]),
    ],
)
def test_three_types_of_analysis_of_deviance(type, wanted):
    fit = gj.glm("low ~ lwt + race * smoke", table("birth_weight"), "binomial")
    assert_allclose(gj.anova(fit, type, method="asymptotic").statistic, wanted, 1e-7)
    robust = gj.anova(gj.robust(fit), type)
    assert_allclose(
        robust.pvalue["lwt"], gj.wald_test(gj.robust(fit), {"lwt": 0}).pvalue, 1e-6
    ) if type > 1 else None
    assert list(robust.df) == [1, 2, 1, 2]
