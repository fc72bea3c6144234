"""Everyday jobs as whole scripts, each in a new process, beside the same script for a peer."""

import compileall
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.harness import chosen, duration, emit, megabytes, require_close

RUNS = 5
# Answers agree to 0.1%, and those from random draws to four times their Monte Carlo error.
EXACT, SPREAD, PVALUE = (1e-3, 1e-4), (0.05, 0), (0, 0.03)
# Each has its peer, its target, and how many answers of each of those kinds it prints, in order.
WORKLOADS = {
    "one_fit": ("lmfit", 0.9, {EXACT: 8}),
    "many_lengths": ("lmfit", 1, {EXACT: 400}),
    "curve_analysis": ("lmfit, and a scipy loop", 1.5, {EXACT: 8, SPREAD: 4}),
    "counts_analysis": ("iminuit with a NumPy cost", 4, {EXACT: 8, PVALUE: 1}),
    "six_samples": ("scipy.stats.goodness_of_fit", 3, {EXACT: 6, PVALUE: 6}),
    "regression": ("statsmodels", 1, {EXACT: 15}),
    "logistic": ("statsmodels", 1, {EXACT: 13}),
    "crystal_ball": ("iminuit with a NumPy cost", 1, {EXACT: 14}),
    "small_tests": ("scipy", 0.9, {SPREAD: 1, EXACT: 1, PVALUE: 1}),
}


class Ran(NamedTuple):
    seconds: float
    answers: np.ndarray
    peak_mb: float


def run(script, *arguments, limit=None):
    """With the numbers on its last line; or None if it took more than `limit` seconds."""
    began = time.perf_counter()
    command = [sys.executable, "-m", f"bench.scripts.{script}", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        (timer := threading.Timer(limit or 3600, process.kill)).start()
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
    seconds = time.perf_counter() - began
    if status and not (limit and seconds >= limit):
        raise SystemExit(f"{script} failed")
    answers = None if status else np.array(printed.splitlines()[-1].split(), float)
    return None if status else Ran(seconds, answers, megabytes(usage))


def prepare():
    compileall.compile_dir(Path(__file__).parents[1] / "gofjax", quiet=1)  # as pip does for a peer


def main():
    prepare()
    for name, (peer, target, kinds) in chosen(WORKLOADS):
        pairs = [(run(name), run(f"{name}_peer")) for _ in range(RUNS)]
        answers, expected = (ran.answers for ran in pairs[0])
        relative, absolute = np.repeat(list(kinds), list(kinds.values()), 0).T
        require_close(answers, expected, relative * abs(expected) + absolute, f"{name}'s answers")
        ours, theirs = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
        row = {"Script": name, "gofjax": duration(ours), "Peer": peer}
        row |= {"Peer's time": duration(theirs), "Ratio": f"**{theirs / ours:.2f}**"}
        emit("scripts", row | {"Target": f"{target}{' (missed)' * (theirs / ours < target)}"})


if __name__ == "__main__":
    main()
