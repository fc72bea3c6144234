"""Timing each large job beside its hand-written peer.

Each runs in a process of its own, so that its first call finds nothing compiled.
"""

import json
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np

from bench.harness import duration, emit, wait_for_background
from bench.large import bootstraps, fits, scans  # noqa: F401
from bench.large.common import JOBS

# A call is repeated up to so many times, within so many seconds.
REPEATS = 6
SECONDS = 8


def times(call):
    """The first call, the best of the later ones, and the answer."""
    spent = []
    while len(spent) < 2 or (len(spent) <= REPEATS and sum(spent[1:]) < SECONDS):
        began = time.perf_counter()
        answer = call()
        spent.append(time.perf_counter() - began)
        wait_for_background()
    return spent[0], min(spent[1:]), np.asarray(answer)


def race(name):
    warnings.simplefilter("ignore")
    ours, hand, agree = JOBS[name]()
    hand_first, hand_warm, theirs = times(hand)
    first, warm, found = times(ours)
    if not agree(found, theirs):
        raise SystemExit(f"{name} and its hand-written peer disagree")
    return first, warm, hand_first, hand_warm


def main(names, small):
    ratios = []
    for name in names or JOBS:
        command = [sys.executable, "-m", "bench.large", "--one", name, *["--small"] * small]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
        first, warm, hand_first, hand_warm = json.loads(done.stdout)
        ratios.append(hand_warm / warm)
        row = {"Job": f"`{name}`", "gofjax": duration(warm), "By hand": duration(hand_warm)}
        row["Ratio"] = f"**{ratios[-1]:.3g}**"
        row |= {"First call": duration(first), "First by hand": duration(hand_first)}
        emit("large", row)
    mean = f"**{statistics.geometric_mean(ratios):.3g}**"
    emit("large", dict.fromkeys(row, "") | {"Job": "Geometric mean", "Ratio": mean})
