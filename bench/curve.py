"""Parametric refits of a curve, draws included: a Gaussian peak, and three other models."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

import gofjax as gj
from bench.harness import report, require_close, timed

REPLICATES = 100_000


def peak(xp):
    return lambda x, a, mu, s, c: a * xp.exp(-(((x - mu) / s) ** 2) / 2) + c


def dose_response(xp):
    def model(x, low, high, middle, slope, drift):
        return low + (high - low) / (1 + xp.exp(slope * (middle - x))) + drift * x

    return model


def ringing(xp):
    return lambda x, a, k, w, phase: a * xp.exp(-k * x) * xp.cos(w * x + phase)


def hill(xp):
    return lambda x, low, high, half, n: low + (high - low) / (1 + (half / x) ** n)


CASES = {
    "curve": (peak, np.linspace(-5, 5, 100), (10, 0.3, 1.2, 2), 0.5, (150, 5)),
    "second curve": (dose_response, np.linspace(0, 10, 60), (1, 20, 4, 2, 0.3), 0.4, (150, None)),
    "third curve": (ringing, np.linspace(0, 10, 100), (5, 0.3, 2, 0.5), 0.3, (150, None)),
    "fourth curve": (hill, np.geomspace(0.01, 100, 100), (1, 20, 2, 1.3), 0.4, (150, None)),
}


def fitted(name="curve", points=None):
    make, x, truth, sigma, _ = CASES[name]
    x = x if points is None else np.linspace(x[0], x[-1], points)
    y = make(np)(x, *truth) + sigma * np.random.default_rng(0).normal(size=len(x))
    return gj.curve_fit(make(jnp), x, y, truth, sigma=sigma), x, y


def scipy_loop(model, x, start, datasets):
    return np.array([optimize.curve_fit(model, x, y, start)[0] for y in datasets])


def jaxopt_batch(model, x, start, sigma):
    """All replicates under one `vmap`, as jaxopt's documentation suggests."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jaxopt

    solver = jaxopt.LevenbergMarquardt(
        lambda p, y: (model(x, *p) - y) / sigma, materialize_jac=True, solver="cholesky"
    )

    def one(key):
        y = model(x, *start) + sigma * jax.random.normal(key, x.shape)
        return solver.run(jnp.asarray(start), y).params

    return jax.jit(jax.vmap(one))


def main():
    fits = {name: fitted(name) for name in CASES}
    timings = {
        name: timed(lambda fit=fit: gj.bootstrap(fit, REPLICATES, kind="parametric", key=0), 5)
        for name, (fit, _, _) in fits.items()
    }
    for name, (make, _, _, sigma, targets) in CASES.items():
        (fit, x, _), ours = fits[name], timings[name]
        keys = jax.vmap(lambda i: jax.random.fold_in(jax.random.key(0), i))(np.arange(2000))
        same = np.asarray(jax.vmap(fit.problem.terms[0].model.sample, (0, None))(keys, fit.params))
        loop = timed(lambda: scipy_loop(make(np), x, fit.theta, same), 2)
        require_close(ours.result.values[:2000], loop.result, 0.01 * fit.flat_stderr, "replicates")
        report(name, ours, REPLICATES, "scipy loop", loop.warm / 2000, targets[0])

        if name not in ("curve", "second curve"):
            continue
        batch, best = jaxopt_batch(make(jnp), x, fit.theta, sigma), np.inf
        for size in (2_000, 20_000, *[REPLICATES] * (jax.default_backend() != "cpu")):
            keys = jax.random.split(jax.random.key(1), size)
            vmapped = timed(lambda: np.asarray(batch(keys)))
            best = min(best, vmapped.warm / size)
        spread = ours.result.values.std(0)
        require_close(spread, vmapped.result.std(0), 0.03 * spread, "standard errors")
        report(name, ours, REPLICATES, "jaxopt under vmap", best, targets[1])


if __name__ == "__main__":
    main()
