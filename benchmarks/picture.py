"""The manual's pictures, from the networks and methods of its tutorial. It needs the extra `whest`.

python benchmarks/picture.py docs/pictures
"""

import argparse
import tempfile
from pathlib import Path

import matplotlib
import numpy as np

import cluster
from cluster.reports import charts
from sampling import Network
from truth.intervals import Interval

EXAMPLES = Path(__file__).parents[1] / "examples"
METHODS = {
    f"{EXAMPLES}/covariance.py": "covariance.py",
    f"{EXAMPLES}/plain.py": "plain.py",
    "kerdock": "kerdock",
    "default": "default",
}
WIDTH, DEPTH, SEEDS, SAMPLES = 128, 8, range(8), 2e6


def by_layer(scores):
    layers = range(1, DEPTH)  # layer 0 has a closed form
    series = {label: {i: scores.methods[it].layer_mse[i] for i in layers} for it, label in METHODS.items()}
    noise = np.mean([target.noise[1:] for target in scores.targets], axis=(0, 2))
    floor = {"the truth's noise floor": dict(zip(layers, map(Interval, noise), strict=True))}
    return charts.curves(series, f"layer of {WIDTH}x{DEPTH} networks", "MSE of the means", guides=floor)


def by_cost(scores):
    own = {label: scores.methods[name] for name, label in METHODS.items()}
    series = {label: {it.flops.value: it.final_mse} for label, it in own.items()}
    cost = np.mean([target.sampling_cost for target in scores.targets])
    ends = (min(it.flops.value for it in own.values()) / 2, scores.budget / 4)
    sampling = {"plain sampling, in theory": {flops: Interval(cost / flops) for flops in ends}}
    return charts.curves(series, "FLOPs", "final MSE", log_x=True, guides=sampling)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--format", default="svg")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as store:
    networks = [Network.from_seed(seed, WIDTH, DEPTH) for seed in SEEDS]
    cluster.bake(store, networks, samples=SAMPLES, workers=1)
    scores = cluster.score(store, list(METHODS), workers=1)

with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "picture", "font.size": 9}):
    for name, figure in {"layers": by_layer(scores), "cost": by_cost(scores)}.items():
        figure.set_size_inches(5.4, 2.5)
        undated = {"Date": None} if options.format == "svg" else None
        figure.savefig(options.folder / f"{name}.{options.format}", bbox_inches="tight", metadata=undated)
