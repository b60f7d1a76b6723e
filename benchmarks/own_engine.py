"""The loop for a user's own engine, with examples/covariance.py.

python benchmarks/own_engine.py gain DIR    the corrector on unseen networks of 128x8, with and without taps
python benchmarks/own_engine.py time DIR    each job at 1024x16, against the estimator's own runs in it
python benchmarks/own_engine.py dear DIR    the same for an estimator that takes several seconds a network
python benchmarks/own_engine.py late DIR    after `time`: the packaged corrector, as its estimator gets slower

Names of jobs after DIR time only those.
"""

import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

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


@contextmanager
def counting():
    """The seconds of each run that is made in the block."""
    seconds, run = [], ChildProcess.run

    def counted(child, request):
        seconds.append((attempt := run(child, request)).seconds)
        return attempt

    with mock.patch.object(ChildProcess, "run", counted):
        yield seconds


def times(folder, estimator, *wanted):
    """A run's own seconds include its taps, so a job is set against as many plain runs."""
    store, scratch = folder / "oracles.zarr", Path(tempfile.mkdtemp(dir=folder))
    networks = [Network.from_seed(seed) for seed in (1_000_000, 1_000_001)]
    for replicate in (0, 1):
        cluster.import_truth(LABELS / f"cumulants-1024x16-r{replicate}.npz", store)
    own, out = {"engine": estimator, "workers": 1}, folder / f"{estimator.stem}-corrected"
    score = partial(cluster.score, "official", networks=8, workers=1)
    inject = partial(cluster.inject, store, independent=True, **own)

    def train():
        shutil.rmtree(out, ignore_errors=True)
        labels, short = LABELS / "train-1024x16-0.npz", analytic.Recipe(epochs=1)
        cluster.train(labels, out, short, ensemble=1, networks=8, **own)

    jobs = {
        "score": lambda: score([estimator]),
        "score-save": lambda: score([estimator], save=scratch / "score"),
        "inject": lambda: inject(compare=True),
        "inject-one-save": lambda: inject(channels="variance", save=scratch / "inject"),
        "noise": lambda: cluster.budget(analytic.NoiseBudget(), networks, **own),
        "window": lambda: cluster.budget(analytic.WindowBudget(), networks, **own),
        "train": train,
        "corrected": lambda: score([out], networks=2),
    }
    (method,) = score([estimator], networks=2).methods.values()
    print(f"a plain run: {(plain := method.seconds.value):.2f} s", flush=True)
    for name in wanted or jobs:
        with counting() as runs:
            start = time.perf_counter()
            jobs[name]()
            took = time.perf_counter() - start
        print(
            f"{name}: {took:.1f} s, of which {sum(runs):.1f} in {len(runs)} runs, "
            f"{took / sum(runs) - 1:+.0%}; over as many plain runs, {took / (plain * len(runs)) - 1:+.0%}",
            flush=True,
        )
    shutil.rmtree(scratch)


def cheap(folder, *wanted):
    times(folder, EXAMPLE, *wanted)


def dear(folder, *wanted):
    """The example with ten more products in each layer."""
    line = "            centre = mean @ weights\n"
    more = "            for _ in range(10):\n                weights.T @ mlp.weights[layer - 1]\n"
    (path := folder / "dear.py").write_text(EXAMPLE.read_text().replace(line, line + more))
    times(folder, path, *wanted)


def late(folder):
    """Metered as by ``whest run``. The estimator sleeps, which is time outside flopscope."""
    import flopscope
    import flopscope.numpy as fnp
    from whestbench import MLP, SetupContext
    from whestbench.loader import load_estimator_from_path

    entry = folder / "covariance-corrected/submission/estimator.py"
    estimator, _ = load_estimator_from_path(entry)
    estimator.setup(SetupContext(1024, 16, 2**41, "1.0", None, str(entry.parent)))
    mlp, own = MLP(1024, 16, list(map(fnp.asarray, Network.from_seed(7).weights))), estimator.own.predict

    def metered(predict):
        with flopscope.BudgetContext(2**41, quiet=True) as meter:
            means = np.array(predict(mlp, 2**41))
        calls, outside = len(meter.op_log), meter.residual_wall_time_s
        return (
            means,
            f"{calls} calls, {meter.flops_used:.4g} FLOPs, {meter.wall_time_s:.2f} s, {outside:.3f} outside",
        )

    alone, figures = metered(own)
    print(f"alone: {figures}")
    for nap in (0, 0.2, 0.24, 0.26, 0.28, 0.32, 0.36):
        estimator.own.predict = lambda *given, nap=nap: (time.sleep(nap), own(*given))[1]
        means, figures = metered(estimator.predict)
        print(f"{nap} s slower: {figures}, {'uncorrected' if np.array_equal(means, alone) else 'corrected'}")


if __name__ == "__main__":
    (desk := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    {"gain": gain, "time": cheap, "dear": dear, "late": late}[sys.argv[1]](desk, *sys.argv[3:])
