"""python compile_for_card.py CAPABILITY: compile what a bake would launch on such a card, and run nothing.

It prints each program's name and its bytes of shared memory.
"""

import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from sampling import Network
from sampling.kernels.device import Pass
from sampling.kernels.gpu.device import GpuDevice, tiling_for
from sampling.kernels.pilot import run_pilot
from sampling.kernels.quantised import make_copy
from sampling.portable.activations import ACTIVATIONS

CAPABILITY = int(sys.argv[1])


class Driver:
    def get_current_target(self):
        return GPUTarget("cuda", CAPABILITY, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(program, *arguments, run=triton.JITFunction.run, **options):
    built = run(program, *arguments, **options | {"warmup": True})
    print(built.name, built.metadata.shared)


def launch(activations, precision, rows, statistics, watched):
    network = Network.from_seed(0, 128, len(activations), activations)
    pilot = run_pilot(network, device, np.random.default_rng(0), ())
    watchers = dict.fromkeys(watched, lambda group, centred: None)
    trip = Pass(torch.zeros(1, rows, 128), True, [0, 1], 1.0, watchers)
    powers = device.zeros((1, statistics, network.depth, 128))
    device.kernel(make_copy(device, pilot, precision, True, ())).add(trip, powers)


triton.runtime.driver.set_active(Driver())
triton.JITFunction.run = compile_only
device = GpuDevice(torch.device("cpu"))
device.tiling = tiling_for(CAPABILITY // 10)
launch(["relu", "relu"], "int8", 100, 9, [1])
launch(["relu", "gelu"], "float16", 64, 2, [])
if CAPABILITY == 90:  # the formulas do not depend on the card
    launch(list(ACTIVATIONS), "float32", 4, 2, [])
