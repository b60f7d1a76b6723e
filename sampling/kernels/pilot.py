"""A short run that finds where each neuron lives and how far a rare event could throw it.

Nothing here can bias a bake. It decides how efficient it is, and the least that its error bars can be.

Every neuron is carried as its distance from a float64 centre, in a unit of its own, so float32 keeps the
fluctuation however small it is beside the mean or beside the neighbours:

    d = z - centre        e = h - level, where the level is the activation of the centre

Besides plain points the pilot runs *probes*. At each, a few neurons that hardly ever cross zero are made to,
and unless the network is homogeneous half of them also lie far out along a first-layer neuron's weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from sampling.errors import UserError
from sampling.gaussian import activate
from sampling.kernels.device import Device
from sampling.kernels.feedback import block_covariances
from sampling.kernels.rounding import Rounding
from sampling.network import Network
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.library import Array

PLAIN, PROBES = 1024, 256
RARE = 4
"""A neuron is rare if no more plain points than this are on one side of zero."""
TAIL = 5.0
"""In standard deviations: how far out the probes lie, and how far an ordinary fluctuation goes."""
OUT_OF_REACH = 32
"""A neuron this many times its own scale from zero is taken never to cross it."""
SMOOTH_REACH = 6
"""Under a smooth activation, an event goes no further than this many scales."""
LEAST_UNIT, FAR = 2.0**-230, 1e30
"""They keep a unit's fourth power inside float64, and a centre inside float32."""


@dataclass(frozen=True)
class Neurons:
    """What the pilot found of a layer's neurons. What is about z is in `unit`, and about h in `post_unit`."""

    unit: np.ndarray
    post_unit: np.ndarray
    """Powers of two near the largest fluctuations. A ReLU has one for both."""
    centre: np.ndarray
    level: np.ndarray
    zero: np.ndarray
    """A z nearer to zero than this is rounding: without a bias, silent inputs make it exactly zero."""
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
    crowded: np.ndarray
    """Whether z is so often at or near zero that any rounding would change how often it fires."""
    magnitude: np.ndarray
    """The root sum of squares of the terms that add up to the centre."""
    rounding: np.ndarray
    """How far float32 may be off in z."""
    shift: np.ndarray
    post_shift: np.ndarray
    """How far the means of z and of h are moved by the jumps that are miscounted up to here."""
    miscounted: np.ndarray
    """Roughly the chance that float32 is wrong about whether it fires."""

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
    activation: str
    neurons: Neurons
    place: np.ndarray
    """The column of each of the network's own neurons."""
    covariances: list[np.ndarray]
    """Of e, in blocks, where the device rounds with feedback."""

    @property
    def columns(self) -> int:
        return len(self.neurons.unit)

    def post(self, d: np.ndarray) -> np.ndarray:
        """e from d."""
        own = self.neurons
        h = _beyond_rounding(self.activation, (own.centre + d) * own.unit, own.zero * own.unit)
        return np.divide(h, own.post_unit, np.zeros_like(h), where=own.post_unit > 0) - own.level


def run_pilot(
    network: Network, device: Device, rng: np.random.Generator, unsorted: Sequence[int]
) -> list[PilotLayer]:
    xp, inputs = device.xp, network.sizes[0]
    e, rows = _points(network, device, rng), np.arange(inputs)
    unit, level, power = np.ones(inputs), np.zeros(inputs), np.ones(inputs)
    layers: list[PilotLayer] = []
    rounding = Rounding(network, device, e[:PLAIN])
    for index, matrix in enumerate(network.weights):
        weights, width = device.array(device.array(matrix), "float64"), matrix.shape[1]
        bias = network.biases[index].astype(np.float64) if network.biases else np.zeros(width)
        base = device.fetch(device.array(level, "float64") @ weights) + bias
        squares = weights * weights
        zero = rounding.enter(weights, squares, unit * unit * power, level, bias)
        natural = _power_of_two(np.sqrt(device.fetch(device.array(unit * unit, "float64") @ squares)))
        weights *= device.array(unit, "float64")[:, None]
        weights /= device.array(natural, "float64")
        weights = device.array(weights)

        d = e @ weights
        mean = device.fetch(xp.mean(d[:PLAIN], axis=0))
        d -= device.array(mean)
        ends = _ends(device, d)
        centre, reach = base + natural * mean, np.abs(ends).max(axis=(0, 1))
        size = float(np.max(np.abs(centre) + natural * reach))
        if size and not 1 / FAR < size < FAR:
            raise out_of_range(
                network, f"has activations of size {size:.0e} at layer {index}, outside 1e-30 to 1e30", index
            )
        unit = _power_of_two(natural * np.where(reach > 1e-30, reach, 1))
        gain = natural / unit
        d *= device.array(gain)
        activation = network.activations[index]
        e, found = _activate(device, rng, activation, d, centre, zero, unit, ends * gain)
        deviations = found["deviation"] * unit, np.sqrt(found["post_variance"]) * found["post_unit"]
        z = d[:PLAIN] + device.array(np.clip(centre / unit, -FAR, FAR))
        sizes, found["miscounted"] = rounding.leave(z, unit, centre, *deviations)
        found["post_shift"] = sizes.pop("post_shift") / found["post_unit"]
        sizes |= {"centre": centre, "zero": zero}
        neurons = Neurons(
            unit, offset=-mean * gain, **found, **{name: it / unit for name, it in sizes.items()}
        )
        unit, level = neurons.post_unit, neurons.level * neurons.post_unit
        power = neurons.post_variance + neurons.post_mean**2

        order = np.argsort(-neurons.centre / (neurons.deviation + 1e-30), kind="stable")
        order = np.arange(width) if index in unsorted else order
        padding = -width % device.multiple
        height = layers[-1].columns if layers else inputs
        arranged = _arrange(device, weights * device.array(gain), rows, order, (height, width + padding))
        covariances = block_covariances(device.take(e[:PLAIN], order)) if device.feedback else []
        layers.append(
            PilotLayer(arranged, activation, neurons.arranged(order, padding), np.argsort(order), covariances)
        )
        rows = order
    return layers


