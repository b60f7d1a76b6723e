"""The running sums from which a block's moments and their scatter come."""

from __future__ import annotations

from typing import NamedTuple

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
