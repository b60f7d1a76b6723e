"""Pair slices on a CPU: 8-bit products of randomly rounded powers, and their conversion in one sweep.

A value x is rounded to floor(x + u), with u uniform, whose mean is x. The two sides of a product have
independent u, so its mean is the exact product whatever the scales. They can thus follow each chunk's
largest values, and nothing is ever clipped.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from numba.extending import register_jitable

from sampling import moments
from sampling.kernels.cpu.allocation import aligned
from sampling.kernels.cpu.compiling import compiled
from sampling.kernels.cpu.lanes import LANES, load, maximum, splat, store
from sampling.kernels.tally import Pairs, Tally
from sampling.moments import PAIR_ORDERS, Values, pair_terms

CHUNK = 4096
"""Points that share their scales. Their sums are far inside int32."""
LEVELS, ZERO_CODE = 127, 128
BAND = 8
"""Rows converted together: a cache line of the transposed moments."""

for _function in (moments.shift_pair, moments.pair_cumulants, pair_terms):
    register_jitable(inline="always")(_function)


class CpuPairs(Pairs):
    def __init__(self, precision: str, levels: int = LEVELS) -> None:
        """`levels` is the largest code on the right side of a product."""
        super().__init__(np)
        self.precision, self.levels = precision, levels

    def add(self, centred: np.ndarray, weight: float, joint: np.ndarray, rng: np.random.Generator) -> None:
        if self.precision == "float32":
            return super().add(centred, weight, joint, rng)
        from sampling.kernels.cpu.products import cross_product  # onnxruntime is slow to import

        for start in range(0, len(centred), CHUNK):
            chunk = centred[start : start + CHUNK]
            lefts, rights = aligned((3, *chunk.shape), np.uint8), aligned((2, *chunk.shape), np.int8)
            offsets = ZERO_CODE + rng.random((len(chunk), 2), np.float32)
            top = _round(chunk, offsets, self.levels / LEVELS, lefts, rights)
            for row, (down, across) in enumerate(PAIR_ORDERS):
                product = cross_product(lefts[down - 1], rights[across - 1])
                _add_scaled(joint[row], product, top**down * (weight / LEVELS / self.levels), top**across)
        return None

    def tally(
        self,
        before: Tally | None,
        weights: np.ndarray,
        joint: np.ndarray,
        margins: np.ndarray,
        factors: Values,
    ) -> Tally:
        tally = before or Tally(*(np.zeros((len(weights), *joint.shape[1:])) for _ in Tally._fields))
        own = np.arange(joint.shape[-1])
        for row, orders in enumerate(PAIR_ORDERS):  # a neuron with itself, which needs no rounding
            joint[:, row][..., own, own] = margins[:, sum(orders)]
        for block, group in zip(*np.nonzero(weights), strict=True):
            sums = (array[block] for array in tally)
            _tally_group(joint[group], margins[group], factors, weights[block, group], *sums)
        return tally


@compiled
def _round(
    centred: np.ndarray, offsets: np.ndarray, share: float, lefts: np.ndarray, rights: np.ndarray
) -> np.ndarray:
    """Codes for the powers 1, 2, 3 of the left side and 1, 2 of the right. Returns each column's scale."""
    points, columns = centred.shape
    top = np.full((1, columns), 1e-30, np.float32)
    for i in range(points):
        for j in range(0, columns, LANES):
            x = load(centred, i, j)
            store(top, 0, j, maximum(load(top, 0, j), maximum(x, x * splat(-1.0))))
    inverse = np.float32(1) / top
    left1, left2, left3, right1, right2 = lefts[0], lefts[1], lefts[2], rights[0], rights[1]
    for i in range(points):
        left, right = splat(offsets[i, 0]), splat(offsets[i, 1])
        for j in range(0, columns, LANES):
            x = load(centred, i, j) * load(inverse, 0, j)
            once = x * splat(LEVELS)
            twice = once * x
            store(left1, i, j, once + left)
            store(left2, i, j, twice + left)
            store(left3, i, j, twice * x + left)
            store(right1, i, j, once * splat(share) + right)
            store(right2, i, j, twice * splat(share) + right)
    return top[0].astype(np.float64)


@compiled
def _add_scaled(joint: np.ndarray, product: np.ndarray, down: np.ndarray, across: np.ndarray) -> None:
    width = min(len(joint), len(product))
    for i in range(width):
        for j in range(width):
            joint[i, j] += product[i, j] * down[i] * across[j]


@compiled
def _tally_group(
    joint: np.ndarray,
    margins: np.ndarray,
    factors: Values,
    weight: float,
    raw: np.ndarray,
    cumulants: np.ndarray,
    squares: np.ndarray,
) -> None:
    """`Pairs.tally` for one group. The symmetric moments are the mean of their two rounded estimates."""
    layers, width = joint.shape[1:3]
    turned, terms = np.empty((4, BAND, width)), np.empty((8, width))
    for layer in range(layers):
        for top in range(0, width, BAND):
            for row in (0, 1, 3):
                for j in range(width):
                    for i in range(top, min(top + BAND, width)):
                        turned[row, i - top, j] = joint[row, layer, j, i]
            for i in range(top, min(top + BAND, width)):
                down = _margin(margins, layer, i)
                for j in range(width):
                    centred = (
                        (joint[0, layer, i, j] + turned[0, i - top, j]) / 2,
                        joint[1, layer, i, j],
                        joint[2, layer, i, j],
                        (joint[3, layer, i, j] + turned[3, i - top, j]) / 2,
                        turned[1, i - top, j],
                    )
                    found = pair_terms(centred, down, _margin(margins, layer, j), factors)
                    for row in range(8):
                        terms[row, j] = found[row]
                for row in range(4):
                    for j in range(width):
                        cumulant = terms[4 + row, j]
                        raw[row, layer, i, j] += weight * terms[row, j]
                        cumulants[row, layer, i, j] += weight * cumulant
                        squares[row, layer, i, j] += weight * cumulant * cumulant


@njit(inline="always")
def _margin(m: np.ndarray, layer: int, i: int) -> tuple[float, ...]:
    return (
        m[0, layer, i], m[1, layer, i], m[2, layer, i], m[3, layer, i],
        m[4, layer, i], m[5, layer, i], m[6, layer, i], m[7, layer, i],
    )  # fmt: skip
