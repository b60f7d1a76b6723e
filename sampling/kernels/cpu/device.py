"""One CPU core as a device."""

from __future__ import annotations

import platform
from contextlib import AbstractContextManager
from itertools import pairwise

import llvmlite.binding
import numpy as np
from threadpoolctl import ThreadpoolController

from sampling.kernels.cpu.allocation import aligned, reuse_freed_memory
from sampling.kernels.cpu.lanes import LANES
from sampling.kernels.cpu.layers import SCRATCH, Layer, OnnxLayer, TiledLayer
from sampling.kernels.cpu.pairs import CpuPairs
from sampling.kernels.cpu.passes import Outputs
from sampling.kernels.cpu.processors import Processor, usable_processors
from sampling.kernels.cpu.tiles import ROWS
from sampling.kernels.device import Copy, Device, Pass

TILE_POINTS, TILE_ELEMENTS = 2048, 2**19
"""The least that goes through all layers together, to pay for loading each one's weights and its calls."""


class CpuKernel:
    def __init__(self, copy: Copy, processor: Processor) -> None:
        kind = OnnxLayer if copy.precision in processor.onnx else TiledLayer
        self.layers = [kind(layer, copy.precision, processor) for layer in copy.layers[1:]]
        self.overhead = float(np.mean([layer.overhead for layer in self.layers] or 1))
        self.code = np.dtype("uint8" if copy.precision == "int8" else copy.precision)
        self.shapes = [(layer.columns, layer.codes) for layer in copy.layers]
        self.signs = [Layer(copy.layers[0], copy.precision, sign) for sign in (1, -1)]
        self.widest = max(layer.columns for layer in copy.layers)

    def add(self, trip: Pass, powers: np.ndarray) -> None:
        step = max(TILE_POINTS, TILE_ELEMENTS // self.widest) // (1 + trip.mirrored)
        for group, (start, stop) in enumerate(pairwise(trip.bounds)):
            first_layer = np.ascontiguousarray(trip.first_layer[start:stop])
            first_layer = first_layer.reshape(-1, first_layer.shape[2])
            sums = aligned(powers[group].swapaxes(0, 1).shape, np.float64)
            sums[:] = 0
            for top in range(0, len(first_layer), step):
                self._forward(first_layer[top : top + step], trip, group, sums)
            powers[group] += sums.swapaxes(0, 1)

    def _forward(self, tile: np.ndarray, trip: Pass, group: int, sums: np.ndarray) -> None:
        """Add the tile's weighted power sums to `sums` (depth, rows, columns)."""
        points = (1 + trip.mirrored) * len(tile)
        codes = buffers = aligned((2, (points + ROWS) * self.widest), self.code)
        unwanted, scratch = np.empty((0, 0), np.float32), aligned((SCRATCH,), np.float32)
        for layer, (columns, coded) in enumerate(self.shapes):
            inputs, codes = codes, buffers[layer % 2, : points * coded].reshape(points, -1)
            watcher = trip.watchers.get(layer)
            centred = aligned((points, columns), np.float32) if watcher else unwanted
            out = Outputs(codes, centred, sums[layer], trip.weight)
            if layer:
                self.layers[layer - 1].run(inputs, out, scratch)
            else:
                for sign in range(1 + trip.mirrored):
                    self.signs[sign].finish(tile, out, sign * len(tile))
            if watcher:
                watcher(group, centred)


class CpuDevice(Device):
    """Using one limits the process's BLAS to one thread, so that bits do not depend on the core count."""

    kind = "cpu"
    multiple = LANES
    feedback = True
    tile_bytes = 2**25

    def __init__(self, processor: Processor | None = None) -> None:
        super().__init__(np, _ndtri)
        self._blas = ThreadpoolController().select(user_api="blas")
        reuse_freed_memory()
        self.processor = processor or usable_processors()[0]
        self.hardware = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()} {self.processor.name}"
        self.costs, self.int8_levels = self.processor.costs, self.processor.copy_levels

    def kernel(self, copy: Copy) -> CpuKernel:
        return CpuKernel(copy, self.processor)

    def working(self) -> AbstractContextManager[object]:
        self._blas.limit(limits=1)  # and it stays so, since other threads may be working
        return super().working()

    def solve_upper(self, triangle: np.ndarray, right: np.ndarray) -> np.ndarray:
        """By halves, in float32 products. numpy's own solver factors the triangle, and in float64."""
        half = triangle.shape[-1] // 2
        if half <= 8:
            return np.linalg.inv(triangle) @ right
        lower = self.solve_upper(triangle[..., half:, half:], right[..., half:, :])
        rest = right[..., :half, :] - triangle[..., :half, half:] @ lower
        return np.concatenate([self.solve_upper(triangle[..., :half, :half], rest), lower], axis=-2)

    def pairs(self, mixed: bool) -> CpuPairs:
        return CpuPairs("int8" if mixed else "float32", self.processor.int8_levels)


def _ndtri(uniform: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri  # slow to import, and few designs need it

    return ndtri(uniform)
