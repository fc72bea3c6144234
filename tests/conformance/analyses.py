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

import gofjax as gj

DRAWS = 2000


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


def estimate_in(s, fit):
    return {"estimate": s.pick(fit.params), "error": s.pick(fit.stderr)}


@analysis()
def estimate(s, fit):
    figures = {name: getattr(fit, name) for name in ("n", "df", "chi2", "loglik")}
    return estimate_in(s, fit) | figures


@analysis(uses="host")
def output(s, fit):
    plt.switch_backend("agg")
    drawn = np.ravel(gj.plot(fit))[0].has_data()
    plt.close("all")
    with tempfile.TemporaryDirectory() as folder:
        gj.save(fit, Path(folder, "fit"))
        loaded = gj.load(Path(folder, "fit"))
    assert drawn and str(loaded) == str(fit) and loaded.to_json() == fit.to_json()
    assert json.loads(fit.to_json())["success"] and s.name in set(fit.to_frame()["parameter"])
    return estimate_in(s, loaded)


@analysis(uses="host batch")
def many(s, fit):
    return estimate_in(s, gj.fit_many(s.fit, [s.y] * 3)[1])


@analysis("moments", "sole host")
def moments(s, fit):
    takes_method = not callable(s.build(s.y))
    return estimate_in(s, s.fit(method="moments")) if takes_method else {}


@analysis("law")
def one_step(s, fit):
    return estimate_in(s, gj.one_step(fit))


@analysis("law")
def information(s, fit):
    first = np.eye(len(fit.names))[fit.names.index(s.name)]
    return {
        "observed": first @ gj.fisher_information(fit) @ first * s.unit**2,
        "product": first @ gj.information_product(fit, first) * s.unit**2,
    }


@analysis("law expected")
def expected_information(s, fit):
    i = fit.names.index(s.name)
    return {"expected": gj.fisher_information(fit, "expected")[i, i] * s.unit**2}


@analysis("cases")
def robust(s, fit):
    return {"error": s.pick(gj.robust(fit, "HC0").stderr)}


@analysis("law")
def profile(s, fit):
    return {"interval": s.pick(gj.conf_int(fit, method="profile"))}


@analysis("law", "host")
def region(s, fit):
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


@analysis("cases")
def cases(s, fit):
    draws = gj.bootstrap(fit, DRAWS, kind="cases")
    low = s.pick(draws.conf_int(0.8, "bca"))[0]
    return {"cases_error": spread(s, draws), "bca_low": (low, 3 * spread(s, draws)[1])}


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
    return {"error": jnp.max(gj.predict(fit).stderr) / s.unit}


@analysis("residuals", "host")
def influence(s, fit):
    return {"cook": gj.influence(fit)["cooks_distance"].max()}


@analysis("cells", "host")
def goodness_of_fit(s, fit):
    test = gj.gof(fit, n_resamples=DRAWS)
    return {"fit_statistic": test.statistic, "fit_pvalue": pvalue(test)}


@analysis("cdf")
def distance(s, fit):
    test = gj.gof(fit, "cvm", n_resamples=DRAWS)
    return {"distance": test.statistic, "pvalue": pvalue(test)}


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


@analysis("law", "host")
def bayes_factor(s, fit):
    priors = {k: gj.families.uniform(v / 3, 2 * v) for k, v in s.truth.items()}
    found = gj.bayes_factor(fit, null(s), priors, n_resamples=DRAWS)
    return {"factor": (found.log_factor, found.log_factor_error)}


@analysis("draws", "host no_data")
def planning(s, fit):
    made = s.build(s.y)
    if callable(made):
        return {}
    truth = s.truth | {s.name: 1.05 * s.truth[s.name]}
    error = s.pick(gj.assume(made[0], s.truth, **s.options).stderr)
    power = gj.power(made[0], null(s), truth, n_resamples=DRAWS, **s.options)
    study = gj.study(made[0], s.truth, n_resamples=DRAWS, **s.options).row(parameter=s.name)
    return {
        "error": (error, error / DRAWS**0.5),
        "power": (power["power"][0], power["power_error"][0]),
        "variance": (study["variance"] / s.unit**2, study["variance_error"] / s.unit**2),
    }


def on_host(figures):
    return jax.tree.map(lambda value: np.asarray(value, float), figures)
