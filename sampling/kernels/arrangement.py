"""From the kernels' sums, which follow the pilot's order, centres and units, to the network's own moments."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sampling.kernels.device import Device
from sampling.kernels.pilot import PilotLayer
from sampling.kernels.rounding import FLOAT32_ERROR
from sampling.moments import NEURON_ORDERS, PAIR_ORDERS, PRE, Table, neuron_rows, shift_neurons
from sampling.portable.library import Array
from sampling.spec import Spec
from sampling.sums import Scales

FLOAT64_ERROR, FORMULA_ERROR = 2.0**-50, 2.0**-41
"""Relative: of a sum to the size of its terms, and of an activation other than ReLU."""


class Arrangement:
    def __init__(
        self, device: Device, pilot: Sequence[PilotLayer], spec: Spec, radial: Callable[[int], float] | None
    ) -> None:
        """`radial` gives the factor for a raw moment of each order. Without it, sums stay centred."""
        self.device, self.pair_layers = device, list(spec.pair_layers)
        self.width = max(len(layer.place) for layer in pilot)
        self.columns = max(layer.columns for layer in pilot)
        places = np.array([np.pad(layer.place, (0, self.width - len(layer.place))) for layer in pilot])
        present = np.arange(self.width) < np.array([len(layer.place) for layer in pilot])[:, None]

        def found(name: str) -> np.ndarray:
            vectors = (getattr(layer.neurons, name) for layer in pilot)
            return np.array([vector[place] for vector, place in zip(vectors, places, strict=True)]) * present

        unit, post_unit, centre, level = map(found, ("unit", "post_unit", "centre", "level"))
        origin, post_origin = (0 * centre, 0 * level) if radial else (centre, level)
        exact = all(layer.activation == "relu" for layer in pilot)
        error = FLOAT64_ERROR if exact else FORMULA_ERROR
        rounding = found("rounding") + FLOAT32_ERROR * present / 64 + error * found("magnitude")
        post_rounding = (
            rounding + (not exact) * (error * np.abs(level) + FLOAT32_ERROR / 4) + found("post_shift")
        )
        self.scales = Scales(
            origin=origin * unit,
            post_origin=post_origin * post_unit,
            pre_event=found("pre_event") * unit,
            post_event=found("post_event") * post_unit,
            firing=found("firing") * post_unit,
            rounding=(rounding + found("shift")) * unit,
            post_rounding=post_rounding * post_unit,
            magnitude=found("magnitude") * unit,
            miscounted=found("miscounted"),
        )
        orders = np.array(NEURON_ORDERS[: neuron_rows(spec.stats)])
        units = np.array([*[post_unit] * 4, *[unit] * 5])[: len(orders)]
        factor = np.array([radial(order) if radial else 1.0 for order in range(5)])
        self.places = device.array(places + self.columns * np.arange(len(pilot))[:, None], "int64")
        self.shift = device.array(centre - origin, "float64")
        self.post_shift = device.array(level - post_origin, "float64")
        self.present = device.array(present, "float64")
        self.factors = device.array(factor[orders, None, None] * present, "float64")
        self.pair_factors = tuple(factor[2:].tolist())
        self.units = device.array(units ** orders[:, None, None], "float64")
        self.pair_units = device.array(
            unit[self.pair_layers] ** np.array(PAIR_ORDERS).T[..., None, None], "float64"
        )

    def centred(self, powers: Array) -> Array:
        """`powers` (groups, rows, depth, columns) in the network's order of neurons."""
        return self.device.take(powers.reshape(*powers.shape[:2], -1), self.places)

    def moments(self, centred: Array) -> Array:
        """About the origin and for Gaussian input, but still in the pilot's units."""
        moments = shift_neurons(self.device.xp, centred, self.shift, self.post_shift)
        moments *= self.factors
        return moments

    def margins(self, centred: Array, moments: Array) -> Array:
        """What `sampling.moments.pair_terms` needs of each neuron, as (groups, 8, pair layers, width)."""
        xp, layers = self.device.xp, self.pair_layers
        shift = xp.broadcast_to(self.shift[layers], (len(moments), 1, len(layers), self.width))
        rows = [shift, centred[:, PRE, layers] * self.present[layers], moments[:, PRE, layers][:, :3]]
        return xp.concatenate(rows, 1)

    def leave_units(self, table: Table, power: int) -> None:
        """Take a table of statistics (with `power` 2, their squares) to the network's scale, in place."""
        table["neuron"] *= self.units**power
        if self.pair_layers:
            down, across = self.pair_units**power
            table["pair"] *= down[..., :, None]
            table["pair"] *= across[..., None, :]
