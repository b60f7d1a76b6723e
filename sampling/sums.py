"""What blocks produce, and how it adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sampling.moments import Table
from sampling.portable.library import Array


@dataclass(frozen=True)
class Scales:
    """What a pilot found of each neuron, as (depth, width) arrays. No luck in the sampling can move them."""

    origin: np.ndarray
    post_origin: np.ndarray
    """Moments are those of ``z - origin`` and ``h - post_origin``. Zero for a homogeneous network."""
    pre_event: np.ndarray
    post_event: np.ndarray
    """How far beyond the ordinary one rare event may move z, and h."""
    firing: np.ndarray
    """For a neuron that hardly ever fires, how far it may. A quantised copy may leave it out."""
    rounding: np.ndarray
    post_rounding: np.ndarray
    """How far the arithmetic may be off in z, and in h."""
    magnitude: np.ndarray
    """The size of the terms that add up to z."""
    miscounted: np.ndarray
    """Roughly the chance that the arithmetic is wrong about whether z is positive."""


@dataclass(frozen=True)
class Sums:
    """The sums over some consecutive blocks, in float64 and for Gaussian input."""

    blocks: int
    batches: int
    exact_points: int
    """The points that went through a copy of the network that has every neuron."""
    degrees: int
    """The degrees of freedom of `scatter`."""
    moments: Table
    """The sum over batches of each batch's unbiased moments about the origin."""
    scatter: Table
    """The squared deviations of groups' cumulants within their blocks, weighted by batches."""
    scales: Scales | None = None
    """None in sampling format 1, whose origin is zero."""

    def __add__(self, other: Sums) -> Sums:
        """Both must have one origin."""
        return Sums(
            self.blocks + other.blocks,
            self.batches + other.batches,
            self.exact_points + other.exact_points,
            self.degrees + other.degrees,
            {family: array + other.moments[family] for family, array in self.moments.items()},
            {family: array + other.scatter[family] for family, array in self.scatter.items()},
            self.scales or other.scales,
        )

    def mean(self) -> Table:
        return {family: array / self.batches for family, array in self.moments.items()}

    def map(self, function: Callable[[Array], Array]) -> Sums:
        return replace(
            self,
            moments={family: function(array) for family, array in self.moments.items()},
            scatter={family: function(array) for family, array in self.scatter.items()},
        )
