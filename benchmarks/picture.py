"""The README's picture: four estimators' errors by layer, and the noise of the truth that measured them.

python benchmarks/picture.py docs/picture.svg
"""

import sys
import tempfile

import matplotlib
import numpy as np

import cluster
from cluster.reports.charts import curves
from sampling import Network
from truth.intervals import Interval

METHODS = {
    "covariance": "covariance propagation",
    "iid": "plain sampling",
    "kerdock": "Kerdock sampling",
    "k3-simple": "third-order cumulants",
}
WIDTH, DEPTH, SEEDS, SAMPLES = 128, 8, range(6), 2.1e6

with tempfile.TemporaryDirectory() as store:
    networks = [Network.from_seed(seed, WIDTH, DEPTH) for seed in SEEDS]
    cluster.bake(store, networks, samples=SAMPLES, stats="means", workers=1)
    scores = cluster.score(store, list(METHODS), repeats=4, workers=1)

layers = range(1, DEPTH)  # layer 0 has a closed form
series = {label: {i: scores.methods[name].layer_mse[i] for i in layers} for name, label in METHODS.items()}
noise = np.mean([target.noise[1:] for target in scores.targets], axis=(0, 2))
floor = {"the truth's own noise": dict(zip(layers, map(Interval, noise), strict=True))}
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "picture", "font.size": 9}):
    figure = curves(series, f"layer of {WIDTH}x{DEPTH} networks", "MSE of the means", guides=floor)
    figure.set_size_inches(5.6, 2.1)
    for path in sys.argv[1:]:
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None})
