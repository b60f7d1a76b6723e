"""The loop for a user's own engine, with examples/covariance.py.

python benchmarks/own_engine.py gain DIR    the corrector on unseen networks of 128x8, with and without taps
python benchmarks/own_engine.py time DIR    each job at 1024x16, against the estimator's own runs in it
"""

import sys
import time
from pathlib import Path

import analytic
import cluster
from cluster.estimators.pool import ChildProcess
from sampling import Network

ROOT = Path(__file__).parents[1]
EXAMPLE, LABELS = ROOT / "examples/covariance.py", ROOT / "labels"


def gain(folder):
    for name, seeds in (("train", range(64)), ("unseen", range(100, 116))):
        networks = [Network.from_seed(seed, 128, 8) for seed in seeds]
        cluster.bake(folder / f"{name}.zarr", networks, samples=5e5, stats="means", workers=1)
    bare = folder / "bare.py"
    bare.write_text(EXAMPLE.read_text().replace("self.tap(", "(lambda layer, name, value: value)("))
    for name, engine in (("taps", EXAMPLE), ("no-taps", bare)):
        cluster.train(folder / "train.zarr", folder / name, engine=engine, workers=1)
        scores = cluster.score(folder / "unseen.zarr", [folder / name, engine], workers=1)
        print(name, *scores.as_json()["comparisons"], flush=True)


def timed(title, job):
    """The runs' seconds include those spent in their taps."""
    seconds, run = [], ChildProcess.run

    def counted(child, request):
        attempt = run(child, request)
        seconds.append(attempt.seconds)
        return attempt

    ChildProcess.run, start = counted, time.perf_counter()
    job()
    took, ChildProcess.run = time.perf_counter() - start, run
    print(
        f"{title}: {took:.1f} s, of which {sum(seconds):.1f} in {len(seconds)} runs",
        flush=True,
    )


def times(folder, *wanted):
    store, out = folder / "oracles.zarr", folder / "large"
    networks = [Network.from_seed(seed) for seed in (1_000_000, 1_000_001)]
    for replicate in (0, 1):
        cluster.import_truth(LABELS / f"cumulants-1024x16-r{replicate}.npz", store)
    own, short = {"engine": EXAMPLE, "workers": 1}, analytic.Recipe(epochs=1)
    jobs = {
        "inject": lambda: cluster.inject(store, independent=True, compare=True, **own),
        "noise": lambda: cluster.budget(analytic.NoiseBudget(), networks, **own),
        "window": lambda: cluster.budget(analytic.WindowBudget(), networks, **own),
        "train": lambda: cluster.train(
            LABELS / "train-1024x16-0.npz", out, short, ensemble=1, networks=6, **own
        ),
        "score": lambda: cluster.score("official", [EXAMPLE], networks=4, workers=1),
        "corrected": lambda: cluster.score("official", [out], networks=4, workers=1),
    }
    for name in wanted or jobs:
        timed(name, jobs[name])


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    {"gain": gain, "time": times}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
