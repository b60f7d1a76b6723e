"""What passes between the steps of a layer. Vectors and matrices are in the order and units of a `Frame`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Products

from .constants import Constants
from .settings import Settings, Threshold


@dataclass(frozen=True)
class Step:
    """What every step of one layer works with."""

    xp: Namespace
    multiply: Products
    settings: Settings
    constants: Constants
    layer: int
    depth: int
    radial: float = 1.0
    """The factor that turns the engine's means into those for Gaussian input."""
    watched: bool = False
    """Whether anything but the next layer reads this one's slices."""
    bias: Array = None
    activation: str = "relu"

    @property
    def last(self) -> bool:
        return self.layer == self.depth - 1

    @property
    def complete(self) -> bool:
        """Whether the slices are needed, and not only each neuron's own cumulants."""
        return self.watched or not self.last

    @property
    def exact(self) -> bool:
        """Whether this is the first layer, and what is known of it is used."""
        return self.layer == 0 and self.settings.exact_first_layer

    def at(self, threshold: Threshold) -> float:
        knot, share = divmod(self.layer * (len(threshold) - 1) / max(self.depth - 1, 1), 1)
        before = threshold[int(knot)]
        return before + (threshold[int(knot) + 1] - before) * share if share else before


@dataclass(frozen=True)
class Layout:
    """The cuts of one layer, as positions among its neurons sorted by falling a. See `Cuts`."""

    kept: int
    live: int
    births: slice
    rows: slice
    pairs: slice

    @property
    def covered(self) -> slice:
        """The neurons that the matrices cover."""
        return slice(0, self.kept)

    @property
    def alive(self) -> slice:
        return slice(0, self.live)

    @property
    def pairs_in_rows(self) -> slice:
        return slice(self.pairs.start - self.rows.start, self.pairs.stop - self.rows.start)


@dataclass(frozen=True)
class Frame:
    """How the engine's arrays map to the network's neurons.

    Position p holds neuron ``order[p]``, and its true value is ``scale * unit[p]`` times the engine's.
    `order` and `unit` are None where they change nothing. Matrices cover the first ``layout.kept`` positions.
    """

    layer: int
    layout: Layout
    order: Array | None = None
    unit: Array | None = None
    scale: float = 1.0


@dataclass(frozen=True)
class Pre:
    """The cumulants of z just before the rectifier. The slices have zero diagonals; None stands for zero."""

    frame: Frame
    mean: Array
    variance: Array
    cov: Array
    k3: Array = None
    k4: Array = None
    k21: Array = None
    """With the folds, k21 + r_i k31 / 3 for the part of k31 that the sources hold; r = -mean / variance."""
    k31: Array = None
    """The part that is not folded."""
    k22: Array = None
    trace: Array = None
    """The vector U of the third cumulant's part 3 Sym(U x S), which no source holds."""
    parts: Mapping[str, Array] = field(default_factory=dict)
    """Terms of k3 and k4, by name, for the taps. They are zero for the neurons that did not read them."""


@dataclass(frozen=True)
class Post:
    """The cumulants of h, and the slopes that carried them through the rectifier."""

    mean: Array
    variance: Array
    k3: Array
    k4: Array
    wick: Sequence[Array]
    """w0 to w5: the mean's derivatives for a Gaussian z."""
    slopes: Sequence[Array]
    """V0 to V3: the same, with the k3 and k4 terms. V1 is the gain."""
    r: Array
    """-mean / variance of z."""
    square_slopes: Sequence[Array] = ()
    """The first two slopes of (h - mean)^2. A ReLU's follow from its own."""


@dataclass(frozen=True)
class Fourth:
    """The carried fourth cumulant: kappa, or the memoryless law's diagonal and its multiple of C."""

    kappa: Array | float
    diagonal: Array | None = None
    multiple: Array | float = 0.0


@dataclass(frozen=True)
class Carried:
    """What one layer hands to the next, besides its sources. No covariance stands for the identity."""

    frame: Frame | None
    mean: Array
    variance: Array
    covariance: Array | None
    fourth: Fourth
    trace: Array = None
    """U, as in `Pre`."""
    whole_trace: Array | None = None
    """The same for the whole third cumulant, sources included."""
