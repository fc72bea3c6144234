"""What each large job would launch on an H100, beside its hand-written peer. No GPU is needed.

`python -m bench.large.launches CARD [name ... | toys]`, where CARD is XLA's description of it.
It needs `jax[cuda12]`, with `JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 JAX_PLATFORMS=cpu`. Nothing runs
there, so it gives no times. Ours is the quick pass, or the fit itself.
"""

import collections
import math
import os
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import jax
from jax.experimental import topologies

import gofjax as gj
from bench.harness import emit
from bench.large import bootstraps, fits, scans  # noqa: F401
from bench.large.common import JOBS, ByHand, size
from bench.scripts import data
from gofjax.engine.backends.xla import backend, batch
from gofjax.engine.base import devices

H100 = devices.Device("gpu", 60 * 10**9)
LAUNCHED = re.compile(r" (fusion|custom-call|copy|sort)\(")
CALLED = re.compile(r"(?:body|condition|to_apply|(?:true|false)_computation)=%([\w.-]+)")


class Found(Exception):
    """A program that was about to run, and how many of its calls the job would take."""


def compiled(card, function, arguments):
    there = jax.sharding.SingleDeviceSharding(card)
    shapes = jax.tree.map(lambda a: a if hasattr(a, "dtype") else jax.typeof(a), arguments)
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there), shapes)
    return jax.jit(function).lower(*shapes).compile()


def launches(text, outer_passes=1):
    """With one pass of each loop whose length is unknown, and the cheaper side of each branch."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.S | re.M))

    def within(name):
        total = 0
        for line in bodies[name].splitlines():
            if LAUNCHED.search(line):
                total += 1
            elif " conditional(" in line:
                branches = re.search(r"branch_computations=\{(.*?)\}", line)
                names = re.findall(r"%([\w.-]+)", branches[1]) if branches else CALLED.findall(line)
                total += min(map(within, names))
            elif " while(" in line or " call(" in line:
                known = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
                total += sum(map(within, CALLED.findall(line))) * (int(known[1]) if known else 1)
        return total

    return outer_passes * within(re.search(r"^ENTRY %([\w.-]+)", text, re.M)[1])


def described(program, chunks):
    text = program.as_text()
    called = collections.Counter(re.findall(r'custom_call_target="_*([^"]+)"', text))
    libraries = ", ".join(sorted({re.sub(r"_ffi|cusolver_|cublas_|\$.*", "", n) for n in called}))
    megabytes = program.memory_analysis().temp_size_in_bytes / 2**20
    return f"{launches(text, chunks):,}", libraries, f"{megabytes:,.0f} MB"


def first_large_program(call):
    """Its function and arguments, and how many chunks it takes."""

    def instead_of_a_pool(self, own, indices):
        chunks = math.ceil(self._workload.count / own.shape.lanes)
        raise Found(*own.program("gpu"), chunks)

    def instead_of_a_fit(self, leaves, plain=backend._Compiled.__call__):
        if self._jitted.__name__ == "gofjax_estimate":
            raise Found(self._jitted, leaves, 1)
        return plain(self, leaves)

    if isinstance(call, ByHand):
        return call.function, call.arguments, 1
    with (
        mock.patch.object(batch.XlaBatch, "_call", instead_of_a_pool),
        mock.patch.object(backend._Compiled, "__call__", instead_of_a_fit),
    ):
        try:
            call()
        except Found as found:
            return found.args
    return None


def workspace_toys(card, count=10_000):
    """How many toys of a published workspace share each launch."""
    fit = gj.histfactory(*data.workspace("ewk3l_offshell"))
    with mock.patch.object(devices, "described", lambda _: H100):
        found = first_large_program(lambda: gj.cls(fit, method="simulate", n_resamples=count))
        figures = described(compiled(card, *found[:2]), found[2])
    row = {"Job": f"{count:,} toys of `ewk3l_offshell`"}
    emit("launches", row | dict(zip(("Launches", "Libraries", "Scratch"), figures, strict=True)))


def main(description, names):
    warnings.simplefilter("ignore")
    config = Path(description).read_text()
    card = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    size.accelerator = True
    os.environ["EQX_ON_ERROR"] = "nan"  # or optimistix would call back to a card that is not there
    if names == ["toys"]:
        workspace_toys(card.devices[0])
        return
    for name in names or JOBS:
        row = {"Job": f"`{name}`"}
        calls = JOBS[name]()[:2]
        with mock.patch.object(devices, "described", lambda _: H100):
            for side, call in zip(("", " by hand"), calls, strict=True):
                found = first_large_program(call)
                figures = ("left to NumPy", "", "")
                if found:
                    figures = described(compiled(card.devices[0], *found[:2]), found[2])
                titles = (f"{title}{side}" for title in ("Launches", "Libraries", "Scratch"))
                row |= dict(zip(titles, figures, strict=True))
        emit("launches", row)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
