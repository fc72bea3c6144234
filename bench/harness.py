"""Timing and reporting that every workload shares. Each workload runs in its own process."""

import dataclasses
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def wait_for_background() -> None:
    """Until gofjax has compiled what it began to, if it is in use."""
    if background := sys.modules.get("gofjax.engine.background"):
        background.wait_for_background()


@dataclasses.dataclass
class Timing:
    """`cold` is the first call, and `warm` the best of the later ones, with no compiler at work."""

    cold: float
    warm: float
    peak_mb: float
    result: Any


def timed(call: Callable[[], Any], repeats: int = 4) -> Timing:
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
        wait_for_background()
    peak = megabytes(resource.getrusage(resource.RUSAGE_SELF))
    return Timing(seconds[0], min(seconds[1:]), peak, result)


def megabytes(usage: Any) -> float:
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def emit(table: str, row: dict[str, str]) -> None:
    print(json.dumps({"table": table, "row": row}), flush=True)


def chosen(situations: dict[str, Any]) -> list[tuple[str, Any]]:
    """Those whose names have any of the command's arguments in them, or all."""
    words = sys.argv[1:] or [""]
    return [(name, one) for name, one in situations.items() if any(w in name for w in words)]


def report(
    workload: str, ours: Timing, count: int, peer: str, peer_seconds: float, target: float | None
) -> None:
    """One row of the speed table. `peer_seconds` is for one replicate, and `ours` for `count`."""
    ratio = peer_seconds * count / ours.warm
    row = {
        "Workload": workload,
        "gofjax": duration(ours.warm / count),
        "Peer": peer,
        "Peer's time": duration(peer_seconds),
    }
    row |= {
        "Ratio": f"**{ratio:.3g}**",
        "Target": f"{target}{' (missed)' * (ratio < target)}" if target else "",
    }
    emit("speed", row | {"First call": duration(ours.cold), "Memory": f"{ours.peak_mb:.0f} MB"})


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # first, since rounding may change the unit
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def require_close(ours: Any, theirs: Any, allowed: Any, what: str) -> None:
    """A timing of a different answer means nothing, so a disagreement ends the run."""
    gap = np.max(np.abs(np.asarray(ours) - np.asarray(theirs)) / allowed)
    if not gap <= 1:
        raise SystemExit(f"{what} disagree by {gap:.3g} times what is allowed")
