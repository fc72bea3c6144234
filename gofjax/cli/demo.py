"""Two classic data sets: fit each, ask whether the model fits, and bootstrap it."""

import math
import time

from gofjax.fitting.core.result import Fit
from gofjax.fitting.functions.front_ends import curve_fit, fit_histogram
from gofjax.inference.bootstrap.bootstrap import bootstrap
from gofjax.inference.testing.goodness.gof import gof

# Enough to show the speed, in a few seconds.
REPLICATES = 100_000


def enzyme_kinetics() -> None:
    print("Enzyme kinetics (Treloar 1974, in Bates and Watts 1988): rate = Vm*conc/(K+conc)\n")
    conc = [0.02, 0.02, 0.06, 0.06, 0.11, 0.11, 0.22, 0.22, 0.56, 0.56, 1.1, 1.1]
    rate = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]
    fit = curve_fit(lambda conc, Vm, K: Vm * conc / (K + conc), conc, rate, {"Vm": 200, "K": 0.1})
    print(fit, end="\n\n")
    print(
        "Does it fit? These data have no stated errors, so there is no χ² test. The residual\n"
        f"scatter is {fit.scale:.1f}, and R² is {fit.r_squared:.3f}.\n"
    )
    timed_bootstrap(fit)


def alpha_decays() -> None:
    print("Alpha decays per interval (Rutherford and Geiger 1910): Poisson\n")
    intervals = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]

    fit = fit_histogram("poisson", intervals, [*range(15), math.inf])  # the last is "14 or more"
    print(fit, end="\n\n")
    print(gof(fit), end="\n\n")
    timed_bootstrap(fit)


def timed_bootstrap(fit: Fit) -> None:
    began = time.perf_counter()
    draws = bootstrap(fit, REPLICATES, kind="parametric")
    print(draws, f"\n\n  took {time.perf_counter() - began:.1f} s\n")


def main() -> None:
    enzyme_kinetics()
    print("-" * 100, end="\n\n")
    alpha_decays()
