"""Time to a given error: `mlptruth bake` against whestbench's torch sampler, on the same hardware in one run.

    python benchmarks/bake_speed.py --shape 256x32 --seeds 100-115 --samples 5e5

The figure is 1 / (final-layer MSE x seconds). Ours is timed through the whole command, start-up and
commits included, and its MSE is measured between replicates. The peer is timed warm, on its sampling
function alone, with its fastest setting; for independent draws the MSE is the variance over the count.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import truth
from sampling import Network


def peer_module():
    """Loaded from its file, so that it needs torch but none of whestbench's other dependencies."""
    folder = Path(importlib.util.find_spec("whestbench").origin).parent
    spec = importlib.util.spec_from_file_location("peer", folder / "_simulation_torch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def peer_rates(network, device, seconds):
    """Samples a second under each setting. Its own chunks are 65,536 on a CPU and 524,288 on a GPU."""
    import torch

    sample = peer_module().sample_layer_statistics_torch
    weights = torch.from_numpy(np.stack(network.weights))[None].to(device)
    settings = [(524288, False), (524288, True)] if device == "cuda" else [(65536, False), (2048, False)]
    rates, warm = {}, 3 if device == "cuda" else 1
    for chunk, compiled in settings:
        marks = []

        def mark(_, marks=marks):
            if device == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())
            if len(marks) > warm and marks[-1] - marks[warm - 1] > seconds:
                raise StopIteration

        if device == "cpu":
            sample(weights, 256, [torch.Generator(device)], chunk_size=256)
            mark(None)
        try:
            sample(
                weights, 10**12, [torch.Generator(device)], chunk_size=chunk, compile=compiled, progress=mark
            )
        except StopIteration:
            rates[f"chunk {chunk}, compile {compiled}"] = (
                chunk * (len(marks) - warm) / (marks[-1] - marks[warm - 1])
            )
    if device == "cuda":
        torch.cuda.empty_cache()
    return rates


def timed_bake(store, networks, *options):
    shape = ["--width", networks[0].width, "--depth", networks[0].depth]
    seeds = ",".join(str(network.seed) for network in networks)
    command = [sys.executable, "-m", "cluster", "bake", store, "--seeds", seeds, *shape, *options]
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(store, networks, stats, arguments, peer_rate):
    options = ["--samples", arguments.samples, "--stats", stats, "--device", arguments.device]
    replicates = range(arguments.replicates)
    seconds = np.mean([timed_bake(store, networks, *options, "--replicate", k) for k in replicates]) / len(
        networks
    )
    runs = [
        [truth.open(store, stats=stats, replicate=k)[network.name] for k in replicates]
        for network in networks
    ]
    means = np.array([[run.means[-1].values for run in row] for row in runs])
    mse = means.var(axis=1, ddof=1).mean(axis=1)
    variance = np.array([row[0].avg_variance for row in runs])
    relative = mse / variance  # one over the number of plain samples that give the same error
    return {
        "samples": runs[0][0].n_samples,
        "seconds_per_network": seconds,
        "measured_mse": mse.mean(),
        "reported_mse": np.mean([run.noise_floor for row in runs for run in row]),
        "gain_per_point": 1 / relative.mean() / runs[0][0].n_samples,
        "ratio_to_peer": 1 / relative.mean() / seconds / peer_rate,
        "relative_standard_error": relative.std(ddof=1) / relative.mean() / len(networks) ** 0.5,
        "seconds_to_7.5e-11": seconds * mse.mean() / 7.5e-11,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", default="1024x16")
    parser.add_argument("--seeds", default="100-102", help="FIRST-LAST, or a list with commas")
    parser.add_argument("--samples", default="1e6")
    parser.add_argument("--replicates", type=int, default=2)
    parser.add_argument("--stats", default="means,cumulants")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--peer-seconds", type=float, default=4)
    parser.add_argument("--store", help="a new store to keep the bakes in")
    arguments = parser.parse_args()
    first, _, last = arguments.seeds.partition("-")
    seeds = range(int(first), int(last) + 1) if last else map(int, first.split(","))
    networks = [Network.from_seed(seed, *map(int, arguments.shape.split("x"))) for seed in seeds]
    if arguments.store and Path(arguments.store).exists():
        parser.error("--store must not exist yet: a finished bake takes no time")

    rates = peer_rates(networks[0], arguments.device, arguments.peer_seconds)
    print(json.dumps({"shape": arguments.shape, "peer_samples_per_second": rates}), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for stats in arguments.stats.split(","):
            figures = measure(arguments.store or folder, networks, stats, arguments, max(rates.values()))
            print(
                json.dumps({"stats": stats} | {k: float(f"{v:.4g}") for k, v in figures.items()}), flush=True
            )


if __name__ == "__main__":
    main()
