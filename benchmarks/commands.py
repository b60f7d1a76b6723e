"""The seconds and peak memory of each command as a whole process, with one worker.

    python benchmarks/commands.py FOLDER [INPUT...] [--only TEXT...]

It prints a Markdown table. See `inputs.py` for FOLDER and the inputs. A row that says "that" needs
the row that makes it.
"""

import os
import subprocess
import tempfile
import time

from inputs import command_line, print_table, two_digits

SMALL = {"small"}
BAKED = {"small", "large", "deep", "many"}
LOCAL = BAKED | {"corpus"}
ALL = LOCAL | {"served"}
ONE = "--workers 1"
COMMANDS = {
    "`--help`": ("--help", SMALL),
    "`bake`, with nothing to do": ("bake {store} --samples 1", BAKED),
    "`bake STORE` alone, with nothing to do": ("bake {store}", BAKED),
    "`bake --dry-run`": (f"bake {{store}} --samples 1e8 --dry-run {ONE}", BAKED),
    "`info`": ("info {store}", ALL - {"corpus"}),
    "`verify`": (f"verify {{store}} {ONE}", BAKED),
    "`copy`": ("copy {store} ../{name}.copy", ALL),
    "`copy`, with nothing new": ("copy {store} ../{name}.copy", ALL),
    "`remove`, of that copy": ("remove ../{name}.copy --only * --yes", LOCAL),
    "`export --format npz`": ("export {store} out.npz --format npz", ALL),
    "`export --format zarr`": ("export {store} ../{name}.zarr --format zarr", ALL),
    "`import`, of that export": (f"import ../{{name}}.zarr copy.zarr {ONE}", BAKED),
    "`export --format whest`": (f"export {{store}} ../{{name}}.whest --format whest {ONE}", BAKED),
    "`import`, of that data set": (f"import ../{{name}}.whest copy.zarr {ONE}", BAKED),
    "`import`, of an `.npz`": (f"import {{folder}}/truth.npz copy.zarr {ONE}", LOCAL),
    "`score`, of predictions": (f"score {{store}} {{folder}}/guess.npz {ONE}", ALL),
    "the same with `--report`": (f"score {{store}} {{folder}}/guess.npz --report r.html {ONE}", BAKED),
    "`score`, of `kerdock`": (f"score {{store}} kerdock {ONE}", BAKED),
    "`score`, of `default`": (f"score {{store}} default {ONE}", BAKED - {"many"}),
    "`inject --channels k3`": (f"inject {{store}} --channels k3 {ONE}", BAKED),
    "`budget window`": (f"budget window {{options}} {ONE}", BAKED),
    "`train`, for one epoch": (f"train {{store}} out --epochs 1 --ensemble 1 {ONE}", {"small", "many"}),
    "`sweep`, for one epoch": (f"sweep {{store}} --epochs 1 {ONE}", SMALL),
    "`fit`, for two steps": ("fit {store} fit.json --steps 2", {"small", "many"}),
    "`package`": ("package default submission", SMALL),
}


def cell(arguments, given, store, folder):
    """The memory is that of the largest process, with the children that it waited for."""
    name = folder.name + "-served" * given.served
    words = arguments.format(store=store, folder=folder, name=name, options=given.options)
    with tempfile.TemporaryDirectory(dir=scratch) as place:
        os.sync()  # or this command would wait for what the last one wrote
        start = time.perf_counter()
        process = subprocess.Popen(command_line(words), cwd=place, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    return "failed" if process.returncode else f"{two_digits(seconds)} ({usage.ru_maxrss / 1024:,.0f})"


with tempfile.TemporaryDirectory() as scratch:
    print_table("Seconds (and MB)", COMMANDS, cell, __doc__)
