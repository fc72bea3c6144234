"""A compound screen: 1,000 four-parameter logistic curves, a quarter of them flat."""

import functools
import warnings

import jax.numpy as jnp
import numpy as np
from scipy import optimize

import gofjax as gj
from bench.curve import hill
from bench.harness import report, require_close, timed

CURVES = 1000
LOG_DOSE = np.repeat(np.linspace(-9, -4.5, 10), 2)
START = (0.0, 100.0, -7.0, 1.0)
HILL_START = (0.0, 100.0, 1.0, 1.0)


def logistic(xp):
    return lambda x, bottom, top, middle, hill: (
        bottom + (top - bottom) / (1 + xp.power(10.0, hill * (middle - x)))
    )


def plate(count=CURVES, seed=0):
    """Responses in percent, and which compounds are active."""
    rng = np.random.default_rng(seed)
    active = rng.permutation(count) >= count // 4
    top, middle, hill = rng.uniform((70, -7.7, 0.7), (110, -5.8, 1.8), (count, 3)).T[..., None]
    mean = logistic(np)(LOG_DOSE, 0.0, top * active[:, None], middle, hill)
    return mean + 4 * rng.normal(size=mean.shape), active


def hill_plate(count=CURVES, seed=1):
    """Another design: Hill's curve in the dose itself, with one compound in seven flat."""
    rng = np.random.default_rng(seed)
    doses = np.repeat(np.geomspace(0.01, 100, 8), 3)
    top = rng.uniform(60, 120, (count, 1)) * (rng.random((count, 1)) > 0.15)
    half = 10 ** rng.uniform(-1.5, 1.5, (count, 1))
    mean = hill(np)(doses, 5, 5 + top, half, rng.uniform(0.7, 2.5, (count, 1)))
    return doses, mean + 5 * rng.normal(size=mean.shape)


def scipy_loop(model, x, responses, start):
    def squares(y):
        try:
            fitted = optimize.curve_fit(model, x, y, start, full_output=True)
        except RuntimeError:
            return np.nan
        return fitted[2]["fvec"] @ fitted[2]["fvec"]

    return np.array([squares(y) for y in responses])


def fit_all(responses):
    return gj.fit_many(lambda y: gj.curve_fit(logistic(jnp), LOG_DOSE, y, START), responses)


def fit_all_hill(doses, responses):
    return gj.fit_many(lambda y: gj.curve_fit(hill(jnp), doses, y, HILL_START), responses)


def compare(name, call, loop, active):
    ours, theirs = timed(call, 60), timed(loop, 2)
    excess = ours.result.chi2 / theirs.result - 1
    require_close(excess[active], 0, 1e-5, "the active compounds' sums of squares")
    # A flat curve has many local optima, so there ours need only be as low on the whole.
    require_close(max(np.nanmedian(excess[~active]), 0), 0, 1e-5, "the flat curves")
    report(name, ours, CURVES, "scipy loop", theirs.warm / CURVES, 10)


def main():
    warnings.simplefilter("ignore")
    responses, active = plate()
    loop = functools.partial(scipy_loop, logistic(np), LOG_DOSE, responses, START)
    compare("screen", functools.partial(fit_all, responses), loop, active)
    doses, responses = hill_plate()
    loop = functools.partial(scipy_loop, hill(np), doses, responses, HILL_START)
    active = responses[:, -3:].mean(1) > 25
    compare("second screen", functools.partial(fit_all_hill, doses, responses), loop, active)


if __name__ == "__main__":
    main()
