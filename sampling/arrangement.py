"""From the kernels' sums, which follow the pilot's order and units, to the network's own raw moments."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sampling.device import Device
from sampling.moments import NEURON_ORDERS, PAIR_ORDERS, Table, neuron_rows, raw_moments
from sampling.pilot import PilotLayer
from sampling.portable.library import Array
from sampling.spec import Spec


class Arrangement:
    def __init__(
        self, device: Device, pilot: Sequence[PilotLayer], spec: Spec, radial: Callable[[int], float]
    ) -> None:
        """`radial` gives the factor for a raw moment of each order."""
        self.device, self.pair_layers = device, spec.pair_layers
        self.width = max(len(layer.place) for layer in pilot)
        self.columns = max(len(layer.mean) for layer in pilot)
        places = np.array([np.pad(layer.place, (0, self.width - len(layer.place))) for layer in pilot])
        present = np.arange(self.width) < np.array([len(layer.place) for layer in pilot])[:, None]
        centre = np.array([layer.mean[place] for layer, place in zip(pilot, places, strict=True)])
        factor = np.array([[layer.unit**order * radial(order) for layer in pilot] for order in range(5)])
        neuron = factor[list(NEURON_ORDERS[: neuron_rows(spec.stats)]), :, None] * present
        pair = factor[[a + b for a, b in PAIR_ORDERS]][:, list(spec.pair_layers), None, None]
        self.places = device.array(places + self.columns * np.arange(len(pilot))[:, None], "int64")
        self.centre = device.array(centre * present, "float64")
        self.present = device.array(present, "float64")
        self.factors = {"neuron": device.array(neuron, "float64"), "pair": device.array(pair, "float64")}

    def raw_moments(self, powers: Array, joint: Array) -> Table:
        """From centred moments: `powers` (groups, rows, depth, columns), and `joint` for the pair layers."""
        neuron = self.device.take(powers.reshape(*powers.shape[:2], -1), self.places)
        if self.pair_layers:
            neuron *= self.present
        raw = raw_moments(self.device.xp, {"neuron": neuron, "pair": joint}, self.centre, self.pair_layers)
        for family, array in raw.items():
            array *= self.factors[family]
        return raw
