"""The key for a call that states none: a hash of its data.

The call then repeats, and analyses of different data sets are independent, which they would not be
under one fixed key. A direct call and one under a transform get the same key.
"""

import numpy as np
from jax import lax

from gofjax.batch.provenance import observations_in
from gofjax.engine.base.arrays import is_traced, widest_float, xp
from gofjax.engine.base.records import Array, PyTree

_SALTS = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)


def key_for(data: PyTree) -> Array:
    """The two words of a key. Each is a sum over the data's bits, mixed with their positions."""
    key = _SALTS
    offset = 1
    for array in observations_in(data):
        words = _words(array)
        places = (offset + np.arange(len(words))).astype(np.uint32)
        mixed = _mix(words ^ _mix(places * _SALTS[:, None]))
        key = key + mixed.sum(1, dtype=np.uint32)
        offset = offset + len(words)
    return key


def _words(array: Array) -> Array:
    flat = xp.ravel(xp.asarray(array, widest_float()))
    flat = xp.where(flat == 0, 0, flat)  # whatever its sign
    if not is_traced(flat):
        return flat.view(np.uint32)
    return lax.bitcast_convert_type(lax.stop_gradient(flat), np.uint32).reshape(-1)


def _mix(z: Array) -> Array:
    """MurmurHash3's last step, in which every bit moves every other."""
    z = (z ^ (z >> 16)) * np.uint32(0x85EBCA6B)
    z = (z ^ (z >> 13)) * np.uint32(0xC2B2AE35)
    return z ^ (z >> 16)
