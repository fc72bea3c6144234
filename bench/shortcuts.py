"""How often each shortcut of the default calibration rejects a true model, at three levels.

A default's toys stop when the work that it may do runs out. A "costly" row allows next to none, so
that a cheap model takes the path of a dear one. Arguments pick situations by words in their names.
"""

import contextlib
import warnings
from unittest import mock

import numpy as np

import gofjax as gj
from bench import power, size
from bench.harness import chosen, emit
from gofjax.batch import budget

TRIALS = 4000
LEVELS = (0.05, 0.005, 0.0005)


def distance(rng, key):
    return gj.gof(gj.fit_distribution("normal", rng.normal(size=30)), key=key).pvalue


def ratio(rng, key):
    fit = gj.fit_distribution("gamma", rng.gamma(2, size=8))
    return gj.lr_test(fit, {"shape": 2}, key=key).pvalue


def pearson(rng, key):
    expected = np.geomspace(0.02, 8, 30)
    return gj.chisquare(rng.poisson(expected), expected, sampling="poisson", key=key).pvalue


def own_statistic(rng, key):
    samples = tuple(rng.standard_cauchy((2, 12)))
    return gj.permutation_test(lambda a, b: a.var() / b.var(), samples, key=key).pvalue


def departures(situation):
    def trial(rng, key):
        found = power.trial(rng, *situation, key, n_resamples=None)
        return found[0][0] if found else np.nan

    return trial


def term(rng, key):
    return size.by_formula("poisson", "g", size.rare_group)(rng, {"key": key})[0]


def lifetimes(rng, rows, columns):
    table = {f"x{i}": rng.normal(size=rows) for i in range(columns)}
    lives = np.exp(0.4 * table["x0"]) * rng.weibull(1.5, rows)
    formula = "y ~ " + " + ".join(table)
    return gj.glm(formula, table | {"y": np.minimum(lives, 1.2)}, "weibull", censored=lives > 1.2)


def many_lifetimes(rng, key):
    return gj.lr_test(lifetimes(rng, 300, 5), {"x1": 0}, key=key).pvalue


def empty_level(rng, key):
    level = np.arange(400) < 3
    y = (rng.random(400) < 0.25) & ~level
    fit = gj.glm("y ~ x + g", {"y": y, "x": rng.normal(size=400), "g": 1 * level}, "binomial")
    return gj.lr_test(fit, {"x": 0}, key=key).pvalue


def one_factor(rng, key):
    """The share of the intervals that miss, at each of two levels."""
    fit = lifetimes(rng, 25, 2)
    truth = {"Intercept": 0, "x0": 0.4, "x1": 0, "shape": 1.5}
    found = (gj.conf_int(fit, 1 - level) for level in LEVELS[:2] if fit.success)
    missed = [
        np.mean([not ends[k][0] <= v <= ends[k][1] for k, v in truth.items()]) for ends in found
    ]
    return [*(missed or [np.nan] * 2), np.nan]


POISSON = power.TRUE["Poisson, 100 rows of mean 3"]
OVERDISPERSED = power.WRONG["Poisson, 100 rows: overdispersed"]
SITUATIONS = {
    "Anderson-Darling, normal fitted to 30 values": (distance, TRIALS),
    "The same, costly": (distance, 5 * TRIALS),
    "Ratio, a gamma's shape from 8 values, costly": (ratio, TRIALS),
    "Pearson, 30 bins that expect 0.02 to 8, costly": (pearson, 5 * TRIALS),
    "Permutation of a ratio of variances, 12 and 12 Cauchy values, costly": (own_statistic, TRIALS),
    "Test of a Poisson regression's fit, 100 rows, costly": (departures(POISSON), TRIALS),
    "Analysis of deviance, 4 rows of 40 Poisson counts, costly": (term, TRIALS),
    "Ratio, a slope among 5, for 300 censored Weibull lives": (many_lifetimes, TRIALS),
    "Ratio, a logistic slope beside a level with no events": (empty_level, TRIALS),
    "Intervals that share one factor, 25 censored Weibull lives, costly": (one_factor, 500),
    "Power against overdispersion, 100 Poisson rows": (departures(OVERDISPERSED), 500),
    "The same power, costly": (departures(OVERDISPERSED), 500),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (trial, count) in chosen(SITUATIONS):
        rng = np.random.default_rng(0)
        with mock.patch.object(budget, "WORK", 1) if "costly" in name else contextlib.nullcontext():
            found = np.array([trial(rng, key) for key in range(count)])
        if found.ndim == 1:
            found = found[~np.isnan(found), None] <= np.array(LEVELS) * 1.0001
        rates = ["" if np.isnan(rate) else f"{rate:.2%}" for rate in np.nanmean(found, 0)]
        levels = {f"At {100 * level:g}%": rate for level, rate in zip(LEVELS, rates, strict=True)}
        emit("shortcuts", {"Situation": name} | levels | {"Trials": f"{count:,}"})
