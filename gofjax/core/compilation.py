"""`compiled`: a `jit` that runs with NumPy at first, and compiles once that would pay."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from gofjax.core import lapack
from gofjax.core.engine import settings
from gofjax.core.interpretation import MOST_ELEMENTS, Flatten, Interpretation, lane_of
from gofjax.core.program_cache import remember, signature
from gofjax.core.promotion import with_standard_promotion
from gofjax.core.records import PyTree, under_transform
from gofjax.host.program import Lanes

P = ParamSpec("P")
T = TypeVar("T")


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

    @with_standard_promotion
    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):  # which holds for this thread alone
            return function(*args, **options)

    return call


def build_program(function: Callable[..., T], name: str) -> Callable[..., T]:
    """`jit`, as every program here is built: in full precision, and safe from deadlock."""
    body = in_full_precision(function)
    body.__name__ = lapack.PREFIX + name
    return jax.jit(body)


def of_leaves(function: Callable[..., Any], options: dict[str, Any]) -> Flatten:
    def flat(structure: Any) -> Callable[..., Any]:
        def call(*leaves: PyTree) -> Any:
            return function(*jax.tree.unflatten(structure, leaves), **options)

        return build_program(call, function.__name__)

    return flat


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function whose positional arguments are pytrees and whose keywords are static.

    A direct call gives NumPy arrays.
    """

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        program, leaves = _program(function, args, options)
        return program(*leaves)

    return call


def evaluated(compute: Callable[[], T]) -> T:
    """The result of some JAX code that is run once. By itself, JAX would compile each operation."""
    if under_transform():
        return in_full_precision(compute)()
    host = Interpretation(compute, of_leaves(compute, {}), ())
    ran = host.begin(()) and host(())
    return lane_of(ran[0], 0) if ran else jax.tree.map(np.asarray, in_full_precision(compute)())


def for_each(function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
    """A `compiled` function of each tuple of arguments, which must differ only in their values.

    NumPy takes them side by side, in little more than the time of one.
    """
    if len(calls) > 1 and not under_transform():
        program, _ = _program(function.__wrapped__, calls[0], {})  # type: ignore[attr-defined]
        if (results := program.side_by_side([jax.tree.leaves(args) for args in calls])) is not None:
            return results
    return [function(*args) for args in calls]


def _program(
    function: Callable[..., Any], args: PyTree, options: dict[str, Any]
) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(args)
    identity, nested = (function, tuple(options.items())), under_transform()
    outermost = nested and lapack.would_be_outermost()

    def build() -> Any:
        if nested:
            program = of_leaves(function, options)(structure)
            return jax.jit(program) if outermost else program
        return _Tiered(Interpretation(identity, of_leaves(function, options), args))

    key = (identity, structure, signature(leaves), settings(), nested, outermost)
    return remember(key, build), leaves


class _Tiered:
    def __init__(self, interpretation: Interpretation) -> None:
        self._interpretation = interpretation

    def __call__(self, *leaves: PyTree) -> Any:
        host = self._interpretation
        if host.begin(leaves) and (ran := host(host.operands(leaves))):
            return lane_of(ran[0], 0)
        return jax.tree.map(np.asarray, self._compiled(*leaves))

    def side_by_side(self, calls: list[list[Any]]) -> list[Any] | None:
        """None if they are better made one at a time."""
        host = self._interpretation
        if not host.begin(calls[0]) or len(calls) * host.extent.largest > MOST_ELEMENTS:
            return None
        leaves = [
            own[0] if all(leaf is own[0] for leaf in own) else Lanes(np.stack(own, -1))
            for own in zip(*calls, strict=True)
        ]
        ran = host(host.operands(leaves))
        return ran and [lane_of(ran[0], lane) for lane in range(len(calls))]

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        # The outermost function of a program is not lowered as a call, so `lapack` would miss it.
        return jax.jit(self._interpretation.jitted, compiler_options=compiler_options())
