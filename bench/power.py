"""The default test of a regression's fit, beside Hosmer and Lemeshow's and Pearson's.

Each trial has new covariates. Arguments pick situations by the words in their names.
"""

import collections
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import gofjax as gj
from bench.harness import chosen, emit

TRUE_TRIALS, WRONG_TRIALS = 2000, 500


def flips(chance):
    return lambda rng, x, z: {"y": 1 * (rng.random(len(x)) < chance(x, z))}


def successes(precision):
    def drawn(rng, x, z):
        p = special.expit(x + z / 2)
        return {"y": rng.binomial(10, rng.beta(precision * p, precision * (1 - p))), "trials": 10}

    return drawn


def counts(mean, dispersion=0.0, zeros=0.0):
    def drawn(rng, x, z):
        frailty = rng.gamma(1 / dispersion, dispersion, len(x)) if dispersion else 1
        return {"y": rng.poisson(mean(x, z) * frailty) * (rng.random(len(x)) >= zeros)}

    return drawn


def lives(noise, curve=0.0):
    """About a third are censored, each at a time of its own."""

    def drawn(rng, x, z):
        y = np.exp(x / 2 + z / 4 + curve * x**2) * noise(rng, len(x))
        limits = rng.uniform(0, 3.5, len(x))
        return {"y": np.minimum(y, limits), "censored": y > limits}

    return drawn


def rate(level):
    return lambda x, z: level * np.exp(x / 2 + z / 4)


def weibull(rng, size):
    return rng.weibull(1.5, size)


def logistic(x, z):
    return special.expit(x + z / 2)


# Each has the family that is fitted, the number of rows, and how the responses really arise.
TRUE = {
    "Logistic, 40 rows": ("binomial", 40, flips(logistic)),
    "Logistic, 200 rows": ("binomial", 200, flips(logistic)),
    "Poisson, 100 rows of mean 0.4": ("poisson", 100, counts(rate(0.4))),
    "Poisson, 100 rows of mean 3": ("poisson", 100, counts(rate(3))),
    "Negative binomial, 100 rows": ("negative_binomial", 100, counts(rate(4), 0.5)),
    "Weibull, 100 rows, a third censored": ("weibull", 100, lives(weibull)),
}
WRONG = {
    "Logistic, 500 rows: the link is cloglog": (
        "binomial",
        500,
        flips(lambda x, z: -np.expm1(-np.exp(x + z / 2))),
    ),
    "Logistic, 200 rows: a square is missing": (
        "binomial",
        200,
        flips(lambda x, z: logistic(x + (x**2 - 1) / 2, z)),
    ),
    "Logistic, 200 rows: an interaction is missing": (
        "binomial",
        200,
        flips(lambda x, z: logistic(x + 0.7 * x * z, z)),
    ),
    "Binomial, 50 rows of 10: overdispersed": ("binomial", 50, successes(15)),
    "Poisson, 100 rows: the link is the root": (
        "poisson",
        100,
        counts(lambda x, z: np.maximum(2 + x / 2 + z / 4, 0) ** 2),
    ),
    "Poisson, 100 rows: a square is missing": (
        "poisson",
        100,
        counts(lambda x, z: rate(3)(x - 0.3 * x**2, z)),
    ),
    "Poisson, 100 rows: overdispersed": ("poisson", 100, counts(rate(3), 0.12)),
    "Poisson, 100 rows: 8% extra zeros": ("poisson", 100, counts(rate(3), zeros=0.08)),
    "Negative binomial, 200 rows: 15% extra zeros": (
        "negative_binomial",
        200,
        counts(rate(6), 0.3, 0.15),
    ),
    "Weibull, 100 rows, censored: lognormal": (
        "weibull",
        100,
        lives(lambda rng, size: rng.lognormal(-0.3, 0.8, size)),
    ),
    "Weibull, 100 rows, censored: a square is missing": ("weibull", 100, lives(weibull, -0.2)),
}


def hosmer_lemeshow(y, p):
    groups = np.array_split(np.argsort(p), 10)
    terms = [(y[g] - p[g]).sum() ** 2 / (p[g].sum() * (1 - p[g].mean())) for g in groups]
    return stats.chi2.sf(sum(terms), 8)


def trial(rng, family, rows, drawn, key, n_resamples=199):
    """The three p-values, with NaN where a test does not apply; and what ours says it sees."""
    x, z = rng.normal(size=(2, rows))
    options = drawn(rng, x, z)
    table = pd.DataFrame({"y": options.pop("y"), "x": x, "z": z})
    fit = gj.glm("y ~ x + z", table, family, **options)
    if not fit.success:
        return None
    test, grouped = gj.gof(fit, n_resamples=n_resamples, key=key), np.nan
    if family == "binomial" and not options:
        p = special.expit(fit.theta @ [np.ones(rows), x, z])
        grouped = hosmer_lemeshow(table["y"].to_numpy(), p)
    return (test.pvalue, grouped, stats.chi2.sf(fit.chi2, fit.df)), test.findings[:1]


def study(table, situations, count):
    for name, situation in chosen(situations):
        rng = np.random.default_rng(0)
        trials = (trial(rng, *situation, key) for key in range(count))
        pvalues, findings = zip(*filter(None, trials), strict=True)
        row = {"Situation": name}
        for test, own in zip(
            ("Default", "Hosmer-Lemeshow", "Pearson"), np.transpose(pvalues), strict=True
        ):
            row[test] = "" if np.isnan(own).all() else f"{np.mean(own < 0.0501):.1%}"
        if situations is WRONG:
            seen = collections.Counter(first for own in findings for first in own)
            ((finding, times),) = seen.most_common(1)
            row["It mostly sees"] = f"{finding} ({times / seen.total():.0%})"
        emit(table, row)


if __name__ == "__main__":
    warnings.simplefilter("ignore", gj.GofjaxWarning)
    study("regression size", TRUE, TRUE_TRIALS)
    study("power", WRONG, WRONG_TRIALS)
