"""A copy of a network on a GPU: which program runs each layer, and in what tiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from sampling.kernels.device import Copy, Device, Pass
from sampling.kernels.gpu import formulas
from sampling.kernels.gpu.programs import fused_layer, gather_sums, rectify
from sampling.portable.activations import ACTIVATIONS

MULTIPLE = 128
FUSED = {"enable_fp_fusion": True}
"""Multiply-adds are one instruction, whatever Triton's default."""


@dataclass(frozen=True)
class Tiling:
    neurons: int
    points: int
    step_bytes: int
    warps: int
    stages: int
    tma: bool = False

    def fitted(self, points: int) -> Tiling:
        """For batches of so few points that the usual tile would be mostly padding."""
        fewer = max(16, triton.next_power_of_2(points))
        if fewer >= self.points:
            return self
        return replace(self, points=fewer, warps=4)


RECTIFY = Tiling(64, 128, 0, 4, 1)


class _Finish(NamedTuple):
    """The arguments that both programs take for the pass after a product, in their order."""

    constants: torch.Tensor
    scales: torch.Tensor
    codes: torch.Tensor
    sums: torch.Tensor
    kept: torch.Tensor | None
    columns: int
    coded: int
    points: int
    padded: int
    rows: int
    ragged: bool
    activation: Any
    tile_neurons: int
    tile_points: int

    @property
    def grid(self) -> tuple[int]:
        return (len(self.sums) * (self.columns // self.tile_neurons),)


class GpuKernel:
    overhead = 1.0

    def __init__(self, device: Device, copy: Copy, tiling: Tiling) -> None:
        self.device, self.tiling = device, tiling
        self.fused = copy.precision != "float32"
        self.dtype = getattr(torch, copy.precision)
        self.codes = [layer.codes for layer in copy.layers[:-1]] + [0]
        self.constants = [device.array(layer.constants) for layer in copy.layers]
        self.scales = [device.array(layer.scales, layer.scales.dtype.name) for layer in copy.layers]
        self.activations = [_compiled(layer.activation) for layer in copy.layers]
        weights = (layer.weights for layer in copy.layers if layer.weights is not None)
        self.weights = [matrix.T.contiguous() if self.fused else matrix for matrix in weights]

    def add(self, trip: Pass, powers: torch.Tensor) -> None:
        source, groups, rows = trip.first_layer, powers.shape[0], powers.shape[1]
        batches, points = source.shape[0], source.shape[1] * (2 if trip.mirrored else 1)
        plain, fused = RECTIFY.fitted(points), self.tiling.fitted(points)
        unit = fused.points if self.fused else plain.points
        plain = replace(plain, points=min(plain.points, unit))
        padded = triton.cdiv(points, unit) * unit
        bounds, weight = self.device.array(trip.bounds, "int64"), self.device.array([trip.weight], "float64")
        for layer, (constants, coded) in enumerate(zip(self.constants, self.codes, strict=True)):
            columns = constants.shape[1]
            tiling = fused if layer and self.fused else plain
            tiles = padded // tiling.points
            codes = source.new_empty((batches * padded, coded or 1), dtype=self.dtype)
            sums = constants.new_empty((batches * tiles, rows, columns))
            kept = constants.new_empty((batches, padded, columns)) if layer in trip.watchers else None
            shape = (columns, coded, points, padded, rows, points != padded, self.activations[layer])
            finish = _Finish(
                constants, self.scales[layer], codes, sums, kept, *shape, tiling.neurons, tiling.points
            )
            if layer and self.fused:
                _multiply_and_finish(self.weights[layer - 1], source, finish, tiling)
            else:
                if layer:
                    source = (source @ self.weights[layer - 1]).view(batches, padded, columns)
                mirrored = int(trip.mirrored and not layer)
                rectify[finish.grid](
                    source, source.stride(0), *finish, mirrored, num_warps=tiling.warps, **FUSED
                )
            gather_sums[groups, rows, columns // MULTIPLE](
                sums,
                bounds,
                tiles,
                weight,
                powers[:, :, layer],
                *powers.stride()[:2],
                columns,
                MULTIPLE,
                num_warps=1,
                **FUSED,
            )
            source = codes
            if kept is not None:
                for group, (start, stop) in enumerate(pairwise(trip.bounds)):
                    trip.watchers[layer](group, kept[start:stop, :points].reshape(-1, columns))


@cache
def _compiled(activation: str) -> Any:
    """None for a ReLU, which the programs have their own way with."""
    # Triton looks for its own module among a function's globals, and for the names in its annotations.
    names = vars(formulas) | dict.fromkeys(("Any", "Array"), tl.constexpr(None))
    return (
        None
        if activation == "relu"
        else triton.jit(FunctionType(ACTIVATIONS[activation].function.__code__, names))
    )


def _multiply_and_finish(
    weights: torch.Tensor, inputs: torch.Tensor, finish: _Finish, tiling: Tiling
) -> None:
    operands, step = (weights, inputs), tiling.step_bytes // inputs.element_size()
    if tiling.tma:
        operands = (
            TensorDescriptor.from_tensor(weights, [tiling.neurons, step]),
            TensorDescriptor.from_tensor(inputs, [tiling.points, step]),
        )
    launch = {"num_warps": tiling.warps, "num_stages": tiling.stages, **FUSED}
    fused_layer[finish.grid](*operands, weights.shape[1], *finish, step, tiling.tma, **launch)