def out_of_range(network: Network, symptom: str, layers: int) -> UserError:
    """The refusal of a network whose first `layers` take it past what float32 holds."""
    squares = network.activations[:layers].count("square")
    advice = "use fewer layers" if network.seed is not None else "rescale its weights"
    if squares > 2:
        advice = "each square layer squares the ratio between two inputs' sizes, so use fewer of them"
    return UserError(f"{network.name} {symptom}: {advice}")


def _points(network: Network, device: Device, rng: np.random.Generator) -> Array:
    """Mirrored plain points, and then the probes. To a homogeneous network, far points are nothing new."""
    half = rng.standard_normal((PLAIN // 2, network.sizes[0]), dtype=np.float32)
    probes = half[:PROBES].copy()
    if not network.homogeneous:
        far, first = probes[PROBES // 2 :], network.weights[0]
        turn = np.arange(len(far))
        directions = first[:, turn // 2 % first.shape[1]].T * (-1.0) ** turn[:, None]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        far += (TAIL - np.sum(far * directions, axis=1, keepdims=True)) * directions
    return device.array(np.concatenate([half, -half, probes]))


def _activate(
    device: Device,
    rng: np.random.Generator,
    name: str,
    d: Array,
    centre: np.ndarray,
    zero: np.ndarray,
    unit: np.ndarray,
    ends: np.ndarray,
) -> tuple[Array, dict[str, np.ndarray]]:
    """e, with the probes' events in it; and what the points show of `Neurons`."""
    xp, level, gap = device.xp, activate(name, centre), np.clip(centre / unit, -FAR, FAR)
    deviation = _deviation(device, d[:PLAIN])
    scale = np.maximum(deviation, np.abs(ends).max(axis=(0, 1)) / 4) * unit
    event, post_unit = _departure(name, centre, scale), unit
    if name == "relu":
        e = xp.maximum(d + device.array(np.minimum(gap, 0)), device.array(-np.maximum(gap, 0)))
    else:
        wide = _beyond_rounding(name, device.fetch(d) * unit + centre, zero) - level
        least = 2.0**-40 * np.abs(level) + 2.0**-20 * np.minimum(unit, 1)
        post_unit = _power_of_two(np.max([wide.max(axis=0), -wide.min(axis=0), np.abs(event), least], axis=0))
        e = device.array(wide / post_unit)
    post_mean = device.fetch(xp.mean(e[:PLAIN], axis=0))
    centred = e[:PLAIN] - device.array(post_mean)
    post_deviation, post_ends, event = (
        _deviation(device, centred),
        _ends(device, e) - post_mean,
        event / post_unit,
    )

    fired = device.fetch(xp.sum(d[:PLAIN] > device.array(zero / unit - gap), axis=0))
    distance = xp.abs(d[:PLAIN] + device.array(gap))
    at, near = (
        device.fetch(xp.sum(distance < device.array(it), axis=0)) for it in (zero / unit / 4, deviation / 50)
    )
    event *= np.minimum(fired, PLAIN - fired) <= RARE
    chosen = np.arange(PROBES)[:, None] % (PROBES // 2) == rng.integers(PROBES // 2, size=len(centre))
    e[PLAIN:] += device.array(chosen * (event * (np.abs(centre) < OUT_OF_REACH * scale)).astype(np.float32))
    return e, {
        "post_unit": post_unit,
        "level": level / post_unit,
        "deviation": deviation,
        "lowest": ends[0, 0],
        "highest": ends[0, 1],
        "post_mean": post_mean,
        "post_variance": post_deviation**2,
        "extreme": device.fetch(centred[xp.argmax(xp.einsum("ij,ij->i", centred, centred))]),
        "pre_event": _beyond_ordinary(ends, deviation),
        "post_event": _beyond_ordinary(post_ends, post_deviation),
        "crowded": ((at >= 3) | (near > PLAIN / 16)) & (deviation > 0),
        "firing": np.abs(event) * (np.abs(event) > TAIL * post_deviation),
    }


def _beyond_rounding(name: str, z: np.ndarray, zero: np.ndarray) -> np.ndarray:
    return activate(name, z * (np.abs(z) >= zero) if ACTIVATIONS[name].kinked else z)


def _departure(name: str, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """How far h leaves its tangent at the centre, when z goes one `scale` beyond zero."""
    inward = np.where(centre > 0, -scale, scale)
    if ACTIVATIONS[name].kinked:  # along the line through two values on the centre's side
        return activate(name, inward) - 3 * activate(name, -inward) + 2 * activate(name, -2 * inward)
    steps = np.minimum(np.abs(centre) / (scale + LEAST_UNIT) + 1, SMOOTH_REACH)
    slope = (activate(name, centre + inward) - activate(name, centre - inward)) / 2
    return activate(name, centre + steps * inward) - activate(name, centre) - steps * slope


def _ends(device: Device, values: Array) -> np.ndarray:
    """The least and the largest, of the plain points and then of the probes."""
    parts, xp = (values[:PLAIN], values[PLAIN:]), device.xp
    return np.array(
        [[device.fetch(end(part, axis=0)) for end in (xp.amin, xp.amax)] for part in parts], float
    )


def _deviation(device: Device, centred: Array) -> np.ndarray:
    return np.sqrt(device.fetch(device.xp.einsum("ij,ij->j", centred, centred)) / len(centred), dtype=float)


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
