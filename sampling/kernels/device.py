"""What a kind of hardware must provide. Everything else about a block is shared.

Between two products a kernel takes each element y of the product through

    d = y * scale + offset         z - centre; the neuron fired if d > threshold
    e = max(d + drop, floor)       h less the activation of the centre, for a ReLU
    code = e * gain + shift        the next product's input

and sums the powers of e and d. Any other activation f takes its own `scales`, in float64 for the exact copy:

    z = d * unit + centre          or 0 if it is nearer than `zero`
    e = (f(z) - level) * inverse
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from sampling.kernels.tally import Pairs
from sampling.portable.library import Array, Library

SCALE, OFFSET, FLOOR, DROP, GAIN, SHIFT, THRESHOLD = range(7)
UNIT, CENTRE, ZERO, LEVEL, INVERSE = range(5)


@dataclass(frozen=True)
class CopyLayer:
    weights: Array
    """(codes of the layer before, columns). None in the first layer, whose product is the design's."""
    constants: np.ndarray
    scales: np.ndarray
    """(names, columns), in the order of the names above."""
    activation: str
    codes: int
    """How many of the columns the next layer reads."""
    code_mean: np.ndarray
    code_extreme: np.ndarray
    """Of the codes that this layer reads: their mean, and their gap from it at the farthest point."""

    @property
    def columns(self) -> int:
        return self.constants.shape[1]


@dataclass(frozen=True)
class Copy:
    precision: str
    layers: list[CopyLayer]

    @property
    def complete(self) -> bool:
        """The int8 copy leaves out rare neurons, and clips the others."""
        return self.precision != "int8"

    @property
    def operations(self) -> int:
        """In one point's products."""
        return sum(2 * before.codes * after.columns for before, after in pairwise(self.layers))


@dataclass(frozen=True)
class Pass:
    """One trip of some rows of every batch through a copy of the network."""

    first_layer: Array
    """(batches, rows, width), before its bias."""
    mirrored: bool
    bounds: Sequence[int]
    """Group g is batches ``bounds[g]`` to ``bounds[g + 1]``."""
    weight: float
    watchers: Mapping[int, Callable[[int, Array], None]] = field(default_factory=dict)
    """By layer. Each gets a group, and the centred pre-activations (points, columns) of part of it."""


class Launch(NamedTuple):
    """What decides which variant of a kernel runs a layer."""

    precision: str
    activation: str
    rows: int
    mirrored: bool
    stats: str
    watched: bool


class Kernel(Protocol):
    overhead: float
    """How many times its precision's usual cost its products take."""

    def add(self, trip: Pass, powers: Array) -> None:
        """Add each group's weighted centred power sums to `powers` (groups, rows, depth, width)."""


class Device(Library):
    """An array library with forward kernels."""

    kind: ClassVar[str]
    multiple: ClassVar[int]
    """Layers are padded to a multiple of this."""
    out_of_memory: ClassVar[type[BaseException]] = MemoryError
    hardware: str
    costs: dict[str, float]
    """The relative cost of a product in each usable precision, cheapest first and float32 last."""
    int8_levels = 127
    """The largest int8 weight."""
    feedback = False
    """Whether int8 weights are rounded with feedback, which goes row by row in numpy."""
    tile_bytes: int
    """The working memory to aim for."""
    fault: str | None = None
    """Why it failed a self-check, after which it is given no more work."""

    def kernel(self, copy: Copy) -> Kernel:
        raise NotImplementedError

    def check(self, launch: Launch) -> None:
        """Refuse a variant that is wrong here. That is for hardware whose compiler the tests cannot try."""

    def pairs(self, mixed: bool) -> Pairs:
        """If `mixed`, its sums need only be unbiased."""
        return Pairs(self.xp)

    def zeros(self, shape: tuple[int, ...]) -> Array:
        """A float64 array of zeros."""
        return np.zeros(shape)

    def take(self, array: Array, indices: Array) -> Array:
        """``array[..., indices]``, C-contiguous."""
        return np.take(array, indices, axis=-1)

    def fetch(self, array: Array) -> np.ndarray:
        return array

    def convenient_rows(self, rows: float) -> int:
        """A number of rows near `rows` that the kernels handle without waste."""
        return round(rows)

    def working(self) -> AbstractContextManager[object]:
        """The context in which a thread uses this device."""
        return nullcontext()
