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
        while name in FALLBACKS and rows < full_rank_rows(name, inputs):
            name = FALLBACKS[name]
        chunk_rows = max(min(2**BITS, CHUNK_ELEMENTS // widest), 2 * inputs)
        size = rows // math.ceil(rows / chunk_rows)
        design = Sobol(inputs, size, directions) if name == "sobol" else DESIGNS[name](inputs, size)
        return cls(design, rows if design.rows != size else rows - rows % size, chunk_rows)

    @property
    def points(self) -> int:
        return self.rows * self.design.points // self.design.rows

    @property
    def round_rows(self) -> int:
        return self.design.rows * self.design.batches

    def first_layer(
        self, library: Library, random: Any, seed: int, weights: Array, then: Array | None = None
    ) -> Iterator[Array]:
        """The rows times `weights`, in chunks. `random` is the library's random module.

        With `then`, a chunk Z comes as ``[Z, Z @ then]``, which a fast design gets for less than a product.
        """
        design, left, rng = self.design, self.rows, random.default_rng(seed)
        for index in range(math.ceil(self.rows / self.round_rows)):
            if design.name == "lattice":  # one lattice goes on under one shift
                rng = random.default_rng(seed)
            drawn = design.draw(library, rng, weights, index)
            if then is not None:
                drawn = library.xp.concatenate([drawn, drawn @ then], axis=-1)
            batches = min(design.batches, math.ceil(left / design.rows))
            step = math.ceil(batches / math.ceil(batches / max(1, self.chunk_rows // design.rows)))
            for start in range(0, batches, step):
                chunk = design.project(library, drawn, range(start, min(start + step, batches)))
                chunk = library.xp.reshape(chunk, (-1, drawn.shape[-1]))[:left]
                left -= chunk.shape[0]
                yield chunk

    def price(self, outputs: int, more: int = 0) -> int:
        """An upper bound on the bill of `first_layer`, within a few percent. `then` has `more` columns."""
        design, n, columns = self.design, self.design.inputs, outputs + more
        batches, rounds = math.ceil(self.rows / design.rows), math.ceil(self.rows / self.round_rows)
        drawn_rows, projection = rounds * design.rows, 2 * batches * design.rows * columns
        if isinstance(design, Kerdock):
            drawn_rows = rounds * (design.copies or 1) * design.n
            projection += _kerdock_price(design, batches, columns)
        if design.sphere is not None:
            drawing = drawn_rows // design.sphere * _rotation_price(design.sphere, n, outputs)
        else:
            setup = {"lattice": 4 * n + 2 * design.rows, "sobol": (4 * BITS + 6) * (BITS + 1) * n}
            drawing = rounds * setup.get(design.name, 0) + drawn_rows * n * (
                POINT_PRICES[design.name] + 2 * outputs
            )
        return drawing + projection + drawn_rows * (2 * outputs * more + columns) * bool(more)


def full_rank_rows(name: str, inputs: int) -> int:
    return padded_dimension(inputs) if name == "kerdock" else inputs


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


def _kerdock_price(design: Kerdock, batches: int, columns: int) -> int:
    """A basis costs two thin products, their signs and the reshapes. Small designs are written out once."""
    n, side = design.n, math.isqrt(design.n)
    bases, transformed = (n // 2 + 1, n) if design.copies else (batches, columns)
    transforms = bases * n * ((4 * side + 1) * transformed + 4 * side + 16)
    return 40 * n + transforms + bool(design.copies) * (n**3 + batches * design.rows * 2 * n * columns)
