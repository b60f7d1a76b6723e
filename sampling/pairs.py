"""Pair slices: the sums of a layer's products of two neurons, and what each group of them adds to a block."""

from __future__ import annotations

from typing import Any

import numpy as np

from sampling.moments import Values, broadcast_pairs, pair_terms
from sampling.portable.library import Array
from sampling.tally import Tally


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
