"""XLA as a back end."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gofjax.engine.backends.interface import Backend, Batch, Cost, Executable, Extent
from gofjax.engine.backends.staging import Staged
from gofjax.engine.backends.workload import Workload
from gofjax.engine.base.devices import default_device
from gofjax.engine.base.records import PyTree
from gofjax.engine.progress import activity

# Measured on a CPU: what XLA takes to compile a program, and each of its equations.
_SECONDS_PER_PROGRAM = 0.04
_SECONDS_PER_EQUATION = 0.75e-3
# A batched kernel takes this many times as long.
_KERNEL_FACTOR = 4
# On a core, a multiplication within a matrix product, and a comparison within a sort.
_SECONDS_PER_MULTIPLICATION = 0.03e-9
_SECONDS_PER_COMPARISON = 10e-9
# For less than so many seconds of those, a short script should not have to start a GPU to ask.
_NEGLIGIBLE = 2e-5


class XlaBackend(Backend):
    """It runs any program, on any of JAX's devices."""

    def cost(self, extent: Extent, batched: bool) -> Cost:
        """Beside NumPy's, its time to run is negligible, but for products and sorts on a CPU."""
        seconds = _SECONDS_PER_PROGRAM + _SECONDS_PER_EQUATION * extent.equations
        if batched:
            seconds *= _KERNEL_FACTOR
        on_a_cpu = _SECONDS_PER_MULTIPLICATION * extent.multiplications
        on_a_cpu += _SECONDS_PER_COMPARISON * extent.comparisons
        if on_a_cpu < _NEGLIGIBLE or default_device().is_accelerator:
            return Cost(to_prepare=seconds, to_run=0.0)
        return Cost(to_prepare=seconds, to_run=on_a_cpu)

    def executable(self, staged: Staged) -> Executable:
        return staged.history.setdefault(_Compiled, _Compiled(staged.jitted))

    def batch(self, workload: Workload) -> Batch:
        from gofjax.engine.backends.xla.batch import XlaBatch  # most short scripts never need it

        return XlaBatch(workload)


class _Compiled(Executable):
    def __init__(self, jitted: Callable[..., Any]) -> None:
        self._jitted = jitted
        self._is_ready = False

    def __call__(self, leaves: Sequence[Any]) -> PyTree:
        with contextlib.nullcontext() if self._is_ready else activity("compiling"):
            results = self._program(*leaves)
        self._is_ready = True
        return jax.tree.map(np.asarray, results)

    @functools.cached_property
    def _program(self) -> Callable[..., Any]:
        # The outermost function of a program is not lowered as a call, so `lapack` would miss it.
        return jax.jit(self._jitted, compiler_options=compiler_options())


@functools.cache
def compiler_options() -> dict[str, Any]:
    """Settings that halve the time to compile a program on a CPU, and hardly slow it.

    They suit what runs once for each call. Batched kernels keep XLA's defaults.
    """
    if jax.default_backend() != "cpu":
        return {}
    options = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # this release of XLA has only one code generator
        del options["xla_cpu_use_fusion_emitters"]
    return options
