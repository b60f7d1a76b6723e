"""A packaged submission against WhestBench's limits, on this machine or as if each call took longer.

    mlptruth package corrected submission
    python benchmarks/engine_client.py whest submission [--slower 12]

As the grader runs it, through flopscope's client and with no numpy:

    python -m venv server && server/bin/pip install flopscope-server      # both with Python 3.10
    python -m venv client && client/bin/pip install flopscope-client
    python benchmarks/engine_client.py client submission --pythons server/bin/python client/bin/python
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import truth
from truth.scoring.targets import load_targets

BUDGET = 2**41
SLOWER = """
import time

def slowed(function, seconds):
    def call(*arguments):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass
        return function(*arguments)
    return call if seconds else function
"""
# Every flopscope call asks for the budget before it starts its own clock.
IN_WHEST = """
import atexit, flopscope._validation
from real_estimator import Estimator as Real
flopscope._validation.require_budget = slowed(flopscope._validation.require_budget, {seconds})

class Estimator(Real):
    def setup(self, context):
        super().setup(context)
        self.setup_s = time.perf_counter() - START

    def predict(self, mlp, budget):
        means = super().predict(mlp, budget)
        with open("/proc/self/status") as status, open({log!r}, "w") as log:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmPeak"))
            log.write(f"{{self.setup_s}} {{peak}}")
        return means
"""
CLIENT = """
import importlib.util, json, sys, types
import flopscope, flopscope.numpy as fnp
from flopscope import _dispatch
from flopscope._connection import Connection

folder, scratch, seconds = *sys.argv[1:3], float(sys.argv[6])
width, depth, networks = map(int, sys.argv[3:6])
assert importlib.util.find_spec("numpy") is None
sys.modules["whestbench"] = types.SimpleNamespace(BaseEstimator=object)
sys.path.insert(0, folder)
requests, send, span = [0], Connection.send_recv, _dispatch._counted_span
slow_span = slowed(span, seconds)

def counted(*arguments):
    requests[0] += 1
    return send(*arguments)

def outermost_slowed():
    return (slow_span if sys._getframe(1).f_code.co_name == "wrapped" else span)()

Connection.send_recv, _dispatch._counted_span = counted, outermost_slowed if seconds else span
with flopscope.BudgetContext(flop_budget=2**41):  # the grader has one open, too
    start = time.perf_counter()
    from estimator import Estimator
    estimator = Estimator()
    estimator.setup(types.SimpleNamespace(width=width, depth=depth, scratch_dir=None))
    setup = time.perf_counter() - start
for network in range(networks):
    with flopscope.BudgetContext(flop_budget=2**41):
        weights = [fnp.load(f"{scratch}/{network}-{layer}.npy") for layer in range(depth)]
    mlp = types.SimpleNamespace(weights=weights, width=width, depth=depth, seed=0)
    with flopscope.BudgetContext(flop_budget=2**41) as meter:
        requests[0] = 0
        means = estimator.predict(mlp, 2**41)
        made, last = requests[0], means[-1].tolist()
    print(json.dumps([setup, meter.wall_time_s, meter.residual_wall_time_s, made, meter.flops_used, last]))
"""


def under_client(options, targets, scratch):
    for index, target in enumerate(targets):
        for layer, matrix in enumerate(target.network().unloaded().weights):
            np.save(scratch / f"{index}-{layer}.npy", matrix)
    url, (depth, width) = f"ipc://{scratch}/socket", targets[0].means.shape
    environment = {**os.environ, "FLOPSCOPE_SERVER_URL": url, "FLOPSCOPE_MAX_ARRAY_BYTES": str(2**32)}
    serve = [options.pythons[0], "-m", "flopscope_server", "--url", url]
    with subprocess.Popen(serve, env=environment, stderr=subprocess.PIPE) as server:
        try:
            server.stderr.readline()
            arguments = map(str, (options.folder, scratch, width, depth, len(targets), options.slower * 1e-6))
            command = [options.pythons[1], "-I", "-B", "-c", SLOWER + CLIENT, *arguments]
            lines = subprocess.check_output(command, env=environment).splitlines()
            peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmPeak:")[2].split()[0]
        finally:
            server.terminate()
    for line, target in zip(lines, targets, strict=True):
        *figures, last = json.loads(line)
        yield *figures, np.mean((last - target.means[-1]) ** 2), int(peak)


def under_whest(options, targets, scratch):
    folder, log = shutil.copytree(options.folder, scratch / "submission"), scratch / "log"
    (folder / "estimator.py").rename(folder / "real_estimator.py")
    shim = (
        SLOWER + "START = time.perf_counter()" + IN_WHEST.format(seconds=options.slower * 1e-6, log=str(log))
    )
    (folder / "estimator.py").write_text(shim)
    store = Path(options.truth)
    if not store.is_dir():
        store = scratch / "store"
        subprocess.run([sys.executable, "-m", "cluster", "import", options.truth, store], check=True)
    truth.export(truth.open(store), scratch / "data", "whest", only=[one.name for one in targets])
    whest = [Path(sys.executable).with_name("whest"), "run", "--runner", "subprocess", "--json"]
    whest += ["--estimator", folder / "estimator.py", "--class", "Estimator", "--dataset", scratch / "data"]
    report = json.loads(subprocess.run(whest, stdout=subprocess.PIPE, check=False).stdout)
    setup, peak = map(float, log.read_text().split())
    for one in report["results"]["per_mlp"]:
        spaces = one["breakdowns"]["estimator"]["by_namespace"].values()
        calls = sum(op["calls"] for space in spaces for op in space["operations"].values())
        times = one["wall_time_s"], one["residual_wall_time_s"]
        yield setup, *times, calls, one["flops_used"], one["final_layer_mse"], peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runner", choices=["client", "whest"])
    parser.add_argument("folder")
    parser.add_argument("--pythons", nargs=2, metavar=("SERVER", "CLIENT"))
    parser.add_argument("--truth", default="official", help="a store or an .npz")
    parser.add_argument("--networks", type=int, default=8)
    parser.add_argument("--slower", type=float, default=0.0, help="microseconds to add to each call")
    options = parser.parse_args()
    targets, scores, failed = load_targets(options.truth, options.networks), [], 0
    print("setup s  wall s  outside s   calls  us a call  FLOPs / B  final MSE  address GB")
    with tempfile.TemporaryDirectory() as scratch:
        runs = (under_client if options.runner == "client" else under_whest)(options, targets, Path(scratch))
        for (setup, wall, outside, calls, flops, mse, peak), target in zip(runs, targets, strict=True):
            mse -= target.noise_floor
            print(
                f"{setup:7.2f}{wall:8.1f}{outside:11.3f}{calls:8}{outside / calls * 1e6:11.1f}"
                f"{flops / BUDGET:11.4f}{mse:11.2e}{peak * 1024 / 1e9:12.1f}"
            )
            scores.append(mse * max(0.1, flops / BUDGET))
            failed += setup > 5 or wall > 120 or outside > 0.4
    print(f"{failed} of {len(targets)} failed; the adjusted score is otherwise {np.mean(scores):.2e}")


if __name__ == "__main__":
    main()
