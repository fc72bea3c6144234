"""Every analysis, reduced to a few figures that do not depend on how the model was said.

A figure is a number, or a pair of a number and its Monte Carlo error.
"""

import dataclasses
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import gofjax as gj
from gofjax.engine.base.shell import require_direct
from tests.inference.intervals.edges import assert_on_the_edge

DRAWS = 2000
LBFGS = optax.lbfgs()


@dataclasses.dataclass(frozen=True)
class Analysis:
    """It must answer for a case that has `needs`. A form may lose what it `uses`."""

    run: Callable
    needs: str
    uses: str


ANALYSES = {}


def analysis(needs="", uses=""):
    def register(run):
        ANALYSES[run.__name__] = Analysis(run, needs, f"{needs} {uses}")
        return run

    return register


def null(s):
    return {s.name: s.truth[s.name]}


def spread(s, draws):
    error = s.pick(draws.stderr)
    return error, error / DRAWS**0.5


def pvalue(test):
    return test.pvalue, 0.5 / DRAWS**0.5


def direction(s, fit):
    return np.eye(len(fit.names))[fit.names.index(s.name)]


def draws_something(plot, *args, **options):
    plt.switch_backend("agg")
    try:
        return np.ravel(plot(*args, **options))[0].has_data()
    finally:
        plt.close("all")


def estimate_in(s, fit):
    return {"estimate": s.pick(fit.params), "error": s.pick(fit.stderr)}


@analysis()
def estimate(s, fit):
    figures = {name: getattr(fit, name) for name in ("n", "df", "chi2", "loglik")}
    return estimate_in(s, fit) | figures


@analysis(uses="host")
def output(s, fit):
    assert draws_something(gj.plot, fit)
    with tempfile.TemporaryDirectory() as folder:
        gj.save(fit, Path(folder, "fit"))
        loaded = gj.load(Path(folder, "fit"))
    assert str(loaded) == str(fit) and loaded.to_json() == fit.to_json()
    assert json.loads(fit.to_json())["success"] and s.name in set(fit.to_frame()["parameter"])
    return estimate_in(s, loaded)


@analysis(uses="host batch")
def many(s, fit):
    return estimate_in(s, gj.fit_many(s.fit, [s.y] * 3)[1])


def estimate_by(s, **how):
    return {} if callable(s.build(s.y)) else estimate_in(s, s.fit(**how))


@analysis("moments", "sole host")
def moments(s, fit):
    return estimate_by(s, method="moments")


@analysis("binned", "sole")
def minimum_chi2(s, fit):
    return estimate_by(s, method="min_chi2")


@analysis(uses="host")
def external_solver(s, fit):
    return estimate_by(s, solver=LBFGS)


@analysis("law")
def one_step(s, fit):
    return estimate_in(s, gj.one_step(fit))


@analysis("law")
def information(s, fit):
    first = direction(s, fit)
    return {
        "score": first @ gj.score(fit, null(s)) * s.unit,
        "diagonal": first @ gj.information_diagonal(fit) * s.unit**2,
        "variance": first @ gj.information_solve(fit, first) / s.unit**2,
        "observed": first @ gj.fisher_information(fit) @ first * s.unit**2,
        "product": first @ gj.information_product(fit, first) * s.unit**2,
    }


@analysis("law expected")
def expected_information(s, fit):
    i = fit.names.index(s.name)
    value = gj.fisher_information(fit, "expected", n_resamples=DRAWS)[i, i] * s.unit**2
    # With no formula it is a mean over draws of rows, whose curvatures vary by about their size.
    return {"expected": (value, ("expected" not in s.case.has) * value / (DRAWS * fit.n) ** 0.5)}


@analysis("cases")
def robust(s, fit):
    first = direction(s, fit)
    assert np.shape(gj.scores(fit))[1:] == first.shape
    return {
        "error": s.pick(gj.robust(fit, "HC0").stderr),
        "variance": first @ gj.sandwich(fit, "HC0") @ first / s.unit**2,
        # Rows with no design share their own term's mean information, which a split changes.
        "reduced_bias": (s.pick(gj.conf_int(gj.robust(fit, "CR2"))), s.pick(fit.stderr) / fit.n**2),
    }


@analysis("law")
def profile(s, fit):
    return {"interval": s.pick(gj.conf_int(fit, method="profile"))}


@analysis()
def default_interval(s, fit):
    """Its toys have a Monte Carlo error, and under a transform a formula stands in for them."""
    found = gj.conf_int(fit)
    own = s.pick(found)
    derived = gj.propagate(fit, lambda p: s.pick(p) ** 3).conf_int()
    printed = f"{found} {derived}"
    calibrated = "calibrated" in printed or "toys at each end" in printed
    error = 0.01 * (own[1] - own[0]) if calibrated else 0
    return {"interval": (own, error), "derived": (jnp.cbrt(derived), error)}


