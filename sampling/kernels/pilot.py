"""A short run that finds where each neuron lives and how far a rare event could throw it.

Nothing here can bias a bake. It decides how efficient it is, and the least that its error bars can be.

Every neuron is carried as its distance from a float64 centre, in a unit of its own, so float32 keeps the
fluctuation however small it is beside the mean or beside the neighbours:

    d = z - centre        e = h - max(centre, 0) = max(d + min(centre, 0), -max(centre, 0))

Besides plain points the pilot runs *probes*. At each, a few neurons that hardly ever cross zero are made to,
and with biases half of them also lie far out along a first-layer neuron's weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from sampling.errors import UserError
from sampling.kernels.device import Device
from sampling.network import Network
from sampling.portable.library import Array

PLAIN, PROBES = 1024, 256
RARE = 4
"""A neuron is rare if no more plain points than this are on one side of zero."""
TAIL = 5.0
"""In standard deviations: how far out the probes lie, and how far an ordinary fluctuation goes."""
OUT_OF_REACH = 32
"""A neuron this many times its own scale from zero is taken never to cross it."""
LEAST_UNIT, FAR = 2.0**-230, 1e30
"""They keep a unit's fourth power inside float64, and a centre inside float32."""


@dataclass(frozen=True)
class Neurons:
    """What the pilot found of a layer's neurons. All but `unit` are in that unit."""

    unit: np.ndarray
    """A power of two near the largest fluctuation."""
    centre: np.ndarray
    offset: np.ndarray
    """d is the product of the last layer's e and the weights, plus this."""
    deviation: np.ndarray
    highest: np.ndarray
    lowest: np.ndarray
    """Of d, at the plain points."""
    post_mean: np.ndarray
    post_variance: np.ndarray
    extreme: np.ndarray
    """e less its mean, at the plain point where that is longest."""
    pre_event: np.ndarray
    post_event: np.ndarray
    """How far beyond the ordinary one rare event may move z, and h."""
    firing: np.ndarray
    """For a neuron that hardly ever fires, how far it may."""
    fluctuation: np.ndarray
    magnitude: np.ndarray
    """The root sum of squares of the terms that add up to d, and of those that add up to the centre."""

    @property
    def drop(self) -> np.ndarray:
        return np.clip(self.centre, -FAR, 0)

    @property
    def floor(self) -> np.ndarray:
        return np.clip(-self.centre, -FAR, 0)

    def event_ratio(self) -> float:
        """The largest event, in deviations of its own neuron or, if that is more, of the layer's median."""
        deviation = self.deviation * self.unit
        usual = np.maximum(deviation, np.median(deviation[self.unit > 0])) + LEAST_UNIT
        return float(np.max(self.pre_event * self.unit / usual))

    def arranged(self, order: np.ndarray, padding: int) -> Neurons:
        vectors = (getattr(self, field.name)[order] for field in fields(self))
        return Neurons(*(np.concatenate([vector, np.zeros(padding)]) for vector in vectors))


@dataclass(frozen=True)
class PilotLayer:
    """A layer with its neurons sorted from most to least active, and padded with zeros."""

    weights: Array
    """From the units of the layer before to this one's."""
    neurons: Neurons
    place: np.ndarray
    """The column of each of the network's own neurons."""

    @property
    def columns(self) -> int:
        return len(self.neurons.unit)


