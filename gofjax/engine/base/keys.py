"""Random keys, which are kept as their two raw words so that they can be hashed and saved."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array


def as_key(key: Any) -> Array:
    """The raw words of a threefry key, from an integer or any JAX key."""
    if isinstance(key, numbers.Integral):
        seed = int(key) % 2**64
        return np.array([seed >> 32, seed & 0xFFFFFFFF], np.uint32)
    if hasattr(key, "dtype"):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            words = jax.random.key_data(key)
            if words.shape == (2,):
                return words
            return jax.random.bits(key, (2,), np.uint32)
        if key.dtype == np.uint32 and key.shape == (2,):
            return key
        if key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
    raise TypeError(f"key must be an integer or one JAX key, as jax.random.key(0) is; got {key!r}.")


def typed_key(words: Array) -> Array:
    """The JAX key for the words that `as_key` gave."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def is_key(value: Any) -> bool:
    """Whether a value is one of JAX's typed keys, or an array of them."""
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
