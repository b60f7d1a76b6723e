"""A packaged submission as the grader runs it: through flopscope's client, with no numpy.

python -m venv server && server/bin/pip install flopscope-server      # both with Python 3.10
python -m venv client && client/bin/pip install flopscope-client
mlptruth package default submission
python benchmarks/engine_client.py submission server/bin/python client/bin/python [WIDTH DEPTH]
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import analytic
from sampling import Network

CLIENT = """
import importlib.util, json, sys, time, types
from pathlib import Path
import flopscope, flopscope.numpy as fnp
from flopscope._connection import Connection

folder, scratch, depth = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
sys.modules["whestbench"] = types.SimpleNamespace(BaseEstimator=object)
sys.path.insert(0, str(folder))
requests, send = [0], Connection.send_recv

def counted(*arguments):
    requests[0] += 1
    return send(*arguments)

start = time.perf_counter()
from estimator import Estimator
estimator = Estimator()
estimator.setup(None)
setup = time.perf_counter() - start
with flopscope.BudgetContext(flop_budget=2**41) as budget:
    weights = [fnp.load(str(scratch / f"{layer}.npy")) for layer in range(depth)]
    mlp = types.SimpleNamespace(weights=weights, width=weights[0].shape[0], depth=depth, seed=0)
    Connection.send_recv, before = counted, budget.residual_wall_time_s
    means = estimator.predict(mlp, 2**41)
    outside, made = budget.residual_wall_time_s - before, requests[0]
    means = means.tolist()
print(json.dumps({
    "python": sys.version.split()[0], "numpy": importlib.util.find_spec("numpy") is not None,
    "setup_s": setup, "wall_s": budget.wall_time_s, "outside_s": outside, "requests": made,
    "share_of_budget": budget.flops_used / 2**41, "means": means,
}))
"""


def main(folder, server_python, client_python, width="1024", depth="16"):
    network = Network.from_seed(9001, int(width), int(depth))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen([server_python, "-m", "flopscope_server", "--url", url]) as server,
    ):
        try:
            for layer, matrix in enumerate(network.weights):
                np.save(Path(scratch, f"{layer}.npy"), matrix)
            command = [client_python, "-I", "-c", CLIENT, folder, scratch, depth]
            output = subprocess.check_output(command, env={**os.environ, "FLOPSCOPE_SERVER_URL": url})
        finally:
            server.terminate()
    report = json.loads(output)
    difference = np.array(report.pop("means")) - analytic.propagate(network.weights).means
    print({**report, "mse_to_default_on_numpy": float(np.mean(difference[-1] ** 2))})


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
