"""How the cost of a bootstrap grows with ten times the rows, parameters and replicates."""

import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.curve import fitted
from bench.harness import emit, timed


def peaks(count):
    x, centres = np.linspace(-5, 5, 100), np.linspace(-4.5, 4.5, count)

    def model(x, height, place):
        return jnp.exp(-(((x[:, None] - place) / 0.2) ** 2) / 2) @ height

    truth = {"height": np.full(count, 10.0), "place": centres}
    y = model(x, **truth) + 0.5 * np.random.default_rng(0).normal(size=100)
    return gj.curve_fit(model, x, y, truth, sigma=0.5)


def run(fit, count):
    return timed(lambda: gj.bootstrap(fit, count, kind="parametric").n_failed, 4)


def main():
    fit = fitted()[0]
    base = run(fit, 100_000)
    pairs = {
        "Replicates, 100,000 to a million": (base, run(fit, 1_000_000)),
        "Rows, 100 to 1,000": (base, run(fitted(points=1000)[0], 100_000)),
        "Parameters, 2 to 20": (run(peaks(1), 20_000), run(peaks(10), 20_000)),
    }
    for name, (small, large) in pairs.items():
        emit(
            "growth",
            {
                "Ten times the": name,
                "Time": f"× {large.warm / small.warm:.1f}",
                "Peak memory": f"{large.peak_mb:.0f} MB",
            },
        )


if __name__ == "__main__":
    main()
