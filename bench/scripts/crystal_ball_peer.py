import math

import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL

from bench.scripts import data


def density(x, signal, background, loc, scale, alpha, n, rate):
    z, low, high = (x - loc) / scale, (5 - loc) / scale, (5.6 - loc) / scale
    peak = np.exp(-(z.clip(-alpha) ** 2) / 2) * (1 + alpha / n * (-alpha - z).clip(0)) ** -n
    core = math.sqrt(math.pi / 2) * (math.erf(high / math.sqrt(2)) + math.erf(alpha / math.sqrt(2)))
    tail = n / alpha / (n - 1) * math.exp(-(alpha**2) / 2)
    tail *= 1 - (1 + alpha / n * (-alpha - low)) ** (1 - n)
    falling = rate * np.exp(-rate * (x - 5)) / -math.expm1(-0.6 * rate)
    return signal + background, signal / (scale * (core + tail)) * peak + background * falling


fit = Minuit(ExtendedUnbinnedNLL(data.masses(), density), **data.MASS_START)
fit.limits["signal", "background", "scale", "alpha", "rate"] = (0, None)
fit.limits["n"] = (1.001, None)
print(fit.migrad().hesse().minos())
data.answer(
    [[v + e.lower, v + e.upper] for v, e in zip(fit.values, fit.merrors.values(), strict=True)]
)