@analysis("law", "host")
def interval_inverts_the_test(s, fit):
    require_direct("This check", fit)
    ends = gj.conf_int(fit, names=s.name)[s.name]
    for end in ends:
        assert_on_the_edge(fit, s.name, end)
    return {"tested": len(ends)}


@analysis("linear", "host one_regression")
def anova_is_the_ratio_test(s, fit):
    term = gj.anova(fit, 3).pvalue.iloc[0]
    test = gj.lr_test(fit, {s.name: 0})
    if test.pvalue_stderr is None:
        np.testing.assert_allclose(term, test.pvalue, rtol=1e-5)
    else:
        assert abs(term - test.pvalue) < 4 * np.sqrt(test.pvalue / 1999) + 1 / 1999
    return {"tested": 1}


@analysis("law", "host")
def region(s, fit):
    assert draws_something(gj.plot_profiles, fit, names=[s.name])
    return {"delta": gj.region(fit, [s.name], points=2 * len(fit.names)).delta_chi2(null(s))}


@analysis("law")
def scan(s, fit):
    return {"delta": gj.scan(fit, {s.name: s.truth[s.name] * np.array([0.97, 1.02])}).delta_chi2}


@analysis()
def propagation(s, fit):
    posterior = gj.transform(gj.posterior(fit, DRAWS), s.pick).stderr
    return {
        "delta": gj.propagate(fit, lambda p: s.pick(p) ** 2).stderr,
        "posterior": (posterior, posterior / DRAWS**0.5),
    }


@analysis("law", "host")
def sampling(s, fit):
    draws = gj.posterior(fit, DRAWS, method="nuts", chains=2, warmup=200)
    error = s.pick(draws.stderr)
    return {"error": (error, 2 * error / DRAWS**0.5)}  # allowing for correlated draws


@analysis("law cases", "host")
def comparisons(s, fit):
    intervals = gj.compare_intervals(fit, methods=("wald", "percentile"), n_resamples=DRAWS)
    routes = gj.compare_propagation(fit, s.pick, n_resamples=DRAWS)
    return {
        "low": intervals.row(parameter=s.name, method="wald")["low"] / s.unit,
        "error": routes.row(method="delta")["stderr"],
    }


@analysis("cases")
def cases(s, fit):
    draws = gj.bootstrap(fit, DRAWS, kind="cases")
    low = s.pick(draws.conf_int(0.8, "bca"))[0]
    default, error = s.pick(draws.conf_int(0.8))[0], 3 * spread(s, draws)[1]
    return {"cases_error": spread(s, draws), "bca_low": (low, error), "low": (default, error)}


@analysis("draws")
def parametric(s, fit):
    draws = gj.bootstrap(fit, DRAWS, kind="parametric")
    low = s.pick(draws.conf_int(0.8, "studentized"))[0]
    return {"error": spread(s, draws), "low": (low, 3 * spread(s, draws)[1])}


@analysis("residuals")
def wild(s, fit):
    return {k: spread(s, gj.bootstrap(fit, DRAWS, kind=k)) for k in ("wild", "residuals")}


@analysis("rows")
def jackknife(s, fit):
    return {"jackknife_error": s.pick(gj.jackknife(fit).stderr)}


@analysis("residuals", "sole")
def prediction(s, fit):
    unit = 1 if "regression" in s.case.has else s.unit  # there the covariate has the units
    return {"error": jnp.max(gj.predict(fit).stderr) / unit}


@analysis("residuals", "host one_regression")
def influence(s, fit):
    assert draws_something(gj.plot_diagnostics, fit)
    return {"cook": gj.influence(fit)["cooks_distance"].max()}


@analysis("linear", "host one_regression")
def regression(s, fit):
    if "regression" in s.case.has:
        return {"term": gj.anova(fit, 3, method="asymptotic").pvalue.iloc[0]}
    return {"overall": gj.regression(fit).f_statistic, "term": gj.anova(fit).F.iloc[0]}


@analysis("regression", "sole host")
def any_family(s, fit):
    assert draws_something(gj.plot_diagnostics, fit)
    at, table = gj.predict(fit, {"x": [1.5 / s.unit]}), gj.regression(fit, ratios=s.unit == 1)
    test = gj.gof(fit, n_resamples=DRAWS)
    return {
        "prediction": [at[k][0] for k in ("value", "low", "high")],
        "coefficient": table.row(term=s.name)["pvalue"],
        "term": gj.anova(fit, method="asymptotic").statistic.iloc[0],
        "cook": gj.influence(fit)["cooks_distance"].max(),
        "residual": gj.residuals(fit, "deviance").max(),
        # The pilot's scales have their own Monte Carlo error.
        "departure": (test.statistic, 0.06 * test.statistic),
    }


@analysis("regression draws cells", "sole host")
def calibration(s, fit):
    return {"drawn": draws_something(gj.plot_calibration, fit)}


