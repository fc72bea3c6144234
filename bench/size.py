"""How often each default test rejects a true model at the 5% level, beside the usual test.

Arguments pick situations by the words in their names.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from scipy import special, stats

import gofjax as gj
from bench.harness import chosen, emit

# The fit by moments gets more, since the two tests differ so little.
TRIALS, MORE = 2000, 8000


def ks_fitted(rng, options):
    x = rng.normal(size=200)
    ours = gj.gof(gj.fit_distribution("normal", x), "ks", **options)
    return ours, stats.kstest(x, stats.norm(x.mean(), x.std()).cdf).pvalue


def binned_after_fitting(rng, options):
    x = rng.normal(size=200)
    ours = gj.gof(gj.fit_distribution("normal", x), bins=4, **options)
    return ours, stats.chisquare(ours.observed, ddof=2).pvalue


def poisson_bins(mean, statistic, fitted):
    def trial(rng, options):
        counts = rng.poisson(mean, 200)
        if fitted:
            ours = gj.gof(gj.fit_counts(lambda m: m, counts, [1]), statistic, **options)
        else:
            expected = np.full(200, mean)
            ours = gj.chisquare(
                counts, expected, sampling="poisson", statistic=statistic, **options
            )
        return ours, stats.chi2.sf(ours.statistic, 200 - fitted)

    return trial


def sparse_table(rng, options):
    table = rng.multinomial(30, [1 / 16] * 16).reshape(4, 4)
    kept = table[table.any(1)][:, table.any(0)]
    return gj.contingency(table, **options), stats.chi2_contingency(kept, correction=False).pvalue


def logistic(rng, options):
    x = np.column_stack([np.ones(40), rng.normal(size=(40, 8))])

    def log_prob(b, y):
        return y * (x @ b) - jnp.logaddexp(0, x @ b)

    def sample(key, b):
        return jax.random.bernoulli(key, jax.nn.sigmoid(x @ b))

    y = rng.random(40) < special.expit(x[:, 1:4] @ [0.5, -0.5, 0.3])
    fit = gj.mle(log_prob, 1.0 * y, np.zeros(9), sample=sample)
    ours = gj.lr_test(fit, {f"p[{i}]": 0 for i in range(4, 9)}, **options)
    return ours, stats.chi2.sf(ours.statistic, 5)


def by_formula(family, term, made):
    def trial(rng, options):
        table = made(rng)
        fit = gj.glm(f"y ~ {' + '.join(k for k in table if k != 'y')}", table, family)
        ours = gj.anova(fit, **options).loc[term]
        return ours["pvalue"], stats.chi2.sf(ours["statistic"], ours["df"])

    return trial


def outcomes(rng):
    x = rng.normal(size=(2, 50))
    return {"y": rng.logistic(size=50) < x[0], "x": x[0], "z": x[1], "g": list("abcde") * 10}


def rare_group(rng):
    x = rng.normal(size=40)
    return {"y": rng.poisson(np.exp(x / 2)), "x": x, "g": np.arange(40) < 4}


def treated(count, rows, method="auto"):
    """Twelve clusters with effects of their own, or with one row each, no clusters."""

    def trial(rng, options):
        groups = np.arange(12 * rows) // rows
        x = np.column_stack([np.ones(len(groups)), groups < count])
        y = rng.normal(size=12)[groups] + rng.normal(size=len(groups))
        fit = gj.robust(gj.linear_fit(x, y), clusters=groups if rows > 1 else None)
        usual = sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
        return gj.wald_test(fit, {"p[1]": 0}, method=method, **options), usual.pvalues[1]

    return trial


def overall_f(slopes):
    def trial(rng, options):
        x = np.column_stack([np.ones(30), rng.normal(size=(30, slopes))])
        fit = gj.linear_fit(x, (0.5 + np.abs(x[:, 1])) * rng.normal(size=30))
        return gj.regression(gj.robust(fit)).f_pvalue, gj.regression(fit).f_pvalue

    return trial


def not_nested(rng, options):
    x = 1 + np.linspace(0, 1, 20)
    y = 2 * np.exp(-x / 2) + 0.05 * rng.normal(size=20)
    wide = gj.curve_fit(lambda x, a, b: a * x**b, x, y, [1, -1], sigma=0.05)
    null = gj.curve_fit(lambda x, k: 2 * jnp.exp(-k * x), x, y, [1], sigma=0.05)
    ours = gj.lr_test(wide, null, method="simulate", **options)
    return ours, stats.chi2.sf(ours.statistic, 1)


def by_moments(rng, options):
    def distance(x):
        mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
        shares = special.gammainc(mean**2 / variance, np.sort(x) * mean / variance)
        return -np.log(shares * (1 - shares[..., ::-1])) @ (2 * np.arange(60) + 1)

    x = rng.gamma(0.8, size=60)
    ours = gj.gof(gj.fit_distribution("gamma", x, method="moments"), **options)
    toys = rng.gamma(x.mean() ** 2 / x.var(), size=(199, 60))
    return ours, (1 + np.sum(distance(toys) >= distance(x))) / 200


TIMES = np.sort(np.random.default_rng(1).uniform(0, 30, 40))


def frequency(rng, options):
    def wave(x, a, b, w):
        return a * jnp.sin(w * x) + b * jnp.cos(w * x)

    y = rng.normal(size=40)
    fit = gj.curve_fit(wave, TIMES, y, [1, 1, 2], sigma=1, bounds={"w": (0.2, 5)})
    ours = gj.lr_test(fit, {"a": 0, "b": 0}, **options)
    return ours, stats.chi2.sf(ours.statistic, 3)


def censored(limits):
    def trial(rng, options):
        x, ends = rng.weibull(1.5, 60), limits(rng)
        fit = gj.fit_distribution("weibull", np.minimum(x, ends), censored=x > ends)
        return gj.gof(fit, **options), np.nan

    return trial


def discrete(statistic):
    def trial(rng, options):
        x = rng.poisson(3, 40)
        ours = gj.gof(gj.fit_distribution("poisson", x), statistic, **options)
        return ours, stats.kstest(
            x, stats.poisson(x.mean()).cdf
        ).pvalue if statistic == "ks" else np.nan

    return trial


def repeated(rng, options):
    x = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    y = 210 * x / (0.06 + x) + 10 * rng.normal(size=12)
    return gj.gof(
        gj.curve_fit(lambda x, a, k: a * x / (k + x), x, y, [200, 0.1]), **options
    ), np.nan


def permuted(statistic, spread, usual):
    def trial(rng, options):
        samples = rng.normal(0, spread, 15), rng.normal(0, 1, 45)
        return gj.permutation_test(statistic, samples, **options), usual(*samples).pvalue

    return trial


def log_rank(rng, options):
    x, limits = rng.exponential(size=(2, 30)), rng.exponential([[1], [5]], (2, 30))
    times, flags = tuple(np.minimum(x, limits)), tuple(x > limits)
    usual = stats.logrank(*map(stats.CensoredData.right_censored, times, flags))
    return gj.permutation_test("logrank", times, censored=flags, **options), usual.pvalue


# Each has its trial, and the name of the usual test beside it.
SITUATIONS = {
    "Kolmogorov-Smirnov, normal fitted to 200 values": (ks_fitted, "scipy's table"),
    "Pearson, normal fitted to 200 raw values, 4 cells": (binned_after_fitting, "χ² table"),
    "Pearson, 200 Poisson bins of known mean 0.3": (
        poisson_bins(0.3, "pearson", False),
        "χ² table",
    ),
    "Pearson, the same with the mean fitted": (poisson_bins(0.3, "pearson", True), "χ² table"),
    "Deviance, 200 Poisson bins of known mean 1.5": (
        poisson_bins(1.5, "deviance", False),
        "χ² table",
    ),
    "Deviance, the same with the mean fitted": (poisson_bins(1.5, "deviance", True), "χ² table"),
    "Independence, 4 × 4 table of 30": (sparse_table, "χ² table"),
    "Anderson-Darling, gamma of shape 0.8 fitted to 60 values by moments": (
        by_moments,
        "drawn from that fit",
    ),
    "Anderson-Darling, 60 Weibull lives, censored at one time": (censored(lambda rng: 1.0), ""),
    "Anderson-Darling, the same censored at random": (
        censored(lambda rng: rng.uniform(0, 2.5, 60)),
        "",
    ),
    "Anderson-Darling, 40 Poisson values": (discrete("ad"), ""),
    "Kolmogorov-Smirnov, 40 Poisson values": (discrete("ks"), "scipy's table"),
    "Lack of fit, a curve at 6 values of x, each twice": (repeated, ""),
    "Ratio, 5 of 9 logistic coefficients on 40 rows": (logistic, "χ² table"),
    "Analysis of deviance, 5 groups in a logistic regression of 50 rows": (
        by_formula("binomial", "g", outcomes),
        "χ² table",
    ),
    "Analysis of deviance, 4 rows of 40 Poisson counts near 1": (
        by_formula("poisson", "g", rare_group),
        "χ² table",
    ),
    "Ratio, a wave of unknown frequency": (frequency, "χ² table"),
    "Ratio, a power law against an exponential (by toys; the default refuses)": (
        not_nested,
        "χ² table",
    ),
    "Robust, a group of one row in 12": (treated(1, 1), "HC1"),
    "Robust, one treated cluster in 12": (treated(1, 5), "HC1"),
    "Robust, three treated clusters in 12": (treated(3, 5), "HC1"),
    "Robust, the same by the wild bootstrap": (treated(3, 5, "simulate"), "HC1"),
    "Robust overall F, one slope on 30 rows of unequal scatter": (overall_f(1), "plain F"),
    "Robust overall F, the same with three slopes": (overall_f(3), "plain F"),
    "Permutation of means, 15 values of σ 3 against 45 of σ 1": (
        permuted("mean", 3, stats.ttest_ind),
        "Student's t",
    ),
    "Permutation of ranks, the same": (permuted("ranks", 3, stats.mannwhitneyu), "Mann-Whitney"),
    "Permutation, Kolmogorov-Smirnov, 15 and 45 alike": (
        permuted("ks", 1, stats.ks_2samp),
        "scipy's table",
    ),
    "Permutation, Anderson-Darling, the same": (
        permuted("ad", 1, lambda *s: stats.anderson_ksamp(s)),
        "scipy's table",
    ),
    "Log-rank, 30 and 30, one censored far more": (log_rank, "normal table"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (trial, usual) in chosen(SITUATIONS):
        rng = np.random.default_rng(0)
        count = MORE if trial is by_moments else TRIALS
        results = (trial(rng, {"n_resamples": 199, "key": i}) for i in range(count))
        pvalues = np.array([(getattr(ours, "pvalue", ours), theirs) for ours, theirs in results])
        ours, theirs = np.mean(pvalues < 0.0501, axis=0)
        row = {"Situation": name, "Default": f"{ours:.1%}"}
        emit("size", row | {"The usual test": f"{theirs:.1%} ({usual})" if usual else ""})
