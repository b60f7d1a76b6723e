"""A quick test of a device's kernels against numpy, before anything is baked with them."""

from __future__ import annotations

import numpy as np

from sampling.errors import UnfitWorkerError
from sampling.kernels.arrangement import Arrangement
from sampling.kernels.device import Device, Launch, Pass
from sampling.kernels.pilot import run_pilot
from sampling.kernels.quantised import make_copy
from sampling.moments import ACTIVE, NEURON_ORDERS, neuron_rows
from sampling.network import Network
from sampling.portable.activations import ACTIVATIONS
from sampling.spec import Spec

TOLERANCES = {"float32": 2e-5, "int16": 2e-4, "float16": 2e-3, "int8": 2e-2}
"""On a mean of `POINTS` points. Each is several times that precision's rounding; TF32 fails the first."""
POINTS, WIDTH = 256, 128


def check_kernels(device: Device) -> None:
    """Each precision once. A bake checks the variants that it needs when it knows them."""
    for precision in device.costs:
        check_launch(device, Launch(precision, "relu", POINTS // 2, True, "means", False))


def check_launch(device: Device, launch: Launch) -> None:
    network, rng = Network.from_seed(0, WIDTH, 2, launch.activation), np.random.default_rng(0)
    signs = (1, -1)[: 1 + launch.mirrored]
    batches = -(-POINTS // (launch.rows * len(signs)))
    points = rng.standard_normal((batches, launch.rows, WIDTH), dtype=np.float32) * 0.8  # to clip nothing
    flat = np.concatenate([sign * points.reshape(-1, WIDTH).astype(float) for sign in signs])
    z, h = map(np.array, zip(*network.forward(flat), strict=True))
    terms = np.array([*(x**order for x in (h, z) for order in range(1, 5)), z > 0])[
        : neuron_rows(launch.stats)
    ]

    with device.working():
        pilot = run_pilot(network, device, rng, (0, 1))
        arrangement = Arrangement(device, pilot, Spec(stats=launch.stats), lambda order: 1.0)
        kept: list[list[np.ndarray]] = [[], []]
        watchers = {layer: lambda _, d, into=kept[layer]: into.append(device.fetch(d)) for layer in (0, 1)}
        first_layer = device.array(points) @ pilot[0].weights
        trip = Pass(
            first_layer, launch.mirrored, [0, batches], 1 / len(flat), watchers if launch.watched else {}
        )
        powers = device.zeros((1, len(terms), 2, WIDTH))
        device.kernel(make_copy(device, pilot, launch.precision, True, (0, 1))).add(trip, powers)
        moments = device.fetch(arrangement.moments(arrangement.centred(powers)) * arrangement.units)[0]

    orders = np.maximum(NEURON_ORDERS[: len(terms)], 1)[:, None, None]
    slopes = orders * np.array([np.mean((1 + z * z + h * h) ** ((p - 1) / 2), axis=1) for p in orders.flat])
    jumps = ACTIVATIONS[launch.activation].jumps  # then rounding flips a few neurons in any precision
    allowed = slopes * (TOLERANCES["int8"] * 2 if jumps else TOLERANCES[launch.precision])
    allowed *= max(1, np.abs(h).max() / np.abs(z).max()) ** 2  # a steep activation magnifies rounding
    allowed[ACTIVE:] += 5 / POINTS
    gaps = [np.abs(moments - terms.mean(axis=2)) / allowed]
    for layer, parts in enumerate(kept if launch.watched else ()):
        found = (np.concatenate(parts) + pilot[layer].neurons.centre) * pilot[layer].neurons.unit
        gaps.append(np.abs(np.mean(found**2 - z[layer] ** 2, axis=0)) / allowed[1, layer])
    if not all(np.all(gap < 1) for gap in gaps):
        device.fault = (
            f"the {launch.precision} kernel on {device.hardware} fails its self-check "
            f"({launch.activation}, {launch.stats}, {launch.rows} rows): "
            "unset any TF32 override, or use --device cpu"
        )
        raise UnfitWorkerError(device.fault)
