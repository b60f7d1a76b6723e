"""A user's own engine, which marks its values with ``value = tap(layer, name, value)``."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from analytic.frames import ORDERS
from analytic.weights_file import Preset, obstacle_to
from sampling import Network, UserError

Tap = Callable[[int, str, Any], Any]
EngineFunction = Callable[[list[np.ndarray], Tap], Any]
"""From (in, out) matrices and a tap to every layer's means."""
Place = tuple[str, int]
"""A tap's name and layer."""
Changes = Mapping[Place, Callable[[np.ndarray], np.ndarray]]
SLICES = tuple(name for name in ORDERS if len(ORDERS[name]) == 2)


@dataclass
class Taps:
    """The tap of one run, which can travel to the engine's process and back.

    It copies every vector into `values`, and the `slices` that are named. It changes no slice's diagonal.
    """

    sizes: Sequence[int]
    changes: Changes = field(default_factory=dict)
    slices: Collection[Place] = ()
    values: dict[Place, np.ndarray] = field(default_factory=dict)
    layers: dict[str, set[int]] = field(default_factory=dict)
    """Where each name was tapped."""

    def __call__(self, layer: int, name: str, value: Any) -> Any:
        place = self._checked(layer, name, value)
        self.layers.setdefault(name, set()).add(place[1])
        if name not in SLICES or place in self.slices:
            self.values[place] = _numpy(value).copy()
        if place not in self.changes:
            return value
        own = _numpy(value)
        new = np.array(self.changes[place](own), own.dtype)
        if name in SLICES:
            np.fill_diagonal(new, own.diagonal())
        return value.new_tensor(new) if hasattr(value, "new_tensor") else new

    def _checked(self, layer: int, name: str, value: Any) -> Place:
        depth = len(self.sizes) - 1
        if not isinstance(name, str) or not hasattr(layer, "__index__"):
            raise UserError("a tap takes a layer's number and a name: write tap(layer, name, value)")
        if not 0 <= (layer := operator.index(layer)) < depth:
            raise UserError(f"the tap {name!r} is at layer {layer}, and the layers are 0 to {depth - 1}")
        wanted = (self.sizes[layer + 1],) * (2 if name in SLICES else 1)
        if (shape := tuple(value.shape) if hasattr(value, "shape") else None) != wanted:
            found = f"is a {type(value).__name__}" if shape is None else f"has the shape {shape}"
            raise UserError(f"the tap {name!r} at layer {layer} {found}, not an array of shape {wanted}")
        return name, layer


def replaced(new: np.ndarray, own: np.ndarray) -> np.ndarray:
    """With `new` bound, a change that needs no other module in the engine's process."""
    return new


def _numpy(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


@dataclass(frozen=True)
class Tapping:
    """What an engine taps, and where. It stands in for a preset's `Settings`."""

    name: str
    layers: Mapping[str, Collection[int]]
    sphere: ClassVar = False
    folds: ClassVar = False


@dataclass(frozen=True)
class Tapped:
    """An engine that is reached only through its taps."""

    name: str
    first: dict[str, tuple[np.ndarray, Taps]] = field(default_factory=dict, kw_only=True, compare=False)
    """The run that found the taps, by its network's identity."""

    def run(self, network: Network, taps: Taps) -> tuple[np.ndarray, Taps]:
        """The means, (depth, width) with NaN past the end of a narrower layer, and the filled `taps`."""
        raise NotImplementedError

    def obstacle(self, sizes: Sequence[int], activations: Sequence[str], biased: bool) -> str | None:
        return "is given weights, and no biases: use networks without" if biased else None

    def tapping(self, network: Network) -> Tapping:
        """It takes a `plain` run, which is not made again."""
        _, taps = self.first[network.identity] = self.plain(network)
        return Tapping(self.name, taps.layers)

    def plain(self, network: Network, slices: Collection[Place] = ()) -> tuple[np.ndarray, Taps]:
        """A run that changes nothing."""
        known = None if slices else self.first.get(network.identity)
        return known or self.run(network, Taps(network.sizes, slices=slices))


Subject = Preset | Tapped
"""What an experiment or a training is made on."""


def misfit(subject: Subject, sizes: Sequence[int], activations: Sequence[str], biased: bool) -> str | None:
    """Why a network is left out, to follow its name."""
    if isinstance(subject, Tapped):
        name, why = subject.name, subject.obstacle(sizes, activations, biased)
    elif set(activations) == {"relu"}:
        return None
    else:
        name, why = "the preset", obstacle_to(subject, activations)
    return why and f"does not suit {name}, which {why}"


@dataclass(frozen=True)
class Function(Tapped):
    function: EngineFunction

    @classmethod
    def of(cls, function: EngineFunction) -> Function:
        return cls(getattr(function, "__name__", type(function).__name__), function)

    def run(self, network: Network, taps: Taps) -> tuple[np.ndarray, Taps]:
        returned = self.function([matrix.copy() for matrix in network.weights], taps)
        rows = list(map(_numpy, returned)) if np.iterable(returned) else []
        if [row.shape for row in rows] != [(size,) for size in network.sizes[1:]]:
            raise UserError(f"{self.name} must return a vector of means for each of {network.depth} layers")
        means = np.full((network.depth, network.width), np.nan)
        for layer, row in enumerate(rows):
            if not np.isfinite(row).all():
                raise UserError(f"{self.name} returned NaN or infinity at layer {layer} of {network.name}")
            means[layer, : len(row)] = row
        return means, taps
