"""The sums of Strassen-Winograd, done in place.

With L levels, a matrix is cut into 4^L blocks that sit in a buffer with L axes of seven slots. Each level
fills the spare slots of one axis with sums, in place; one batched product multiplies all 7^L pairs of
leaves; and the sums that undo it leave the result in slots 3 to 6. A level costs six calls, whatever its
size, and no copies of the left operand or the result.

Winograd's scheme, with signs moved so that sums pair up into single calls:

    slot     0           1          2     3     4          5          6
    left     A21 - A11   A12 - L4   A11   A12   A11 - L6   A22        A21 - A22
    right    B22 + B12   B22        B11   B21   B22 + R6   B21 - R4   B12 - B11

    U = P2 + P4     C11 = P2 + P3     C12 = U + P1 + P6     C21 = U + P0 + P5     C22 = U + P0 + P6
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .namespace import Array, Namespace

_BLOCKS = {"left": slice(2, 6), "right": slice(2, 6), "result": slice(3, 7)}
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


class LevelPrice(NamedTuple):
    flops: float
    calls: int


def level_price(role: str, elements: float, call_price: float) -> LevelPrice:
    """The cheaper way to do one level on this many elements of blocks."""
    by_sums = LevelPrice({"left": 4, "right": 5, "result": 7}[role] * elements / 4, len(_STEPS[role]))
    by_matrix = LevelPrice((13 if role == "result" else 12.25) * elements, 1)
    return min(by_sums, by_matrix, key=lambda price: price.flops + price.calls * call_price)


def leaf_shape(levels: int, rows: int, columns: int) -> tuple[int, ...]:
    return (*(7,) * levels, rows >> levels, columns >> levels)


class Buffer:
    """The leaves of one tile, with the views that each level's sums read and write."""

    def __init__(self, xp: Namespace, leaves: Array, role: str, call_price: float) -> None:
        lib = self.lib = xp.lib
        self.leaves = leaves
        self.levels = levels = len(leaves.shape) - 2
        blocks = _BLOCKS[role]
        paired = lib.reshape(leaves[(blocks,) * levels], (*(2, 2) * levels, *leaves.shape[-2:]))
        row = int(role == "right")  # the right operand's blocks are in column order
        axes = [*range(row, 2 * levels, 2), 2 * levels, *range(1 - row, 2 * levels, 2), 2 * levels + 1]
        self.halves = lib.transpose(paired, axes)
        """A view of the blocks whose elements are in the order of the matrix's own."""
        self.calls: list[tuple[Any, ...]] = []
        # The first axis has the longest runs in memory, so it takes the level with the most elements.
        for axis in range(levels) if role == "result" else reversed(range(levels)):
            elements = 4 ** (axis + 1) * math.prod(leaves.shape[axis + 1 :])
            if level_price(role, elements, call_price).calls == 1:
                seven = lib.reshape(leaves[(*(blocks,) * axis, slice(None))], (*(4,) * axis, 7, -1))
                four = seven[(*(slice(None),) * axis, blocks)]
                ends = (seven, four) if role == "result" else (four, seven)
                self.calls.append(("matmul", xp.table(_MATRICES[role]), *ends))
                continue
            views = {slots: leaves[index] for slots, index in _indices(role, axis).items()}
            self.calls += [
                (operation, views[a], views[b], views[out]) for operation, a, b, out in _STEPS[role]
            ]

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


@functools.cache
def _indices(role: str, axis: int) -> dict[Any, tuple[slice, ...]]:
    """Where each operand of a level's steps lies among the leaves."""
    operands = {slots for step in _STEPS[role] for slots in step[1:]}
    return {slots: (*(_BLOCKS[role],) * axis, _as_slice(slots)) for slots in operands}


def _as_slice(slots: int | tuple[int, ...]) -> slice:
    if isinstance(slots, int):
        return slice(slots, slots + 1)
    step = slots[1] - slots[0]
    return slice(slots[0], slots[-1] + step if slots[-1] + step >= 0 else None, step)
