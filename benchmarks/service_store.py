"""`info` and opening one network in large stores, and a layer's cumulants over HTTP.

    python benchmarks/service_store.py --networks 1000 10000

The stores hold one real 1024x16 snapshot under many names, its arrays hard-linked. Commands are timed
as whole processes, with the file system's cache warm.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cluster
import truth
from sampling import Network
from truth.store.nodes import encode_node

OPEN = "import sys, truth; truth.open(sys.argv[1])['1024x16-7'].means[-1].values"


def grow(store, count):
    for seed in range(1, count):
        if not (folder := store / f"1024x16-{seed}").exists():
            shutil.copytree(store / "1024x16-0", folder, copy_function=os.link)
            (folder / "zarr.json").unlink()
            (folder / "zarr.json").write_bytes(encode_node({"sizes": [1024] * 17, "mlp_seed": seed}))


def seconds(*arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return np.median(times)


def layer_seconds(url, local, count):
    """From the look-up of a network to one layer's checked values, each time in another network."""
    references, expected, times = truth.open(url), truth.open(local)["1024x16-0"].pre_cumulants.values, []
    for seed in range(count + 1):
        start = time.perf_counter()
        values = references[f"1024x16-{seed}"].pre_cumulants[:, seed % 16].values
        times.append(time.perf_counter() - start)
        np.testing.assert_array_equal(values, expected[:, seed % 16])
    return times[1:]


def reader(url, local, ready, results):
    ready.wait()
    try:
        results.put(layer_seconds(url, local, 16))
    except Exception as error:
        results.put(repr(error))


def serving(store, readers):
    command = [sys.executable, "-m", "cluster", "serve", store, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            times = 1e3 * np.array(layer_seconds(url, store, 100))
            print(f"a served layer: median {np.median(times):.1f} ms, slowest of 100 {times.max():.1f} ms")
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["truth", "xarray"])
            ready, results = context.Barrier(readers), context.SimpleQueue()
            for _ in range(readers):
                context.Process(target=reader, args=(url, store, ready, results)).start()
            answers = [results.get() for _ in range(readers)]
            errors = [answer for answer in answers if isinstance(answer, str)]
            times = [1e3 * it for answer in answers if not isinstance(answer, str) for it in answer]
            print(
                f"{readers} readers: {len(times)} layers, median {np.median(times):.0f} ms, errors {errors}"
            )
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--networks", type=int, nargs="+", default=[1000, 10000], help="at least 101")
    parser.add_argument("--readers", type=int, default=32)
    parser.add_argument("--keep", type=Path, help="a folder for the stores, which a later run reuses")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.networks:
            store = (arguments.keep or Path(scratch)) / str(count)
            cluster.bake(store, [Network.from_seed(0)], samples=1)
            grow(store, count)
            info, opening = seconds("-m", "cluster", "info", store), seconds("-c", OPEN, store)
            print(f"{count:,} networks: info {info:.2f} s, opening one {opening:.2f} s", flush=True)
        if arguments.readers:
            serving(store, arguments.readers)


if __name__ == "__main__":
    main()
