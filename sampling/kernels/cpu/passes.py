"""The pass after a product: scale, activation, power sums and the next product's input, in one sweep."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from sampling.kernels.cpu.formulas import activate
from sampling.kernels.cpu.lanes import LANES, accumulate, count_above, load, maximum, splat, store
from sampling.kernels.device import DROP, FLOOR, GAIN, OFFSET, SCALE, SHIFT, THRESHOLD

RUN = 48
"""Rows summed in float32 before they go into float64. Long float32 sums of equal terms are biased."""


class Outputs(NamedTuple):
    """Where a pass writes."""

    codes: np.ndarray
    centred: np.ndarray
    """For the pre-activations less their centres. It has no rows if they are not wanted."""
    powers: np.ndarray
    """(rows, columns), whose rows `sampling.moments` defines. The sums are added with `weight`."""
    weight: float


@njit(inline="always")
def finish(
    product: np.ndarray,
    rows: int,
    columns: int,
    constants: np.ndarray,
    scales: np.ndarray,
    activation: str,
    out: Outputs,
    top: int,
    left: int,
) -> None:
    """The pass over a corner of `product`, a run of rows at most, which is the layer's from (top, left)."""
    codes, centred, powers, weight = out
    higher = powers.shape[0] > 2
    for column in range(0, columns, LANES):
        j = left + column
        scale, offset = load(constants, SCALE, j), load(constants, OFFSET, j)
        floor, dropped = load(constants, FLOOR, j), offset + load(constants, DROP, j)
        gain, shift = load(constants, GAIN, j), load(constants, SHIFT, j)
        e1 = e2 = e3 = e4 = splat(0.0)
        for i in range(rows):
            y = load(product, i, column)
            e = activate(y * scale + offset, maximum(y * scale + dropped, floor), scales, j, activation)
            if j < codes.shape[1]:
                store(codes, top + i, j, e * gain + shift)
            ee = e * e
            e1, e2 = e1 + e, e2 + ee
            if higher:
                e3, e4 = e3 + ee * e, e4 + ee * ee
        accumulate(powers, 0, j, e1, weight)
        accumulate(powers, 1, j, e2, weight)
        if higher:  # in a loop of its own, since AVX2 has no registers for nine sums
            threshold = load(constants, THRESHOLD, j)
            d1 = d2 = d3 = d4 = fired = splat(0.0)
            for i in range(rows):
                d = load(product, i, column) * scale + offset
                dd, fired = d * d, count_above(fired, d, threshold)
                d1, d2, d3, d4 = d1 + d, d2 + dd, d3 + dd * d, d4 + dd * dd
            sums = (e3, e4, d1, d2, d3, d4, fired)
            for k in range(len(sums)):
                accumulate(powers, 2 + k, j, sums[k], weight)
        for i in range(rows if len(centred) else 0):
            store(centred, top + i, j, load(product, i, column) * scale + offset)
