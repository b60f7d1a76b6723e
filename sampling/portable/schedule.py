"""The points of one estimate: which design, how many rows, and what flopscope charges for the first layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .designs import DESIGNS, Design, Kerdock
from .kerdock import padded_dimension
from .library import Array, Library
from .sobol import BITS, Directions, Sobol

CHUNK_ELEMENTS = 2**23
"""Keeps a float64 array of points under flopscope's 100 MiB."""
FALLBACKS = {"kerdock": "frames", "frames": "antithetic", "whitened": "antithetic"}
"""What stands in for a design when the budget does not buy one full-rank batch of it."""
POINT_PRICES = {"iid": 16, "antithetic": 16, "lattice": 186, "sobol": 180}
"""FLOPs for one Gaussian coordinate. The inverse distribution function alone costs 166."""


@dataclass(frozen=True)
class Schedule:
    """The first `rows` rows of a design's batches, round after round. Any such prefix is unbiased."""

    design: Design
    rows: int
    chunk_rows: int

    @classmethod
    def of(cls, name: str, inputs: int, widest: int, rows: int, directions: Directions = ()) -> Schedule:
        while name in FALLBACKS and rows < (padded_dimension(inputs) if name == "kerdock" else inputs):
            name = FALLBACKS[name]
        chunk_rows = max(min(2**BITS, CHUNK_ELEMENTS // widest), 2 * inputs)
        size = rows // math.ceil(rows / chunk_rows)
        design = Sobol(inputs, size, directions) if name == "sobol" else DESIGNS[name](inputs, size)
        return cls(design, rows if design.rows != size else rows - rows % size, chunk_rows)

    @property
    def points(self) -> int:
        return self.rows * self.design.points // self.design.rows

    def first_layer(self, library: Library, random: Any, seed: int, weights: Array) -> Iterator[Array]:
        """The rows times `weights`, in chunks. `random` is the library's random module."""
        design, left, rng = self.design, self.rows, random.default_rng(seed)
        step = max(1, self.chunk_rows // design.rows)
        for index in range(self._rounds):
            if design.name == "lattice":  # one lattice goes on under one shift
                rng = random.default_rng(seed)
            drawn = design.draw(library, rng, weights, index)
            batches = min(design.batches, math.ceil(left / design.rows))
            for start in range(0, batches, step):
                chunk = design.project(library, drawn, range(start, min(start + step, batches)))
                chunk = library.xp.reshape(chunk, (-1, weights.shape[1]))[:left]
                left -= chunk.shape[0]
                yield chunk

    def price(self, outputs: int) -> int:
        """An upper bound on the bill of `first_layer`, within a few percent."""
        design, n = self.design, self.design.inputs
        batches = math.ceil(self.rows / design.rows)
        elements = batches * design.rows * outputs
        if isinstance(design, Kerdock):
            side, rotations = math.isqrt(design.n), self._rounds * (design.copies or 1)
            tables = 40 * design.n
            if design.copies:
                points = _transform_price(side, design.n) * (design.n // 2 + 1)
                projection = points + elements * (2 * design.n + 1)
            else:
                projection = batches * _transform_price(side, outputs) + elements
            return tables + rotations * _rotation_price(design.n, n, outputs) + projection
        if design.sphere is not None:
            rotations = batches * design.rows // design.sphere
            return rotations * _rotation_price(design.sphere, n, outputs) + 2 * elements
        setup = {"lattice": 4 * n + 2 * design.rows, "sobol": (4 * BITS + 6) * (BITS + 1) * n}.get(
            design.name, 0
        )
        return batches * (setup + design.rows * n * POINT_PRICES[design.name]) + elements * (2 * n + 1)

    @property
    def _rounds(self) -> int:
        return math.ceil(self.rows / (self.design.rows * self.design.batches))


def most_rows(bill: Callable[[int], float], flops: float) -> int:
    """A number of rows that `flops` pays for when one more is not paid for, or zero."""
    paid, unpaid = 0, 1
    while bill(unpaid) <= flops:
        paid, unpaid = unpaid, 2 * unpaid
    while unpaid - paid > 1:
        middle = (paid + unpaid) // 2
        paid, unpaid = (middle, unpaid) if bill(middle) <= flops else (paid, middle)
    return paid


def _rotation_price(rows: int, n: int, outputs: int) -> int:
    products = 2 * n * (rows * n + n * outputs + rows * outputs)
    solve = 2 * n**3 // 3 + 2 * n * n * outputs
    return products + solve + 24 * rows * n + 4 * n * n + (rows + 4 * n) * outputs + 12 * n


def _transform_price(side: int, outputs: int) -> int:
    """One Kerdock basis: two thin products, their signs and the reshapes between them."""
    return side**2 * ((4 * side + 2) * outputs + 4 * side + 16)
