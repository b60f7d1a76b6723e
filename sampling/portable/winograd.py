"""The sums of Strassen-Winograd, done in place.

With L levels, a matrix is cut into 4^L blocks that sit in a buffer with L axes of seven slots. Each level
fills the spare slots of one axis with sums, in place; one batched product multiplies all 7^L pairs of
leaves; and the sums that undo it leave the result in slots 3 to 6. A level costs six calls, whatever its
size, and no copies.

Winograd's scheme, with signs moved so that sums pair up into single calls:

    slot     0           1          2     3     4          5          6
    left     A21 - A11   A12 - L4   A11   A12   A11 - L6   A22        A21 - A22
    right    B22 + B12   B22        B11   B21   B22 + R6   B21 - R4   B12 - B11

    U = P2 + P4     C11 = P2 + P3     C12 = U + P1 + P6     C21 = U + P0 + P5     C22 = U + P0 + P6

The largest levels can work in an alternative basis, after Karstadt and Schwartz: slot 4 in place of A21,
and C12 - C22 and C21 - C22 in place of C12 and C21. That saves one sum of the expanded leaves, for two
of the plain blocks.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from .namespace import Array, Namespace

_BLOCKS = {"left": slice(2, 6), "right": slice(0, 4), "result": slice(3, 7)}
Steps = tuple[tuple[str, Any, Any, Any], ...]
"""Each is (operation, first, second, out), on one slot or on evenly spaced slots."""
_STEPS: dict[str, Steps] = {
    "left": (("subtract", 4, (5, 2), (6, 0)), ("subtract", 2, 6, 4), ("subtract", 3, 4, 1)),
    "right": (("subtract", 0, 2, 6), ("add", 1, (6, 0), (4, 0)), ("subtract", 3, 4, 5)),
    "result": (
        ("add", (3, 2, 1), (2, 4, 6), (3, 2, 1)),
        ("add", (0, 1), 2, (0, 4)),
        ("add", (5, 6), 0, (5, 6)),
    ),
}
# In the alternative basis. These steps take more calls, but none makes numpy copy an overlapping operand.
_BASIS_STEPS: dict[str, Steps] = {
    "left": (("subtract", 2, 4, 6), ("subtract", 5, 4, 0), ("subtract", 3, 4, 1)),
    "result": (
        ("add", (3, 4), 2, (3, 4)),
        ("subtract", 5, 6, 5),
        ("add", 6, 4, 6),
        ("add", 6, 0, 6),
        ("subtract", 1, 0, 4),
    ),
}
_CHANGES: dict[str, Steps] = {
    "left": (("subtract", 2, 4, 4), ("add", 4, 5, 4)),
    "result": (("add", (4, 5), 6, (4, 5)),),
}
"""Into that basis, or for the result out of it."""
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
        (1, 1, 0, 0),
        (0, 1, 0, 0),
        (0, 0, 1, 0),
        (0, 0, 0, 1),
        (1, 1, -1, 0),
        (-1, -1, 1, 1),
        (1, 0, -1, 0),
    ),
    "result": ((0, 0, 1, 1, 0, 0, 0), (0, 1, 1, 0, 1, 0, 1), (1, 0, 1, 0, 1, 1, 0), (1, 0, 1, 0, 1, 0, 1)),
}


class Price(NamedTuple):
    """Of all the levels of one operand."""

    flops: float
    calls: int
    view_flops: float
    by_matrix: int
    by_basis: int
    """How many of the smallest levels are done by a matrix, and of the largest in the alternative basis."""


@functools.lru_cache(maxsize=16384)
def price_of(role: str, levels: int, elements: int, call_price: float) -> Price:
    """With each level done in the cheapest way, for an operand of so many elements."""
    sums, matrix = (1.75, 13) if role == "result" else (1.0, 12.25)
    sizes, calls = [elements * 1.75**level for level in range(levels)], len(_STEPS[role])
    more = len(_BASIS_STEPS.get(role, ())) + len(_CHANGES.get(role, ())) - calls
    few = sum((matrix - sums) * size < (calls - 1) * call_price for size in sizes)
    large = sizes[few:] if role in _CHANGES else ()
    savings = [saved for size in large if (saved := size / 4 - elements / 2) > more * call_price]
    flops = matrix * sum(sizes[:few]) + sums * sum(sizes[few:]) - sum(savings)
    calls = few + calls * (levels - few) + more * len(savings)
    return Price(flops, calls, matrix * sum(sizes[:few]) / 7 + 28 * few, few, len(savings))


class Leaves(NamedTuple):
    """How one tile of an operand is held."""

    role: str
    shape: tuple[int, ...]
    by_matrix: int
    by_basis: int
    calls: int
    view_calls: int
    """To encode or decode, and to make the buffer."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@functools.lru_cache(maxsize=16384)
