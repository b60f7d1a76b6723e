"""Strassen-Winograd products in few array calls.

One batched product multiplies all the leaves (see winograd.py), so a product takes about six calls a level,
whatever its size. Five levels bill 0.54 of a plain 1024^3 product.

Rounding error is relative to the norms of the operands, not of their rows: about 1e-5 at five levels in
float32. The buffers are written in place, so no gradient passes: use ``levels=0`` with torch.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .namespace import Array, Namespace
from .winograd import Buffer, leaf_shape, level_price

MAX_BYTES = 100 * 2**20
"""The largest array that flopscope's server hands out."""

_SPARE: dict[tuple[Any, ...], list[Array]] = {}
"""Memory for leaves that is not in use. Returning it to the system would count as time outside flopscope."""


@dataclass(frozen=True)
class Plan:
    """The levels of one product, and the tile (rows, inner, columns) that keeps each buffer in its limit."""

    levels: int
    tile: tuple[int, int, int]
    flops: float
    first_flops: float = 0.0
    """Upper bounds on the bill of each product, and on what the first adds by making its buffers."""


@functools.lru_cache(maxsize=4096)
def plan(shape: tuple[int, int, int], max_levels: int, call_price: float, max_elements: int) -> Plan:
    """The cheapest plan for (rows, inner, columns), counting each array call as `call_price` FLOPs."""
    best, lowest = Plan(0, shape, 2.0 * math.prod(shape)), 2.0 * math.prod(shape)
    for levels in range(1, min(max_levels, min(shape).bit_length() - 3) + 1):
        unit, growth, parts = 2**levels, 1.75**levels, [1, 1, 1]
        while True:
            m, k, n = tile = [
                -(-size // (count * unit)) * unit for size, count in zip(shape, parts, strict=True)
            ]
            if max(m * k, k * n, m * n) * growth <= max_elements or max(tile) == unit:
                break
            parts[tile.index(max(tile))] += 1
        prices = [
            level_price(role, elements * 1.75**level, call_price)
            for role, elements in (("left", m * k), ("right", k * n), ("result", m * n))
            for level in range(levels)
        ]
        elements, tiles = m * k + k * n + m * n, math.prod(parts)
        flops = 0.875**levels * m * n * (2 * k - unit) + sum(price.flops for price in prices) + 2 * elements
        cost = tiles * (flops + call_price * (6 + sum(price.calls for price in prices)))
        if cost < lowest:
            views = sum(price.flops / 7 + 28 for price in prices if price.calls == 1) + elements * (
                growth + 1
            )
            padded = flops + elements + m * n  # padding, and joining the tiles
            best, lowest = Plan(levels, (m, k, n), tiles * padded, views), cost
    return best


@dataclass(frozen=True)
class Factor:
    """A right operand that is encoded once for many products."""

    matrix: Array
    plan: Plan
    tiles: list[Array] = field(default_factory=list)


class Products:
    """Matrix products with up to `levels` levels; with none they are plain.

    `call_price` is the number of FLOPs that one more array call must save. To batch many products
    with one operand in common, concatenate the others: large operands are cut into tiles.
    """

    def __init__(self, xp: Namespace, levels: int = 5, call_price: float = 1e6, max_bytes: int = MAX_BYTES):
        self.xp, self.levels, self.call_price = xp, levels, call_price
        self._max_elements = max_bytes // (8 if xp.dtype_name == "float64" else 4)
        self._arenas: dict[str, Array] = {}
        self._buffers: dict[tuple[str, int, int, int], Buffer] = {}

    def __call__(self, left: Array, right: Array | Factor) -> Array:
        """``left @ right``, for matrices."""
        if not isinstance(right, Factor):
            right = Factor(right, self._plan(left.shape[0], right))
        levels, (m, k, n) = right.plan.levels, right.plan.tile
        if not levels:
            return left @ right.matrix
        rows, (inner, columns) = left.shape[0], right.matrix.shape
        m = math.ceil(rows / math.ceil(rows / m) / 2**levels) * 2**levels
        lefts, result = self._buffer("left", levels, m, k), self._buffer("result", levels, m, n)
        tiles = iter(right.tiles or self._encode(right, keep=False))
        totals: dict[tuple[int, int], Array] = {}
        loaded = None
        for middle in range(0, inner, k):
            for column in range(0, columns, n):
                leaves = next(tiles)
                for row in range(0, rows, m):
                    if loaded != (row, middle):
                        loaded = (row, middle)
                        lefts.encode(self._tile(left, row, middle, m, k))
                    self.xp.lib.matmul(lefts.leaves, leaves, out=result.leaves)
                    totals[row, column] = totals[row, column] + result.decode() if middle else result.decode()
        join = self.xp.concatenate
        whole = join([join([totals[i, j] for j in range(0, columns, n)], 1) for i in range(0, rows, m)])
        return whole if tuple(whole.shape) == (rows, columns) else whole[:rows, :columns]

    def prepare(self, right: Array, rows: int) -> Factor:
        """`right`, ready for left operands of about `rows` rows. It takes 1.75^levels times the memory."""
        factor = Factor(right, self._plan(rows, right))
        if factor.plan.levels:
            factor.tiles.extend(self._encode(factor, keep=True))
        return factor

    def symmetric(self, left: Array, right: Array) -> Array:
        """``left @ right`` where that is known to be symmetric: three of its four blocks are computed."""
        half = left.shape[0] // 64 * 32
        # A second product takes some thirty calls, and saves about an eighth of the plain cost.
        if not self.levels or not half or half * half * len(right) < 30 * self.call_price:
            return self(left, right)
        top = self(left[:half], right)
        bottom = self.xp.concatenate([top[:, half:].T, self(left[half:], right[:, half:])], 1)
        return self.xp.concatenate([top, bottom])

    def _plan(self, rows: int, right: Array) -> Plan:
        return plan((rows, *right.shape), self.levels, self.call_price, self._max_elements)

    def _encode(self, factor: Factor, keep: bool) -> Iterator[Array]:
        right, levels, (_, k, n) = factor.matrix, factor.plan.levels, factor.plan.tile
        for middle in range(0, right.shape[0], k):
            for column in range(0, right.shape[1], n):
                if keep:
                    buffer = self._buffer_in(self._borrow(factor), "right", levels, k, n)
                else:
                    buffer = self._buffer("right", levels, k, n)
                yield buffer.encode(self._tile(right, middle, column, k, n))

    def _tile(self, matrix: Array, row: int, column: int, rows: int, columns: int) -> Array:
        if tuple(matrix.shape) == (rows, columns):
            return matrix
        part = matrix[row : row + rows, column : column + columns]
        if tuple(part.shape) == (rows, columns):
            return part
        return self.xp.lib.pad(part, ((0, rows - part.shape[0]), (0, columns - part.shape[1])))

    def _buffer(self, role: str, levels: int, rows: int, columns: int) -> Buffer:
        """Buffers of one role share their memory, and keep their views, which also cost calls."""
        key = (role, levels, rows, columns)
        if key not in self._buffers:
            if role not in self._arenas:
                self._arenas[role] = self._borrow(self)
            self._buffers[key] = self._buffer_in(self._arenas[role], *key)
        return self._buffers[key]

    def _buffer_in(self, arena: Array, role: str, levels: int, rows: int, columns: int) -> Buffer:
        shape = leaf_shape(levels, rows, columns)
        return Buffer(self.xp, self.xp.lib.reshape(arena[: math.prod(shape)], shape), role, self.call_price)

    def _borrow(self, owner: object) -> Array:
        """Room for any one buffer, for as long as `owner` lives."""
        lib, dtype = self.xp.lib, self.xp.dtype
        spare = _SPARE.setdefault((lib, dtype, self._max_elements), [])
        try:
            arena = spare.pop()
        except IndexError:
            arena = lib.empty(self._max_elements, dtype=dtype)
        weakref.finalize(owner, spare.append, arena)
        return arena
