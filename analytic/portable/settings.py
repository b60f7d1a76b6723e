"""What makes one preset differ from another: which terms it keeps, and what it cuts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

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
    """Neurons with abs(a) below this read their k3 from the sources."""
    pairs: Threshold
    """Neurons with abs(a) below this also read their rows of k21."""


@dataclass(frozen=True)
class Compression:
    """Sources that have been read `age` times join one bundle, whose rank is a share of the width."""

    age: Threshold
    rank: float
    reads_left: int = 3
    """Nothing is compressed with fewer layers than this to go, since it would not pay."""


@dataclass(frozen=True)
class Settings:
    """The structure of the engine. The defaults are Binner's recipe, term for term.

    A stored file lacks any setting that is newer, so a new one's default must change nothing.

    >>> Settings(star_ages=0).folds
    False
    """

    third_order: bool = True
    """Off, only means and covariances are carried."""
    sphere: bool = True
    """Carry the state for an input on the sphere, and restore the radius exactly at the end."""
    fourth_order: Literal["isotropic", "arc", "metric", "memoryless"] = "isotropic"
    """The fourth cumulant's model: kappa, kappa at He scale or through W^T W, or the memoryless law."""
    corrected_slopes: bool = True
    """Carry pairs and sources through the rectifier with the slopes Vk, and not the Gaussian wk."""
    second_order_pairs: bool = True
    """Keep the terms in k31, S k21 and S^3 of the pair expansion."""
    second_order_leg: bool = True
    """Keep the terms in k21 and S^2 of A."""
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
    tilt_limit: float = math.inf
    """The folds expand around z_i = 0, which is abs(a) deviations away; past this they stop growing."""
    bent_links: bool = False
    """Keep the second-order effect on a source's legs of the first rectifier that they pass."""
    trace: bool = False
    """Carry the third cumulant's trace part as one vector, which also stands in for all that is cut."""
    cuts: Cuts | None = None
    """Which neurons are left out of the dear products. None leaves out none."""
    compression: Compression | None = None
    """How old sources share a basis of low rank. None keeps each whole."""
    exact_first_layer: bool = False
    """Use what is known exactly of the first layer: h's mean and variance, and z's fourth cumulant."""
    hub_follows_variance: bool = False
    """Take v^2 out of the hub term, and not its plain mean, which fails where variances differ widely."""
    rescaled: bool = False
    """Bring layers and neurons that are far from He scale near it, and scale the result back."""
    nonnegative: bool = False
    """Raise negative means of h, and negative variances, to zero."""
    damped: bool = False
    """Where the higher terms stop being small, give way to covariance propagation."""

    @property
    def folds(self) -> bool:
        """Whether k21 also holds r_i k31 / 3."""
        return self.third_order and (self.tilted or self.star_ages > 0)


GUARDS: Mapping[str, Any] = dict.fromkeys(
    ("exact_first_layer", "hub_follows_variance", "rescaled", "nonnegative", "damped"), True
)
"""The settings that together make an engine safe on any network: ``Settings(**GUARDS)``."""
