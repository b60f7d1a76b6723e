"""How much faster two workers bake than one.

    python benchmarks/service_scaling.py --shape 1024x16 --samples 3.5e5

Both run `cluster.bake` on workers that have already prepared the network, commits included. As a
control, the same blocks run in one and in two bare processes: that is all the hardware allows.
"""

import argparse
import multiprocessing
import tempfile
import time

import cluster
from cluster.runtime.clusters import local_cluster
from sampling import Network, Spec
from sampling.devices import open_device
from sampling.sampler import Sampler


def baking_rate(network, samples, workers):
    with local_cluster(workers) as client, tempfile.TemporaryDirectory() as folder:
        options = {"networks": [network], "client": client, "device": "cpu"}
        cluster.bake(f"{folder}/warm", samples=1, **options)
        start = time.perf_counter()
        (baked,) = cluster.bake(f"{folder}/timed", samples=samples, **options)
        return baked.new_samples / (time.perf_counter() - start)


def bare_worker(network, seconds, ready, rates):
    sampler = Sampler(network, Spec(), open_device("cpu"))
    first = block = sampler.layout.min_blocks
    sampler.sums(range(first, first + 1))
    ready.wait()
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        sampler.sums(range(block, block := block + 1))
    rates.put((sampler.layout.samples(block) - sampler.layout.samples(first)) / (time.perf_counter() - start))


def bare_rate(network, seconds, workers):
    context = multiprocessing.get_context("spawn")
    ready, rates = context.Barrier(workers), context.SimpleQueue()
    for _ in range(workers):
        context.Process(target=bare_worker, args=(network, seconds, ready, rates)).start()
    return sum(rates.get() for _ in range(workers))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", default="1024x16")
    parser.add_argument("--samples", type=float, default=3.5e5)
    parser.add_argument("--control-seconds", type=float, default=4, help="0 leaves the control out")
    arguments = parser.parse_args()
    network = Network.from_seed(0, *map(int, arguments.shape.split("x")))
    for label, rate, amount in (
        ("bake", baking_rate, arguments.samples),
        ("bare", bare_rate, arguments.control_seconds),
    ):
        if amount:
            one, two = (rate(network, amount, workers) for workers in (1, 2))
            print(
                f"{label}: {one:,.0f} samples/s on one worker, {two:,.0f} on two: x{two / one:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
