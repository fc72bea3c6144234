import lmfit
import numpy as np
from scipy import optimize

from bench.scripts import data


def model(x, a, mu, s, c):
    return a * np.exp(-(((x - mu) / s) ** 2) / 2) + c


x, y = data.peak(100)
fit = lmfit.Model(model).fit(y, x=x, **data.START)
print(fit.fit_report())
intervals = fit.conf_interval(sigmas=[0.95])
print(lmfit.ci_report(intervals))
best = [p.value for p in fit.params.values()]
resamples = np.random.default_rng(0).integers(len(x), size=(9999, len(x)))
draws = np.array([optimize.curve_fit(model, x[rows], y[rows], best)[0] for rows in resamples])
print(np.quantile(draws, [0.025, 0.975], axis=0))
data.answer([[ends[0][1], ends[-1][1]] for ends in intervals.values()], draws.std(0))
