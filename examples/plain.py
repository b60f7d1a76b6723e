"""A WhestBench estimator to start from: plain Monte Carlo, for a tenth of the budget.

mlptruth score run.zarr examples/plain.py examples/mirrored.py --repeats 4
"""

import flopscope.numpy as fnp
from whestbench import BaseEstimator


class Estimator(BaseEstimator):
    def predict(self, mlp, budget):
        count = budget // (24 * mlp.depth * mlp.width**2)
        h, means = self.points(fnp.random.default_rng(mlp.seed), count, mlp.width), []
        for weights in mlp.weights:
            h = fnp.maximum(h @ weights, 0)
            means.append(fnp.mean(h, axis=0))
        return fnp.stack(means)

    def points(self, rng, count, width):
        return rng.standard_normal((count, width), dtype="float32")
