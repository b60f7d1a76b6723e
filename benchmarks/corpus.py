"""Copying stores, and pooled references.

    python benchmarks/corpus.py copy --networks 1000 --ways local http s3
    python benchmarks/corpus.py calibration --networks 40
    python benchmarks/corpus.py reading

A store to copy holds one real snapshot under many names. Commands are timed as whole processes, with the
file system's cache warm. S3 is moto's server on loopback.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path

import numpy as np

import cluster
import truth
from sampling import Network
from truth.store.nodes import encode_node
from truth.store.tree import Store

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.harness import lab_in

MLPTRUTH = (sys.executable, "-m", "cluster")


def seconds(*commands):
    os.sync()
    start = time.perf_counter()
    for command in commands:
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def copying(folder, options):
    width, depth, source, target = (
        options.width or 16,
        options.depth or 3,
        folder / "source",
        folder / "target",
    )
    cluster.bake(
        source, [first := Network.from_seed(0, width, depth)], samples=1, stats=options.stats, workers=1
    )
    for key in (store := Store.open(source)).keys(first.name):  # `copy` would leave these behind
        for path in (history := store.history(first.name, key)).paths()[1:]:
            history.delete(path)
    for seed in range(1, options.networks):
        if not (own := source / f"{width}x{depth}-{seed}").exists():
            shutil.copytree(source / first.name, own, copy_function=os.link)
            (own / "zarr.json").unlink()
            (own / "zarr.json").write_bytes(encode_node({"sizes": list(first.sizes), "mlp_seed": seed}))
    sizes = [path.stat().st_size for path in (source / first.name).rglob("*") if path.is_file()]
    print(f"{options.networks:,} networks, each of {len(sizes)} files and {sum(sizes) / 1e3:,.0f} kB")

    def show(what, *commands):
        print(f"{what}: {seconds(*commands):.2f} s", flush=True)

    for path in filter(Path.is_file, source.rglob("*") if options.ways else ()):  # into the cache
        path.read_bytes()
    with lab_in(folder / "lab") as lab:
        if "local" in options.ways:
            for turn in range(options.repeats):
                show("cp -r and sync", ["cp", "-r", source, f"{target}-cp{turn}"], ["sync"])
                show("copy", [*MLPTRUTH, "copy", source, f"{target}{turn}"])
            show("the same again", [*MLPTRUTH, "copy", source, f"{target}0"])
            show("remove", [*MLPTRUTH, "remove", f"{target}0", "--only", "*", "--yes"])
        if "http" in options.ways:
            show("from HTTP", [*MLPTRUTH, "copy", lab.server(source).url, f"{target}-http"])
        if "s3" in options.ways:
            server = lab.python("-m", "moto.server", "--host", "127.0.0.1", "--port", 0)
            url = server.says(r"Running on (http://127\.0\.0\.1:\d+)\s")[1]
            urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            keys = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
            os.environ.update({f"AWS_{name}": it for name, it in (keys | {"ENDPOINT_URL": url}).items()})
            show("to S3", [*MLPTRUTH, "copy", source, "s3://bucket/run"])
            show("from S3", [*MLPTRUTH, "copy", "s3://bucket/run", f"{target}-s3"])


def calibration(folder, options):
    """Replicates 0 and 1, merged, against a longer replicate 2."""
    networks = [
        Network.from_seed(it, options.width or 32, options.depth or 4) for it in range(options.networks)
    ]
    for replicate, samples in enumerate((1, 1, 1e6)):
        cluster.bake(
            folder / str(replicate), networks, samples=samples, stats="pairs", replicate=replicate, workers=1
        )
    cluster.copy(folder / "1", folder / "0")
    found = defaultdict(list)
    for name, pool in truth.open(folder / "0").items():
        alone, other = truth.open(folder / "0", replicate=0)[name], truth.open(folder / "2")[name].load()
        found["noise floor over replicate 0's"].append(pool.noise_floor / alone.noise_floor)
        for variable in (it for it in pool if not it.endswith("_se")):
            for what, ours in {"pooled": pool, "alone": alone}.items():
                variance = ours[f"{variable}_se"].values ** 2 + other[f"{variable}_se"].values ** 2
                squares = (ours[variable].values - other[variable].values) ** 2
                z2 = np.mean(squares[variance > 0] / variance[variance > 0])
                found[f"mean z^2 of {variable}, {what}"].append(z2)
    for what, values in found.items():
        print(f"{what}: {np.mean(values):.3f} +- {np.std(values) / len(values) ** 0.5:.3f}")


def reading(folder, options):
    network = Network.from_seed(0, options.width or 256, options.depth or 8)
    for replicate in range(4):
        cluster.bake(folder / "store", [network], samples=1, stats="pairs", replicate=replicate, workers=1)
        references, line = truth.open(folder / "store"), []
        for what, read in {
            "a layer's means": lambda it: it.means[-1].values,
            "its cumulants": lambda it: it.pre_cumulants[:, -1].values,
            "everything": lambda it: it.load(),
        }.items():
            times = []
            for _ in range(15):
                start = time.perf_counter()
                read(references[network.name])
                times.append(time.perf_counter() - start)
            line.append(f"{what} {1e3 * np.median(times):.1f} ms")
        print(f"{replicate + 1} bake(s):", ", ".join(line))


def main():
    jobs = {"copy": copying, "calibration": calibration, "reading": reading}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    for name, default in {"networks": 1000, "width": None, "depth": None, "repeats": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--stats", default="means")
    parser.add_argument("--ways", nargs="*", default=["local"], choices=["local", "http", "s3"])
    parser.add_argument("--keep", type=Path, help="a folder for the stores, which is left there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs[options.job](options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
