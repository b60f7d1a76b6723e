"""Layer 0 exactly: its pre-activations are Gaussian."""

from __future__ import annotations

import math

import numpy as np

from sampling.moments import neuron_cumulants


def first_layer_cumulants(weights: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    """The (9, width) neuron rows of a table of cumulants.

    They come from the part of z beyond zero, t = max(-|mean| + d, 0), so that a large mean cancels nothing:
    h is t for a negative mean, and else the mean plus ``max(d, -mean)``.
    """
    variance = np.square(weights, dtype=np.float64).sum(axis=0)
    mean = np.zeros_like(variance) if bias is None else bias.astype(np.float64)
    deviation, gap = np.sqrt(variance), np.abs(mean)
    ratio = np.divide(gap, deviation, out=np.full_like(gap, np.inf), where=deviation > 0)
    beyond = np.array([math.erfc(a / math.sqrt(2)) / 2 for a in ratio])
    tail = [beyond, deviation * np.exp(-ratio * ratio / 2) / math.sqrt(2 * math.pi) - gap * beyond]
    for order in (2, 3, 4):
        tail.append((order - 1) * variance * tail[-2] - gap * tail[-1])
    lifted = [
        gaussian - (-1) ** p * sum(math.comb(p, k) * gap ** (p - k) * tail[k] for k in range(1, p + 1))
        for p, gaussian in enumerate((0, variance, 0, 3 * variance**2), 1)
    ]
    post = neuron_cumulants(np, np.where(mean > 0, lifted, tail[1:])[:, None])[:, 0]
    post[0] += np.maximum(mean, 0)
    return np.array([*post, mean, variance, 0 * mean, 0 * mean, np.where(mean > 0, 1 - beyond, beyond)])


def first_layer_slices(weights: np.ndarray) -> np.ndarray:
    """The (4, width, width) pair rows: a covariance, and no higher cumulants."""
    wide = weights.astype(np.float64)
    slices = np.zeros((4, wide.shape[1], wide.shape[1]))
    slices[0] = wide.T @ wide
    return slices
