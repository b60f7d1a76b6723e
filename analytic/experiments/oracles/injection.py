"""Which values to replace, and one run of the engine with them replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from analytic.experiments.branching import Alteration
from analytic.experiments.channels import (
    SLICES,
    Anatomy,
    channels_of,
    check_tapped,
    checked_channels,
    checked_layers,
    layers_text,
    untapped,
)
from analytic.experiments.oracles.oracle import Oracle
from analytic.experiments.oracles.replicates import Needs, check_holds
from analytic.portable.readouts import Legs
from analytic.portable.state import Pre
from analytic.propagation import Propagation, propagate
from analytic.tapping import Changes, Place, replaced
from analytic.weights_file import Preset, engine_on
from sampling import Network
from sampling.portable.namespace import Array

if TYPE_CHECKING:
    import xarray

Channels = str | Iterable[str]
Layers = int | Iterable[int] | None


@dataclass(frozen=True)
class Injection:
    """A row of `cluster.inject`: the `channels` to replace by the truth, at `layers` (default: all).

    >>> from analytic import Settings
    >>> print(Injection("k4,k3", range(8, 16)).checked(Settings(), depth=16))
    k3,k4 (layers: 8-15)
    """

    channels: Channels
    layers: Layers = None

    def checked(self, settings: Anatomy, depth: int) -> CheckedInjection:
        layers = None if self.layers is None else checked_layers(self.layers, depth)
        channels = checked_channels(self.channels, settings)
        check_tapped(settings, channels, layers or range(depth))
        return CheckedInjection(channels, layers)


@dataclass(frozen=True)
class CheckedInjection:
    """An `Injection` that the preset and the network allow."""

    channels: tuple[str, ...]
    layers: tuple[int, ...] | None

    def __str__(self) -> str:
        return f"{','.join(self.channels)} (layers: {layers_text(self.layers)})"

    def needs(self, depth: int) -> Needs:
        """The last layer's slices change no mean, so "every layer" does not ask for them."""
        pair_layers = range(depth - 1) if self.layers is None else self.layers
        sliced = any(channel in SLICES for channel in self.channels)
        return Needs(self.channels != ("mean",), frozenset(pair_layers if sliced else ()))


def standard_injections(settings: Anatomy, depth: int) -> list[Injection]:
    """The experiments of Yoo's write-up, with every pair of cumulants, and its layers scaled to `depth`."""
    own = tuple(name for name in ("variance", "k3", "k4") if name in channels_of(settings))
    sets = [names for count in range(len(own), 0, -1) for names in combinations(own, count)]
    halves = [half for half in (range(1, depth // 2), range(depth // 2, depth)) if half and own]
    means = sorted({depth * layer // 16 for layer in (4, 8, 12, 14)} - {0, depth - 1})
    return [
        *map(Injection, sets),
        *(Injection(own, half) for half in halves if not untapped(settings, own, half)),
        *(Injection("mean", layer) for layer in means if not untapped(settings, ["mean"], [layer])),
    ]


class Injector(Alteration):
    """`oracle` is already `for_engine`."""

    def __init__(self, plan: CheckedInjection, oracle: Oracle, settings: Anatomy) -> None:
        self.plan, self.oracle, self.settings = plan, oracle, settings

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        # The variance comes first, since the fold's r depends on it.
        for channel in self._channels(pre.frame.layer):
            if channel != "mean":
                pre = replace(pre, **{channel: self._true(channel, pre)})
        return pre

    def mean(self, pre: Pre, mean: Array) -> Array:
        return self._true("mean", pre) if "mean" in self._channels(pre.frame.layer) else mean

    def changes(self, tapped: Iterable[Place]) -> Changes:
        places = (place for place in tapped if place[0] in self._channels(place[1]))
        return {place: partial(replaced, self.oracle.at_tap(*place)) for place in places}

    def reported(self, means: np.ndarray, trust: np.ndarray) -> np.ndarray:
        """A run's means. A damped layer mixes covariance propagation into them, but not into a true one."""
        return np.where((self._has_true_mean(len(means)) & (trust < 1))[:, None], self.oracle.means, means)

    def is_kept_out(self, trust: np.ndarray) -> bool:
        """Whether damping stood between the injection and the last layer's means."""
        return bool(trust[-1] < 1 and not self._has_true_mean(len(trust))[-1])

    def _has_true_mean(self, depth: int) -> np.ndarray:
        layers = range(depth) if self.plan.layers is None else self.plan.layers
        return np.isin(range(depth), layers) & ("mean" in self.plan.channels)

    def _channels(self, layer: int) -> list[str]:
        if self.plan.layers is not None and layer not in self.plan.layers:
            return []
        held = self.oracle.layers[layer].keys() & channels_of(self.settings)
        return [channel for channel in self.plan.channels if channel in held]

    def _true(self, channel: str, pre: Pre) -> Array:
        return self.oracle.in_frame(channel, pre, self.settings).astype(pre.mean.dtype)


def inject(
    weights: Sequence[ArrayLike] | Network,
    oracle: xarray.Dataset,
    preset: Preset = "default",
    *,
    channels: Channels,
    layers: Layers = None,
    states: bool = False,
) -> Propagation:
    """`propagate` of `weights`, `preset` and `states`, with `channels` from `oracle` at `layers` (or all).

    Score the result on another replicate, never on `oracle`: see `replicates` and `cross_error`.

    >>> import cluster, sampling, truth
    >>> network = sampling.Network.from_seed(0, 32, 3)
    >>> _ = cluster.bake("truth.zarr", [network], samples=1e3)
    >>> inject(network.weights, truth.open("truth.zarr")[network.name], channels="k3", layers=1).means.shape
    (3, 32)
    """
    from truth.dataset import reference_of

    network = weights if isinstance(weights, Network) else Network.from_weights(weights)
    engine = engine_on(preset, network.model())
    plan = Injection(channels, layers).checked(engine.settings, network.depth)
    needs = plan.needs(network.depth)
    check_holds(reference := reference_of(oracle), needs)
    ready = Oracle.read(reference, needs.pair_layers).for_engine(network, engine.settings)
    injector = Injector(plan, ready, engine.settings)
    result = propagate(weights, preset, states=states, hooks=injector)
    return replace(result, means=injector.reported(result.means, result.trust))
