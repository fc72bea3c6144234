"""What the host alone allows: runs cut up as for a GPU, with a kernel that takes no time."""

from unittest import mock

import jax
import numpy as np

import gofjax as gj
from bench import curve, gpu
from bench.harness import emit, timed
from gofjax.batch import runner
from gofjax.engine.backends.xla import batch
from gofjax.engine.backends.xla.backend import XlaBackend
from gofjax.engine.backends.xla.kernel import Kernel
from gofjax.engine.base import devices

H100 = devices.Device("gpu", 60 * 10**9)
moved, rng = [], np.random.default_rng(0)


def idle_kernel(program):
    if "idle" not in vars(program):
        shapes = program.traced().out_info
        rows = jax.tree.map(lambda s: (1 + rng.random(s.shape)).astype(s.dtype), shapes)
        program.idle = jax.device_put(rows)
    return lambda *_: program.idle


def device_get(tree, plain=jax.device_get):
    moved.extend(leaf.nbytes for leaf in jax.tree.leaves(tree))
    return plain(tree)


def idle_count(reduction, outcome, shares):
    """Counting is the device's work too."""
    return np.full(3, shares.sum()), np.True_


def afresh(run, count):
    moved.clear()
    run(count)


def main():
    fit, counts = curve.fitted()[0], gpu.toys_fit(np.float64)
    runs = {
        "Bootstrap of 9,999": (9999, lambda n: gj.bootstrap(fit, n, kind="parametric")),
        "Bootstrap of 20 million": (20_000_000, lambda n: gj.bootstrap(fit, n, kind="parametric")),
        "Test by 200 million toys": (
            200_000_000,
            lambda n: gj.lr_test(counts, {"s": 0}, method="simulate", n_resamples=n),
        ),
    }
    with (
        mock.patch.object(runner, "backends", lambda: (XlaBackend(),)),
        mock.patch.object(devices, "described", lambda device: H100),
        mock.patch.object(Kernel, "compiled", idle_kernel),
        mock.patch.object(batch, "_counted", idle_count),
        mock.patch.object(batch.jax, "device_get", device_get),
    ):
        for name, (count, run) in runs.items():
            seconds = timed(lambda: afresh(run, count), 4).warm
            row = {
                "Run": name,
                "Million a second": f"{count / seconds / 1e6:.3g}",
                "Moved": f"{sum(moved) / 1e6:.3g} MB",
            }
            emit("ceiling", row)


if __name__ == "__main__":
    main()
