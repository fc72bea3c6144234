"""Convolutions, as sums over a sliding window."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gofjax.engine.backends.numpy.rules.operation import RULES, Function, Operation, rule


@rule("conv_general_dilated")
def _convolve(op: Operation) -> Function:
    options = op.options
    of_input, of_kernel, of_result = options["dimension_numbers"]
    batch, features, *extent = (op.shapes[0][axis] for axis in of_input)
    made, taken, *taps = (op.shapes[1][axis] for axis in of_kernel)
    by_batch = options["batch_group_count"]
    by_feature = options["feature_group_count"]
    groups = by_batch * by_feature
    spatial = tuple(range(2, 2 + len(taps)))

    gaps = zip(options["padding"], options["lhs_dilation"], strict=True)
    padding = [(0, 0, 0), (0, 0, 0), *((low, high, step - 1) for (low, high), step in gaps)]
    shapes = [(batch, features, *extent)]
    pad = RULES["pad"](op._replace(options={"padding_config": padding}, shapes=shapes))
    spans = [(k - 1) * step + 1 for k, step in zip(taps, options["rhs_dilation"], strict=True)]
    strides, dilations = (
        [slice(None, None, step) for step in options[key]]
        for key in ("window_strides", "rhs_dilation")
    )
    places = "rstu"[: len(taps)]
    offsets = "wxyz"[: len(taps)]
    # a and c are the groups of the batch and of the features, one of which has a single entry.
    formula = f"abci{places}l{offsets},acoi{offsets}l->baco{places}l"

    def convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        x = pad(x.transpose(*of_input, -1), np.zeros(1, x.dtype))
        windows = sliding_window_view(x, spans, spatial)[:, :, *strides, :, *dilations]
        windows = windows.reshape(by_batch, -1, by_feature, taken, *windows.shape[2:])
        kernel = kernel.transpose(*of_kernel, -1)
        kernel = kernel.reshape(by_batch, by_feature, made // groups, *kernel.shape[1:])
        result = np.einsum(formula, windows, kernel, dtype=op.dtype)
        result = result.reshape(len(result), made, *result.shape[4:])
        return result.transpose(*np.argsort(of_result), -1)

    convolve.work = taken * math.prod(taps)  # type: ignore[attr-defined]
    return convolve