def run_pilot(
    network: Network, device: Device, rng: np.random.Generator, unsorted: Sequence[int]
) -> list[PilotLayer]:
    xp, inputs = device.xp, network.sizes[0]
    e, rows = _points(network, device, rng), np.arange(inputs)
    unit, level, power = np.ones(inputs), np.zeros(inputs), np.ones(inputs)
    layers: list[PilotLayer] = []
    for index, matrix in enumerate(network.weights):
        weights, width = device.array(device.array(matrix), "float64"), matrix.shape[1]
        bias = network.biases[index].astype(np.float64) if network.biases else np.zeros(width)
        base = device.fetch(device.array(level, "float64") @ weights) + bias
        terms = device.array(np.array([unit * unit, unit * unit * power, level * level]), "float64")
        natural, fluctuation, magnitude = np.sqrt(device.fetch(terms @ (weights * weights)))
        natural = _power_of_two(natural)
        weights *= device.array(unit, "float64")[:, None]
        weights /= device.array(natural, "float64")
        weights = device.array(weights)

        d = e @ weights
        mean = device.fetch(xp.mean(d[:PLAIN], axis=0))
        d -= device.array(mean)
        ends = np.array(
            [
                [device.fetch(end(part, axis=0)) for end in (xp.amin, xp.amax)]
                for part in (d[:PLAIN], d[PLAIN:])
            ],
            np.float64,
        )
        centre, reach = base + natural * mean, np.abs(ends).max(axis=(0, 1))
        size = float(np.max(np.abs(centre) + natural * reach))
        if size and not 1 / FAR < size < FAR:
            raise UserError(f"{network.name} has activations of size {size:.0e} at layer {index}: rescale it")
        unit = _power_of_two(natural * np.where(reach > 1e-30, reach, 1))
        gain = natural / unit
        d *= device.array(gain)
        e, found = _rectify(device, rng, d, centre / unit, ends * gain)
        found |= {"fluctuation": fluctuation / unit, "magnitude": np.hypot(magnitude, bias) / unit}
        neurons = Neurons(unit, centre / unit, -mean * gain, **found)
        level, power = np.maximum(centre, 0), neurons.post_variance + neurons.post_mean**2

        order = np.argsort(-neurons.centre / (neurons.deviation + 1e-30), kind="stable")
        order = np.arange(width) if index in unsorted else order
        padding = -width % device.multiple
        height = layers[-1].columns if layers else inputs
        arranged = _arrange(device, weights * device.array(gain), rows, order, (height, width + padding))
        layers.append(PilotLayer(arranged, neurons.arranged(order, padding), np.argsort(order)))
        rows = order
    return layers


def _points(network: Network, device: Device, rng: np.random.Generator) -> Array:
    """Mirrored plain points, and then the probes. Without biases, far points are only larger ones."""
    half = rng.standard_normal((PLAIN // 2, network.sizes[0]), dtype=np.float32)
    probes = half[:PROBES].copy()
    if network.biases:
        far, first = probes[PROBES // 2 :], network.weights[0]
        turn = np.arange(len(far))
        directions = first[:, turn // 2 % first.shape[1]].T * (-1.0) ** turn[:, None]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        far += (TAIL - np.sum(far * directions, axis=1, keepdims=True)) * directions
    return device.array(np.concatenate([half, -half, probes]))


def _rectify(
    device: Device, rng: np.random.Generator, d: Array, centre: np.ndarray, ends: np.ndarray
) -> tuple[Array, dict[str, np.ndarray]]:
    """e, with the probes' events in it; and what the points show of `Neurons`.

    `ends` holds the least and the largest d, of the plain points and then of the probes.
    """
    xp, drop, floor = device.xp, np.clip(centre, -FAR, 0), np.clip(-centre, -FAR, 0)
    e = xp.maximum(d + device.array(drop), device.array(floor))
    fired = device.fetch(xp.sum(e[:PLAIN] > device.array(floor), axis=0))
    post_mean = device.fetch(xp.mean(e[:PLAIN], axis=0))
    centred = e[:PLAIN] - device.array(post_mean)
    deviation, post_deviation = (
        np.sqrt(device.fetch(xp.einsum("ij,ij->j", it, it)) / PLAIN, dtype=np.float64)
        for it in (d[:PLAIN], centred)
    )

    scale = np.maximum(deviation, np.abs(ends).max(axis=(0, 1)) / 4)
    crosses = (np.minimum(fired, PLAIN - fired) <= RARE) & (np.abs(centre) < OUT_OF_REACH * scale)
    chosen = np.arange(PROBES)[:, None] % (PROBES // 2) == rng.integers(PROBES // 2, size=len(centre))
    e[PLAIN:] += device.array(chosen * (scale * crosses).astype(np.float32))
    return e, {
        "deviation": deviation,
        "lowest": ends[0, 0],
        "highest": ends[0, 1],
        "post_mean": post_mean,
        "post_variance": post_deviation**2,
        "extreme": device.fetch(centred[xp.argmax(xp.einsum("ij,ij->i", centred, centred))]),
        "pre_event": _beyond_ordinary(ends, deviation),
        "post_event": _beyond_ordinary(np.maximum(ends + drop, floor) - post_mean, post_deviation),
        "firing": scale * (fired <= RARE),
    }


def _beyond_ordinary(ends: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    plain, probes = np.abs(ends).max(axis=1)
    return np.maximum(probes - np.maximum(plain, TAIL * deviation), 0)


def _power_of_two(size: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(np.maximum(size, LEAST_UNIT))[1])


def _arrange(
    device: Device, weights: Array, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> Array:
    arranged = device.xp.zeros(shape, dtype=weights.dtype, device=weights.device)
    picked = weights[device.array(rows, "int64")]
    arranged[: len(rows), : len(columns)] = device.take(picked, device.array(columns, "int64"))
    return arranged
