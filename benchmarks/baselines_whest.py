"""`mlptruth score` against `whest run` on the exported store: FLOPs, raw MSE and the whole command's time.

python benchmarks/baselines_whest.py STORE [METHOD...]

By default it runs whestbench's mean and covariance propagation (the starter kit's), and a packaged kerdock.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cluster
import truth

STARTERS = {"mean": "MeanPropagationEstimator", "covariance": "CovariancePropagationEstimator"}


def timed(program, *arguments):
    command = [Path(sys.executable).with_name(program), *map(str, arguments), "--json"]
    start = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return json.loads(output), time.perf_counter() - start


def main(store, methods, scratch):
    truth.export(truth.open(store), scratch / "dataset", "whest")
    entries = {}
    for name, starter in {} if methods else STARTERS.items():
        path = scratch / f"starter_{name}.py"
        path.write_text(f"from whestbench.estimators import {starter}\nclass Estimator({starter}): pass\n")
        entries[str(path)] = path
    for index, method in enumerate(methods or ["kerdock"]):
        entries[method] = Path(method)
        if not entries[method].is_file():
            cluster.package(method, scratch / str(index))
            entries[method] = scratch / str(index) / "estimator.py"
    for method, entry in entries.items():
        ours, our_seconds = timed("mlptruth", "score", store, method)
        options = ["--dataset", scratch / "dataset", "--flop-budget", ours["budget"]]
        theirs, their_seconds = timed("whest", "run", "--estimator", entry, *options)
        pairs = list(
            zip(ours["methods"][method]["networks"].values(), theirs["results"]["per_mlp"], strict=True)
        )
        equal = sum(our["flops"] == their["flops_used"] for our, their in pairs)
        gap = max(abs(our["final_mse_raw"] / their["final_layer_mse"] - 1) for our, their in pairs)
        print(
            f"{Path(method).stem:20} FLOPs equal on {equal} of {len(pairs)}, raw MSE within {gap:.0e}, "
            f"score {our_seconds:.1f} s, whest run {their_seconds:.1f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2:], Path(folder))
