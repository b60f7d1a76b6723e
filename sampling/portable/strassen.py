"""Strassen-Winograd products in few array calls.

With L levels, a matrix is cut into 4^L blocks that sit in a buffer with L axes of seven slots. Each level
fills the spare slots of one axis with sums, in place; one batched product multiplies all 7^L pairs of
leaves; and the sums that undo it leave the result in slots 3 to 6. A level costs six calls, whatever its
size, and no copies of the left operand or the result. Five levels bill 0.54 of a plain 1024^3 product.

Winograd's scheme, with signs moved so that sums pair up into single calls:

    slot     0           1          2     3     4          5          6
    left     A21 - A11   A12 - L4   A11   A12   A11 - L6   A22        A21 - A22
    right    B22 + B12   B22        B11   B21   B22 + R6   B21 - R4   B12 - B11

    U = P2 + P4     C11 = P2 + P3     C12 = U + P1 + P6     C21 = U + P0 + P5     C22 = U + P0 + P6

Rounding error is relative to the norms of the operands, not of their rows: about 1e-5 at five levels in
float32. The buffers are written in place, so no gradient passes: use ``levels=0`` with torch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .namespace import Array, Namespace

MAX_BYTES = 100 * 2**20
"""The largest array that flopscope's server hands out."""

# Each step is (operation, first, second, out), on one slot or on evenly spaced slots.
_STEPS: dict[str, Sequence[tuple[str, Any, Any, Any]]] = {
    "left": (("subtract", 4, (5, 2), (6, 0)), ("subtract", 2, 6, 4), ("subtract", 3, 4, 1)),
    "right": (("subtract", 4, 2, 6), ("add", 5, (4, 6), (0, 4)), ("copy", 5, 5, 1), ("subtract", 3, 4, 5)),
    "result": (
        ("add", (3, 2, 1), (2, 4, 6), (3, 2, 1)),
        ("add", (0, 1), 2, (0, 4)),
        ("add", (5, 6), 0, (5, 6)),
    ),
}
# The same sums as matrices. One call then does a level, at about eleven more FLOPs an element.
_MATRICES = {
    "left": (
        (-1, 0, 1, 0),
        (-1, 1, 1, -1),
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (1, 0, -1, 1),
        (0, 0, 0, 1),
        (0, 0, 1, -1),
    ),
    "right": (
        (0, 0, 1, 1),
        (0, 0, 0, 1),
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (-1, 0, 1, 1),
        (1, 1, -1, -1),
        (-1, 0, 1, 0),
    ),
    "result": ((0, 0, 1, 1, 0, 0, 0), (0, 1, 1, 0, 1, 0, 1), (1, 0, 1, 0, 1, 1, 0), (1, 0, 1, 0, 1, 0, 1)),
}


def _level_costs(role: str, elements: float, call_price: float) -> tuple[float, float]:
    """One level on this many elements of blocks: by sums, and by its matrix."""
    sums = {"left": 4, "right": 5, "result": 7}[role] * elements / 4 + len(_STEPS[role]) * call_price
    return sums, (13 if role == "result" else 12.25) * elements + call_price


@dataclass(frozen=True)
class Plan:
    """The levels of one product, and the tile (rows, inner, columns) that keeps each buffer in its limit."""

    levels: int
    tile: tuple[int, int, int]


