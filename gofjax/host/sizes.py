"""Shapes that hold named lengths, so that one trace serves data of any length."""

import functools
import operator
from typing import Any

from jax.export import is_symbolic_dim

# Each length's name, with its value in this call.
Lengths = tuple[tuple[str, int], ...]

_FUNCTIONS = {"floordiv": operator.floordiv, "mod": operator.mod, "max": max, "min": min}


def is_named(value: Any) -> bool:
    """Whether a size, or any in nested tuples, depends on the lengths."""
    if isinstance(value, tuple | list):
        return any(map(is_named, value))
    return type(value) is not int and is_symbolic_dim(value)


def resolved(value: Any, lengths: Lengths) -> Any:
    """A size, or nested tuples of them, for these lengths."""
    if not is_named(value):
        return value
    if isinstance(value, tuple | list):
        return tuple(resolved(item, lengths) for item in value)
    return eval(_formula(value), {"__builtins__": _FUNCTIONS}, dict(lengths))


@functools.lru_cache(maxsize=256)
def _formula(size: Any) -> Any:
    """JAX prints a size as a polynomial in our own names, and has no public way to evaluate it."""
    return compile(str(size).replace("^", "**"), "<size>", "eval")
