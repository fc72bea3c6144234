"""Run workloads, each in a fresh process, and print the tables: `python -m bench [name ...]`.

With no names, it runs them all and rewrites the tables in docs/performance.md.
"""

import collections
import json
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

WORKLOADS = """cold everyday repeats workspaces steps curve screen spots toys unbinned_toys
edf statistic scan logistic glm unbinned large single relative ceiling growth size
shortcuts power coverage""".split()
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PACKAGES = "jax numpy scipy jaxopt iminuit numba statsmodels lmfit optimistix pyhf".split()


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine():
    import jax

    from gofjax.engine.base.machine import thread_count

    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    devices = ", ".join(
        device.device_kind for device in jax.local_devices() if device.platform != "cpu"
    )
    processor = (
        f"{thread_count()} cores of an {named[1] if named else platform.machine()} processor"
    )
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Measured on {devices + ' with ' * bool(devices)}{processor}, with Python "
        f"{platform.python_version()},\n{versions}."
    )


def main(names):
    tables = collections.defaultdict(list)
    for name in names or WORKLOADS:
        print(f"running {name}", file=sys.stderr, flush=True)
        done = subprocess.run(
            [sys.executable, "-m", f"bench.{name}"], check=True, stdout=subprocess.PIPE
        )
        for line in map(json.loads, done.stdout.splitlines()):
            tables[line["table"]].append(line["row"])
    texts = {"machine": machine()} | {name: markdown(rows) for name, rows in tables.items()}
    print(*texts.values(), sep="\n\n")
    if not names:
        page = PAGE.read_text()
        for name, text in texts.items():
            before, marker, rest = page.partition(f"<!-- {name} -->\n")
            page = f"{before}{marker}{text}\n{rest[rest.index('<!-- end -->') :]}"
        PAGE.write_text(page)


main(sys.argv[1:])
