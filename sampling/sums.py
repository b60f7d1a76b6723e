"""What blocks produce, and how it adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sampling.moments import Table
from sampling.portable.library import Array


@dataclass(frozen=True)
class Sums:
    """The sums over some consecutive blocks, in float64 and for Gaussian input."""

    blocks: int
    batches: int
    exact_points: int
    """The points that went through the float32 network."""
    degrees: int
    """The degrees of freedom of `scatter`."""
    moments: Table
    """The sum over batches of each batch's unbiased raw moments."""
    scatter: Table
    """The squared deviations of groups' cumulants within their blocks, weighted by batches."""

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.blocks + other.blocks,
            self.batches + other.batches,
            self.exact_points + other.exact_points,
            self.degrees + other.degrees,
            {family: array + other.moments[family] for family, array in self.moments.items()},
            {family: array + other.scatter[family] for family, array in self.scatter.items()},
        )

    def mean(self) -> Table:
        return {family: array / self.batches for family, array in self.moments.items()}

    def map(self, function: Callable[[Array], Array]) -> Sums:
        return replace(
            self,
            moments={family: function(array) for family, array in self.moments.items()},
            scatter={family: function(array) for family, array in self.scatter.items()},
        )
