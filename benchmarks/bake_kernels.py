"""Each kernel that this machine can run, on one core: its speed, and how close its copy is.

    python benchmarks/bake_kernels.py 1024x16

The speeds, passes included, set the costs in `sampling.kernels.cpu.processors`.
"""

import sys
import time

import numpy as np

from sampling import Network
from sampling.kernels.cpu.device import CpuDevice
from sampling.kernels.cpu.processors import usable_processors
from sampling.kernels.device import Pass
from sampling.kernels.multilevel import last_layer
from sampling.kernels.pilot import run_pilot
from sampling.kernels.quantised import make_copy

ROWS = 1024


def seconds_a_point(kernel, first_layer, powers):
    times = []
    for _ in range(4):
        start = time.thread_time()
        kernel.add(Pass(first_layer, True, [0, 1], 1.0), powers)
        times.append(time.thread_time() - start)
    return min(times) / (2 * ROWS)


def main(shape="1024x16"):
    width, depth = map(int, shape.split("x"))
    network, rng = Network.from_seed(100, width, depth), np.random.default_rng(0)
    for processor in usable_processors():
        device, outputs = CpuDevice(processor), []
        with device.working():
            pilot = run_pilot(network, device, rng, ())
        first_layer = (device.normal(rng, (ROWS, width)) @ pilot[0].weights)[None]
        for precision in reversed(device.costs):
            copy = make_copy(device, pilot, precision, False, ())
            kernel = device.kernel(copy)
            outputs.append(last_layer(device, kernel, pilot, first_layer))
            seconds = seconds_a_point(kernel, first_layer, np.zeros((1, 2, depth, pilot[0].columns)))
            gap = (outputs[-1] - outputs[0]).var(axis=0).sum() / outputs[0].var(axis=0).sum()
            print(
                f"{processor.name:12}{precision:8}{seconds * 1e6:7.1f} us a point"
                f"{copy.operations / seconds / 1e9:6.0f} GOP/s   variance ratio {gap:.1e}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
