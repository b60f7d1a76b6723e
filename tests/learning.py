"""Cheap labels for training tests: a better preset's means stand in for the truth, with a known noise."""

import numpy as np

import analytic
from sampling import Network

WIDTH, DEPTH = 48, 4
PRESET = "k3-simple"
SMALL = ("--preset", PRESET, "--hidden", 8, "--learning-rate", 1e-2, "--device", "cpu", "--workers", 1)


def write_labels(path, seeds, noise=1e-10, width=WIDTH, layers=range(DEPTH)):
    networks = [Network.from_seed(seed, width, DEPTH) for seed in seeds]
    means = np.array([analytic.propagate(network.weights, "recipe").means for network in networks])
    means = means[:, list(layers)]
    error = np.minimum(noise**0.5, means / 6)  # a mean is never negative
    np.savez(
        path,
        mlp_seed=list(seeds),
        width=width,
        depth=DEPTH,
        n_samples=10**6,
        layer=list(layers),
        means=np.maximum(means + error * np.random.default_rng(0).standard_normal(means.shape), 0),
        means_se=np.abs(error),
    )
    return path
