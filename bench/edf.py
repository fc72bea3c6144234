"""The Anderson-Darling p-value by refitting, at n = 500, for every continuous family."""

import subprocess
import sys
import time

import jax  # noqa: F401 (a first call does not count this import)
import numpy as np
from scipy import stats

import gofjax as gj
from bench.harness import report, require_close, timed

REPLICATES = 9999
PEER_SECONDS = 2.0
# Each family: scipy's, its arguments, what scipy must hold to fit the same model, and the target.
CASES = {
    "weibull": (stats.weibull_min, (1.7, 0, 2), {"loc": 0}, 300),
    "gamma": (stats.gamma, (2.5, 0, 2), {"loc": 0}, 15),
    "normal": (stats.norm, (1, 2), {}, 4),
    "lognormal": (stats.lognorm, (0.7, 0, 2), {"loc": 0}, 1),
    "exponential": (stats.expon, (0, 2), {"loc": 0}, 1),
    "pareto": (stats.pareto, (3, 0, 2), {"loc": 0}, 1),
    "lomax": (stats.lomax, (3, 0, 2), {"loc": 0}, 1),
    "beta": (stats.beta, (2.5, 3.5), {"loc": 0, "scale": 1}, 1),
    "student_t": (stats.t, (4, 1, 2), {}, 1),
    "logistic": (stats.logistic, (1, 2), {}, 1),
    "laplace": (stats.laplace, (1, 2), {}, 1),
    "cauchy": (stats.cauchy, (1, 2), {}, 1),
    "gumbel": (stats.gumbel_r, (1, 2), {}, 1),
    "uniform": (stats.uniform, (1, 2), {}, 1),
}


def compare(name):
    law, arguments, known, target = CASES[name]
    x = law.rvs(*arguments, size=500, random_state=1)
    # With an estimate on the edge of the support, scipy's Anderson-Darling statistic is infinite.
    statistic = "cvm" if name in ("pareto", "uniform") else "ad"
    ours = timed(
        lambda: gj.gof(gj.fit_distribution(name, x), statistic, n_resamples=REPLICATES),
        9 if target > 1 else 4,
    )

    def peer(count):
        options = {"known_params": known, "statistic": statistic, "n_mc_samples": count, "rng": 0}
        return stats.goodness_of_fit(law, x, **options)

    began = time.perf_counter()
    peer(40)
    count = int(np.clip(PEER_SECONDS * 40 / (time.perf_counter() - began), 100, REPLICATES))
    theirs = timed(lambda: peer(count), 1)
    test, p = ours.result, ours.result.pvalue
    require_close(test.statistic, theirs.result.statistic, 2e-3 * test.statistic, "statistics")
    require_close(p, theirs.result.pvalue, 4 * np.sqrt(2 * p * (1 - p) / count), "p-values")
    seconds = min(theirs.cold, theirs.warm) / count
    report(f"edf, {name}", ours, REPLICATES, "scipy.stats.goodness_of_fit", seconds, target)


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(sys.argv[1])
    else:  # a process for each, so that first calls and memory are its own
        for family in CASES:
            subprocess.run([sys.executable, "-m", "bench.edf", family], check=True)
