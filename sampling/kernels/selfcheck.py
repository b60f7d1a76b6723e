"""A quick test of a device's kernels against numpy, before anything is baked with them."""

from __future__ import annotations

import numpy as np

from sampling.errors import UserError
from sampling.kernels.arrangement import Arrangement
from sampling.kernels.device import Device, Pass
from sampling.kernels.pilot import run_pilot
from sampling.kernels.quantised import make_copy
from sampling.network import Network
from sampling.spec import Spec

TOLERANCES = {"float32": 2e-5, "int16": 2e-4, "float16": 2e-3, "int8": 2e-2}
"""On a mean of 256 points. Each is several times that precision's rounding; TF32 fails the first."""


def check_kernels(device: Device) -> None:
    network, rng, rows = Network.from_seed(0, 128, 2), np.random.default_rng(0), 128
    points = rng.standard_normal((rows, network.width), dtype=np.float32)
    h, expected = np.concatenate([points, -points]), []
    for weights in network.weights:
        h = np.maximum(h @ weights, 0)
        expected.append(h.mean(axis=0, dtype=np.float64))

    with device.working():
        pilot = run_pilot(network, device, rng, ())
        arrangement = Arrangement(device, pilot, Spec(stats="means"), lambda order: 1.0)
        trip = Pass((device.array(points) @ pilot[0].weights)[None], True, [0, 1], 0.5 / rows)
        for precision in device.costs:
            powers = device.zeros((1, 2, network.depth, arrangement.columns))
            device.kernel(make_copy(device, pilot, precision, True, ())).add(trip, powers)
            means = device.fetch(arrangement.moments(arrangement.centred(powers)) * arrangement.units)[0, 0]
            if not (gap := np.abs(means - expected).max()) < TOLERANCES[precision]:
                raise UserError(
                    f"the {precision} kernel on {device.hardware} is off by {gap:.0e} in its self-check: "
                    "unset any TF32 override, or use --device cpu"
                )
