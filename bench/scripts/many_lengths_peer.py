import lmfit
import numpy as np

from bench.scripts import data


def model(x, a, mu, s, c):
    return a * np.exp(-(((x - mu) / s) ** 2) / 2) + c


curve = lmfit.Model(model)
fits = [curve.fit(y, x=x, **data.START).params.values() for x, y in data.peaks()]
data.answer([[p.value for p in fit] for fit in fits], [[p.stderr for p in fit] for fit in fits])
