"""Triton programs. `kernels.device` defines the constants, and `sampling.moments` the rows of the sums.

A tile is (neurons, points), the transpose of the usual product: the tensor cores then leave each
thread many points of the same two neurons, so the sums over points hardly cross threads.
Each batch is padded to whole tiles of points, and each tile writes its own float32 sums.
"""

import triton
import triton.language as tl

from sampling.kernels import device
from sampling.kernels.gpu import formulas

SCALE, OFFSET = tl.constexpr(device.SCALE), tl.constexpr(device.OFFSET)
FLOOR, DROP = tl.constexpr(device.FLOOR), tl.constexpr(device.DROP)
GAIN, SHIFT = tl.constexpr(device.GAIN), tl.constexpr(device.SHIFT)
THRESHOLD, UNIT, CENTRE = map(tl.constexpr, (device.THRESHOLD, device.UNIT, device.CENTRE))
ZERO, LEVEL, INVERSE = map(tl.constexpr, (device.ZERO, device.LEVEL, device.INVERSE))
ROUNDER = tl.constexpr(1.5 * 2**23)
"""Adding it leaves the nearest integer in a float32's low bits, which is faster than a conversion."""


@triton.jit
def _finish(
    y: tl.tensor,
    first_neuron: int,
    tile: tl.tensor,
    constants: tl.tensor,
    scales: tl.tensor,
    codes: tl.tensor,
    sums: tl.tensor,
    kept: tl.tensor,
    columns: int,
    coded: int,
    points: int,
    padded: int,
    ROWS: tl.constexpr,
    RAGGED: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    NEURONS: tl.constexpr = y.shape[0]
    POINTS: tl.constexpr = y.shape[1]
    neuron, point = first_neuron + tl.arange(0, NEURONS), tl.arange(0, POINTS)
    first_point = tile.to(tl.int64) * POINTS
    own = constants + neuron
    scale, offset = tl.load(own + SCALE * columns)[:, None], tl.load(own + OFFSET * columns)[:, None]
    d = y * scale + offset
    if ACTIVATION is None:
        dropped = offset + tl.load(own + DROP * columns)[:, None]
        e = tl.maximum(y * scale + dropped, tl.load(own + FLOOR * columns)[:, None])
    else:
        scales += neuron[:, None]
        z = d * tl.load(scales + UNIT * columns) + tl.load(scales + CENTRE * columns)
        h = ACTIVATION(formulas, tl.where(tl.abs(z) < tl.load(scales + ZERO * columns), 0, z))
        e = ((h - tl.load(scales + LEVEL * columns)) * tl.load(scales + INVERSE * columns)).to(tl.float32)
    real = (tile % (padded // POINTS) * POINTS + point < points)[None, :]
    sums += tile.to(tl.int64) * ROWS * columns + neuron

    if kept is not None:
        tl.store(kept + first_point * columns + (point[None, :] * columns + neuron[:, None]), d)
    if ROWS > 2:
        fired = d > tl.load(own + THRESHOLD * columns)[:, None]
        if RAGGED:
            d, fired = tl.where(real, d, 0.0), fired & real
        _store_powers(sums + 4 * columns, columns, d, True)
        tl.store(sums + 8 * columns, tl.sum(fired.to(tl.float32), 1))
    if RAGGED:
        e = tl.where(real, e, 0.0)
    _store_powers(sums, columns, e, ROWS > 2)

    if first_neuron < coded:
        code = e * tl.load(own + GAIN * columns)[:, None] + tl.load(own + SHIFT * columns)[:, None]
        if codes.dtype.element_ty == tl.int8:
            code = (tl.minimum(tl.maximum(code, -128.0), 127.0) + ROUNDER).to(tl.int32, bitcast=True)
        elif codes.dtype.element_ty == tl.float16:
            code = tl.minimum(tl.maximum(code, -65504.0), 65504.0)
        place = point[None, :] * coded + neuron[:, None]
        tl.store(codes + first_point * coded + place, code.to(codes.dtype.element_ty))


@triton.jit
def _store_powers(sums: tl.tensor, columns: int, x: tl.tensor, HIGHER: tl.constexpr) -> None:
    square = x * x
    tl.store(sums, tl.sum(x, 1))
    tl.store(sums + columns, tl.sum(square, 1))
    if HIGHER:
        tl.store(sums + 2 * columns, tl.sum(square * x, 1))
        tl.store(sums + 3 * columns, tl.sum(square * square, 1))


@triton.jit(do_not_specialize=["points"])
def fused_layer(
    weights: tl.tensor,
    inputs: tl.tensor,
    depth: int,
    constants: tl.tensor,
    scales: tl.tensor,
    codes: tl.tensor,
    sums: tl.tensor,
    kept: tl.tensor,
    columns: int,
    coded: int,
    points: int,
    padded: int,
    ROWS: tl.constexpr,
    RAGGED: tl.constexpr,
    ACTIVATION: tl.constexpr,
    NEURONS: tl.constexpr,
    POINTS: tl.constexpr,
    STEP: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """A cheap copy's layer, from `weights` (columns, depth) and `inputs` (points, depth)."""
    across = columns // NEURONS  # neighbouring programs share their inputs in the cache
    first_neuron, tile = tl.program_id(0) % across * NEURONS, tl.program_id(0) // across
    y = tl.zeros((NEURONS, POINTS), tl.int32 if codes.dtype.element_ty == tl.int8 else tl.float32)
    if TMA:
        for k in range(0, depth, STEP):
            y = tl.dot(
                weights.load([first_neuron, k]), inputs.load([tile * POINTS, k]).T, y, out_dtype=y.dtype
            )
    else:
        a = weights + (first_neuron + tl.arange(0, NEURONS))[:, None] * depth + tl.arange(0, STEP)[None, :]
        b = (
            inputs
            + tile.to(tl.int64) * POINTS * depth
            + (tl.arange(0, POINTS)[None, :] * depth + tl.arange(0, STEP)[:, None])
        )
        for k in range(0, depth, STEP):
            y = tl.dot(tl.load(a + k), tl.load(b + k), y, out_dtype=y.dtype)
    _finish(
        y.to(tl.float32),
        first_neuron,
        tile,
        constants,
        scales,
        codes,
        sums,
        kept,
        columns,
        coded,
        points,
        padded,
        ROWS,
        RAGGED,
        ACTIVATION,
    )


@triton.jit(do_not_specialize=["points"])
def rectify(
    product: tl.tensor,
    batch_stride: int,
    constants: tl.tensor,
    scales: tl.tensor,
    codes: tl.tensor,
    sums: tl.tensor,
    kept: tl.tensor,
    columns: int,
    coded: int,
    points: int,
    padded: int,
    ROWS: tl.constexpr,
    RAGGED: tl.constexpr,
    ACTIVATION: tl.constexpr,
    NEURONS: tl.constexpr,
    POINTS: tl.constexpr,
    MIRRORED: tl.constexpr,
) -> None:
    """The same for a float32 `product` (batches, rows, columns). Mirrored, each row is two points."""
    across, tiles = columns // NEURONS, padded // POINTS
    first_neuron, tile = tl.program_id(0) % across * NEURONS, tl.program_id(0) // across
    point = tile % tiles * POINTS + tl.arange(0, POINTS)
    row = tl.minimum(point, points - 1) >> MIRRORED
    neuron = first_neuron + tl.arange(0, NEURONS)
    y = tl.load(
        product + (tile // tiles).to(tl.int64) * batch_stride + (row[None, :] * columns + neuron[:, None])
    )
    if MIRRORED:
        y *= (1.0 - 2.0 * (point & 1))[None, :]
    _finish(
        y,
        first_neuron,
        tile,
        constants,
        scales,
        codes,
        sums,
        kept,
        columns,
        coded,
        points,
        padded,
        ROWS,
        RAGGED,
        ACTIVATION,
    )


@triton.jit(do_not_specialize=["tiles"])
def gather_sums(
    sums: tl.tensor,
    bounds: tl.tensor,
    tiles: int,
    weight: tl.tensor,
    powers: tl.tensor,
    group_stride: int,
    row_stride: int,
    columns: int,
    NEURONS: tl.constexpr,
) -> None:
    """Add each group's tiles to `powers` in float64, in a fixed order, where atomics would not be."""
    group, row, rows = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    neuron = tl.program_id(2) * NEURONS + tl.arange(0, NEURONS)
    total = tl.zeros((NEURONS,), tl.float64)
    for tile in tl.range(
        tl.load(bounds + group) * tiles, tl.load(bounds + group + 1) * tiles, loop_unroll_factor=8
    ):
        total += tl.load(sums + (tile * rows + row) * columns + neuron).to(tl.float64)
    target = powers + group.to(tl.int64) * group_stride + row * row_stride + neuron
    tl.store(target, tl.load(target) + tl.load(weight) * total)
