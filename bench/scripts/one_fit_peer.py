import lmfit
import numpy as np

from bench.scripts import data


def model(x, a, mu, s, c):
    return a * np.exp(-(((x - mu) / s) ** 2) / 2) + c


x, y = data.peak(100)
fit = lmfit.Model(model).fit(y, x=x, **data.START)
print(fit.fit_report())
data.answer([p.value for p in fit.params.values()], [p.stderr for p in fit.params.values()])
