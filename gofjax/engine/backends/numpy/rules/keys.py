"""JAX's default random keys, each held as one 64-bit word: Threefry-2x32 (Salmon et al. 2011)."""

import math

import jax
import numpy as np

from gofjax.engine.backends.numpy.rules.operation import Function, Operation, Shape, rule
from gofjax.engine.graph.traits import Unsupported

# The constants of the cipher.
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_HALF = np.uint64(32)


def joined(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.uint64) << _HALF | low


def _halves(word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (word >> _HALF).astype(np.uint32), word.astype(np.uint32)


def _encrypt(key: np.ndarray, counter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = _halves(key)
    schedule = (first, second, first ^ second ^ _PARITY)
    a, b = (half + part for half, part in zip(_halves(counter), (first, second), strict=True))
    for step in range(20):
        by = _ROTATIONS[step % 8]
        a += b
        b = (b << by | b >> 32 - by) ^ a
        if step % 4 == 3:
            turn = step // 4 + 1
            a += schedule[turn % 3]
            b += schedule[(turn + 1) % 3] + np.uint32(turn)
    return a, b


def _counted(shape: Shape) -> Function:
    """For each key, the encrypted position of each entry of `shape`."""
    if not getattr(jax.config, "jax_threefry_partitionable", True):
        raise Unsupported("the older layout of random bits")
    counter = np.arange(math.prod(shape), dtype=np.uint64).reshape(*shape, 1)
    return lambda key: _encrypt(key[..., *[None] * len(shape), :], counter)


@rule("random_wrap")
def _wrap(op: Operation) -> Function:
    return lambda words: joined(words[..., 0, :], words[..., 1, :])


@rule("random_unwrap")
def _unwrap(op: Operation) -> Function:
    return lambda key: np.stack(_halves(key), -2)


@rule("random_seed")
def _seed(op: Operation) -> Function:
    return lambda seed: seed.view(f"u{seed.itemsize}").astype(np.uint64)


@rule("random_fold_in")
def _fold_in(op: Operation) -> Function:
    return lambda key, data: joined(*_encrypt(key, data.astype(np.uint32).astype(np.uint64)))


@rule("random_split")
def _split(op: Operation) -> Function:
    encrypted = _counted(op.options["shape"])
    return lambda key: joined(*encrypted(key))


@rule("random_bits")
def _bits(op: Operation) -> Function:
    if len(op.result_shapes) > 1:
        raise Unsupported("several streams of random bits")
    encrypted = _counted(op.options["shape"])
    dtype = op.dtype

    def bits(key: np.ndarray) -> np.ndarray:
        high, low = encrypted(key)
        if dtype.itemsize == 8:
            return joined(high, low)
        return (high ^ low).astype(dtype)

    if "num_streams" in op.options:
        return lambda key: [bits(key)]
    return bits
