"""The seconds of each command as a whole process, on a small store and on one with ten times the networks.

    python benchmarks/commands.py

It prints a Markdown table. The networks are 96x6, with the shortest bake.
"""

import resource
import shlex
import subprocess
import sys
import tempfile
import time

SHAPE = "--width 96 --depth 6"
SIZES = (6, 60)
COMMANDS = {
    "--help": "--help",
    "bake": f"bake run.zarr --networks {{count}} {SHAPE} --samples 1",
    "bake, with nothing to do": "bake run.zarr --samples 1",
    "bake --dry-run": "bake run.zarr --samples 1e8 --dry-run",
    "": "bake run.zarr --samples 1 --replicate 1",
    "info": "info run.zarr",
    "verify": "verify run.zarr",
    "export --format npz": "export run.zarr out.npz --format npz",
    "export --format whest": "export run.zarr dataset --format whest",
    "import, of that data set": "import dataset copy.zarr",
    "score, of kerdock": "score run.zarr kerdock",
    "inject --channels k3": "inject run.zarr --preset k3-simple --channels k3",
    "budget window": f"budget window --preset k3-simple --networks {{count}} {SHAPE}",
    "train, for one epoch": "train run.zarr corrector --preset k3-simple --epochs 1 --ensemble 1",
    "package": "package default submission",
}
"""A command without a label only prepares the next ones."""


def timed(arguments, folder):
    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    command = [sys.executable, "-m", "cluster", *shlex.split(arguments)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return "{:.2f} ({:.1f})".format(*(now - then for now, then in zip(clocks(), before, strict=True)))


sizes = [int(word) for word in sys.argv[1:]] or SIZES
print("| Seconds (and CPU-seconds) |", *(f"{count} networks |" for count in sizes))
print("|---" * (len(sizes) + 1) + "|")
with tempfile.TemporaryDirectory() as root:
    folders = {count: tempfile.mkdtemp(dir=root) for count in sizes}
    for label, arguments in COMMANDS.items():
        cells = [f"{timed(arguments.format(count=count), folder)} |" for count, folder in folders.items()]
        if label:
            print(f"| {label} |", *cells, flush=True)
