"""Every GPU figure in one command, then the labels. It takes a new folder to work in.

python benchmarks/gpu.py FOLDER --reference-1024 REFERENCE.npz --official-256 OFFICIAL.npz [--steps 1,2]

1  the fused products' share of the tensor cores' peak
2  time to a given error against whestbench's torch sampler, for means and cumulants
3  10^9 samples with cumulants, against a float32 bake of 10^8 and an outside reference
4  256x32 networks against the official means
5  the label sets
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SEEDS = (ROOT / "labels/official-seeds.txt").read_text().split()
H100_INT8_TOPS = 1979


def run(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True)
    print(f"[{time.perf_counter() - start:.0f} s] {' '.join(map(str, arguments))}", flush=True)


def bake(store, *options):
    run("-m", "cluster", "bake", store, "--device", "cuda", *options)


def compare(one, other):
    run(ROOT / "benchmarks/bake_bias.py", "compare", one, other)


def peak(arguments):
    import torch

    from sampling import Network, Spec
    from sampling.devices import open_device
    from sampling.kernels.multilevel import weighted_runs
    from sampling.sampler import Sampler

    for stats in ("means", "cumulants"):
        sampler = Sampler(Network.from_seed(100), Spec(stats=stats), open_device("cuda"))
        size, design = sampler.layout.round_blocks, sampler.layout.design
        sampler.sums(range(2 * size))
        with torch.profiler.profile() as profile:
            sampler.sums(range(2 * size, 3 * size))
        kernels = [e for e in profile.key_averages() if e.device_type == torch.autograd.DeviceType.CUDA]
        total = sum(event.device_time_total for event in kernels) / 1e6
        fused = sum(event.device_time_total for event in kernels if "fused_layer" in event.key) / 1e6
        operations = 0  # a float16 operation counts twice: its peak is half of int8's
        for level, rows, _ in weighted_runs(sampler.levels):
            kernel = level.kernel
            points = 2 * design.batches * len(range(design.rows)[rows])
            operations += kernel.fused * sum(2 * points * weights.nbytes for weights in kernel.weights)
        share = operations / fused / 1e12 / H100_INT8_TOPS
        print(
            stats,
            [(level.precision, level.rows) for level in sampler.levels],
            f"{total * 1e3:.1f} ms a round",
        )
        print(f"{fused / total:.0%} of that is in fused products, at {share:.0%} of an H100's peak")
    torch.cuda.empty_cache()


def speed(arguments):
    options = ["--seeds", ",".join(SEEDS[:4]), "--samples", "1.3e8", "--store", arguments.folder / "main"]
    run(ROOT / "benchmarks/bake_speed.py", "--device", "cuda", "--peer-seconds", 2.5, *options)


def billion(arguments):
    tuned, plain = arguments.folder / "billion", arguments.folder / "float32"
    bake(tuned, "--seeds", SEEDS[0], "--samples", "1e9", "--replicate", 2)
    bake(plain, "--seeds", SEEDS[0], "--samples", "1e8", "--precision", "float32")
    compare(tuned, plain)
    compare(tuned, arguments.reference_1024)


def official(arguments):
    seeds, store = np.load(arguments.official_256)["mlp_seed"][:3], arguments.folder / "256x32"
    shape = ["--seeds", ",".join(map(str, seeds)), "--width", 256, "--depth", 32]
    bake(store, *shape, "--samples", "4e8", "--stats", "means")
    compare(store, arguments.official_256)


def labels(arguments):
    run(ROOT / "labels/remake.py", arguments.folder / "main")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reference-1024", type=Path, required=True, help="holds the first official network")
    parser.add_argument("--official-256", type=Path, required=True, help="official Phase 1 means")
    parser.add_argument("--steps", default="1,2,3,4,5")
    arguments = parser.parse_args()
    for step in arguments.steps.split(","):
        (peak, speed, billion, official, labels)[int(step) - 1](arguments)


if __name__ == "__main__":
    main()
