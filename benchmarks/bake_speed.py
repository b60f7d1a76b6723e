"""Time to a given error: `mlptruth bake` against the fastest plain sampler, on the same hardware in one run.

    python benchmarks/bake_speed.py --shape 256x32 --seeds 100-115 --samples 5e5

The figure is 1 / (final-layer MSE x seconds). Ours is timed through the whole command, start-up and
commits included, and its MSE is measured between replicates. The peer is the faster of whestbench's torch and
numpy samplers, or a plain torch one for networks that those cannot take. It is timed warm, on its sampling
function alone, with its fastest setting; for independent draws the MSE is the variance over the count.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cluster
import truth
from sampling import Network

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
"""They hold both sides to AVX2, except for onnxruntime, which does the pair slices' products."""


def peer_module():
    """Loaded from its file, so that it needs torch but none of whestbench's other dependencies."""
    folder = Path(importlib.util.find_spec("whestbench").origin).parent
    spec = importlib.util.spec_from_file_location("peer", folder / "_simulation_torch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def torch_rates(network, device, seconds):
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


def rate(sample, count, seconds):
    """Of `sample(count)`, once it is warm."""
    sample(count)
    start, done = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        sample(count)
        done += count
    return done / spent


def numpy_rate(network, seconds):
    import flopscope
    import flopscope.numpy as fnp
    from whestbench.domain import MLP
    from whestbench.simulation import sample_layer_statistics

    with flopscope.BudgetContext(flop_budget=10**18, quiet=True):
        mlp = MLP(network.width, network.depth, [fnp.array(matrix) for matrix in network.weights])
        return rate(lambda count: sample_layer_statistics(mlp, count), 8192, seconds)


def plain_rate(network, device, seconds):
    import torch

    layers = zip(network.weights, network.biases or np.zeros((network.depth, 1), "f4"), strict=True)
    layers = [[torch.from_numpy(array).to(device) for array in layer] for layer in layers]

    def sample(count):
        h, sums = torch.randn(count, network.width, device=device), []
        for (weights, bias), name in zip(layers, network.activations, strict=True):
            h = torch.addmm(bias, h, weights)
            h = h if name == "linear" else getattr(torch.nn.functional, name)(h)
            sums.append(h.sum(0))
        return torch.stack(sums).cpu()

    return rate(sample, 524288 if device == "cuda" else 2048, seconds)


def peer_rates(network, device, seconds):
    if network.biases or not network.all_relu:
        return {"plain torch": plain_rate(network, device, seconds)}
    return torch_rates(network, device, seconds) | (
        {"numpy": numpy_rate(network, seconds)} if device == "cpu" else {}
    )


def draw(seed, arguments):
    width, depth = map(int, arguments.shape.split("x"))
    output = "relu" if arguments.activation == "relu" else "linear"
    network = Network.from_seed(seed, width, depth, [arguments.activation] * (depth - 1) + [output])
    if not arguments.biases:
        return network
    biases = np.random.default_rng(seed).normal(0, arguments.biases, (depth, width))
    return Network.from_weights(network.weights, biases, activations=network.activations)


def timed_bake(python, store, networks, *options):
    """Networks that no seed of WhestBench's gives are first put in the store with the shortest bake."""
    if networks[0].biases or not networks[0].all_relu:
        cluster.bake(store, networks, samples=1, stats="means", replicate=99)
    else:
        seeds = ",".join(str(network.seed) for network in networks)
        options += ("--seeds", seeds, "--width", networks[0].width, "--depth", networks[0].depth)
    start = time.perf_counter()
    command = [python, "-m", "cluster", "bake", store, *options]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, cwd=Path(store).parent)
    return time.perf_counter() - start


def measure(python, store, networks, stats, arguments, peer_rate):
    options = ["--samples", arguments.samples, "--stats", stats, "--design", arguments.design]
    options += ["--device", arguments.device]
    replicates = range(arguments.replicates)
    seconds = np.mean([timed_bake(python, store, networks, *options, "--replicate", k) for k in replicates])
    seconds /= len(networks)
    runs = [[truth.open(store, stats=stats, replicate=k)[it.name] for k in replicates] for it in networks]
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
    parser.add_argument("--activation", default="relu", help="any other gets a linear output")
    parser.add_argument("--biases", type=float, default=0, help="their standard deviation")
    parser.add_argument("--samples", default="1e6")
    parser.add_argument("--replicates", type=int, default=2)
    parser.add_argument("--stats", default="means,cumulants")
    parser.add_argument("--design", default="kerdock")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--against", help="the Python of another version, to time that too")
    parser.add_argument("--peer-seconds", type=float, default=4)
    parser.add_argument("--store", help="a new store to keep the bakes in")
    arguments = parser.parse_args()
    if arguments.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | AVX2)
    first, _, last = arguments.seeds.partition("-")
    seeds = range(int(first), int(last) + 1) if last else map(int, first.split(","))
    networks = [draw(seed, arguments) for seed in seeds]
    if arguments.store and Path(arguments.store).exists():
        parser.error("--store must not exist yet: a finished bake takes no time")

    rates = peer_rates(networks[0], arguments.device, arguments.peer_seconds)
    print(json.dumps({"shape": arguments.shape, "peer_samples_per_second": rates}), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        versions = {"this": (sys.executable, Path(arguments.store or f"{folder}/this").absolute())}
        versions |= {"other": (arguments.against, Path(folder, "other"))} if arguments.against else {}
        for stats in arguments.stats.split(","):
            for version, (python, store) in versions.items():
                warm = [
                    Network.from_seed(0, 128, 3, networks[0].activations[-3:])
                ]  # so that nothing compiles
                timed_bake(python, Path(folder, f"warm-{version}"), warm, "--samples", 1, "--stats", stats)
                figures = measure(python, store, networks, stats, arguments, max(rates.values()))
                rounded = {name: float(f"{value:.4g}") for name, value in figures.items()}
                print(json.dumps({"stats": stats, "version": version} | rounded), flush=True)


if __name__ == "__main__":
    main()
