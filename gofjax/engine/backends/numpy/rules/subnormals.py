"""Numbers too small for a normal float are 0, as they are to XLA on a CPU.

Otherwise a mean of 1e-320 would pass a test for being positive, and its reciprocal would overflow.
"""

import numpy as np


def flushed(value: np.ndarray) -> np.ndarray:
    if value.dtype.kind != "f":
        return value
    tiny = abs(value) < np.finfo(value.dtype).tiny
    if np.count_nonzero(tiny) and np.count_nonzero(tiny) > np.count_nonzero(value == 0):
        return value * ~tiny
    return value
