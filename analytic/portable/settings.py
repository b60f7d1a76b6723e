"""What makes one preset differ from another: which terms it keeps, what it cuts, and its constants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

Threshold = tuple[float, ...]
"""Values at evenly spaced depths from the first layer to the last, and linear between them."""

UNBOUNDED: Threshold = (math.inf,)


@dataclass(frozen=True)
class Cuts:
    """Which neurons take part in each large product, by bounds on a = mean / sigma. Dead is a < -bound."""

    kept: Threshold
    """Dead neurons past this keep only their own variance, and no covariances."""
    live: Threshold
    """Dead neurons past this pass no third cumulant on, and start none."""
    births: Threshold
    """Neurons with a above this are linear, and start no third cumulant."""
    rows: Threshold
    """Neurons with |a| below this read their k3 from the sources."""
    pairs: Threshold
    """Neurons with |a| below this also read their rows of k21."""


@dataclass(frozen=True)
class Compression:
    """Sources that have been read `age` times join one bundle, whose rank is a share of the width."""

    age: Threshold
    rank: float
    reads_left: int = 3
    """Nothing is compressed with fewer layers than this to go, since it would not pay."""


@dataclass(frozen=True)
class Settings:
    """The structure of the engine. The defaults are Binner's recipe, term for term."""

    third_order: bool = True
    """Off, only means and covariances are carried."""
    sphere: bool = True
    """Carry the state for an input on the sphere, and restore the radius exactly at the end."""
    fourth_order: str = "isotropic"
    """The fourth cumulant's model: "isotropic" (kappa), "arc" (kappa at He scale) or "memoryless"."""
    higher_terms: bool = True
    """Edgeworth-corrected slopes, the second line of the pair expansion and the extra terms of A."""
    residual_rank: int | None = 2
    """The rank kept of what a new source's two legs miss. None keeps all of it."""
    exact_residual: bool = True
    """Find that by a full SVD, not by subspace iteration."""
    star_ages: float = math.inf
    """Sources up to this age give the hub term and the star fold."""
    chain_ages: tuple[tuple[int, float], ...] = ((5, 2), (10, 6))
    """Pairs (layer, age): from that layer on, sources up to that age give the chain term."""
    tilted: bool = False
    """Fold the chain term's (3,1) slice into k21, by reading each row with its neuron held at zero."""
    trace: bool = False
    """Carry the third cumulant's trace part as one vector, which also stands in for all that is cut."""
    cuts: Cuts | None = None
    compression: Compression | None = None
    guarded: bool = False
    """Rescale weights, damp terms that stop being small, and keep means and variances non-negative."""

    @property
    def folds(self) -> bool:
        """Whether k21 also holds r_i k31 / 3."""
        return self.third_order and (self.tilted or self.star_ages > 0)


@dataclass(frozen=True)
class Constants:
    """One layer's multipliers: floats, or torch scalars while they are fitted. Defaults are the recipe's."""

    # The fourth cumulant.
    k4_isotropic: Any = 1.0
    k22_isotropic: Any = 1.0
    k22_square: Any = 1.0
    k31_isotropic: Any = 0.0
    memoryless: Any = 0.0
    hub: Any = 1.0
    hub_mean: Any = 0.0
    chain: Any = 0.42
    # The (3,1) slices that ride in k21, and what the tilt leaves in k3.
    star_fold: Any = 1.0
    forward_tilt: Any = 1.0
    backward_tilt: Any = 1.0
    untilt: Any = 1.0
    # The third cumulant.
    k3_sources: Any = 1.0
    k21_sources: Any = 1.0
    k3_trace: Any = 1.0
    k21_trace: Any = 1.0
    k3_fill: Any = 1.0
    k21_fill: Any = 1.0
    trace_birth: Any = 1.0
    # The rectifier.
    k3_square: Any = 0.0
    pair_cross: Any = 1.0
    pair_cube: Any = 1.0
    # A new source.
    leg_rows: Any = 1.0
    leg_columns: Any = 1.0
    leg_square: Any = 1.0
    link_chain: Any = 0.0
    link_square: Any = 0.0
    link_cross: Any = 0.0
    link_gain: Any = 0.0
    gain: Any = 1.0
    d: Any = 1.0
    d_k3: Any = 1.0
    y: Any = 1.0
    f: Any = 1.0
