"""Covariance propagation with taps: a WhestBench estimator that mlptruth can diagnose and correct.

mlptruth inject oracles.zarr --engine examples/covariance.py
mlptruth train labels.zarr corrected --engine examples/covariance.py
"""

import flopscope
import flopscope.numpy as fnp
from whestbench import BaseEstimator


class Estimator(BaseEstimator):
    def tap(self, layer, name, value):
        """Does nothing under the grader. mlptruth replaces it, to read a value or to change it."""
        return value

    def predict(self, mlp, budget):
        mean, cov, means = fnp.zeros(mlp.width, dtype="float32"), None, []
        for layer, weights in enumerate(mlp.weights):
            # Through the weights, which is exact.
            centre = mean @ weights
            cov = weights.T @ (weights if cov is None else cov @ weights)
            variance = self.tap(layer, "variance", fnp.maximum(fnp.diagonal(cov), 0))
            cov = self.tap(layer, "cov", cov)

            # Through the ReLU, as if z were Gaussian. Covariances keep only their linear term.
            sigma = fnp.sqrt(variance + 1e-12)
            a = (centre / sigma).astype("float64")
            active, density = flopscope.stats.norm.cdf(a), flopscope.stats.norm.pdf(a)
            first = centre * active + sigma * density
            spread = fnp.maximum(centre * first + variance * active - first * first, 0)
            gain = self.tap(layer, "gain", active.astype("float32"))  # not a channel, so a feature
            cov = gain[:, None] * cov * gain
            fnp.fill_diagonal(cov, spread.astype("float32"))
            mean = self.tap(layer, "mean", first.astype("float32"))
            means.append(mean)
        return fnp.stack(means)
