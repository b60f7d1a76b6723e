"""Strassen-Winograd products in few array calls.

One batched product multiplies all the leaves (see winograd.py), so a product takes about six calls a level,
whatever its size. Six levels bill about half of a plain 1024^3 product.

Rounding error is relative to the norms of the operands, not of their rows: about 3e-5 at six levels in
float32. The buffers are written in place, so no gradient passes: use ``levels=0`` with torch.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .namespace import Array, Namespace
from .winograd import Buffer, Leaves, leaves_of, price_of

MAX_BYTES = 100 * 2**20
"""The largest array that flopscope's server hands out by default."""

_USES = 5
"""How many products a prepared factor is taken to enter."""


@dataclass(frozen=True)
class Plan:
    """The levels of one product, and the tile (rows, inner, columns) that keeps each buffer in its limit."""

    levels: int
    tile: tuple[int, int, int]
    cost: float
    """Its FLOPs and the price of its calls."""
    flops: float
    first_flops: float = 0.0
    """Upper bounds on the bill of each product, and on what the first adds by making its buffers."""
    calls: float = 1


@functools.lru_cache(maxsize=8192)
def plan(
    shape: tuple[int, int, int], max_levels: int, call_price: float, max_elements: int, uses: int = 1
) -> Plan:
    """The cheapest plan for (rows, inner, columns), counting each array call as `call_price` FLOPs.

    The right operand's encoding is shared among `uses` products.
    """
    best = Plan(0, shape, 2.0 * math.prod(shape), 2.0 * math.prod(shape))
    if best.cost < 20 * call_price:  # no level would save the price of its calls
        return best
    for levels in range(1, min(max_levels, min(shape).bit_length() - 3) + 1):
        unit, growth, parts = 2**levels, 1.75**levels, [1, 1, 1]
        while True:
            m, k, n = tile = [
                -(-size // (count * unit)) * unit for size, count in zip(shape, parts, strict=True)
            ]
            if max(m * k, k * n, m * n) * growth <= max_elements or max(tile) == unit:
                break
            parts[tile.index(max(tile))] += 1
        left, right, result = (
            price_of(role, levels, size, call_price)
            for role, size in (("left", m * k), ("right", k * n), ("result", m * n))
        )
        elements, tiles = m * k + k * n + m * n, math.prod(parts)
        flops = (
            0.875**levels * m * n * (2 * k - unit)
            + left.flops
            + right.flops / uses
            + result.flops
            + 2 * elements
        )
        calls = tiles * (6 + left.calls + right.calls / uses + result.calls)
        if (cost := tiles * flops + call_price * calls) < best.cost:
            views = left.view_flops + right.view_flops + result.view_flops + elements * (growth + 1)
            padded = flops + elements + m * n  # padding, and joining the tiles
            best = Plan(levels, (m, k, n), cost, tiles * padded, views, calls)
    return best


@dataclass(frozen=True)
class Factor:
    """A right operand that is encoded once for many products. Without tiles it is encoded for each."""

    matrix: Array
    plan: Plan
    tiles: list[Array] = field(default_factory=list)
    returns: list[Callable[[], object]] = field(default_factory=list)

    def release(self) -> None:
        """Give its memory back now, and not when it is collected."""
        self.tiles.clear()
        for give_back in self.returns:
            give_back()


@dataclass(frozen=True)
class Room:
    """The memory for buffers, in bytes."""

    largest: int = MAX_BYTES
    """Of one array. There are three such, for the operands and the result."""
    kept: int = 2**30
    """Prepared factors may add slots up to this total."""
    slots: tuple[int, ...] = ()
    """The slots for them that there are from the start."""


Place = tuple[int | None, Leaves]
"""A buffer: the number of its slot if it is a prepared factor's, and its leaves."""


class Products:
    """Matrix products with up to `levels` levels; with none they are plain.

    `call_price` is the number of FLOPs that one more array call must save; it may change between products.
    To batch many products with one operand in common, concatenate the others: large ones are cut into tiles.
    Memory is kept for as long as this lives, since giving it back counts as time outside flopscope.
    """

    def __init__(self, xp: Namespace, levels: int = 5, call_price: float = 1e6, room: Room | None = None):
        self.xp, self.levels, self.call_price, self.room = xp, levels, call_price, room or Room()
        self.buffers: dict[Place, Buffer] = {}
        self.slots = list(self.room.slots)
        self._item_bytes = 8 if xp.dtype_name == "float64" else 4
        self._max_elements = self.room.largest // self._item_bytes
        self._memory: dict[str | int, Array] = {}
        self._free = set(range(len(self.slots)))

    def __call__(self, left: Array, right: Array | Factor) -> Array:
        """``left @ right``, for matrices."""
        if not isinstance(right, Factor):
            right = Factor(right, self._plan(len(left), right))
        elif not right.tiles or not self._plan(len(left), right.matrix, _USES).levels:
            right = Factor(right.matrix, self._plan(len(left), right.matrix))
        levels, (m, k, n) = right.plan.levels, right.plan.tile
        if not levels:
            return left @ right.matrix
        rows, (inner, columns) = left.shape[0], right.matrix.shape
        m = self._max_elements // 7**levels // (max(k, n) >> levels) << levels if right.tiles else m
        m = math.ceil(rows / math.ceil(rows / max(m, 2**levels)) / 2**levels) * 2**levels
        lefts, result = self._scratch("left", levels, m, k), self._scratch("result", levels, m, n)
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
        return self.xp.part(whole, slice(rows), slice(columns))

    def prepare(self, right: Array, rows: int) -> Factor:
        """`right`, ready for left operands of about `rows` rows. It takes 1.75^levels times the memory."""
        factor = Factor(right, self._plan(rows, right, _USES))
        if factor.plan.levels:
            factor.tiles.extend(self._encode(factor, keep=True))
            if any(tile is None for tile in factor.tiles):
                factor.release()
        return factor

    def symmetric(self, left: Array, right: Array) -> Array:
        """``left @ right`` where that is known to be symmetric. If it pays, one block in four is copied."""
        (size, inner), half = left.shape, -(-len(left) // 128) * 64
        if not self.levels or half >= size:
            return self(left, right)
        whole, *blocks = (
            plan(shape, self.levels, self.call_price, self._max_elements).cost
            for shape in ((size, inner, size), (half, inner, size), (size - half, inner, size - half))
        )
        if whole <= sum(blocks) + 7 * self.call_price + 2 * size * size:
            return self(left, right)
        top = self(left[:half], right)
        bottom = self.xp.concatenate([top[:, half:].T, self(left[half:], right[:, half:])], 1)
        return self.xp.concatenate([top, bottom])

    def buffer_at(self, place: Place) -> Buffer:
        """A buffer keeps its views, which take about as many calls as a product. They can be made early."""
        if place not in self.buffers:
            number, leaves = place
            name = leaves.role if number is None else number
            if name not in self._memory:
                size = self._max_elements if number is None else self.slots[number] // self._item_bytes
                self._memory[name] = self.xp.lib.empty(size, dtype=self.xp.dtype)
            self.buffers[place] = self._buffer(self._memory[name], leaves)
        return self.buffers[place]

    def _buffer(self, memory: Array, leaves: Leaves) -> Buffer:
        return Buffer(self.xp, memory, leaves)

    def _plan(self, rows: int, right: Array, uses: int = 1) -> Plan:
        return plan((rows, *right.shape), self.levels, self.call_price, self._max_elements, uses)

    def _encode(self, factor: Factor, keep: bool) -> Iterator[Array]:
        right, levels, (_, k, n) = factor.matrix, factor.plan.levels, factor.plan.tile
        for middle in range(0, right.shape[0], k):
            for column in range(0, right.shape[1], n):
                buffer = self._kept(factor) if keep else self._scratch("right", levels, k, n)
                yield buffer and buffer.encode(self._tile(right, middle, column, k, n))

    def _tile(self, matrix: Array, row: int, column: int, rows: int, columns: int) -> Array:
        part = self.xp.part(matrix, slice(row, row + rows), slice(column, column + columns))
        if tuple(part.shape) == (rows, columns):
            return part
        return self.xp.lib.pad(part, ((0, rows - part.shape[0]), (0, columns - part.shape[1])))

    def _scratch(self, role: str, levels: int, rows: int, columns: int) -> Buffer:
        """Buffers of one role share their memory."""
        return self.buffer_at((None, leaves_of(role, levels, rows, columns, self.call_price)))

    def _kept(self, factor: Factor) -> Buffer | None:
        """A buffer that is `factor`'s own for as long as that lives, if there is room."""
        leaves = leaves_of("right", factor.plan.levels, *factor.plan.tile[1:], self.call_price / _USES)
        size = leaves.size * self._item_bytes
        number = min(
            (it for it in sorted(self._free) if self.slots[it] >= size),
            key=self.slots.__getitem__,
            default=None,
        )
        if number is None:
            if sum(self.slots) + size > self.room.kept:
                return None
            number = len(self.slots)
            self.slots.append(size)
        self._free.discard(number)
        factor.returns.append(weakref.finalize(factor, self._free.add, number))
        return self.buffer_at((number, leaves))
