"""The corrector's figures.

python benchmarks/corrector.py small      a small run from bake to score, timed through the command line
python benchmarks/corrector.py labels     one sampling budget, spent on more networks or on more samples
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cluster
from analytic.training.recipe import Recipe
from sampling import Network

SHAPE = ("--width", "128", "--depth", "8", "--stats", "means")
ROUND = 16_512
"""The points in one Kerdock round at width 128."""


def mlptruth(*arguments):
    wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "cluster", *map(str, arguments), "--json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    print(f"{arguments[0]}: {time.perf_counter() - wall:.0f} s, {cpu:.0f} s of CPU", flush=True)
    return result


def small(scratch):
    store, unseen, out = scratch / "train.zarr", scratch / "unseen.zarr", scratch / "mine"
    mlptruth("bake", store, "--networks", 64, *SHAPE, "--samples", "5e5")
    print("held out:", mlptruth("train", store, out)["held_out"])
    mlptruth("bake", unseen, "--seeds", ",".join(map(str, range(100, 116))), *SHAPE, "--samples", "5e5")
    print("unseen:", mlptruth("score", unseen, "default", out)["comparisons"][0])


def labels(scratch):
    def bake(name, seeds, rounds):
        networks = [Network.from_seed(seed, 128, 8) for seed in seeds]
        cluster.bake(scratch / name, networks, samples=rounds * ROUND, stats="means", workers=1)
        return scratch / name

    tests = bake("tests", range(1000, 1032), 16)
    for count, rounds in ((16, 8), (32, 4), (128, 1)):
        store, recipe = bake(f"{count}.zarr", range(count), rounds), Recipe(epochs=20)
        options = {"ensemble": 1, "test_on": tests, "cache": scratch / "features", "workers": 1}
        ratio = cluster.train(store, scratch / f"{count}", recipe, **options).held_out.ratio
        print(f"{count} networks of {rounds} round(s): {ratio}", flush=True)


def main():
    benchmarks = {function.__name__: function for function in (small, labels)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[parser.parse_args().benchmark](Path(scratch))


if __name__ == "__main__":
    main()
