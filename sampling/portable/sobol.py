"""Scrambled Sobol points as an input design. The direction numbers come as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .designs import Design
from .library import Array, Library

BITS = 15
"""Direction numbers for each coordinate, so a round holds at most 2^15 points."""

Directions = Sequence[Sequence[int]]
"""Row k holds every coordinate's k-th direction number, as a whole number of `BITS` bits."""


class Sobol(Design):
    """The first `rows` Sobol points, with a fresh linear scramble and digital shift in each round."""

    name = "sobol"
    mirrored = False

    def __init__(self, inputs: int, rows: int, directions: Directions = ()) -> None:
        super().__init__(inputs, rows)
        self.directions = directions

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        host = library.host
        directions = host.asarray([row[: self.inputs] for row in self.directions], dtype="uint32")
        words = rng.integers(0, 2**32, size=(BITS + 1, self.inputs), dtype="uint32")
        scrambled = directions & 0
        for digit in range(BITS):  # a digit flips itself and a random set of the less significant ones
            flips = (words[digit] | 2**31) >> digit
            scrambled = scrambled ^ (((directions >> (BITS - 1 - digit)) & 1) * flips)
        points = words[BITS:]
        for k in range((self.rows - 1).bit_length()):
            points = host.concatenate([points, points[: self.rows - 2**k] ^ scrambled[k]])
        uniform = (library.array(points, "float64") + 0.5) * 2.0**-32
        return library.array(library.ndtri(uniform)) @ weights
