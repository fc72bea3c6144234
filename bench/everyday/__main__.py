"""Time the particular calls, the command, and every analysis of every model. It takes 20 minutes.

Arguments pick those whose names have any of them, as in `gof`, `large_weibull` or `command`.
"""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import cold
from bench.everyday.analyses import ANALYSES
from bench.everyday.calls import CALLS
from bench.everyday.models import MODELS, RESPONSES, regression_table
from bench.everyday.timing import seconds_for, seconds_for_each
from bench.harness import chosen, duration, emit

# A call's target is this many times statsmodels' regression script, and the command's twice that.
TARGET = 1.5
LIMIT_SECONDS = 10


def shown(seconds, target):
    if seconds == math.inf:
        return f"over {LIMIT_SECONDS} s (missed)"
    return duration(seconds) + " (missed)" * (seconds > target)


def command_seconds(family):
    formula, table = regression_table(family, "large", np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        arguments = ["regression", path, "--formula", formula, "--family", family]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "gofjax", *arguments], check=True, capture_output=True
        )
        return time.perf_counter() - began


def summary(times, target):
    """Of the seconds for each of some names."""
    slowest = max(times, key=times.get)
    within = sum(seconds <= target for seconds in times.values())
    row = {"Within the target": f"{within} of {len(times)}"}
    row["Median"] = shown(statistics.median(times.values()), target)
    return row | {"Slowest": f"{slowest}: {shown(times[slowest], target)}"}


def main():
    cold.prepare()
    target = TARGET * statistics.median(cold.run("regression_peer").seconds for _ in range(5))
    for name, _ in chosen(CALLS):
        row = {"Call": name.replace("_", " "), "Time": shown(seconds_for(name, 60), target)}
        emit("everyday", row | {"Target": duration(target)})
    commands = dict(chosen({f"command {family}": family for family in RESPONSES}))
    if times := {family: command_seconds(family) for family in commands.values()}:
        emit("sweep", {"Analysis": "The command, on a large table"} | summary(times, 2 * target))
    by_analysis = {analysis: {} for analysis in ANALYSES}
    for model in MODELS:
        wanted = [own for _, own in chosen({f"{model} {own}": own for own in ANALYSES})]
        each = seconds_for_each(model, wanted, LIMIT_SECONDS) if wanted else {}
        for analysis, seconds in each.items():
            if not math.isnan(seconds):
                print(f"{seconds:6.2f} {model} {analysis}", file=sys.stderr, flush=True)
                by_analysis[analysis][model] = seconds
    for analysis, times in by_analysis.items():
        if times:
            emit("sweep", {"Analysis": f"`{analysis}`"} | summary(times, target))


if __name__ == "__main__":
    main()
