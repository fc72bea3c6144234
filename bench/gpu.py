"""Check an accelerator: `python -m bench.gpu`, or with `--small` a short form for any device.

Replicates that are compiled for the default device must agree with NumPy's on the CPU, in float64
and in float32. Then the large jobs are raced there, with default settings.
"""

import os
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench import curve, spots, toys
from bench.harness import require_close
from bench.large import race

CHECKED = 256
# How far apart the answers may be, in standard errors or in χ².
ALLOWED = {np.float64: 1e-3, np.float32: 0.1}


def curve_fit(dtype):
    fit, x, y = curve.fitted()
    return gj.curve_fit(curve.peak(jnp), x, y, fit.theta.astype(dtype), sigma=0.5), x, y


def curve_job(count, dtype):
    fit = curve_fit(dtype)[0]
    return lambda: gj.bootstrap(fit, count, kind="parametric", key=0).values, fit.flat_stderr


def spots_job(count, dtype):
    images = np.resize(spots.frames(2000), (count, 7, 7))
    start = {name: dtype(value) for name, value in spots.START.items()}

    def one(counts):
        return gj.fit_counts(spots.spot(jnp), counts, start, bounds=spots.BOUNDS)

    return lambda: 2 * gj.fit_many(one, images).summary.cost, 1


def toys_fit(dtype):
    counts = np.random.default_rng(0).poisson(40 * np.exp(-toys.X / 4))
    return gj.fit_counts(toys.expected, counts, dtype([1, 40, 4]), bounds={"s": (0, None)})


def toys_job(count, dtype):
    fit, options = toys_fit(dtype), {"method": "simulate", "n_resamples": count, "key": 0}
    return lambda: gj.lr_test(fit, {"s": 0}, **options).null_distribution, 1


def scan_points(fit, count):
    offsets = np.random.default_rng(0).uniform(-5, 5, (count, 2))
    return (fit.theta[:2] + fit.flat_stderr[:2] * offsets).T


def scan_job(count, dtype):
    fit = curve_fit(dtype)[0]
    points = dict(zip(("a", "mu"), scan_points(fit, count), strict=True))
    return lambda: gj.scan(fit, points, grid=False).delta_chi2, 1


WORKLOADS = {"curve": curve_job, "spots": spots_job, "toys": toys_job, "scan": scan_job}


def check_agreement():
    jobs = {(name, t): make(CHECKED, t) for name, make in WORKLOADS.items() for t in ALLOWED}
    answers = {}
    for engine in ("numpy", "xla"):
        os.environ["GOFJAX_ENGINE"] = engine
        answers[engine] = {name: run() for name, (run, _) in jobs.items()}
    del os.environ["GOFJAX_ENGINE"]
    for (name, dtype), (_, unit) in jobs.items():
        gaps = np.abs(answers["xla"][name, dtype] - answers["numpy"][name, dtype]) / unit
        # The faintest spots have several optima, and rounding may choose between them.
        worst = np.quantile(gaps, 0.98 if name == "spots" else 1)
        require_close(worst, 0, ALLOWED[dtype], f"{name} in {dtype.__name__}")
        print(f"{name}, {dtype.__name__}: agrees", flush=True)


def main(small):
    # Each job has a process of its own, with which this one must share the card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.simplefilter("ignore")
    print(f"{jax.local_devices()[0].device_kind}, jax {jax.__version__}")
    check_agreement()
    race.main(["cluster_bootstrap", "grid_scan"] if small else [], small)


if __name__ == "__main__":
    main("--small" in sys.argv)
