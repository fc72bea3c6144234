"""Camera spots: 20,000 Poisson images of 7 × 7, five bounded parameters, 30 to 2,000 photons."""

import warnings

import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.harness import report, require_close, timed

SPOTS, PEER_SPOTS = 20_000, 2000
ROW, COLUMN = np.mgrid[:7, :7].astype(float)
START = {"photons": 300.0, "x": 3.0, "y": 3.0, "width": 1.2, "background": 2.0}
BOUNDS = {
    "photons": (0, None),
    "x": (0, 6),
    "y": (0, 6),
    "width": (0.5, 3),
    "background": (0, None),
}


def spot(xp):
    def expected(photons, x, y, width, background):
        squares = ((COLUMN - x) ** 2 + (ROW - y) ** 2) / width**2
        return photons / (2 * np.pi * width**2) * xp.exp(-squares / 2) + background

    return expected


def frames(count=SPOTS, seed=0):
    rng = np.random.default_rng(seed)
    low, high = (np.log(30), 2.5, 2.5, 1.0, 1.0), (np.log(2000), 3.5, 3.5, 1.4, 5.0)
    log_photons, *others = rng.uniform(low, high, (count, 5)).T[..., None, None]
    return rng.poisson(spot(np)(np.exp(log_photons), *others)).astype(float)


def fit_all(images):
    return gj.fit_many(lambda n: gj.fit_counts(spot(jnp), n, START, bounds=BOUNDS), images)


def iminuit_loop(images):
    import numba
    from iminuit import Minuit

    expected = numba.njit(spot(np), fastmath=True)

    @numba.njit(fastmath=True)
    def deviance(p, counts):
        mean = expected(p[0], p[1], p[2], p[3], p[4])
        return 2 * np.sum(mean - counts * np.log(mean))

    def one(counts):
        search = Minuit(lambda p: deviance(p, counts), list(START.values()))
        search.limits, search.errors = list(BOUNDS.values()), (30, 0.1, 0.1, 0.1, 0.3)
        search.migrad()  # whose usual strategy ends with the errors
        return [*search.values, *search.errors]

    return lambda: np.array([one(counts) for counts in images])


def main():
    warnings.simplefilter("ignore")
    images = frames()
    ours, theirs = timed(lambda: fit_all(images), 8), timed(iminuit_loop(images[:PEER_SPOTS]), 2)
    values, errors = ours.result.theta[:PEER_SPOTS], ours.result.flat_stderr[:PEER_SPOTS]
    # The faintest spots have several optima.
    gaps = np.max(np.abs(values - theirs.result[:, :5]) / errors, 1)
    require_close(np.nanquantile(gaps, 0.95), 0, 0.05, "estimates")
    require_close(np.nanmedian(errors / theirs.result[:, 5:], 0), 1, 0.01, "errors")
    report("spots", ours, SPOTS, "iminuit with a numba cost", theirs.warm / PEER_SPOTS, 20)


if __name__ == "__main__":
    main()
