"""From the kernels' sums, which follow the pilot's order and units, to the network's own raw moments."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sampling.device import Device
from sampling.moments import NEURON_ORDERS, PRE, neuron_rows, raw_moments
from sampling.pilot import PilotLayer
from sampling.portable.library import Array
from sampling.spec import Spec


class Arrangement:
    def __init__(
        self, device: Device, pilot: Sequence[PilotLayer], spec: Spec, radial: Callable[[int], float]
    ) -> None:
        """`radial` gives the factor for a raw moment of each order."""
        self.device, self.pair_layers = device, list(spec.pair_layers)
        self.width = max(len(layer.place) for layer in pilot)
        self.columns = max(len(layer.mean) for layer in pilot)
        places = np.array([np.pad(layer.place, (0, self.width - len(layer.place))) for layer in pilot])
        present = np.arange(self.width) < np.array([len(layer.place) for layer in pilot])[:, None]
        centre = np.array([layer.mean[place] for layer, place in zip(pilot, places, strict=True)])
        factor = np.array([[layer.unit**order * radial(order) for layer in pilot] for order in range(5)])
        neuron = factor[list(NEURON_ORDERS[: neuron_rows(spec.stats)]), :, None] * present
        self.places = device.array(places + self.columns * np.arange(len(pilot))[:, None], "int64")
        self.centre = device.array(centre * present, "float64")
        self.present = device.array(present, "float64")
        self.factors = device.array(neuron, "float64")
        self.pair_factors = device.array(np.ascontiguousarray(factor[2:, self.pair_layers]), "float64")

    def centred(self, powers: Array) -> Array:
        """`powers` (groups, rows, depth, columns) in the network's order of neurons."""
        return self.device.take(powers.reshape(*powers.shape[:2], -1), self.places)

    def raw_moments(self, centred: Array) -> Array:
        raw = raw_moments(self.device.xp, centred, self.centre)
        raw *= self.factors
        return raw

    def margins(self, centred: Array, raw: Array) -> Array:
        """What `sampling.moments.pair_terms` needs of each neuron, as (groups, 8, pair layers, width)."""
        xp, layers = self.device.xp, self.pair_layers
        centre = xp.broadcast_to(self.centre[layers], (len(raw), 1, len(layers), self.width))
        rows = [centre, centred[:, PRE, layers] * self.present[layers], raw[:, PRE, layers][:, :3]]
        return xp.concatenate(rows, 1)
