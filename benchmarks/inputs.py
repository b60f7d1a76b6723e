"""The stores that `commands.py` and `functions.py` are timed on, made once in a folder and kept there.

python benchmarks/inputs.py FOLDER [INPUT...]
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

FIRST_SEED = 7_300_000


@dataclass(frozen=True)
class Input:
    count: int
    width: int
    depth: int
    baked: bool = True
    """If not, its means are made up and imported: good for reading, and for nothing that runs a network."""
    served: bool = False

    def __str__(self):
        return f"{self.count:,} of {self.width}x{self.depth}" + ", by HTTP" * self.served

    @property
    def seeds(self):
        return range(FIRST_SEED, FIRST_SEED + self.count)

    @property
    def options(self):
        return f"--seeds {self.seeds[0]}-{self.seeds[-1]} --width {self.width} --depth {self.depth}"


INPUTS = {
    "small": Input(6, 96, 6),
    "large": Input(1, 1024, 16),
    "deep": Input(1, 256, 160),
    "many": Input(1000, 32, 4),
    "corpus": Input(1000, 1024, 16, baked=False),
    "served": Input(1000, 1024, 16, baked=False, served=True),
}


def command_line(arguments):
    return [sys.executable, "-m", "cluster", *arguments.split()]


@contextmanager
def opened(given, root):
    """Its store's path or address, and its folder, which also holds `truth.npz` and `guess.npz`."""
    folder = Path(root, f"{given.count}-{given.width}x{given.depth}").absolute()
    if not (folder / "guess.npz").exists():
        _make(given, folder)
    for place, _, names in os.walk(folder / "run.zarr"):  # into the file system's cache
        for name in names:
            Path(place, name).read_bytes()
    if not given.served:
        yield str(folder / "run.zarr"), folder
        return
    serve = command_line("serve run.zarr --port 0")
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(word for word in server.stdout.readline().split() if "://" in word), folder
        finally:
            server.terminate()


def print_table(title, rows, cell, usage):
    """`rows` maps a label to its work, and the inputs that it is timed on. `cell` times one of them."""
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("folder")
    parser.add_argument("inputs", nargs="*", default=INPUTS, help=", ".join(INPUTS))
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose labels hold any of these")
    options = parser.parse_args()
    with ExitStack() as stack:
        places = {name: stack.enter_context(opened(INPUTS[name], options.folder)) for name in options.inputs}
        print(f"| {title} |", *(f"{INPUTS[name]} |" for name in places))
        print("|---" * (len(places) + 1) + "|")
        for label, (work, names) in rows.items():
            if any(text in label for text in options.only) and names & places.keys():
                cells = [cell(work, INPUTS[it], *places[it]) if it in names else "" for it in places]
                print(f"| {label} |", " | ".join(cells), "|", flush=True)


def two_digits(value):
    return f"{float(f'{value:.2g}'):,g}"


def _make(given, folder):
    import numpy as np  # only here, since a command's peak memory starts from this process's

    def run(arguments):
        subprocess.run(command_line(arguments), cwd=folder, check=True, stdout=subprocess.DEVNULL)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "truth.npz").unlink(missing_ok=True)
    rng = np.random.default_rng(0)
    means = rng.random((given.count, given.depth, given.width), np.float32)
    if given.baked:
        for replicate in (0, 1):
            run(f"bake run.zarr {given.options} --samples 1 --replicate {replicate} --workers 1")
        run("export run.zarr truth.npz --format npz")
    else:
        stated = {"n_samples": 10**9, "means_se": 1e-5, "avg_variance": 0.1, "weights_sha256": "0" * 64}
        shape = {"width": given.width, "depth": given.depth}
        np.savez(folder / "truth.npz", mlp_seed=given.seeds, means=means, **shape, **stated)
        run("import truth.npz run.zarr --workers 1")
    np.savez(folder / "guess.npz", mlp_seed=given.seeds, means=means + 0.01)


if __name__ == "__main__":
    for name in sys.argv[2:] or INPUTS:
        with opened(INPUTS[name], sys.argv[1]):
            print(INPUTS[name], flush=True)