def leaves_of(role: str, levels: int, rows: int, columns: int, call_price: float) -> Leaves:
    _, calls, _, by_matrix, by_basis = price_of(role, levels, rows * columns, call_price)
    lists = [_STEPS[role]] * (levels - by_matrix - by_basis) + (
        [_BASIS_STEPS[role], _CHANGES[role]] * by_basis if by_basis else []
    )
    views = 5 + (role == "right") + 3 * by_matrix + sum(2 + len(_runs(steps)) for steps in lists)
    shape = (*(7,) * levels, rows >> levels, columns >> levels)
    return Leaves(role, shape, by_matrix, by_basis, calls + 2 - (role == "result"), views)


class Buffer:
    """The leaves of one tile, at the start of `memory`, with the views that the levels' sums work on."""

    def __init__(self, xp: Namespace, memory: Array, form: Leaves) -> None:
        lib, role = xp.lib, form.role
        self.lib, self.levels = lib, len(form.shape) - 2
        self.leaves = leaves = lib.reshape(memory[: form.size], form.shape)
        blocks, levels = _BLOCKS[role], self.levels
        paired = lib.reshape(leaves[(blocks,) * levels], (*(2, 2) * levels, *leaves.shape[-2:]))
        row = int(role == "right")
        if row:  # its blocks are in column order, from the last column: B12, B22, B11, B21
            paired = paired[(slice(None, None, -1), slice(None)) * levels]
        axes = [*range(row, 2 * levels, 2), 2 * levels, *range(1 - row, 2 * levels, 2), 2 * levels + 1]
        self.halves = lib.transpose(paired, axes)
        """A view of the blocks whose elements are in the order of the matrix's own."""
        self.calls: list[tuple[Any, ...]] = []
        changes: list[tuple[Any, ...]] = []
        # The first axis has the longest runs in memory, so it takes the level with the most elements.
        for axis in range(levels) if role == "result" else reversed(range(levels)):
            if axis >= levels - form.by_matrix:
                seven = lib.reshape(leaves[(*(blocks,) * axis, slice(None))], (*(4,) * axis, 7, -1))
                four = seven[(*(slice(None),) * axis, blocks)]
                ends = (seven, four) if role == "result" else (four, seven)
                self.calls.append(("matmul", xp.table(_MATRICES[role]), *ends))
            elif axis >= form.by_basis:
                self.calls += self._on_views(_STEPS[role], (blocks,) * axis, ())
            else:
                self.calls += self._on_views(_BASIS_STEPS[role], (blocks,) * axis, ())
                changes += self._on_views(_CHANGES[role], (blocks,) * axis, (blocks,) * (levels - axis - 1))
        self.calls = self.calls + changes if role == "result" else changes + self.calls

    def _on_views(
        self, steps: Steps, before: tuple[slice, ...], after: tuple[slice, ...]
    ) -> list[tuple[Any, ...]]:
        """The steps on one axis, which has these slices before and after it."""
        singles = self.lib.split(self.leaves[(*before, slice(None), *after)], 7, len(before))
        views = {slots: self.leaves[(*before, run, *after)] for slots, run in _runs(steps).items()}
        views |= dict(enumerate(singles))
        return [(operation, views[a], views[b], views[out]) for operation, a, b, out in steps]

    def _run(self) -> None:
        for operation, first, second, out in self.calls:
            getattr(self.lib, operation)(first, second, out=out)

    def encode(self, matrix: Array) -> Array:
        self.lib.copyto(self.halves, self.lib.reshape(matrix, self.halves.shape))
        self._run()
        return self.leaves

    def decode(self) -> Array:
        self._run()
        return self.lib.reshape(self.halves, [size << self.levels for size in self.leaves.shape[-2:]])


@functools.cache
def _runs(steps: Steps) -> dict[Any, slice]:
    """The operands that have several slots, as slices."""
    runs = {}
    for slots in {slots for step in steps for slots in step[1:] if not isinstance(slots, int)}:
        stop = slots[-1] + slots[1] - slots[0]
        runs[slots] = slice(slots[0], stop if stop >= 0 else None, slots[1] - slots[0])
    return runs
