"""One layer of a copy on some rows: its product, and the pass while that is still in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from sampling.kernels.cpu.allocation import aligned
from sampling.kernels.cpu.compiling import compiled
from sampling.kernels.cpu.passes import RUN, Outputs, finish
from sampling.kernels.cpu.processors import Processor
from sampling.kernels.cpu.tiles import PANEL, ROWS, multiply_tile
from sampling.kernels.device import OFFSET, SCALE, SHIFT, CopyLayer

SLAB_BYTES = 2**18
"""Of the rows that meet every column before the next rows do: few enough to stay in the second cache."""
SCRATCH = RUN * max(PANEL.values())
WRAP_MARGIN = 7
"""The standard deviations of a run's sum that 16 bits must hold, at the pilot's farthest point."""
SMOOTHING = 16
"""The steps over which that point's terms are averaged, since another has its large ones elsewhere."""
WIDENING = 1.2
"""What ending a run costs, in steps."""


class Layer:
    """The pass alone, which is all that the first layer needs."""

    overhead = 1.0

    def __init__(self, layer: CopyLayer, precision: str, sign: int = 1) -> None:
        """Codes are stored by truncating a positive number. The int8 ones stay so, 128 higher."""
        self.constants = constants = aligned(layer.constants.shape, np.float32)
        self.scales, self.activation = layer.scales, layer.activation
        constants[:] = layer.constants
        constants[SCALE] *= sign
        constants[SHIFT] += {"int8": 128.5, "int16": 32768.5, "float32": 0}[precision]
        if precision == "int8" and layer.weights is not None:
            constants[OFFSET] -= 128 * constants[SCALE] * layer.weights.sum(axis=0, dtype=np.int32)

    def finish(self, product: np.ndarray, out: Outputs, top: int) -> None:
        """`product` is the layer's from row `top`."""
        _pass_kernel(self.activation)(product, self.constants, self.scales, out, top)


class OnnxLayer(Layer):
    def __init__(self, layer: CopyLayer, precision: str, processor: Processor) -> None:
        from sampling.kernels.cpu.products import Product  # onnxruntime is slow to import

        super().__init__(layer, precision)
        self.multiply = Product(layer.weights)

    def run(self, inputs: np.ndarray, out: Outputs, scratch: np.ndarray) -> None:
        step = SLAB_BYTES // 2 // self.constants.shape[1]
        step -= step % 12 if step > 12 else 0  # its products work on 6 or 12 rows at a time
        for top in range(0, len(inputs), step):
            self.finish(self.multiply(inputs[top : top + step]), out, top)


class TiledLayer(Layer):
    """Its inputs must be followed by room for a tile's rows, which are read and not used."""

    def __init__(self, layer: CopyLayer, precision: str, processor: Processor) -> None:
        super().__init__(layer, precision)
        self.panel, self.sums = PANEL[processor.bits], np.float32 if precision == "float32" else np.int32
        self.kernel = _tiled_kernel(processor.bits, processor.dot, layer.activation)
        self.weights, self.starts = _packed(layer.weights, self.panel), np.zeros((1, 1), np.uint32)
        self.ends = np.zeros(1, np.int64)
        if precision == "int8" and not processor.dot:
            self.ends, expected = _runs(layer)
            self.starts = _packed((-expected).astype(np.int16), self.panel)
            self.constants[OFFSET] += self.constants[SCALE] * expected.sum(axis=0)
            self.overhead += WIDENING * (len(self.ends) - 1) / self.ends[-1]

    def run(self, inputs: np.ndarray, out: Outputs, scratch: np.ndarray) -> None:
        product = scratch[: RUN * self.panel].view(self.sums).reshape(RUN, -1)
        self.kernel(inputs, self.weights, self.starts, self.ends, product, self.constants, self.scales, out)


@cache
def _pass_kernel(activation: str) -> Callable[..., None]:
    def finish_all(
        product: np.ndarray, constants: np.ndarray, scales: np.ndarray, out: Outputs, top: int
    ) -> None:
        for start in range(0, len(product), RUN):
            rows = min(RUN, len(product) - start)
            finish(
                product[start:], rows, product.shape[1], constants, scales, activation, out, top + start, 0
            )

    return compiled(finish_all, activation, allocates=False)


@cache
def _tiled_kernel(bits: int, dot: bool, activation: str) -> Callable[..., None]:
    def multiply_and_finish(
        inputs: np.ndarray,
        weights: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
        product: np.ndarray,
        constants: np.ndarray,
        scales: np.ndarray,
        out: Outputs,
    ) -> None:
        slab = RUN * max(2, SLAB_BYTES // (RUN * inputs.strides[0]))
        for first in range(0, len(inputs), slab):
            for left in range(0, len(weights), product.shape[1]):
                width = min(product.shape[1], len(weights) - left)
                for top in range(first, min(first + slab, len(inputs)), RUN):
                    rows = min(RUN, len(inputs) - top)
                    for i in range(0, rows, ROWS):
                        multiply_tile(
                            inputs, weights, starts, ends, product, (top + i, i, left, width), bits, dot
                        )
                    finish(product, rows, width, constants, scales, activation, out, top, left)

    return compiled(multiply_and_finish, bits, dot, activation, allocates=False)


def _packed(matrix: np.ndarray, panel: int) -> np.ndarray:
    """Panel by panel, then step by step, then each column's four bytes. Its shape is (columns, steps)."""
    words = matrix.view(np.uint32) if matrix.itemsize == 4 else _interleaved(matrix)
    packed = aligned(words.shape[::-1], np.uint32)
    for left in range(0, len(packed), panel):
        packed[left : left + panel].reshape(len(words), -1)[:] = words[:, left : left + panel]
    return packed


def _interleaved(matrix: np.ndarray) -> np.ndarray:
    together, unsigned = 4 // matrix.itemsize, matrix.view(f"u{matrix.itemsize}")
    words = unsigned[::together].astype(np.uint32)
    for k in range(1, together):
        words |= unsigned[k::together].astype(np.uint32) << 8 * matrix.itemsize * k
    return words


def _runs(layer: CopyLayer) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which runs start and end, and the expected 16-bit sums: two for each run and column.

    Runs share the variance equally, so they grow longer as the neurons grow less active.
    """
    weights = layer.weights.astype(np.float32)
    terms = (layer.code_extreme**2 * np.mean(weights * weights, axis=1)).reshape(-1, 4).sum(axis=1) / 2
    parts = np.array_split(terms, 1 + len(terms) // SMOOTHING)
    variance = np.cumsum([0, *np.concatenate([np.full(len(part), part.mean() + 1) for part in parts])])
    runs = math.ceil(variance[-1] / (2**15 / WRAP_MARGIN) ** 2)
    shares = np.linspace(0, variance[-1], 1 + min(runs, len(terms)))
    ends = np.unique(np.interp(shares, variance, np.arange(len(variance))).round().astype(np.int64))
    weights *= 128 + layer.code_mean[:, None].astype(np.float32)
    expected = np.add.reduceat(weights.reshape(-1, 2, 2, weights.shape[1]).sum(axis=2), ends[:-1])
    return ends, np.round(expected).astype(np.int64).reshape(-1, weights.shape[1])
