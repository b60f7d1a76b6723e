"""Layer 0 exactly: its pre-activations are Gaussian."""

from __future__ import annotations

import math

import numpy as np

from sampling.moments import neuron_cumulants


def first_layer_cumulants(weights: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    """The (9, width) neuron rows of a table of cumulants."""
    variance = np.square(weights, dtype=np.float64).sum(axis=0)
    mean = np.zeros_like(variance) if bias is None else bias.astype(np.float64)
    deviation = np.sqrt(variance)
    ratio = np.divide(mean, deviation, out=np.where(mean > 0, np.inf, -np.inf), where=deviation > 0)
    active = np.array([math.erfc(-a / math.sqrt(2)) / 2 for a in ratio])
    post = [active, mean * active + deviation * np.exp(-ratio * ratio / 2) / math.sqrt(2 * math.pi)]
    for order in (2, 3, 4):
        post.append(mean * post[-1] + (order - 1) * variance * post[-2])
    post_cumulants = neuron_cumulants(np, np.array(post[1:])[:, None])[:, 0]
    return np.array([*post_cumulants, mean, variance, 0 * mean, 0 * mean, active])


def first_layer_slices(weights: np.ndarray) -> np.ndarray:
    """The (4, width, width) pair rows: a covariance, and no higher cumulants."""
    wide = weights.astype(np.float64)
    slices = np.zeros((4, wide.shape[1], wide.shape[1]))
    slices[0] = wide.T @ wide
    return slices
