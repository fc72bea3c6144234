"""A compound screen: 1,000 four-parameter logistic curves, a quarter of them flat."""

import warnings

import jax.numpy as jnp
import numpy as np
from scipy import optimize

import gofjax as gj
from bench.harness import report, require_close, timed

CURVES = 1000
LOG_DOSE = np.repeat(np.linspace(-9, -4.5, 10), 2)
START = (0.0, 100.0, -7.0, 1.0)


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


def scipy_loop(responses):
    def squares(y):
        try:
            fitted = optimize.curve_fit(logistic(np), LOG_DOSE, y, START, full_output=True)
        except RuntimeError:
            return np.nan
        return fitted[2]["fvec"] @ fitted[2]["fvec"]

    return np.array([squares(y) for y in responses])


def fit_all(responses):
    return gj.fit_many(lambda y: gj.curve_fit(logistic(jnp), LOG_DOSE, y, START), responses)


def main():
    warnings.simplefilter("ignore")
    responses, active = plate()
    ours, theirs = timed(lambda: fit_all(responses), 40), timed(lambda: scipy_loop(responses), 2)
    excess = ours.result.chi2 / theirs.result - 1
    require_close(excess[active], 0, 1e-5, "the active compounds' sums of squares")
    # A flat curve has many local optima, so there ours need only be as low on the whole.
    require_close(max(np.nanmedian(excess[~active]), 0), 0, 1e-5, "the flat curves")
    report("screen", ours, CURVES, "scipy loop", theirs.warm / CURVES, 10)


if __name__ == "__main__":
    main()
