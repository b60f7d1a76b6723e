"""One CPU core as a device."""

from __future__ import annotations

import platform
from itertools import pairwise

import llvmlite.binding
import numpy as np
from threadpoolctl import threadpool_limits

from sampling.copies import LIFT, OFFSET, SCALE, SHIFT, Copy
from sampling.cpu.allocation import aligned, reuse_freed_memory
from sampling.cpu.lanes import LANES
from sampling.cpu.passes import rectify
from sampling.cpu.products import Product, int8_is_fast_and_exact
from sampling.device import Device, Pass

TILE_ELEMENTS = 2**21
"""Activations that go through all layers together: enough to pay for loading each layer's weights."""
SLAB_ELEMENTS = 2**17
"""Elements of one product: few enough to still be in cache for the pass."""


class CpuKernel:
    def __init__(self, copy: Copy) -> None:
        self.integer = copy.precision == "int8"
        self.products = [Product(layer.weights) for layer in copy.layers[1:] if layer.weights is not None]
        self.codes = [layer.codes for layer in copy.layers]
        self.constants = [layer.constants.copy() for layer in copy.layers]
        if self.integer:  # onnxruntime's fast path takes unsigned codes, and numba's cast truncates
            for constants, layer in zip(self.constants, copy.layers, strict=True):
                constants[SHIFT] += 128.5
                if layer.weights is not None:
                    constants[OFFSET] -= 128 * constants[SCALE] * layer.weights.sum(axis=0, dtype=np.int32)
        self.negated = self.constants[0].copy()
        self.negated[SCALE] *= -1
        self.widest = max(constants.shape[1] for constants in self.constants)

    def add(self, trip: Pass, powers: np.ndarray) -> list[np.ndarray]:
        batches, rows, width = trip.first_layer.shape
        signs = 2 if trip.mirrored else 1
        kept = {
            layer: np.empty((batches * rows, signs, self.constants[layer].shape[1]), np.float32)
            for layer in trip.keep
        }
        step = max(1, TILE_ELEMENTS // (signs * self.widest))
        for group, (start, stop) in enumerate(pairwise(trip.bounds)):
            first_layer = np.ascontiguousarray(trip.first_layer[start:stop]).reshape(-1, width)
            for top in range(0, len(first_layer), step):
                tile = first_layer[top : top + step]
                place = slice(start * rows + top, start * rows + top + len(tile))
                wanted = {layer: array[place].reshape(len(tile) * signs, -1) for layer, array in kept.items()}
                self._forward(tile, signs, trip.weight, powers[group], wanted)
        return [array.reshape(batches, rows * signs, -1) for array in kept.values()]

    def _forward(
        self, tile: np.ndarray, signs: int, weight: float, powers: np.ndarray, kept: dict[int, np.ndarray]
    ) -> None:
        points = signs * len(tile)
        buffers = aligned((2, points * self.widest), np.uint8 if self.integer else np.float32)
        slab = aligned((max(SLAB_ELEMENTS, self.widest),), np.int32 if self.integer else np.float32)
        sums = np.zeros((len(self.constants), powers.shape[0], powers.shape[2]))

        def finish(layer: int, product: np.ndarray, constants: np.ndarray, rows: slice) -> None:
            rectify(product, constants, codes[rows], weight, sums[layer])
            if layer in kept:
                kept[layer][rows] = product * constants[SCALE] + constants[OFFSET] + constants[LIFT]

        codes = buffers[0, : points * self.codes[0]].reshape(points, -1)
        for sign, constants in enumerate([self.constants[0], self.negated][:signs]):
            finish(0, tile, constants, slice(sign * len(tile), (sign + 1) * len(tile)))
        for layer, multiply in enumerate(self.products, 1):
            inputs, codes = codes, buffers[layer % 2, : points * self.codes[layer]].reshape(points, -1)
            columns = self.constants[layer].shape[1]
            step = len(slab) // columns
            step -= step % 12 if step > 12 else 0  # the products work on 6 or 12 rows at a time
            for start in range(0, points, step):
                rows = slice(start, min(start + step, points))
                product = slab[: (rows.stop - start) * columns].reshape(-1, columns)
                multiply(inputs[rows], product)
                finish(layer, product, self.constants[layer], rows)
        powers += sums.swapaxes(0, 1)


class CpuDevice(Device):
    """Making one limits the process's BLAS to one thread, so that bits do not depend on the core count."""

    kind = "cpu"
    multiple = LANES
    tile_bytes = 2**25

    def __init__(self) -> None:
        super().__init__(np, _ndtri)
        threadpool_limits(1, "blas")
        reuse_freed_memory()
        self.hardware = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
        self.costs = {"int8": 1.0, "float32": 3.8} if int8_is_fast_and_exact() else {"float32": 3.8}

    def kernel(self, copy: Copy) -> CpuKernel:
        return CpuKernel(copy)


def _ndtri(uniform: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri  # slow to import, and only the lattice needs it

    return ndtri(uniform)
