"""Shapes that hold named lengths, so that one trace serves data of any length."""

from typing import Any

from jax.export import is_symbolic_dim

from gofjax.engine.base.jax_internals import evaluate_size

# Each length's name, with its value in this call.
Lengths = tuple[tuple[str, int], ...]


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
    return evaluate_size(value, dict(lengths))
