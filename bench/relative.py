"""Jobs that should cost little more than a plainer one: each is timed beside that one."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import gofjax as gj
from bench import curve
from bench.harness import chosen, duration, emit, require_close, timed
from bench.scripts.data import WORKSPACES

rng = np.random.default_rng(0)


def many_curves():
    make, x, _, sigma, _ = curve.CASES["curve"]
    fit, count = curve.fitted()[0], curve.REPLICATES
    data = make(np)(x, *fit.theta) + sigma * rng.normal(size=(count, len(x)))

    def many():
        return gj.fit_many(
            lambda y: gj.curve_fit(make(jnp), x, y, fit.theta, sigma=sigma), data
        ).flat_stderr

    ours, plain = timed(many, 7), timed(lambda: gj.bootstrap(fit, count, kind="parametric"), 7)
    require_close(ours.result.mean(0), plain.result.values.std(0), 0.02 * fit.flat_stderr, "errors")
    return ours, "their bootstrap", plain, 1.5


def truncated(name):
    def compare():
        losses = (
            pd.read_csv(WORKSPACES.parent / "classic" / "danish_fire.csv").iloc[:, -1].to_numpy()
        )
        fits = [gj.fit_distribution(family, losses) for family in (gj.truncated(name, 1), name)]
        ours, plain = (timed(lambda fit=fit: gj.gof(fit, n_resamples=9999), 2) for fit in fits)
        return ours, "the whole family", plain, 2

    return compare


def linear(rows):
    x = rng.normal(size=(rows, 4))
    return gj.linear_fit(x, x.sum(1) + rng.normal(size=rows))


def jackknife():
    fit = linear(50_000)
    ours, plain = timed(lambda: gj.jackknife(fit), 2), timed(lambda: linear(50_000), 2)
    require_close(ours.result.flat_stderr, fit.flat_stderr, 0.05 * fit.flat_stderr, "errors")
    return ours, "the fit", plain, None


def large_file():
    with tempfile.TemporaryDirectory() as folder:
        path, columns = Path(folder, "large.csv"), list("abcdefghij")
        text = pd.DataFrame(rng.normal(size=(100_000, 10)).round(7)).to_csv(
            header=False, index=False
        )
        path.write_text(",".join(columns) + "\n" + text * 19)

        def script(code):
            return timed(
                lambda: subprocess.run(
                    [sys.executable, "-c", code, path], check=True, capture_output=True
                ),
                3,
            )

        ours = script(
            "import sys; from gofjax.cli.input.reading import read_table\n"
            "print(read_table(sys.argv[1], ['c'], None, None, print).numbers('c').sum())"
        )
        plain = script("import sys, pandas; print(pandas.read_csv(sys.argv[1])['c'].sum())")
    require_close(float(ours.result.stdout), float(plain.result.stdout), 1e-6, "sums")
    return ours, "pandas, both as scripts", plain, 3


def plot():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")

    def drawn(fit):
        gj.plot_fit(fit).figure.canvas.draw()
        plt.close()

    large, small = (curve.fitted(points=rows)[0] for rows in (10**6, 100))
    ours, plain = timed(lambda: drawn(large), 1), timed(lambda: drawn(small), 1)
    return ours, "100 rows", plain, None


def huge_counts():
    def test(scale):
        table = np.array([[scale, scale, 3], [scale, scale, 1], [scale, scale, 2]])
        return timed(lambda: gj.contingency(table, method="simulate"), 2)

    return test(1e12), "counts of 1e9", test(1e9), None


JOBS = {
    "`fit_many` of 100,000 easy curves, with errors": many_curves,
    **{
        f"Test of a truncated {name}": truncated(name)
        for name in ("lognormal", "weibull", "lomax", "student_t")
    },
    "Jackknife of a linear fit to 50,000 rows": jackknife,
    "Reading a column of a 200 MB file": large_file,
    "Plot of a fit to a million rows": plot,
    "Contingency table with counts of 1e12": huge_counts,
}


def main():
    warnings.simplefilter("ignore")
    for name, compare in chosen(JOBS):
        ours, beside, plain, target = compare()
        ratio = ours.warm / plain.warm
        row = {
            "Job": name,
            "Time": duration(ours.warm),
            "First call": duration(ours.cold),
            "Beside": beside,
            "Its time": duration(plain.warm),
            "Ratio": f"**{ratio:.3g}**",
        }
        emit(
            "relative",
            row | {"Target": f"{target}{' (missed)' * (ratio > target)}" if target else ""},
        )


if __name__ == "__main__":
    main()
