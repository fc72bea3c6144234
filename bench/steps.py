"""Single steps, each the first of its kind in a new process, timed once the imports are done."""

import contextlib
import functools
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.harness import duration, emit
from bench.scripts import data

RUNS = 3


def peak(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


def peak_fit(points=100):
    return gj.curve_fit(peak, *data.peak(points), data.START)


def counts_fit(height=14):
    def expected(s, b, t):
        return s * jnp.exp(-(((data.ENERGY - 5) / 0.4) ** 2) / 2) + b * jnp.exp(-data.ENERGY / t)

    start = {"s": 5, "b": 30, "t": 3}
    return gj.fit_counts(expected, data.counts(height), start, bounds={"s": (0, None)})


def another_length():
    peak_fit()
    return lambda: peak_fit(137)


def profiles():
    return functools.partial(gj.conf_int, peak_fit(), method="profile")


def ratio_test():
    return functools.partial(gj.lr_test, counts_fit(), {"s": 0})


def limit():
    return functools.partial(gj.upper_limit, counts_fit(0), "s", method="asymptotic")


def two_exponentials():
    def model(x, a, k, b, m):
        return a * jnp.exp(-k * x) + b * jnp.exp(-m * x)

    x = np.linspace(0, 6, 40)
    y = 3 * np.exp(-2 * x) + 2 * np.exp(-0.6 * x) + 0.06 * np.random.default_rng(1).normal(size=40)
    return functools.partial(gj.bootstrap, gj.curve_fit(model, x, y, [3, 2, 2, 0.6]), 9999)


def bounded_peak():
    def expected(s, mu, width, b):
        return s * jnp.exp(-(((data.ENERGY - mu) / width) ** 2) / 2) + b

    counts = np.random.default_rng(1).poisson(7 * data.BUMP + 4)
    bounds = {"s": (0, None), "mu": (0, 10), "width": (0.1, 3)}
    fit = gj.fit_counts(expected, counts, [7, 5, 0.4, 4], bounds=bounds)
    return functools.partial(gj.gof, fit, method="simulate", n_resamples=9999)


def sum_of_curves(count):
    def decay(x, a, k):
        return a * jnp.exp(-k * x)

    x, rng = np.linspace(0, 5, 30), np.random.default_rng(0)
    ys = [(2 + i / 10) * np.exp(-0.7 * x) + 0.05 * rng.normal(size=30) for i in range(count)]
    start = {"k": 1.0} | {f"a{i}": 1.0 for i in range(count)}
    return lambda: gj.fit(
        sum(gj.curve(decay, x, 0.05).renamed(a=f"a{i}") for i in range(count)), ys, start
    )


def first_plot():
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot

    return functools.partial(gj.plot, peak_fit())


def command(*arguments):
    import gofjax.cli.commands  # noqa: F401
    from gofjax.cli.main import main

    def run():
        try:
            main(arguments)
        except SystemExit as ended:
            if ended.code:
                raise

    return run


def curve_command():
    np.savetxt(
        "peak.csv", np.column_stack(data.peak(100)), delimiter=",", header="x,y", comments=""
    )
    model = "a*exp(-((x-mu)/s)**2/2)+c"
    return command("curve", "peak.csv", "--x", "x", "--y", "y", "--model", model)


STEPS = {
    "The same curve on data of another length": another_length,
    "Profile intervals for that curve": profiles,
    "A ratio test of a bounded peak on 50 bins": ratio_test,
    "An asymptotic limit on such a peak": limit,
    "A bootstrap of 9,999 of two exponentials": two_exponentials,
    "A test by 9,999 toys of a faint peak with three bounds": bounded_peak,
    "A sum of 5 curves": functools.partial(sum_of_curves, 5),
    "A sum of 60 curves": functools.partial(sum_of_curves, 60),
    "The first plot of a fit": first_plot,
    "`gofjax curve` with no starting values": curve_command,
    "`gofjax demo`": functools.partial(command, "demo"),
}


def time_step(number):
    import scipy.special  # noqa: F401

    for name in gj.__all__:  # each is imported on first use
        getattr(gj, name)
    with (
        tempfile.TemporaryDirectory() as empty,
        contextlib.chdir(empty),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        step = list(STEPS.values())[number]()
        began = time.perf_counter()
        step()
        return time.perf_counter() - began


def in_a_new_process(number):
    run = [sys.executable, "-m", "bench.steps", str(number)]
    return json.loads(subprocess.run(run, check=True, stdout=subprocess.PIPE).stdout)


def main():
    for number, name in enumerate(STEPS):
        seconds = statistics.median(in_a_new_process(number) for _ in range(RUNS))
        emit("steps", {"Step": name, "Time": duration(seconds)})


if __name__ == "__main__":
    print(time_step(int(sys.argv[1]))) if sys.argv[1:] else main()
