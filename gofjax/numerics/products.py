"""Weighted sums of products of columns, arranged as XLA does them fastest."""

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.devices import default_device
from gofjax.engine.base.records import Array

# With more pairs of columns, a matrix product is the quicker.
_MOST_PAIRS = 400
# Long columns are taken a block at a time, which stays in the cache, and few of them in strips.
_BLOCK = 16_000
_STRIP = 125
_FEW_COLUMNS = 64
# An accelerator launches work for each block, and needs this many rows to be kept busy.
_ACCELERATOR_BLOCK = 500_000


def weighted_products(left: Array, right: Array, weights: Array, alone: bool = False) -> Array:
    """The weighted sum over the rows for each pair of columns, for a fit `alone` or in a batch.

    The rows lie along the last axis.
    """
    if weights.shape[0] >= 2 * _BLOCK:
        block = _ACCELERATOR_BLOCK if default_device().is_accelerator else _BLOCK
        return _in_blocks(left, right, weights, min(block, weights.shape[0] // _STRIP * _STRIP))
    if alone or left.shape[0] * right.shape[0] > _MOST_PAIRS:
        return (left * weights) @ right.T
    # The lanes of a batch share these products, so that one multiplication serves them all.
    pairs = left[:, None] * right
    return (pairs.reshape(-1, weights.shape[0]) @ weights).reshape(pairs.shape[:2])


def _in_blocks(left: Array, right: Array, weights: Array, block: int) -> Array:
    blocks = weights.shape[0] // block
    strips = block // _STRIP if max(len(left), len(right)) <= _FEW_COLUMNS else 1

    def add(i: Array, total: Array) -> Array:
        # Weighing after the reshape, and not before, halves XLA's time.
        a, b, w = (
            lax.dynamic_slice_in_dim(v, i * block, block, -1).reshape(*v.shape[:-1], strips, -1)
            for v in whole
        )
        return total + jnp.einsum("isr,jsr->sij", a * w, b).sum(0)

    whole = left, right, weights
    a, b, w = (v[..., blocks * block :] for v in whole)
    return lax.fori_loop(0, blocks, add, (a * w) @ b.T)