@analysis("cdf", "sole host")
def distribution_plots(s, fit):
    plots = (gj.plot_cdf, gj.plot_pp, gj.plot_qq, gj.plot_return_levels)
    return {"drawn": [draws_something(plot, fit) for plot in plots]}


@analysis("cells", "host")
def goodness_of_fit(s, fit):
    test = gj.gof(fit, "pearson" if "regression" in s.case.has else None, n_resamples=DRAWS)
    return {"fit_statistic": test.statistic, "fit_pvalue": pvalue(test)}


@analysis("cdf")
def distance(s, fit):
    test = gj.gof(fit, "cvm", n_resamples=DRAWS)
    name = "summed_distance" if "steps" in s.case.has else "distance"
    return {name: test.statistic, f"{name}_pvalue": pvalue(test)}


@analysis("law")
def ratio_test(s, fit):
    test = gj.lr_test(fit, null(s), n_resamples=DRAWS)
    simulated = test.null_distribution is not None
    return {"statistic": test.statistic, "pvalue": pvalue(test), "simulated": simulated}


@analysis("law")
def score_test(s, fit):
    return {"statistic": gj.score_test(fit, null(s), method="asymptotic").statistic}


@analysis()
def wald_test(s, fit):
    return {"pvalue": gj.wald_test(fit, null(s), method="asymptotic").pvalue}


@analysis("law draws", "host")
def limits(s, fit):
    found = gj.feldman_cousins(fit, s.name, 0.68, n_resamples=400)
    return {"high": (found.high / s.unit, 0.08 * s.pick(fit.stderr))}


@analysis("law expected", "host")
def upper_limit(s, fit):
    bounded = s.fit(bounds={s.name: (0.8 * s.truth[s.name], None)})
    found = gj.upper_limit(bounded, s.name, method="asymptotic")
    return {"high": found.high / s.unit, "expected": found.expected[0] / s.unit}


@analysis("law expected", "host")
def signal_tests(s, fit):
    bounded, signal = s.fit(bounds={s.name: (0.8 * s.truth[s.name], None)}), null(s)
    excess = gj.discovery(bounded, signal, method="asymptotic")
    test = gj.cls(bounded, signal, method="asymptotic")
    return {"cls": test.observed, "band": test.expected[1], "expected": excess.expected}


@analysis("constraints", "host")
def nuisances(s, fit):
    pull, impact = gj.pulls(fit).row(parameter="k"), gj.impacts(fit, s.name).row(parameter="k")
    budget = gj.error_budget(fit, s.name)["stderr"] / s.unit
    return {"pull": pull["pull"], "impact": impact["up"] / s.unit, "budget": budget}


@analysis("samples", "sole host")
def yields(s, fit):
    table = gj.yields(fit)
    return {"yields": table["after"], "errors": table["after_error"]}


@analysis("law", "host")
def bayes_factor(s, fit):
    priors = {k: gj.families.uniform(*sorted([v / 3, 2 * v])) for k, v in s.truth.items()}
    found = gj.bayes_factor(fit, null(s), priors, n_resamples=DRAWS)
    return {"factor": (found.log_factor, found.log_factor_error)}


def plannable(s, fit):
    """A plan has only the likelihood: no mask or censoring, and with no sigma a scatter of 1."""
    from_data = np.ma.is_masked(s.y) or (s.unit != 1 and fit.traits.estimates_scale)
    return not (callable(s.build(s.y)) or from_data or "censoring" in s.case.has)


@analysis("draws", "host no_data")
def planning(s, fit):
    if not plannable(s, fit):
        return {}
    made = s.build(s.y)
    truth = s.truth | {s.name: 1.05 * s.truth[s.name]}
    error = s.pick(gj.assume(made[0], s.truth, **s.options).stderr)
    power = gj.power(made[0], null(s), truth, n_resamples=DRAWS, **s.options)
    study = gj.study(made[0], s.truth, n_resamples=DRAWS, **s.options).row(parameter=s.name)
    return {
        "error": (error, error / DRAWS**0.5),
        "power": (power["power"][0], power["power_error"][0]),
        "variance": (study["variance"] / s.unit**2, study["variance_error"] / s.unit**2),
    }


@analysis("draws", "host no_data")
def simple_hypotheses(s, fit):
    if not plannable(s, fit):
        return {}
    made = s.build(s.y)
    other = s.truth | {s.name: 1.05 * s.truth[s.name]}
    both = [gj.assume(made[0], truth, **s.options) for truth in (s.truth, other)]
    best = gj.neyman_pearson(*both, 0.3, n_resamples=DRAWS)
    assert gj.error_curve(*both, n_resamples=DRAWS).at(0.3).power == best.power
    return {"power": (best.power, best.power_error)}


def on_host(figures):
    return jax.tree.map(lambda value: np.asarray(value, float), figures)
