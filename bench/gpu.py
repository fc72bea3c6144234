"""Check an accelerator: `python -m bench.gpu`, or with `--small` a short form for any device.

Each workload is compiled for the default device. Its first replicates must agree with NumPy's on
the CPU, in float64 and in float32. Then it is timed, beside jaxopt under `vmap` if that is there.
"""

import importlib.util
import os
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench import curve, spots, toys
from bench.harness import duration, require_close, timed
from gofjax.batch import runner
from gofjax.engine.backends.xla.backend import XlaBackend

CHECKED = 256
# Peers compile slowly, so none is begun after this long.
SECONDS_FOR_PEERS = 360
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


def curve_peer(jaxopt, count):
    fit, x, _ = curve_fit(np.float64)
    batch = curve.jaxopt_batch(curve.peak(jnp), x, fit.theta, 0.5)
    return batch, jax.random.split(jax.random.key(1), count)


def deviance(mean, counts):
    return 2 * jnp.sum(mean - counts + counts * jnp.log(jnp.maximum(counts, 1) / mean))


def bounded_minimum(jaxopt, cost, start, scale, lower, upper):
    solver = jaxopt.LBFGSB(lambda z: cost(z * scale), tol=1e-2, maxiter=100)
    return solver.run(start / scale, bounds=(lower / scale, upper / scale)).state.value


def spots_peer(jaxopt, count):
    start, scale = jnp.array(list(spots.START.values())), np.array([20, 0.1, 0.1, 0.1, 0.3])
    box = np.array([(1e-6 + low, high or np.inf) for low, high in spots.BOUNDS.values()]).T

    def one(counts):
        return bounded_minimum(
            jaxopt, lambda p: deviance(spots.spot(jnp)(*p), counts), start, scale, *box
        )

    return jax.jit(jax.vmap(one)), jnp.asarray(np.resize(spots.frames(2000), (count, 7, 7)))


def toys_peer(jaxopt, count):
    start, scale, lower = jnp.array([0.0, 40, 4]), np.array([2, 2, 0.2]), np.array([0, 1, 0.1])

    def one(key):
        counts = jax.random.poisson(key, toys.expected(*start)).astype(float)

        def least(upper):
            return bounded_minimum(
                jaxopt, lambda p: deviance(toys.expected(*p), counts), start, scale, lower, upper
            )

        null, free = jax.vmap(least)(jnp.array([[0, 1e3, 1e3], [1e3, 1e3, 1e3]]))
        return jnp.maximum(null - free, 0)

    return jax.jit(jax.vmap(one)), jax.random.split(jax.random.key(1), count)


def scan_peer(jaxopt, count):
    fit, x, y = curve_fit(np.float64)

    def residuals(free, held):
        return (curve.peak(jnp)(x, *held, *free) - y) / 0.5

    solver = jaxopt.LevenbergMarquardt(residuals, materialize_jac=True, solver="cholesky")

    def one(held):
        return (
            jnp.sum(residuals(solver.run(jnp.asarray(fit.theta[2:]), held).params, held) ** 2)
            - fit.chi2
        )

    return jax.jit(jax.vmap(one)), jnp.asarray(scan_points(fit, count).T)


# Each workload: ours, the peer's, and the replicates for each on an accelerator.
WORKLOADS = {
    "curve": (curve_job, curve_peer, 2**25, 2**19),
    "spots": (spots_job, spots_peer, 2**20, 2**16),
    "toys": (toys_job, toys_peer, 2**23, 2**16),
    "scan": (scan_job, scan_peer, 2**22, 2**19),
}


def main(small):
    began, device = time.monotonic(), jax.local_devices()[0]
    warnings.simplefilter("ignore")
    print(f"{device.device_kind}, jax {jax.__version__}")
    os.environ["GOFJAX_ENGINE"] = "numpy"
    expected = {
        (name, dtype): own[0](CHECKED, dtype)[0]()
        for name, own in WORKLOADS.items()
        for dtype in ALLOWED
    }
    counts = {
        name: (2048, CHECKED) if small or device.platform == "cpu" else own[2:]
        for name, own in WORKLOADS.items()
    }
    jobs = {(name, dtype): WORKLOADS[name][0](counts[name][0], dtype) for name, dtype in expected}
    # Batches are compiled, and single fits, which would only slow the check, are not.
    runner.backends = lambda: (XlaBackend(),)
    timings = {}
    for (name, dtype), (run, unit) in jobs.items():
        ours = timings[name, dtype] = timed(run, 1 if small else 2)
        gaps = np.abs(ours.result[:CHECKED] - expected[name, dtype]) / unit
        # The faintest spots have several optima, and rounding may choose between them.
        require_close(
            np.quantile(gaps, 0.98 if name == "spots" else 1),
            0,
            ALLOWED[dtype],
            f"{name} in {dtype.__name__}",
        )
        rate = counts[name][0] / ours.warm / 1e6
        speed = f"{rate:.3g} million a second, first call {duration(ours.cold)}"
        print(f"{name}, {dtype.__name__}: agrees; {speed}", flush=True)
    for name, (_, peer, _, _) in WORKLOADS.items():
        if not importlib.util.find_spec("jaxopt") or time.monotonic() - began > SECONDS_FOR_PEERS:
            print(f"{name}: no peer, since jaxopt is not installed or the time is up")
            continue
        batch, inputs = peer(importlib.import_module("jaxopt"), counts[name][1])
        theirs, ours = timed(lambda: np.asarray(batch(inputs)), 1), timings[name, np.float64]
        # The peer draws its own data, so the two are compared by a quantile.
        spread = ours.result.std(0) * 8 / len(inputs) ** 0.5 + 0.05 * ours.result.std(0)
        require_close(
            *(np.nanquantile(r.result, 0.8, 0) for r in (ours, theirs)),
            spread,
            f"{name} and its peer",
        )
        ratio = theirs.warm / len(inputs) * counts[name][0] / ours.warm
        print(f"{name}: {ratio:.3g} times jaxopt under vmap", flush=True)
    print(f"done in {duration(time.monotonic() - began)}")


if __name__ == "__main__":
    main("--small" in sys.argv)
