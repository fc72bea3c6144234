"""Continuous random numbers, several times cheaper than those of `jax.random` on a CPU.

A key seeds SplitMix64 (Steele, Lea and Flood 2014), whose n-th output is a hash of n. Draws
therefore depend on the key and the position alone, and never on how lanes are batched. `stream`
picks an independent sequence from one key.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.records import Array, Number
from gofjax.engine.graph.vector_math import log, sin_pi

Shape = tuple[int, ...]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def uniform(key: Array, shape: Shape, stream: Number = 0) -> Array:
    """Uniform draws strictly between 0 and 1, in the widest float available."""
    if widest_float() != np.float64:
        bits = jax.random.bits(jax.random.fold_in(key, stream), shape, np.uint32)
        return ((bits >> 9).astype(np.float32) + 0.5) * 2.0**-23
    mantissa = _bits(key, shape, stream) >> np.uint64(12)
    one_to_two = lax.bitcast_convert_type(mantissa | np.uint64(0x3FF << 52), np.float64)
    return one_to_two - (1 - 2.0**-53)


def exponential(key: Array, shape: Shape, stream: Number = 0) -> Array:
    """Standard exponential draws."""
    return -log(uniform(key, shape, stream))


def normal(key: Array, shape: Shape, stream: Number = 0) -> Array:
    """Standard normal draws by the Box-Muller transform. Uses `stream` and the next."""
    radius = jnp.sqrt(2 * exponential(key, shape, stream))
    return radius * sin_pi(uniform(key, shape, stream + 1) - 0.5)


def indices(key: Array, shape: Shape, n: int) -> Array:
    """Whole numbers drawn evenly from 0 to n - 1."""
    if widest_float() != np.float64:
        return jax.random.randint(key, shape, 0, n, np.int32)
    return (uniform(key, shape) * n).astype(np.int32)


def below_largest_integer(key: Array, shape: Shape, stream: Number = 0) -> Array:
    """Draws of 31 bits, which compare more quickly than floats."""
    if widest_float() != np.float64:
        bits = jax.random.bits(jax.random.fold_in(key, stream), shape, np.uint32)
        return (bits >> 1).astype(np.int32)
    return (_bits(key, shape, stream) >> np.uint64(33)).astype(np.int32)


def _bits(key: Array, shape: Shape, stream: Number) -> Array:
    words = jax.random.key_data(key).astype(np.uint64)
    seed = _mix((words[0] << np.uint64(32)) | words[1])
    seed = jnp.where(seed == 0, ~_GOLDEN, seed)  # 0 mixes to 0, which would be the first draw
    seed = _mix(seed + jnp.asarray(stream).astype(np.uint64) * _GOLDEN)
    return _mix(seed + lax.iota(np.uint64, math.prod(shape)).reshape(shape) * _GOLDEN)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
