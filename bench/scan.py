"""A 100 × 100 profile scan of the Gaussian peak's height and position."""

import numpy as np
from scipy import optimize

import gofjax as gj
from bench.curve import fitted, peak
from bench.harness import report, require_close, timed


def scipy_loop(x, y, start, heights, positions):
    """Each point starts from the one before, along a path that snakes through the grid."""
    model, chi2 = peak(np), np.empty((len(heights), len(positions)))
    for i, a in enumerate(heights):
        for j in range(len(positions))[:: -1 if i % 2 else 1]:
            start, _, info, _, _ = optimize.leastsq(
                lambda p: (model(x, a, positions[j], *p) - y) / 0.5, start, full_output=True
            )
            chi2[i, j] = info["fvec"] @ info["fvec"]
    return chi2


def main():
    fit, x, y = fitted()
    grid = {k: fit.params[k] + fit.stderr[k] * np.linspace(-5, 5, 100) for k in ("a", "mu")}
    ours = timed(lambda: gj.scan(fit, grid), 80)
    theirs = timed(lambda: scipy_loop(x, y, fit.theta[2:], *grid.values()), 2)
    require_close(ours.result.delta_chi2, theirs.result - fit.chi2, 1e-4, "profiles")
    report("scan", ours, 10_000, "warm-started scipy loop", theirs.warm / 10_000, 70)


if __name__ == "__main__":
    main()
