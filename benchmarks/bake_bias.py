"""Checks for bias that are too long for the tests.

    python benchmarks/bake_bias.py replicates TRUTH.npz      many short bakes against published means
    python benchmarks/bake_bias.py compare A B               two stores or .npz files, in standard errors
    python benchmarks/bake_bias.py designs STORE             10^9 samples at 32x4 under four designs

Each prints squared distances over what the error predicts, which average 1 where there is no bias.
"""

import argparse
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np

import cluster
import truth
from sampling import Network, Spec
from sampling.kernels.cpu.device import CpuDevice
from sampling.sampler import Sampler
from truth.variables import DIMENSIONS


def references(path, scratch, **picks):
    if Path(path).suffix != ".npz":
        return truth.open(path, **picks)
    store = tempfile.mkdtemp(dir=scratch)
    cluster.import_truth(path, store)
    return truth.open(store)


def replicates(arguments, scratch):
    """The average of 8 one-round bakes of each network, against what their spread predicts."""
    official, device = references(arguments.truth, scratch), CpuDevice()
    ratios = {"with the correction": [], "without it": []}
    for name in list(official)[arguments.first : arguments.first + arguments.count]:
        means = {label: [] for label in ratios}
        for replicate in range(8):
            sampler = Sampler(official.network(name), Spec(stats="means", replicate=replicate), device)
            for label, levels in zip(ratios, (sampler.levels, sampler.levels[:1]), strict=True):
                sampler.levels = levels
                (sums,) = sampler.sums(range(sampler.layout.round_blocks))
                means[label].append(sums.mean()["neuron"][0, -1])
        for label, rows in means.items():
            distance = np.mean((np.mean(rows, axis=0) - official[name].means[-1].values) ** 2)
            ratios[label].append(
                distance / (np.var(rows, axis=0, ddof=1).mean() / 8 + official[name].noise_floor)
            )
    for label, values in ratios.items():
        error = np.std(values, ddof=1) / len(values) ** 0.5
        print(f"{label}: {np.mean(values):.2f} +- {error:.2f}, {len(values)} networks")


def distances(one, other):
    """For each variable and order, over all layers but the exact first; and for the last layer's means."""
    found = {}
    for name in (name for name in DIMENSIONS if f"{name}_se" in one and f"{name}_se" in other):
        gap = ((one[name] - other[name]) ** 2).isel(layer=slice(1, None), missing_dims="ignore")
        noise = (one[f"{name}_se"] ** 2 + other[f"{name}_se"] ** 2).where(gap.notnull())
        axes = [axis for axis in gap.dims if axis != "order"]
        found[name] = (gap.sum(axes) / noise.sum(axes)).values.round(2).tolist()
        if name == "means":
            found["final means"] = round(float(gap[-1].sum() / noise[-1].sum()), 2)
            found["final squared distance"] = float(f"{float(gap[-1].mean()):.3g}")
    return found


def compare(arguments, scratch):
    one, other = (references(path, scratch) for path in arguments.paths)
    for name in (name for name in one if name in other):
        print(name, distances(one[name], other[name]))


def designs(arguments, scratch):
    network, baked = Network.from_seed(11, 32, 4), {}
    for design in ("antithetic", "whitened", "lattice", "kerdock"):
        start = time.perf_counter()
        cluster.bake(arguments.store, [network], samples=10**9, design=design, progress=True)
        baked[design] = dataset = truth.open(arguments.store, design=design)[network.name]
        print(
            f"{design}: final MSE {dataset.noise_floor:.2e}, {time.perf_counter() - start:.0f} s", flush=True
        )
    for one, other in combinations(baked, 2):
        print(one, "against", other, distances(baked[one], baked[other]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {check: commands.add_parser(check.__name__) for check in (replicates, compare, designs)}
    for check, subparser in parsers.items():
        subparser.set_defaults(check=check)
    parsers[replicates].add_argument("truth")
    parsers[replicates].add_argument("--first", type=int, default=0)
    parsers[replicates].add_argument("--count", type=int, default=40)
    parsers[compare].add_argument("paths", nargs=2)
    parsers[designs].add_argument("store")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.check(arguments, scratch)


if __name__ == "__main__":
    main()
