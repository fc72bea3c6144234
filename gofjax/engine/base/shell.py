"""The shell round the pure core: what only a direct call can do, since it looks at values.

Posing and solving run under any transform. Checks and warnings are wrapped in these, which step
aside under `jit`, `vmap` and `grad`, where a result's status says what went wrong.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import numpy as np

from gofjax.engine.base.arrays import is_traced, under_transform
from gofjax.engine.base.records import PyTree
from gofjax.engine.base.warning import warn

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def holds(condition: Any) -> bool:
    """Whether a condition can be seen, and is true anywhere."""
    return not is_traced(condition) and bool(np.any(condition))


def inspects(otherwise: U) -> Callable[[Callable[P, T]], Callable[P, T | U]]:
    """Mark a function that reads its arguments' values. It gives `otherwise` if they are traced."""

    def decorate(function: Callable[P, T]) -> Callable[P, T | U]:
        @functools.wraps(function)
        def call(*args: P.args, **options: P.kwargs) -> T | U:
            if is_traced(args, options):
                return otherwise
            with jax.core.eval_context() if under_transform() else contextlib.nullcontext():
                return function(*args, **options)

        return call

    return decorate


check = inspects(None)


def for_derivatives(function: Callable[Concatenate[T, P], T]) -> Callable[Concatenate[T, P], T]:
    """Mark a function that changes only its first argument's derivatives, if it has any."""

    @functools.wraps(function)
    def call(value: T, /, *args: P.args, **options: P.kwargs) -> T:
        if is_traced(value, args):
            return function(value, *args, **options)
        return value

    return call


def kept_in(store: dict[Any, Any], key: Any, compute: Callable[[], T]) -> T:
    """What `compute` gives, which is stored unless it is traced."""
    found = store[key] if key in store else compute()
    if is_traced(found):
        return found
    return store.setdefault(key, found)


def is_direct(*trees: PyTree) -> bool:
    """Whether what is computed from these will be values, which may be kept for later calls."""
    return not is_traced(trees) and not under_transform()


def require_direct(what: str, *trees: PyTree) -> None:
    """Refuse a step that cannot be done without the values."""
    if not is_direct(trees):
        raise ValueError(f"{what} needs to see the values, so not under jit, vmap or grad.")


def warns(analysis: Callable[P, T]) -> Callable[P, T]:
    """Make a direct call warn of each of its result's `concerns`."""

    @functools.wraps(analysis)
    def call(*args: P.args, **options: P.kwargs) -> T:
        result = analysis(*args, **options)
        warn_of_concerns(result)
        return result

    return call


@check
def warn_of_concerns(result: Any) -> None:
    for concern in result.concerns():
        warn(concern)


def is_visible(*trees: PyTree) -> bool:
    """Whether values can be read, which they can unless a transform has hidden them."""
    return not is_traced(trees)
