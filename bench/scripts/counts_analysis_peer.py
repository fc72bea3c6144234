import numpy as np
from iminuit import Minuit
from scipy import special, stats

from bench.scripts import data


def expected(s, b, t):
    return s * np.exp(-(((data.ENERGY - 5) / 0.4) ** 2) / 2) + b * np.exp(-data.ENERGY / t)


def search(counts, start):
    saturated = np.sum(special.xlogy(counts, counts) - counts)

    def deviance(s, b, t):
        mean = expected(s, b, t)
        return 2 * (saturated + np.sum(mean - counts * np.log(mean)))

    minuit = Minuit(deviance, *start)
    minuit.limits["s"] = (0, None)
    return minuit


def toy(counts):
    minuit = search(counts, best)
    minuit.strategy = 0
    return minuit.migrad().fval


fit = search(data.counts(), (5, 30, 3)).migrad().hesse().minos(cl=0.95)
print(fit)
best = list(fit.values)
null = search(data.counts(), (0, *best[1:]))
null.fixed["s"] = True
ratio = null.migrad().fval - fit.fval
print(ratio, stats.chi2.sf(ratio, 1) / 2)
toys = np.array([toy(row) for row in np.random.default_rng(0).poisson(expected(*best), (9999, 50))])
pvalue = (1 + np.sum(toys >= fit.fval)) / 10_000
print(fit.fval, pvalue)
ends = [[v + e.lower, v + e.upper] for v, e in zip(best, fit.merrors.values(), strict=True)]
data.answer(ends, ratio, fit.fval, pvalue)
