"""What each group of batches adds to a block: for neurons, and for pair slices with their products."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sampling.moments import Values, broadcast_pairs, pair_terms
from sampling.portable.library import Array


class Tally(NamedTuple):
    """For one family of statistics: each block's sums over its groups, weighted by their batches."""

    moments: Array
    cumulants: Array
    squares: Array

    @classmethod
    def of(cls, weights: Array, moments: Array, cumulants: Array, before: Tally | None) -> Tally:
        """`before` and some more groups, which `weights` (blocks, groups) assigns to blocks."""
        terms = (moments, cumulants, cumulants * cumulants)
        sums = [(weights @ term.reshape(len(term), -1)).reshape(-1, *term.shape[1:]) for term in terms]
        return cls(*(a + b for a, b in zip(before, sums, strict=True))) if before else cls(*sums)

    def scatter(self, batches: Array) -> Array:
        """The squared deviations of the groups' cumulants, given each block's number of batches."""
        counts = batches.reshape(-1, *[1] * (self.cumulants.ndim - 1))
        return self.squares - self.cumulants * self.cumulants / counts


class Pairs:
    """In float32 products, for any array library."""

    precision = "float32"

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def add(self, centred: Array, weight: float, joint: Array, rng: np.random.Generator) -> None:
        """Add the weighted sums of `PAIR_ORDERS` over `centred` (points, columns) to `joint` (4, n, n)."""
        once = centred[:, : joint.shape[1]]
        twice, width = once * once, once.shape[1]
        for row, (left, right) in enumerate(
            [(once, once), (twice, once), (twice * once, once), (twice, twice)]
        ):
            joint[row, :width, :width] += weight * (left.T @ right)

    def tally(
        self, before: Tally | None, weights: Array, joint: Array, margins: Array, factors: Values
    ) -> Tally:
        """`before` with more groups. It may be changed in place, but not if this runs out of memory.

        `joint` (groups, 4, layers, n, n) holds their centred moments. `margins` (groups, 8, layers, n) and
        `factors` are those of `pair_terms`.
        """
        terms = pair_terms(*broadcast_pairs(joint, margins), factors)
        return Tally.of(weights, self.xp.stack(terms[:4], 1), self.xp.stack(terms[4:], 1), before)
