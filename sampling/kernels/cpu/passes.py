"""The pass between two products: scale, ReLU, power sums and the next product's input, in one sweep."""

from __future__ import annotations

import numpy as np

from sampling.kernels.cpu.compiling import compiled
from sampling.kernels.cpu.lanes import LANES, accumulate, count_above, load, maximum, splat, store
from sampling.kernels.device import DROP, FLOOR, GAIN, OFFSET, SCALE, SHIFT

RUN = 32
"""Rows summed in float32 before they go into float64. Long float32 sums of equal terms are biased."""


@compiled
def rectify(
    product: np.ndarray, constants: np.ndarray, codes: np.ndarray, weight: float, powers: np.ndarray
) -> None:
    """Add the weighted power sums of `product` (rows, columns) to `powers`, and write its `codes`.

    `sampling.kernels.device` defines the constants, and `sampling.moments` the rows of `powers`.
    """
    rows, columns = product.shape
    higher = powers.shape[0] > 2
    for start in range(0, rows, RUN):
        for j in range(0, columns, LANES):
            scale, offset = load(constants, SCALE, j), load(constants, OFFSET, j)
            floor, drop = load(constants, FLOOR, j), load(constants, DROP, j)
            dropped = offset + drop
            gain, shift = load(constants, GAIN, j), load(constants, SHIFT, j)
            e1 = e2 = e3 = e4 = d1 = d2 = d3 = d4 = fired = splat(0.0)
            for i in range(start, min(start + RUN, rows)):
                y = load(product, i, j)
                u = y * scale + dropped
                e = maximum(u, floor)
                if j < codes.shape[1]:
                    store(codes, i, j, e * gain + shift)
                ee = e * e
                e1, e2 = e1 + e, e2 + ee
                if higher:
                    d = y * scale + offset
                    dd = d * d
                    e3, e4, fired = e3 + ee * e, e4 + ee * ee, count_above(fired, u, floor)
                    d1, d2, d3, d4 = d1 + d, d2 + dd, d3 + dd * d, d4 + dd * dd
            sums = (e1, e2, e3, e4, d1, d2, d3, d4, fired)
            for k in range(powers.shape[0]):
                accumulate(powers, k, j, sums[k], weight)


@compiled
def centre(product: np.ndarray, constants: np.ndarray, centred: np.ndarray) -> None:
    """Write the centred pre-activations, whose powers `rectify` sums."""
    for i in range(product.shape[0]):
        for j in range(0, product.shape[1], LANES):
            store(centred, i, j, load(product, i, j) * load(constants, SCALE, j) + load(constants, OFFSET, j))