@functools.lru_cache(maxsize=4096)
def plan(shape: tuple[int, int, int], max_levels: int, call_price: float, max_elements: int) -> Plan:
    """The cheapest plan for (rows, inner, columns), counting each array call as `call_price` FLOPs."""
    best, lowest = Plan(0, shape), 2.0 * math.prod(shape)
    for levels in range(1, min(max_levels, min(shape).bit_length() - 3) + 1):
        unit, growth, parts = 2**levels, 1.75**levels, [1, 1, 1]
        while True:
            m, k, n = tile = [
                -(-size // (count * unit)) * unit for size, count in zip(shape, parts, strict=True)
            ]
            if max(m * k, k * n, m * n) * growth <= max_elements or max(tile) == unit:
                break
            parts[tile.index(max(tile))] += 1
        sums = sum(
            min(_level_costs(role, elements * 1.75**level, call_price))
            for role, elements in (("left", m * k), ("right", k * n), ("result", m * n))
            for level in range(levels)
        )
        leaves = 0.875**levels * m * n * (2 * k - unit)
        cost = math.prod(parts) * (leaves + sums + 2 * (m * k + k * n) + m * n + 6 * call_price)
        if cost < lowest:
            best, lowest = Plan(levels, (m, k, n)), cost
    return best


class _Buffer:
    """The leaves of one tile, with the views that each level's sums read and write."""

    def __init__(self, xp: Namespace, leaves: Array, role: str, call_price: float) -> None:
        lib = self.lib = xp.lib
        self.leaves = leaves
        self.levels = levels = len(leaves.shape) - 2
        blocks = slice(3, 7) if role == "result" else slice(2, 6)
        paired = lib.reshape(leaves[(blocks,) * levels], (*(2, 2) * levels, *leaves.shape[-2:]))
        row = int(role == "right")  # the right operand's blocks are in column order
        axes = [*range(row, 2 * levels, 2), 2 * levels, *range(1 - row, 2 * levels, 2), 2 * levels + 1]
        self.halves = lib.transpose(paired, axes)
        """A view of the blocks whose elements are in the order of the matrix's own."""
        self.calls = []
        # The first axis has the longest runs in memory, so it takes the level with the most elements.
        for axis in range(levels) if role == "result" else reversed(range(levels)):
            elements = 4 ** (axis + 1) * math.prod(leaves.shape[axis + 1 :])
            by_sums, by_matrix = _level_costs(role, elements, call_price)
            if by_matrix < by_sums:
                seven = lib.reshape(leaves[(*(blocks,) * axis, slice(None))], (*(4,) * axis, 7, -1))
                four = seven[(*(slice(None),) * axis, blocks)]
                ends = (seven, four) if role == "result" else (four, seven)
                self.calls.append(("matmul", xp.table(_MATRICES[role]), *ends))
                continue
            views: dict[Any, Array] = {}
            for operation, *operands in _STEPS[role]:
                for slots in operands:
                    if slots not in views:
                        views[slots] = leaves[(*(blocks,) * axis, _as_slice(slots))]
                self.calls.append((operation, *(views[slots] for slots in operands)))

    def _run(self) -> None:
        for operation, first, second, out in self.calls:
            if operation == "copy":
                self.lib.copyto(out, first)
            else:
                getattr(self.lib, operation)(first, second, out=out)

    def encode(self, matrix: Array) -> Array:
        self.lib.copyto(self.halves, self.lib.reshape(matrix, self.halves.shape))
        self._run()
        return self.leaves

    def decode(self) -> Array:
        self._run()
        return self.lib.reshape(self.halves, [size << self.levels for size in self.leaves.shape[-2:]])


def _as_slice(slots: int | tuple[int, ...]) -> slice:
    if isinstance(slots, int):
        return slice(slots, slots + 1)
    step = slots[1] - slots[0]
    return slice(slots[0], slots[-1] + step if slots[-1] + step >= 0 else None, step)


@dataclass(frozen=True)
class Factor:
    """A right operand that is encoded once for many products."""

    matrix: Array
    plan: Plan
    tiles: Sequence[Array] | None = None


class Products:
    """Matrix products with up to `levels` levels; with none they are plain.

    `call_price` is the number of FLOPs that one more array call must save. To batch many products
    with one operand in common, concatenate the others: large operands are cut into tiles.
    """

    def __init__(self, xp: Namespace, levels: int = 5, call_price: float = 1e6, max_bytes: int = MAX_BYTES):
        self.xp, self.levels, self.call_price = xp, levels, call_price
        self._max_elements = max_bytes // (8 if xp.dtype_name == "float64" else 4)
        self._arenas: dict[str, Array] = {}
        self._buffers: dict[tuple[str, int, int, int], _Buffer] = {}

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
        tiles = iter(right.tiles or self._encode(right.matrix, right.plan, keep=False))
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
        chosen = self._plan(rows, right)
        return Factor(right, chosen, list(self._encode(right, chosen, keep=True)) if chosen.levels else None)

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

    def _encode(self, right: Array, chosen: Plan, keep: bool) -> Iterator[Array]:
        levels, (_, k, n) = chosen.levels, chosen.tile
        for middle in range(0, right.shape[0], k):
            for column in range(0, right.shape[1], n):
                if keep:
                    leaves = self.xp.lib.empty(_leaf_shape(levels, k, n), dtype=self.xp.dtype)
                    buffer = _Buffer(self.xp, leaves, "right", self.call_price)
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

    def _buffer(self, role: str, levels: int, rows: int, columns: int) -> _Buffer:
        """Buffers of one role share their memory, and keep their views, which also cost calls."""
        key, lib = (role, levels, rows, columns), self.xp.lib
        if key not in self._buffers:
            if role not in self._arenas:
                self._arenas[role] = lib.empty(self._max_elements, dtype=self.xp.dtype)
            shape = _leaf_shape(levels, rows, columns)
            leaves = lib.reshape(self._arenas[role][: math.prod(shape)], shape)
            self._buffers[key] = _Buffer(self.xp, leaves, role, self.call_price)
        return self._buffers[key]


def _leaf_shape(levels: int, rows: int, columns: int) -> tuple[int, ...]:
    return (*(7,) * levels, rows >> levels, columns >> levels)
