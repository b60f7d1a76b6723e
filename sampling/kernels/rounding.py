"""What float32 cannot resolve, followed from layer to layer as the pilot runs.

Without a bias, silent inputs make z exactly zero, and the kernels find it as a small sum of roundings. So a z
within a narrow *band* of zero is taken for zero. Where z's terms cancel, real values fall in that band too.
Such a neuron is *miscounted* as inactive, and a jump at zero shifts its mean and all that it feeds.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sampling.gaussian import activate
from sampling.kernels.device import Device
from sampling.network import Network
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.library import Array

FLOAT32_ERROR = 2.0**-22
"""Of a sum, relative to the size of its terms."""
BAND, MANY_TERMS = 2.0**-18, 64
"""The band relative to that size, for a sum of so many terms or more. With fewer it is narrower."""
CANCELLING = 2.0**-14
"""A neuron whose band is this much of its deviation hands it on. Later bands have room for any less."""
NEAR, FARTHER = 32, 256
"""In bands. The density at zero is counted in two shells, since one value that recurs is not in both."""


class Rounding:
    """Call `enter` and then `leave` for each layer. Sizes are in the network's own scale."""

    def __init__(self, network: Network, device: Device, points: Array) -> None:
        self._device, self._activations = device, enumerate(network.activations)
        self._in_float64 = enumerate(_in_float64(network, device, points))
        self._post_band = self._post_shift = self._jumped = np.zeros(network.sizes[0])

    def enter(
        self, weights: Array, squares: Array, power: np.ndarray, level: np.ndarray, bias: np.ndarray
    ) -> np.ndarray:
        """The band taken for zero. The inputs are about `level`, with the mean square `power` from it."""
        device = self._device
        terms = np.array([power, level**2, self._post_band**2, self._post_shift**2])
        sizes = np.sqrt(device.fetch(device.array(terms, "float64") @ squares))
        fluctuation, magnitude, carried, shift = sizes
        used = device.fetch(device.xp.sum(weights != 0, axis=0, dtype=device.xp.int32))
        few = np.minimum(used / MANY_TERMS, 1) ** 0.5
        self._own_band = BAND * few * np.minimum(magnitude + fluctuation, 8 * fluctuation)
        self._band = np.hypot(self._own_band, carried)
        self._error = np.hypot(FLOAT32_ERROR * fluctuation, carried / 16)
        self._shift = np.hypot(shift, device.fetch(device.array(self._jumped, "float64") @ weights))
        self._magnitude, self._unbiased = np.hypot(magnitude, bias), bias == 0
        return self._band * self._unbiased

    def leave(
        self,
        z: Array,
        unit: np.ndarray,
        centre: np.ndarray,
        deviation: np.ndarray,
        post_deviation: np.ndarray,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The sizes in `Neurons` that are about rounding, and its `miscounted`. `z` is in `unit`."""
        device, band, shift = self._device, self._band, self._shift
        index, name = next(self._activations)

        def above(bands: float) -> np.ndarray:
            beyond = z > device.array(bands * band / unit)
            return device.fetch(device.xp.sum(beyond, axis=0, dtype=device.xp.int16)) / len(z)

        def felt(activation: str, spread: np.ndarray, move: np.ndarray) -> np.ndarray:
            """How far a move of z moves an activation that has this `spread`."""
            below, at, beyond = activate(activation, centre + np.outer([-1, 0, 1], move))
            chord = np.maximum(np.abs(beyond - at), np.abs(below - at))
            return np.maximum(spread, chord) * move / (deviation + move + 1e-300)

        active, near, farther = map(above, (1, NEAR, FARTHER))
        spread = np.sqrt(active * (1 - active))
        counted = np.minimum((active - near) / NEAR, (near - farther) / (FARTHER - NEAR))
        density = np.maximum(spread * band / (deviation + band + 1e-300), counted)
        lost = density * self._unbiased  # with a bias, as many are rounded up as down
        often_zero = (above(-1) - active) * len(z) >= 3
        if often_zero.any():
            exact = next(values for layer, values in self._in_float64 if layer == index)
            unresolved = (exact > -band / 8) & (exact < band) & (np.abs(exact) > band * 2.0**-24)
            lost = np.maximum(lost, unresolved.mean(axis=0))

        jumps = ACTIVATIONS[name].jumps
        self._jumped, moved = lost * jumps, felt(name, post_deviation, shift)
        self._post_shift = np.hypot(moved, self._jumped)
        self._post_band = felt(name, post_deviation, band) * (band > CANCELLING * deviation) * (not jumps)
        if name == "relu":  # which is not cut off at its band, so an exact zero's rounding goes on
            self._post_band = np.maximum(self._post_band, self._own_band * often_zero)
        sizes = {
            "rounding": self._error,
            "shift": shift,
            "post_shift": self._post_shift,
            "magnitude": self._magnitude,
        }
        return sizes, np.hypot(lost, felt("heaviside", spread, shift))


def _in_float64(network: Network, device: Device, points: Array) -> Iterator[np.ndarray]:
    """Each layer's z. Only a neuron that is often in its band makes this worth computing."""
    for z, _ in network.forward(device.fetch(points).astype(np.float64)):
        yield z
