"""The engine's own values against the truth, layer by layer and by neuron state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from analytic.experiments.branching import Onlooker
from analytic.experiments.channels import SLICES, Anatomy, channels_of
from analytic.experiments.oracles.cross_error import net_squares, noise_squares
from analytic.experiments.oracles.oracle import Oracle
from analytic.portable.readouts import Legs
from analytic.portable.state import Pre
from analytic.tapping import Place
from sampling.portable.namespace import Array
from truth.intervals import Interval, paired_ratio
from truth.neuron_states import STATES, saturation, split_by_state

Overlaps = np.ndarray
"""For one channel of one layer, the means of (own - true)^2, true^2, own * true and one replicate's noise.

Each is a row, split over `STATES`, and the first three are free of the noise. A slice's entries go by the
state of their row, and those that the preset cuts are left out.
"""


@dataclass(frozen=True)
class ChannelError:
    """One channel of one layer, over networks. A figure is None where the truth is zero or lost in noise."""

    channel: str
    layer: int
    error: Interval | None
    """The root mean square of own - true, over that of true."""
    error_by_state: dict[str, float | None]
    slope: float | None
    """Of own against true. Below one, the engine's values are too small."""
    noise: float | None
    """One replicate's, on the scale of `error`."""


class Observer(Onlooker):
    """Changes nothing, and fills `found`, by (channel, layer), with whatever both oracles hold."""

    def __init__(self, oracles: Sequence[Oracle], settings: Anatomy) -> None:
        self.oracles, self.settings = oracles, settings
        self.found: dict[Place, Overlaps] = {}
        self.held = {
            (channel, layer)
            for layer in range(len(oracles[0].layers))
            for channel in channels_of(settings)
            if all(channel in it.layers[layer] for it in oracles)
        }
        self.slices = {place for place in self.held if place[0] in SLICES}

    def read(self, values: Mapping[Place, np.ndarray], saturations: Callable[[int], np.ndarray]) -> None:
        for place in self.held & values.keys():
            own, *true = (
                np.array(it, np.float64)
                for it in (values[place], *(it.at_tap(*place) for it in self.oracles))
            )
            for matrix in (own, *true) if place in self.slices else ():
                np.fill_diagonal(matrix, 0)
            self._record(place, own, true, saturations(place[1]))

    def before(self, pre: Pre, legs: Callable[[], Sequence[Legs]]) -> Pre:
        for channel in channels_of(self.settings):
            if channel != "mean" and (channel, pre.frame.layer) in self.held:
                own = getattr(pre, channel)
                self._compare(channel, pre, 0.0 if own is None else own)
        return pre

    def mean(self, pre: Pre, mean: Array) -> Array:
        self._compare("mean", pre, mean)
        return mean

    def _compare(self, channel: str, pre: Pre, own: Array) -> None:
        true = [oracle.in_frame(channel, pre, self.settings) for oracle in self.oracles]
        rows = len(true[0])
        self._record((channel, pre.frame.layer), own, true, saturation(pre.mean[:rows], pre.variance[:rows]))

    def _record(self, place: Place, own: Array, true: Sequence[np.ndarray], saturations: np.ndarray) -> None:
        products = (
            net_squares([own, own], true),
            true[0] * true[1],
            own * (true[0] + true[1]) / 2,
            noise_squares(true),
        )
        means = (product.reshape(len(saturations), -1).mean(axis=1) for product in products)
        self.found[place] = np.array([split_by_state(it, saturations) for it in means])


def summarise(channel: str, layer: int, networks: Sequence[Overlaps]) -> ChannelError:
    error, size, shared, noise = np.stack(networks, axis=1)
    square = paired_ratio(error.sum(axis=1), size.sum(axis=1)).interval
    total = float(size.sum())
    return ChannelError(
        channel,
        layer,
        square and Interval(*(end and end**0.5 for end in astuple(square))),
        {
            state: _root(part, whole)
            for state, part, whole in zip(STATES, error.sum(0), size.sum(0), strict=True)
        },
        float(shared.sum()) / total if total > 0 else None,
        _root(noise.sum(), total),
    )


def _root(square: float, size: float) -> float | None:
    return float(np.sqrt(max(square, 0) / size)) if size > 0 else None
