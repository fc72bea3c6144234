"""One call made again and again with no pause, in a new process, until it has been compiled."""

import subprocess
import sys
import time
import warnings

import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench import curve, screen, single
from bench.harness import duration, emit

SECONDS = 20


def a_screen():
    responses, _ = screen.plate()
    return lambda: screen.fit_all(responses)


def a_screen_of_hill_curves():
    doses, responses = screen.hill_plate()
    return lambda: screen.fit_all_hill(doses, responses)


def a_bootstrap_of_100_000():
    fit = curve.fitted()[0]
    return lambda: gj.bootstrap(fit, 100_000, kind="parametric", key=0)


def one_small_fit():
    x = np.linspace(-5, 5, 100)
    y = curve.peak(np)(x, 10, 0.3, 1.2, 2) + 0.5 * np.random.default_rng(0).normal(size=100)
    model = curve.peak(jnp)
    return lambda: gj.curve_fit(model, x, y, single.START, sigma=0.5).stderr


CALLS = {
    "A screen": a_screen,
    "A screen of Hill's curves": a_screen_of_hill_curves,
    "A bootstrap of 100,000": a_bootstrap_of_100_000,
    "One small fit": one_small_fit,
}


def repeat(name):
    warnings.simplefilter("ignore")
    call = CALLS[name]()
    spent = []
    while sum(spent) < SECONDS:
        began = time.perf_counter()
        call()
        spent.append(time.perf_counter() - began)
    first, second, *_ = spent
    ratio = max(spent[1:]) / first
    warm_from = 1 + next(i for i, seconds in enumerate(spent) if seconds < 1.5 * min(spent))
    row = {"Call": name, "First": duration(first), "Second": duration(second)}
    row["Slowest later one, over the first"] = f"**{ratio:.2f}**" + " (missed)" * (ratio > 1)
    emit("repeats", row | {"Warm": duration(min(spent)), "From call": str(warm_from)})


if __name__ == "__main__":
    if sys.argv[1:]:
        repeat(sys.argv[1])
    else:
        for name in CALLS:
            subprocess.run([sys.executable, "-m", "bench.repeats", name], check=True)
