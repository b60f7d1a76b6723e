"""One CPU core as a device."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import pairwise

import llvmlite.binding
import numpy as np
from threadpoolctl import ThreadpoolController

from sampling.kernels.cpu.allocation import aligned, reuse_freed_memory
from sampling.kernels.cpu.lanes import LANES
from sampling.kernels.cpu.pairs import CpuPairs
from sampling.kernels.cpu.passes import centre, rectify
from sampling.kernels.cpu.products import Product, int8_is_fast_and_exact
from sampling.kernels.device import OFFSET, SCALE, SHIFT, Copy, Device, Pass

TILE_POINTS, TILE_ELEMENTS = 2048, 2**19
"""The least that goes through all layers together, to pay for loading each one's weights and its calls."""
SLAB_ELEMENTS = 2**17
"""Elements of one product: few enough to still be in cache for the pass."""

Piece = tuple[slice, np.ndarray, np.ndarray]
"""Some rows of a layer: where they go, their product, and its constants."""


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

    def add(self, trip: Pass, powers: np.ndarray) -> None:
        step = max(TILE_POINTS, TILE_ELEMENTS // self.widest) // (1 + trip.mirrored)
        for group, (start, stop) in enumerate(pairwise(trip.bounds)):
            first_layer = np.ascontiguousarray(trip.first_layer[start:stop])
            first_layer = first_layer.reshape(-1, first_layer.shape[2])
            for top in range(0, len(first_layer), step):
                self._forward(first_layer[top : top + step], trip, group, powers[group])

    def _forward(self, tile: np.ndarray, trip: Pass, group: int, powers: np.ndarray) -> None:
        """Add the tile's weighted power sums to its group's `powers`."""
        points = (1 + trip.mirrored) * len(tile)
        buffers = aligned((2, points * self.widest), np.uint8 if self.integer else np.float32)
        sums, codes = np.zeros((len(self.constants), powers.shape[0], powers.shape[2])), buffers
        for layer, own in enumerate(self.constants):
            inputs, codes = codes, buffers[layer % 2, : points * self.codes[layer]].reshape(points, -1)
            watcher = trip.watchers.get(layer)
            centred = aligned((points, own.shape[1]), np.float32) if watcher else None
            pieces = self._slabs(layer, inputs) if layer else self._signs(tile, trip.mirrored)
            for rows, product, constants in pieces:
                rectify(product, constants, codes[rows], trip.weight, sums[layer])
                if centred is not None:
                    centre(product, constants, centred[rows])
            if watcher:
                watcher(group, centred)
        powers += sums.swapaxes(0, 1)

    def _signs(self, tile: np.ndarray, mirrored: bool) -> Iterator[Piece]:
        yield slice(len(tile)), tile, self.constants[0]
        if mirrored:
            yield slice(len(tile), None), tile, self.negated

    def _slabs(self, layer: int, inputs: np.ndarray) -> Iterator[Piece]:
        multiply, constants = self.products[layer - 1], self.constants[layer]
        step = SLAB_ELEMENTS // constants.shape[1]
        step -= step % 12 if step > 12 else 0  # the products work on 6 or 12 rows at a time
        for start in range(0, len(inputs), step):
            rows = slice(start, start + step)
            yield rows, multiply(inputs[rows]), constants


class CpuDevice(Device):
    """Using one limits the process's BLAS to one thread, so that bits do not depend on the core count."""

    kind = "cpu"
    multiple = LANES
    tile_bytes = 2**25

    def __init__(self) -> None:
        super().__init__(np, _ndtri)
        self._blas = ThreadpoolController().select(user_api="blas")
        reuse_freed_memory()
        self.hardware = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
        self.costs = {"int8": 1.0, "float32": 3.8} if int8_is_fast_and_exact() else {"float32": 3.8}

    def kernel(self, copy: Copy) -> CpuKernel:
        return CpuKernel(copy)

    def working(self) -> AbstractContextManager[object]:
        self._blas.limit(limits=1)  # and it stays so, since other threads may be working
        return super().working()

    def pairs(self, mixed: bool) -> CpuPairs:
        return CpuPairs("int8" if mixed and int8_is_fast_and_exact() else "float32")


def _ndtri(uniform: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri  # slow to import, and only the lattice needs it

    return ndtri(uniform)
