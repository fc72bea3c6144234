"""A BCa interval for a plain statistic, at n = 1,000."""

import jax.numpy as jnp
import numpy as np
from scipy import stats

import gofjax as gj
from bench.harness import report, require_close, timed

REPLICATES = 9999
OWN = {"own corrcoef": lambda x, y: jnp.corrcoef(x, y)[0, 1]}


def correlation(x, y, axis):
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return (x * y).sum(axis) / np.sqrt((x * x).sum(axis) * (y * y).sum(axis))


def main():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=1000)
    pair = (x, x + 2 * rng.normal(size=1000))
    cases = {
        "mean": (np.mean, (x,), 3),
        "median": (np.median, (x,), 3),
        "correlation": (correlation, pair, 3),
        "own corrcoef": (correlation, pair, 3),
    }
    timings = {
        name: timed(
            lambda: gj.bootstrap_statistic(OWN.get(name, name), data, REPLICATES).conf_int(
                method="bca"
            ),
            20,
        )
        for name, (_, data, _) in cases.items()
    }
    for name, (function, data, target) in cases.items():
        options = {"n_resamples": REPLICATES, "paired": len(data) > 1, "rng": 0}
        # Small batches keep scipy in the cache too, and it gets the better of the two.
        runs = [
            timed(lambda: stats.bootstrap(data, function, batch=b, **options)) for b in (None, 100)
        ]
        theirs, ours = min(runs, key=lambda run: run.warm), timings[name]
        require_close(
            ours.result, theirs.result.confidence_interval, 0.06 * np.ptp(ours.result), "intervals"
        )
        report(
            f"statistic, {name}",
            ours,
            REPLICATES,
            "scipy.stats.bootstrap",
            theirs.warm / REPLICATES,
            target,
        )


if __name__ == "__main__":
    main()
