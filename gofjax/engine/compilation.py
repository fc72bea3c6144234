"""`compiled`: a `jit` that runs with NumPy at first, and compiles once that would pay."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from gofjax.engine.backends.interface import Declined, Executable
from gofjax.engine.backends.staging import Source, Staged
from gofjax.engine.base.arrays import under_transform
from gofjax.engine.base.program_cache import remember, signature
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.settings import settings
from gofjax.engine.choice import backends
from gofjax.engine.graph import lapack

P = ParamSpec("P")
T = TypeVar("T")


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function whose positional arguments are pytrees and whose keywords are static.

    A direct call gives NumPy arrays.
    """

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        source = Source(function, tuple(options.items()))
        leaves, structure = jax.tree.flatten(args)
        if under_transform():
            return _within_a_transform(source, structure, leaves)(*leaves)
        *others, last = _executables(source, structure, leaves)
        for executable in others:
            with contextlib.suppress(Declined):
                return executable(leaves)
        return last(leaves)

    return call


def evaluated(compute: Callable[[], T]) -> T:
    """The result of some JAX code that is run once. By itself, JAX would compile each operation."""
    if under_transform():
        return in_full_precision(compute)()
    # The last back end would compile a program that is never used again.
    for backend in backends()[:-1]:
        with contextlib.suppress(Declined):
            return backend.executable(Staged(Source(compute), ()))(())
    return jax.tree.map(np.asarray, in_full_precision(compute)())


def for_each(function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
    """A `compiled` function of each tuple of arguments, which must differ only in their values."""
    if len(calls) > 1 and not under_transform():
        source = Source(function.__wrapped__)  # type: ignore[attr-defined]
        leaves, structure = jax.tree.flatten(calls[0])
        for executable in _executables(source, structure, leaves):
            with contextlib.suppress(Declined):
                return executable.side_by_side([jax.tree.leaves(args) for args in calls])
    return [function(*args) for args in calls]


def _executables(source: Source, structure: Any, leaves: list[Any]) -> list[Executable]:
    def build() -> list[Executable]:
        staged = Staged(source, jax.tree.unflatten(structure, leaves))
        return [backend.executable(staged) for backend in backends()]

    return remember((source, structure, signature(leaves), settings()), build)


def _within_a_transform(source: Source, structure: Any, leaves: list[Any]) -> Callable[..., Any]:
    """A plain `jit`, which becomes part of the caller's program."""
    outermost = lapack.would_be_outermost()

    def build() -> Callable[..., Any]:
        program = source.jitted(structure)
        return jax.jit(program) if outermost else program

    return remember((source, structure, signature(leaves), settings(), outermost), build)
