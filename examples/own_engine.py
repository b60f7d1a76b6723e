"""Your own engine, reading oracles: how much of covariance propagation's error is in its variances?

mlptruth bake oracles.zarr --networks 4 --width 64 --depth 6 --samples 1e6 --replicate 0
mlptruth bake oracles.zarr --networks 4 --width 64 --depth 6 --samples 1e6 --replicate 1
python examples/own_engine.py oracles.zarr
"""

import sys

import numpy as np
from scipy.stats import norm

import analytic
import truth
from truth.intervals import paired_ratio


def final_means(weights, oracle=None):
    """Covariance propagation. With an oracle, each layer is rectified with its true variances."""
    mean, covariance = np.zeros(len(weights[0])), np.eye(len(weights[0]))
    for layer, matrix in enumerate(weights):
        m, covariance = mean @ matrix, matrix.T @ covariance @ matrix
        variance = covariance.diagonal()
        if oracle is not None:
            variance = oracle.pre_cumulants.sel(order=2, layer=layer).values[: len(m)]
        sigma = np.sqrt(variance)
        active, density = norm.cdf(m / sigma), norm.pdf(m / sigma)
        mean = m * active + sigma * density
        covariance = np.outer(active, active) * covariance
        np.fill_diagonal(covariance, m * mean + variance * active - mean**2)
    return mean


references = truth.open(sys.argv[1])
plain, injected = [], []
for name in references:
    weights = references.network(name).weights
    oracles = analytic.replicates(references, name)  # two independent xarray Datasets
    true_means = [oracle.means[-1, : weights[-1].shape[1]] for oracle in oracles]
    plain.append(analytic.cross_error([final_means(weights)] * 2, true_means).net)
    injected.append(analytic.cross_error([final_means(weights, it) for it in oracles], true_means).net)
print("final MSE with true variances:", paired_ratio(injected, plain))
