"""What ``score --save`` costs on the official 1024x16 networks.

python benchmarks/saved_scores.py compare DIR    the whole command that compares two saved runs on all 32
python benchmarks/saved_scores.py saving DIR     the time spent on saving, against the estimator's own
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import cluster
from cluster.runtime.saved import Saved
from cluster.studies import score as study

TRIVIAL = """import flopscope.numpy as fnp
from whestbench import BaseEstimator

class Estimator(BaseEstimator):
    VALUE = 1.0

    def predict(self, mlp, budget):
        return fnp.full((mlp.depth, mlp.width), self.VALUE, dtype="float32")
"""


def compare(folder):
    """Reading a run costs the same whatever made it."""
    (folder / "trivial.py").write_text(TRIVIAL)
    for value in (1, 2):
        cluster.score(
            "official", [f"{folder}/trivial.py:VALUE={value}"], save=folder / f"run{value}", workers=1
        )
    words = [sys.executable, "-m", "cluster", "score", "official", folder / "run1", folder / "run2"]
    for _ in range(3):
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        busy = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(f"{time.perf_counter() - start:.2f} s, and {busy:.2f} s of the processor", flush=True)


def saving(folder):
    """Into a new folder, so that every run is made."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    Saved.write, Saved.holds, Saved.begin = map(timed, (Saved.write, Saved.holds, Saved.begin))
    study.pinned, study.method_digest = timed(study.pinned), timed(study.method_digest)
    example, out = Path(__file__).parents[1] / "examples/covariance.py", folder / str(time.time_ns())
    (method,) = cluster.score("official", [example], networks=4, save=out, workers=1).methods.values()
    size = sum(path.stat().st_size for path in out.rglob("*.npz"))
    print(f"a run: {method.seconds.value:.2f} s; saving it: {sum(spent) / 4:.4f} s and {size / 4e3:.0f} kB")


if __name__ == "__main__":
    (desk := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    {"compare": compare, "saving": saving}[sys.argv[1]](desk)
