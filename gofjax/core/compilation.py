"""`jit` behind a bounded cache, so that a process that fits many models stops growing."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from gofjax.core import lapack
from gofjax.core.records import PyTree, under_transform

PROGRAMS_KEPT = 128

P = ParamSpec("P")
T = TypeVar("T")

_programs: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def remember(key: Hashable, build: Callable[[], T]) -> T:
    """The program stored under `key`, built if it is not among the most recently used."""
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]
    built = build()
    with _lock:
        built = _programs.setdefault(key, built)
        while len(_programs) > PROGRAMS_KEPT:
            _programs.popitem(last=False)
    return built


def signature(leaves: list[PyTree]) -> tuple[Any, ...]:
    """What decides whether a program can be reused for these arguments."""
    return tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)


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


def in_full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Trace `function` with true float32 products, where a GPU would keep only 10 bits."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):  # which holds for this thread alone
            return function(*args, **options)

    return call


def build_program(function: Callable[..., T], name: str, **options: Any) -> Callable[..., T]:
    """`jit`, as every program here is built: in full precision, and safe from deadlock."""
    body = in_full_precision(function)
    body.__name__ = lapack.PREFIX + name
    # The outermost function of a program is not lowered as a call, so `lapack` would miss it.
    return jax.jit(jax.jit(body) if lapack.DEADLOCKS else body, **options)


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function whose positional arguments are pytrees and whose keywords are static."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten(args)

        nested = under_transform()

        def build() -> Callable[..., T]:
            def flat(*values: PyTree) -> T:
                return function(*jax.tree.unflatten(structure, values), **options)

            settings = None if nested else compiler_options()
            return build_program(flat, function.__name__, compiler_options=settings)

        key = (function, structure, signature(leaves), tuple(options.items()), nested)
        return remember(key, build)(*leaves)

    return call
