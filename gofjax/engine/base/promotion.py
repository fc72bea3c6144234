"""Our own code promotes types and ranks as NumPy does, however strict the caller has made JAX."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def with_standard_promotion(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        config: Any = jax.config
        by_type = config.jax_numpy_dtype_promotion == "standard"
        if by_type and config.jax_numpy_rank_promotion == "allow":
            return function(*args, **options)
        # These hold for this thread alone.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return function(*args, **options)

    return call


def relax_members(cls: type) -> None:
    """Give a class's own public methods and properties the standard promotion."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, with_standard_promotion(member))
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, property(with_standard_promotion(member.fget)))


def in_full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Trace `function` with true float32 products, where a GPU would keep only 10 bits."""

    @with_standard_promotion
    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):  # which holds for this thread alone
            return function(*args, **options)

    return call
